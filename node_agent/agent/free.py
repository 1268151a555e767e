"""Free running: an agent speaks at each tick of its own clock, and takes what has come by the next."""

import math
import secrets
import time

from node_agent.agent.recovery import Recovery, Turn
from node_agent.agent.session import Context, Session
from node_agent.transport.frames import Received
from node_agent.transport.protocol import HEARTBEAT_S, Assign, Go, Status

CHECKPOINT_S = 5.0
#: A sender's frames that one round takes. More come only if this agent's clock has fallen far behind.
MOST_FRAMES = 16


class FreeRunning(Session):
    """A `stored` job starts by itself, and has no last round."""

    def __init__(self, assign: Assign, context: Context, stored: bool = False) -> None:
        super().__init__(assign, context)
        self.stored, self._slot = stored, "stored" if stored else "free"
        self._life = secrets.randbits(31)  # takes the place of the attempt in frames
        self._mail: dict[int, list[Received]] = {}
        self._newest: dict[int, tuple[int, int, int]] = {}  # by sender: its life, its round, and ours
        self._tick_at, self._report_at, self._save_at = math.inf, 0.0, 0.0
        self._state_round, self._all_alive = 0, True
        if checkpoint := self.load(self._slot):
            self.host, self._state_round = self.new_host(checkpoint.state), checkpoint.round
        self._recovery = Recovery(self.host, self.new_host, self.link.counts)
        if stored:
            # Go past any round that neighbours may have heard since the checkpoint.
            unsaved = math.ceil(CHECKPOINT_S / assign.round_s) + 2
            self._start(1, checkpoint.round + unsaved if checkpoint else 1)

    def go(self, order: Go) -> None:
        if not self.attempt:
            self._recovery.last = order.last
            resumed = self._state_round + 2 if self._state_round else 1  # nodes notice a skipped round
            self._start(order.attempt, max(min(max(order.first, resumed), order.last), self._state_round + 1))

    def take(self, frame: Received) -> None:
        life, round, heard = self._newest.get(frame.sender, (-1, 0, 0))
        # What a sender last said counts only for a while, so that one wrong round cannot shut it out.
        recent = self._recovery.round - heard <= self.assign.job.topology.patience // 2
        if recent and frame.attempt == life and frame.round <= round:
            self.context.ignore("stale")
            return
        self._newest[frame.sender] = frame.attempt, frame.round, self._recovery.round
        waiting = self._mail.setdefault(frame.sender, [])
        waiting.append(frame)
        del waiting[:-MOST_FRAMES]

    def advance(self) -> float:
        if self.problem:
            return math.inf
        if (now := time.monotonic()) >= self._tick_at:
            # A late agent slips instead of hurrying, since its neighbours need the time to answer.
            self._tick_at = max(self._tick_at, now - self.assign.round_s / 2) + self.assign.round_s
            self._tick()
        return max(self._tick_at - time.monotonic(), 0.0)

    def fill_in(self, status: Status) -> None:
        super().fill_in(status)
        status.stored = self.stored

    def end(self) -> None:
        if self.stored and self._state_round:
            self.save(self._slot, self._state_round, self._recovery.state)

    def _start(self, attempt: int, round: int) -> None:
        self.attempt, self._recovery.round, self._tick_at = attempt, round, time.monotonic()

    def _tick(self) -> None:
        mail, self._mail = [frame for own in self._mail.values() for frame in own], {}
        readings = self.context.readings
        turn = self._recovery.turn(
            mail, self.take_readings(readings) if readings and readings.changed else None
        )
        self.host = self._recovery.host
        fresh_round = turn.snapshot.round > self._state_round
        self._keep(turn)
        if not self.link.congested:
            self.send(turn.outgoing, self._life, silent_too=False)
            self._tell(turn, fresh_round)

    def _tell(self, turn: Turn, fresh_round: bool) -> None:
        round, now = turn.snapshot.round, time.monotonic()
        recorded = fresh_round and not self.stored and self.assign.job.records(round)
        if recorded or now >= self._report_at:
            self._report_at = now + HEARTBEAT_S / (1 if self.stored else 4)
            self.report([turn.snapshot])
        self.publish_estimates(turn.snapshot)

    def _keep(self, turn: Turn) -> None:
        """A planned crash keeps the state, as it does in the simulator."""
        round, now = turn.snapshot.round, time.monotonic()
        crashing = not turn.snapshot.alive.all() and self._all_alive
        self._all_alive = bool(turn.snapshot.alive.all())
        if round > self._state_round and (crashing or now >= self._save_at):
            self._save_at = now + CHECKPOINT_S
            self.save(self._slot, round, turn.state)
        self._state_round = round
