"""What a kind of problem supplies: a `Problem` for the scenario, an `Instance` for each trial, and a
`Scorer` for each algorithm's run in that trial."""

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from node_agent.algorithm import METRICS, Algorithm
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.runtime import keyed
from node_agent.runtime.plan import Job
from node_agent.runtime.snapshot import Snapshot
from node_agent.status import Status
from orchestrator.data.spec import Readings

Metrics = dict[str, float]
#: Columns by name, each a list or an array.
Columns = dict[str, Any]

FLOOR_DB = -400.0
#: A spike's default size, in standard deviations of the node's readings.
SPIKE = 20


def decibels(power: float) -> float:
    return max(10 * math.log10(power), FLOOR_DB) if power > 0 else FLOOR_DB


class SensorFault(msgspec.Struct, frozen=True):
    """The keys of `[[faults.nodes]]` that spoil a node's readings."""

    stuck: float | None = None
    bias: float = 0.0
    drift: float = 0.0
    spikes: float = 0.0
    spike_size: float | None = None
    onset: int = 1

    def applied(self, readings: Floats, random: np.random.Generator) -> Floats:
        spoilt = readings.copy()
        late = spoilt[self.onset - 1 :].T  # readings along the last axis
        late += self.bias + self.drift * np.arange(1, late.shape[-1] + 1)
        if self.spikes and late.size:
            size = self.spike_size or SPIKE * (float(np.nanstd(readings, axis=0).max()) or 1.0)
            late += size * (random.random(late.shape[-1]) < self.spikes)
        if self.stuck is not None:
            late[:] = self.stuck
        return spoilt


@dataclass(frozen=True)
class Setting:
    """What a trial's data depend on. Nodes are numbered by their place in `node_ids`."""

    seed: int
    node_ids: Sequence[str]
    faults: Mapping[int, SensorFault] = field(default_factory=dict)
    left_out: frozenset[int] = frozenset()  # nodes whose readings are not to be used

    def sensed(self, node: int, readings: Floats) -> Floats:
        """`readings`, oldest first, as this node's sensor reports them."""
        if node in self.left_out:
            return readings[:0]
        fault = self.faults.get(node)
        return fault.applied(readings, keyed.generator(self.seed, "spikes", node)) if fault else readings


@dataclass(frozen=True)
class ScoringInput:
    """A snapshot with what only the orchestrator knows.

    A central algorithm's has one row, and its single group holds every node.
    """

    snapshot: Snapshot  # of all nodes, in order
    rows: Ints  # alive and with an estimate; never empty, and all finite
    groups: list[Ints]  # the live nodes that can reach each other: whose data each row could have
    group_of: Ints  # by row; -1 for a dead node
    disturbed: bool = False  # by events that the scenario did not plan
    detailed: bool = True  # if false, `conclude` may leave out its tables and its picture

    def own_metrics(self, unless: Container[str]) -> Metrics:
        """The means of the finite metrics that the nodes themselves report."""
        values: dict[str, list[float]] = {}
        for node, details in self.snapshot.details.items():
            for name, value in details.get(METRICS, {}).items():
                if self.snapshot.alive[node] and name not in unless and math.isfinite(value):
                    values.setdefault(name, []).append(value)
        return {name: fmean(own) for name, own in values.items()}


class Tracked(NamedTuple):
    """Where a stream stands. The estimate and the window's exact answer go by quantity."""

    time: float
    dated: bool  # the time is in Unix seconds
    estimate: dict[str, float]
    exact: dict[str, float]


@dataclass
class Score:
    """`metrics` must be finite. Those that end in `_db` are averaged over trials as powers."""

    metrics: Metrics
    errors: Floats | None = None  # one for each of `seen.rows`, to colour the network by; 0 is perfect
    tracked: Tracked | None = None


@dataclass
class Evaluation:
    """What a scorer makes of the last round that was scored."""

    estimate: Plain  # for summary.json, in the data's own units; JSON types only
    metrics: Metrics = field(default_factory=dict)  # those too dear to compute for every round
    errors: Floats | None = None  # replaces the last score's
    notes: list[str] = field(default_factory=list)  # sentences that the user should read
    tables: dict[str, Columns] = field(default_factory=dict)  # each is saved as CSV
    picture: Plain = field(default_factory=dict)  # what the report draws for this kind; keep it small
    status: Status | None = None  # replaces the run's


class Scorer(ABC):
    @abstractmethod
    def score(self, seen: ScoringInput) -> Score:
        """Called for each recorded round; keep it cheap.

        The returned `metrics` dict is kept as it is, so `conclude` may add to it with hindsight.
        """

    def see_unscored(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Called before `conclude` with the run's last snapshot, if that could not be scored."""

    @abstractmethod
    def conclude(self, seen: ScoringInput) -> Evaluation:
        """Called once, with the last round that was scored."""


class Instance(ABC):
    @abstractmethod
    def node_data(self, node: int) -> Plain:
        """All that this node is given, settings included. A table's readings go under "rows"."""

    @abstractmethod
    def pooled_data(self) -> Plain:
        """What a central algorithm is given."""

    @abstractmethod
    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer: ...

    def value_counts(self, nodes: int, rounds: int) -> Ints:
        """How many numbers each node would send if its readings were collected, in a run this long."""
        return np.array([np.size(self.node_data(node).get("rows", ())) for node in range(nodes)])

    def holders(self, nodes: int, rounds: int) -> Mask:
        """Which nodes have data that count at the end of a run this long."""
        return self.value_counts(nodes, rounds) > 0

    def budget(self, algorithm: Algorithm) -> int | None:
        """The default budget, where these data call for other than the algorithm's own."""
        return None

    def shaped(self, job: Job) -> Job:
        """The job, with whatever these data add to it."""
        return job

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        """Reasons, quick to find, why this algorithm cannot run here. `check` and `run` refuse on any."""
        return []

    def advise(self, algorithm: Algorithm, job: Job) -> list[str]:
        """Sentences for `consensor check`, such as the stable range of step sizes."""
        return []


class Problem(ABC):
    """Reads the user's files once. Its module names the class `PROBLEM`."""

    Spec: ClassVar[type[msgspec.Struct]]  # the `[problem]` table without `kind`
    #: What the `problem` of an algorithm for it says, if that is not the name of its kind.
    family: ClassVar[str | None] = None
    default_algorithm: ClassVar[str | None]  # None: the first that its plug-in defines
    #: All that `[expect]` may name. The table shows them in this order.
    metric_names: ClassVar[tuple[str, ...]]

    #: The network's size where neither the data nor `[network]` give one.
    default_nodes: int = 20
    #: Pairs of node numbers (links, 2) that are the network unless `[network]` says otherwise.
    links: Ints | None = None
    #: What was read from the user's table of readings.
    readings: Readings | None = None

    @abstractmethod
    def __init__(self, spec: Any, folder: Path, seed: int) -> None:
        """Raises `InputError`."""

    @abstractmethod
    def draw(self, setting: Setting) -> Instance: ...

    @cached_property
    def node_ids(self) -> Sequence[str] | None:
        """Where the data name the nodes. They come first in the network, which may add relays after them."""
        return self.readings.nodes if self.readings else None

    @cached_property
    def rows_used(self) -> int | None:
        return self.readings.rows_used if self.readings else None

    @cached_property
    def skipped(self) -> Mapping[str, int]:
        """Rows, by reason."""
        return self.readings.skipped if self.readings else {}

    @classmethod
    def path_keys(cls, spec: Any) -> list[str]:
        """The keys of this spec that hold paths."""
        return ["data"]

    @classmethod
    def model(cls, estimate: Plain) -> Any:
        """An object that makes predictions from a result's `estimate`."""
        raise AttributeError("this kind of problem has no model; use `estimate`")
