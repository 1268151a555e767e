"""One task on live agents: what lockstep and free running have in common."""

from abc import ABC, abstractmethod

import msgspec
import numpy as np

from node_agent.arrays import Ints
from node_agent.errors import RunError
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.protocol import Heartbeat, Progress
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Observer, Record
from orchestrator.runners.live.dispatcher import Dispatcher
from orchestrator.runners.live.pool import POLL_S, AgentPool
from orchestrator.runners.live.recorder import Recorder
from orchestrator.runners.live.roster import Roster


class Coordinator(ABC):
    """Agents go by name. `placement` gives each one's nodes."""

    def __init__(
        self, pool: AgentPool, placement: dict[str, Ints], task: Task, observer: Observer, record: Record
    ) -> None:
        self.pool, self.placement, self.observer, self.job = pool, placement, observer, task.job
        self.recorder = Recorder(observer, record, pool.deployment.unscored)
        self.roster = Roster(pool, placement, task, self.recorder)
        self.dispatcher = Dispatcher(pool, placement, task, self.recorder.own_data)
        self.round = 0  # the last that all agents have played
        self._outages = pool.outages

    def run(self) -> None:
        self.pool.begin_task()
        try:
            self.play()
        finally:
            self.recorder.close(len(self.placement), self.pool.counts)
            self.dispatcher.stop(self.roster.present)

    @abstractmethod
    def play(self) -> None:
        """Until the observer has seen enough."""

    def can_resume(self, name: str, status: Heartbeat) -> bool:
        return True

    def wait_until_ready(self) -> None:
        """Wait until each agent can play the next round, or is lost."""
        while [name for name in self.roster.present if not self._is_ready(name)]:  # ask all, not just one
            self.reports(POLL_S)
        if not self.roster.present:
            raise RunError("Every agent is gone.")

    def reports(self, timeout_s: float) -> list[tuple[str, Progress]]:
        """Those of this run that have the right shape."""
        sound = []
        for name, report in self.pool.poll(timeout_s):
            if report.run != self.dispatcher.run_id:
                continue
            if report.snapshots and all(_fits(one, self.placement[name]) for one in report.snapshots):
                self.pool.counts.update(report.counts)
                sound.append((name, report))
            else:
                self.pool.counts["ignored_malformed"] += 1
        if self.pool.outages > self._outages:
            self._outages = self.pool.outages
            self.recorder.note(f"The connection to the broker was lost after round {self.round}.")
        return sound

    def _is_ready(self, name: str) -> bool:
        if self.roster.has_died(name, self.round) or not (status := self.dispatcher.ensure_job(name)):
            return False
        if not self.can_resume(name, status):
            self.roster.lose(name, "it came back without its checkpoint", self.round + 1)
        return True


def _fits(snapshot: Snapshot, nodes: Ints) -> bool:
    masks = snapshot.alive, snapshot.ready, snapshot.settled
    arrays = *masks, snapshot.iterations, snapshot.covers, *msgspec.structs.astuple(snapshot.meter)
    estimates = snapshot.estimates
    if isinstance(estimates, np.ndarray):
        vectors = estimates.ndim == 2
    else:
        vectors = isinstance(estimates, list) and all(getattr(one, "ndim", 0) == 1 for one in estimates)
    return (
        vectors
        and len(estimates) == len(nodes)
        and np.array_equal(snapshot.nodes, nodes)
        and all(array.shape == nodes.shape for array in arrays)
        and all(mask.dtype == bool for mask in masks)
        and all(node in nodes for node in snapshot.statuses)
    )
