"""What every runner does: feed a task's snapshots to an observer until it has seen enough."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Observer, Record


@dataclass(frozen=True)
class Options:
    """The command line's say in how to run."""

    broker: str | None = None
    agents: int | None = None
    fleet: Path | None = None  # what `consensor provision` wrote


class Runner(AbstractContextManager["Runner"]):
    """Entered once a scenario; leaving it stops all that it started. Its module names it `RUNNER`."""

    def __init__(self, experiment: Experiment, options: Options) -> None:
        self.experiment, self.options = experiment, options

    def __exit__(self, *failure: object) -> None: ...

    @abstractmethod
    def run(self, task: Task, observer: Observer, record: Record) -> None:
        """Show the observer round 0 and each round that the job records. Raises `RunError`."""
