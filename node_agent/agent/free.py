"""Free running: an agent speaks at each tick of its own clock, and takes what has come by the next."""

import math
import secrets

from node_agent.agent.actions import Action, Conditions, Save
from node_agent.agent.pacing import Pacing
from node_agent.agent.recovery import Recovery, Turn
from node_agent.agent.session import Context, Session
from node_agent.arrays import Plain
from node_agent.data.feed import Feed
from node_agent.transport.frames import Received
from node_agent.transport.protocol import HEARTBEAT_S, Assign, Go, Heartbeat

#: A sender's frames that one round takes. More come only if this agent's clock has fallen far behind.
MOST_FRAMES = 16
#: For this many rounds, a sender's frame shows its earlier ones to be repeats. So one wrong round number
#: cannot shut it out for long.
REPEAT_ROUNDS = 32


class FreeRunning(Session):
    slot, checkpoint_s = "free", 5.0

    def __init__(self, assign: Assign, context: Context, feed: Feed | None = None) -> None:
        super().__init__(assign, context, feed)
        self._incarnation = secrets.randbits(31)  # takes the place of the attempt in frames
        self._pacing, self._tick_at = Pacing(context.topics.echo(context.config.agent_name)), -math.inf
        self._mail: dict[int, list[Received]] = {}
        self._newest: dict[int, tuple[int, int, int]] = {}  # by sender: its incarnation, its round, and ours
        self._report_at, self._save_at = 0.0, 0.0
        self._state_round, self._all_alive = 0, True
        if checkpoint := context.load(self.slot, assign):
            self.host, self._state_round = self.new_host(checkpoint.state), checkpoint.round
        self._recovery = Recovery(self.host, self.new_host, context.counts)

    def go(self, order: Go, conditions: Conditions) -> list[Action]:
        if not self.attempt:
            resumed = self._state_round + 2 if self._state_round else 1  # nodes notice a skipped round
            self._recovery.round = max(min(max(order.first, resumed), order.last), self._state_round + 1)
            self.attempt, self._recovery.last, self.due = order.attempt, order.last, conditions.now
        return []

    def take(self, frame: Received, conditions: Conditions) -> None:
        incarnation, round, heard = self._newest.get(frame.sender, (-1, 0, 0))
        recent = self._recovery.round - heard <= REPEAT_ROUNDS
        if recent and frame.attempt == incarnation and frame.round <= round:
            self.context.ignore("stale")
            return
        self._newest[frame.sender] = frame.attempt, frame.round, self._recovery.round
        waiting = self._mail.setdefault(frame.sender, [])
        waiting.append(frame)
        del waiting[:-MOST_FRAMES]

    def hear_echo(self, payload: bytes) -> None:
        self._pacing.hear(payload)
        if self.attempt and not self.problem:
            self.due = max(self._tick_at, self._pacing.held_until)

    def advance(self, conditions: Conditions) -> list[Action]:
        turn = self._turn(conditions)
        round = turn.snapshot.round
        recorded = round > self._state_round and self.assign.job.records(round)
        actions = self._saves(turn, conditions.now)
        if conditions.congested:
            return actions
        actions += self._paced(turn, conditions)
        if recorded or conditions.now >= self._report_at:
            self._report_at = conditions.now + HEARTBEAT_S / 4
            actions += self.report([turn.snapshot])
        return actions + self.estimates(turn.snapshot, conditions)

    def fill_in(self, status: Heartbeat) -> None:
        super().fill_in(status)
        unheard = [node for node in self.host.remote_neighbours if node not in self._newest]
        status.waiting_for = [self.assign.ids[node] for node in unheard[:5]]

    def end(self, conditions: Conditions) -> list[Action]:
        return []

    def _turn(self, conditions: Conditions, data: Plain | None = None) -> Turn:
        # A late agent slips instead of hurrying, since its neighbours need the time to answer.
        round_s = self.assign.round_s
        self.due = self._tick_at = max(self.due, conditions.now - round_s / 2) + round_s
        mail, self._mail = [frame for own in self._mail.values() for frame in own], {}
        turn = self._recovery.turn(mail, data)
        self.host = self._recovery.host
        return turn

    def _paced(self, turn: Turn, conditions: Conditions) -> list[Action]:
        """The round's frames. The next round waits if the broker is behind with earlier ones."""
        frames = self.frames(turn.outgoing, self._incarnation, silent_too=False)
        marker = self._pacing.after_round(bool(frames), conditions)
        self.due = max(self.due, self._pacing.held_until)
        return frames + marker

    def _saves(self, turn: Turn, now: float) -> list[Action]:
        """A planned crash keeps the state, as it does in the simulator."""
        round, alive = turn.snapshot.round, bool(turn.snapshot.alive.all())
        wanted = round > self._state_round and (now >= self._save_at or (self._all_alive and not alive))
        self._state_round, self._all_alive = round, alive
        if not wanted:
            return []
        self._save_at = now + self.checkpoint_s
        return [Save(self.slot, self.checkpoint(round, turn.state))]
