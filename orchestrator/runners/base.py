"""What every runner does: feed a task's snapshots to an observer until it has seen enough."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from node_agent.arrays import Plain
from orchestrator.experiment import Experiment, Task
from orchestrator.observer import Observer


@dataclass(frozen=True)
class Options:
    """The command line's say in how to run."""

    broker: str | None = None
    agents: int | None = None
    fleet: Path | None = None  # what `consensor provision` wrote


@dataclass
class Record:
    """What a runner adds to the snapshots. It fills this in as it goes, so that Ctrl-C loses none of it."""

    seconds: float = 0.0  # without start-up or scoring
    notes: list[str] = field(default_factory=list)  # what happened that was not planned
    transport: dict[str, int] = field(default_factory=dict)  # MQTT's own counts
    journal: Plain | None = None  # what `consensor replay` needs; JSON types only


class Runner(AbstractContextManager["Runner"]):
    """Entered once a scenario; leaving it stops all that it started. Its module names it `RUNNER`."""

    def __init__(self, experiment: Experiment, options: Options) -> None:
        self.experiment, self.options = experiment, options

    def __exit__(self, *failure: object) -> None: ...

    @abstractmethod
    def run(self, task: Task, observer: Observer, record: Record) -> None:
        """Show the observer round 0 and each round that the job records. Raises `RunError`."""
