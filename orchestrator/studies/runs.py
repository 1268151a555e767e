"""A run is one trial of one algorithm. This is what a worker does, and how a finished run is recognised."""

import hashlib
import inspect
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from node_agent import registry
from node_agent.arrays import Plain, to_json
from node_agent.errors import InputError, RunError, in_words
from node_agent.runtime.snapshot import Snapshot
from node_agent.version import __version__
from orchestrator.core.aggregation import failure_of, result_of
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer, Record
from orchestrator.core.results import AlgorithmResult
from orchestrator.runners.base import Options
from orchestrator.runners.sim import Simulator
from orchestrator.scenario import loading

#: Keys of a scenario, and of one of its algorithms, that change no run's numbers.
_INCIDENTAL = ("description", "trials", "expect", "algorithms", "label")

_worker = threading.local()


@dataclass(frozen=True, eq=False)
class Setup:
    """A scenario in a form that travels to another machine."""

    origin: str
    table: Plain
    digest: str  # of the files and the code that it reads
    portable: Plain  # the table with its paths cut to their last parts, so that a study can move
    detailed: bool = False  # keep every node's final estimate
    traced: int = 0  # keep this many nodes' estimates at each recorded round

    @classmethod
    def of(cls, scenario: loading.Scenario, detailed: bool = False, traced: int = 0) -> "Setup":
        return cls(
            scenario.origin, scenario.resolved(), _digest(scenario), _portable(scenario), detailed, traced
        )

    @property
    def labels(self) -> list[str]:
        return [entry["label"] for entry in self.table["algorithms"]]

    @cached_property
    def keys(self) -> dict[str, str]:
        """By label: a hash of all that the algorithm's numbers depend on, other than the trial."""

        def key(entry: Plain) -> str:
            tables = [
                {name: one[name] for name in one.keys() - _INCIDENTAL} for one in (self.portable, entry)
            ]
            encoded = msgspec.json.encode([tables, self.digest, self.detailed, self.traced], order="sorted")
            return hashlib.sha256(encoded).hexdigest()[:32]

        return {entry["label"]: key(entry) for entry in self.portable["algorithms"]}


@dataclass(frozen=True)
class PlannedRun:
    setup: Setup
    label: str
    trial: int

    @property
    def key(self) -> str:
        return f"{self.setup.keys[self.label]}-{self.trial}"


class Outcome(msgspec.Struct):
    """The lists follow the rows of the result's history."""

    result: AlgorithmResult
    iterations: list[int]
    processor_s: list[float]  # the algorithm's own, without scoring
    traces: list[list[Plain | None]]


class Encoded(NamedTuple):
    outcome: bytes  # JSON
    whole: bool  # false if the run broke off


def check(setup: Setup) -> tuple[str, ...]:
    """Why this scenario cannot run."""
    try:
        _experiment(setup)
    except InputError as error:
        return error.problems
    return ()


def perform(runs: Sequence[PlannedRun]) -> list[Encoded]:
    """The runs share a scenario and a trial. Whatever goes wrong in one is its outcome."""
    experiment = _experiment(runs[0].setup)
    trial = cache(partial(experiment.trial, runs[0].trial))
    entries = {entry.label: entry for entry in experiment.scenario.entries}
    encoded = []
    for run in runs:
        try:
            outcome = _simulate(experiment, trial().task(entries[run.label]), run.setup)
        except (Exception, SystemExit) as error:
            outcome = Outcome(failure_of(entries[run.label], in_words(error)), [], [], [])
        encoded.append(Encoded(to_json(outcome), outcome.result.trials != 0))
    return encoded


def _experiment(setup: Setup) -> Experiment:
    """A worker keeps the last one, so that it reads the user's files once for many trials."""
    if getattr(_worker, "keys", None) != setup.keys:
        scenario = loading.load(setup.table, origin=setup.origin)
        if _digest(scenario) != setup.digest:
            raise RunError(f"{setup.origin}: a worker sees other data files or another release of Consensor")
        _worker.experiment = Experiment(scenario)
        _worker.keys = setup.keys
    return _worker.experiment


def _simulate(experiment: Experiment, task: Task, setup: Setup) -> Outcome:
    recorder, record = _Recorder(task, setup.traced), Record()
    Simulator(experiment, Options()).run(task, recorder, record)
    result = result_of(recorder, record, setup.detailed)
    result.tables = {}  # a row for each reading would swamp the store
    return Outcome(result, recorder.iterations, recorder.processor_s, recorder.traces)


class _Recorder(Observer):
    def __init__(self, task: Task, traced: int) -> None:
        super().__init__(task, Listener())
        self.iterations: list[int] = []
        self.processor_s: list[float] = []
        self.traces: list[list[Plain | None]] = []
        size = task.job.topology.size
        self._traced = range(0, size, max(size // traced, 1))[:traced] if traced else range(0)
        self._spent, self._resumed = 0.0, time.thread_time()

    def see(self, snapshot: Snapshot) -> bool:
        self._spent += time.thread_time() - self._resumed
        over = super().see(snapshot)
        if len(self.history) > len(self.iterations):
            self.iterations.append(int(snapshot.iterations.max()))
            self.processor_s.append(self._spent)
            self.traces.append([self._described(snapshot, node) for node in self._traced])
        self._resumed = time.thread_time()
        return over

    def _described(self, snapshot: Snapshot, node: int) -> Plain | None:
        if not snapshot.ready[node]:
            return None
        return registry.describe(self.task.algorithm.problem, self.task.data(node), snapshot.report(node))


def _portable(scenario: loading.Scenario) -> Plain:
    table = scenario.resolved()
    for section, key in scenario.paths_in(table):
        section[key] = Path(section[key]).name
    return table


def _digest(scenario: loading.Scenario) -> str:
    """Covers the algorithms' source too, which a researcher edits between two releases."""
    code = {Path(inspect.getfile(type(entry.algorithm))) for entry in scenario.entries}
    code |= set(_family(scenario.kind))
    files = scenario.files()
    repeats = Counter(file.name for file in files)  # a file's name, or else its folder's, may name a node
    names = [str(file.parts[-2:]) if repeats[file.name] > 1 else file.name for file in files]
    digests = [*names, *map(_file_digest, files), *sorted(map(_file_digest, code))]
    return hashlib.sha256(" ".join([__version__, *digests]).encode()).hexdigest()


@lru_cache
def _family(kind: str) -> list[Path]:
    return list((Path(registry.__file__).parent / "algorithms" / kind).rglob("*.py"))


def _file_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _content_digest(path, status.st_mtime_ns, status.st_size) if path.is_file() else ""
    except OSError:
        return ""  # the file's reader says what is wrong with it


@lru_cache(maxsize=2**17)
def _content_digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
