"""Free running: no barrier. The agent speaks at each tick of its own clock, and takes what came by the next.

Nobody can ask for a round to be played again, so the agent defends itself: it keeps its state from before
its last mail, and goes back to it if a step raises.
"""

import math
import secrets
import time
from collections.abc import Sequence

from node_agent.algorithm import Message
from node_agent.live.frames import Received
from node_agent.live.protocol import HEARTBEAT_S, Assign, Go, Status
from node_agent.live.work import Station, Work, in_words, log

CHECKPOINT_S = 5.0
#: A sender's frames that one round takes. More come only if this agent's clock has fallen far behind.
MOST_FRAMES = 16


class FreeRunning(Work):
    """A `stored` job starts by itself, and has no last round."""

    def __init__(self, assign: Assign, station: Station, stored: bool = False) -> None:
        super().__init__(assign, station)
        self.stored, self._slot = stored, "stored" if stored else "free"
        self._life = secrets.randbits(31)  # takes the place of the attempt in frames
        self._mail: dict[int, list[Received]] = {}
        self._newest: dict[int, tuple[int, int, int]] = {}  # by sender: its life, its round, ours
        self._last: float = 0
        self._tick_at, self._report_at, self._save_at = math.inf, 0.0, 0.0
        self._in_round = False
        self._fallback: bytes | None = None  # the state before the last round that had mail
        self._amnesia_until = 0
        if checkpoint := self.load(self._slot):
            self.host = self.new_host(checkpoint.state)
        # Skipping a round tells the nodes that they have been away.
        self._round = checkpoint.round + 2 if checkpoint else 1
        if stored:
            self.attempt, self._last, self._tick_at = 1, math.inf, time.monotonic()

    def go(self, order: Go) -> None:
        if self.attempt:
            return
        self.attempt, self._last, self._tick_at = order.attempt, order.last, time.monotonic()
        self._round = max(self._round, order.first)

    def take(self, frame: Received) -> None:
        life, round, heard = self._newest.get(frame.sender, (-1, 0, 0))
        trusted = self._round - heard <= self.assign.job.topology.patience // 2  # a wrong round must not last
        if trusted and frame.attempt == life and frame.round <= round:
            self.station.ignore("stale")
            return
        self._newest[frame.sender] = frame.attempt, frame.round, self._round
        waiting = self._mail.setdefault(frame.sender, [])
        waiting.append(frame)
        del waiting[:-MOST_FRAMES]

    def advance(self) -> float:
        if self.problem:
            return math.inf
        if (now := time.monotonic()) >= self._tick_at:
            # A late agent slips instead of hurrying, since its neighbours need the time to answer.
            self._tick_at = max(self._tick_at, now - self.assign.round_s / 2) + self.assign.round_s
            try:
                self._tick()
            except Exception as error:
                self._recover(error)
        return max(self._tick_at - time.monotonic(), 0.0)

    def fill_in(self, status: Status) -> None:
        super().fill_in(status)
        status.stored = self.stored

    def end(self) -> None:
        if self.stored and not self.problem:
            self._end_round()
            self.save(self._slot)

    def _tick(self) -> None:
        ended = self._end_round()
        now, job = time.monotonic(), self.assign.job
        recorded = ended and not self.stored and (job.records(self.host.round) or self._round > self._last)
        if (recorded or now >= self._report_at) and not self.link.congested:
            self._report_at = now + HEARTBEAT_S / 4
            snapshot = self.host.snapshot()
            self.report([snapshot])
            self.publish_estimates(snapshot)
        if ended and (now >= self._save_at or self._about_to_crash()):
            self._save_at = now + CHECKPOINT_S
            self.save(self._slot)
        if self._round <= self._last:
            self._begin_round()

    def _about_to_crash(self) -> bool:
        """A planned crash keeps the state, as it does in the simulator."""
        return any(
            event.kind == "crash" and event.round == self._round for event in self.host.timeline.pending
        )

    def _begin_round(self) -> None:
        readings = self.station.readings
        if readings and readings.changed:
            self.data = [readings.replace_in(self.data[0])]
            self.host.update_data(self.assign.nodes[0], self.data[0])
        messages = self.host.emit(self._round)
        self._in_round = True
        if not self.link.congested:
            self.send(messages, self._life, silent_too=False)

    def _end_round(self) -> bool:
        mail, self._mail = self._mail, {}
        if not self._in_round:
            return False
        self._in_round, self._round = False, self._round + 1
        self._absorb_safely([one for own in mail.values() for frame in own for one in frame.messages])
        return True

    def _absorb_safely(self, messages: Sequence[Message]) -> None:
        self.absorb(messages)

    def _recover(self, error: Exception) -> None:
        log.warning("%s", in_words(error))
        raise error
