"""What the runners of processes, containers and fleets share. Each adds only how its agents are launched."""

from abc import abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from node_agent.arrays import Ints
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Observer, Record
from orchestrator.deploy.launcher import Deployment
from orchestrator.deploy.placement import place
from orchestrator.network.graph import Network
from orchestrator.runners.base import Runner
from orchestrator.runners.live.free import FreeCoordinator
from orchestrator.runners.live.lockstep import LockstepCoordinator
from orchestrator.runners.live.pool import AgentPool


class LiveRunner(Runner):
    """The agents start once, and serve all of a scenario's tasks."""

    @abstractmethod
    def launch(self, stack: ExitStack) -> Deployment:
        """Bring the broker up, but no agent yet. All that must be stopped at the end goes on `stack`."""

    def placement(self, network: Network) -> dict[str, Ints]:
        """Each agent's nodes, in rising order, by its name. Every trial must have the same names."""
        return place(network, self.options.agents)

    @property
    def plugins(self) -> list[Path]:
        return self.experiment.scenario.plugins

    def __enter__(self) -> Self:
        scenario = self.experiment.scenario
        with ExitStack() as stack:
            self.pool = AgentPool(self.launch(stack), scenario.spec.runtime)
            stack.callback(self.pool.transport.close)
            self.pool.connect()
            if not all(entry.algorithm.central for entry in scenario.entries):
                self.pool.assemble(self.placement(self.experiment.first.network))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def run(self, task: Task, observer: Observer, record: Record) -> None:
        coordinator = FreeCoordinator if task.job.faults.free_running else LockstepCoordinator
        coordinator(self.pool, self.placement(task.trial.network), task, observer, record).run()
