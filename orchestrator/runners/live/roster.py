"""Which agents take part in a run: those killed as planned, those lost, and those that come back."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Ints
from node_agent.errors import RunError
from node_agent.runtime.host import Host
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator.core.experiment import Task
from orchestrator.runners.live.pool import AgentPool
from orchestrator.runners.live.recorder import Recorder

MOST_REVIVALS = 10


class Roster:
    """Agents go by name. `placement` gives each one's nodes."""

    def __init__(self, pool: AgentPool, placement: dict[str, Ints], task: Task, recorder: Recorder) -> None:
        self._pool, self._placement, self._task, self._recorder = pool, placement, task, recorder
        self.killed: set[str] = set()  # as planned
        self.lost: set[str] = set()  # unplanned
        self.latest: dict[str, Snapshot] = {}
        self._revivals: Counter[str] = Counter()

    @property
    def present(self) -> list[str]:
        return [name for name in self._placement if name not in self.killed and name not in self.lost]

    def has_died(self, name: str, after_round: int) -> bool:
        """An agent that has died is started again if that is allowed, and is lost otherwise."""
        pool = self._pool
        if not (reason := pool.death(pool.members[name])):
            return False
        if pool.spec.revive and pool.launcher.can_start(name) and self._revivals[name] < MOST_REVIVALS:
            self._revivals[name] += 1
            self._recorder.note(
                f"Agent {name} died after round {after_round} ({reason}), and was started again."
            )
            pool.kill(name)
            pool.start(name)
        else:
            self.lose(name, reason, after_round + 1)
        return True

    def lose(self, name: str, reason: str, round: int) -> None:
        """Its nodes count as crashed from this round."""
        self.lost.add(name)
        self._pool.members[name].status = None
        nodes = self._placement[name].tolist()
        named = (
            f"its {len(nodes)} nodes" if len(nodes) > 1 else f"node {self._task.trial.network.ids[nodes[0]]}"
        )
        self._recorder.note(f"Agent {name} was lost ({reason}); {named} crashed in round {round}.")
        if not self.present and not self.killed:
            raise RunError("Every agent is gone.")
        self._recorder.add_event(Event(round, "crash", [nodes]))

    def rejoin(self, name: str, round: int) -> None:
        self.lost.discard(name)
        self._recorder.note(f"Agent {name} rejoined in round {round}.")
        if due := self.living(name, round, self._task.job.faults.events):
            self._recorder.add_event(Event(round, "restart", [due]))

    def can_kill(self, name: str) -> bool:
        """A crash event kills an agent that hosts that node alone. One agent stays, to keep the time."""
        return self._pool.launcher.controls and len(self._placement[name]) == 1 and len(self.present) > 1

    def kill(self, name: str) -> None:
        self.killed.add(name)
        self._pool.kill(name)
        self._pool.counts["planned_kills"] += 1

    def restart(self, name: str) -> None:
        self.killed.discard(name)
        self._pool.start(name)

    def living(self, name: str, round: int, events: Sequence[Event]) -> list[int]:
        """The agent's nodes that these events leave alive. Within a round, the later in the list decides."""
        dead: set[int] = set()
        for event in sorted(events, key=lambda event: event.round):
            if event.round <= round and event.kind == "crash":
                dead.update(event.groups[0])
            elif event.round <= round and event.kind == "restart":
                dead.difference_update(event.groups[0])
        return [node for node in self._placement[name].tolist() if node not in dead]

    def last_seen(self, name: str) -> Snapshot:
        """An agent that is away, as its nodes were when it went, but dead."""
        nodes, task = self._placement[name], self._task
        if name not in self.latest:
            data = [task.data(node) for node in nodes.tolist()]
            self.latest[name] = Host(task.job, task.algorithm, nodes, data).snapshot()
        return msgspec.structs.replace(self.latest[name], alive=np.zeros(len(nodes), bool))
