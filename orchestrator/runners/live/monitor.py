"""Tells from the agents' heartbeats that a batch of rounds has failed, or that frames are withheld."""

from collections.abc import Callable

from node_agent.errors import RunError
from node_agent.transport.protocol import Heartbeat
from orchestrator.runners.live.pool import AgentPool

#: A run has stalled when all agents have sent this many heartbeats and none has moved.
STALL_BEATS = 3
MOST_ERRORS, MOST_ATTEMPTS = 5, 100
UNHEARD_MESSAGES = 10
_ADVICE = "Check the broker's access rules, its bridges and its limit on a message's size."


class BatchMonitor:
    def __init__(self, pool: AgentPool, first: int, last: int) -> None:
        self._pool, self._rounds = pool, f"Rounds {first} to {last}"
        self._attempts = self._errors = self._stalls = 0

    def begin(self, attempt: int, names: list[str]) -> None:
        self._attempts += 1
        if self._attempts > MOST_ATTEMPTS:
            raise RunError(
                f"{self._rounds} were interrupted {MOST_ATTEMPTS} times; do two agents host one node?"
            )
        self._attempt, self._members = attempt, [self._pool.members[name] for name in names]
        self.sessions = {member.name: member.session for member in self._members}
        self._progress: object = None
        self._beats: list[int] = []  # when progress was last seen

    def has_failed(self, reports: int) -> bool:
        """Raises `RunError` if another attempt would be of no use."""
        if any(one.session != self.sessions[one.name] or self._pool.death(one) for one in self._members):
            return True
        statuses = {member.name: member.status for member in self._members if member.status}
        return self._has_raised(statuses) or self._has_stalled(statuses, reports)

    def _has_raised(self, statuses: dict[str, Heartbeat]) -> bool:
        for name, status in statuses.items():
            if status.state == "stumbled" and status.attempt == self._attempt:
                self._errors += 1
                if self._errors >= MOST_ERRORS:
                    raise RunError(f"Agent {name} failed in round {status.round}: {status.problem}")
                return True
        return False

    def _has_stalled(self, statuses: dict[str, Heartbeat], reports: int) -> bool:
        progress = reports, [(status.attempt, status.round) for status in statuses.values()]
        if progress != self._progress:
            self._progress, self._beats = progress, [member.beats for member in self._members]
        limit = STALL_BEATS * 2**self._stalls
        if any(member.beats - old < limit for member, old in zip(self._members, self._beats, strict=True)):
            return False
        if self._stalls and 2 * limit > self._pool.spec.timeout_s:
            raise RunError(_cause_of_stall(statuses))
        self._stalls += 1
        return True


class DeliveryMonitor:
    """Running free, nothing waits for a frame. So it compares what one node sent with what another heard."""

    def __init__(self, pool: AgentPool) -> None:
        self._pool = pool
        self._sessions: list[str] = []
        self._sent_before: dict[tuple[str, str], int] = {}  # by the listening agent and the unheard node
        self._overdue_at: dict[tuple[str, str], int] = {}  # likewise, in the listener's heartbeats

    def check(self, statuses: dict[str, Heartbeat], sent_by: Callable[[str], int]) -> None:
        """`sent_by` gives a node's count of messages. Raises `RunError` if none of them ever arrives."""
        sessions = [member.session for member in self._pool.members.values()]
        if sessions != self._sessions:  # messages are lost while an agent reconnects
            self._sessions, self._sent_before, self._overdue_at = sessions, {}, {}
        for name, status in statuses.items():
            beats = self._pool.members[name].beats
            for node in status.waiting_for:
                sent = sent_by(node)
                if sent < self._sent_before.setdefault((name, node), sent) + UNHEARD_MESSAGES:
                    continue
                if beats >= self._overdue_at.setdefault((name, node), beats + STALL_BEATS):
                    raise RunError(f"Agent {name} hears nothing from node {node}. {_ADVICE}")


def _cause_of_stall(statuses: dict[str, Heartbeat]) -> str:
    name, status = min(
        statuses.items(), key=lambda one: (one[1].attempt, not one[1].waiting_for, one[1].round)
    )
    waits = f"hears nothing from node {', '.join(status.waiting_for)}" if status.waiting_for else "is cut off"
    return f"The run stands still: agent {name} {waits}. {_ADVICE}"
