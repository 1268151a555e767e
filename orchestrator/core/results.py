"""What a run returns, and what its results folder holds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator import problem_registry
from orchestrator.common.section import suggest

FORMAT = 1

#: Columns by name. A value that was not measured is None.
Table = dict[str, list[Any]]


def stacked(histories: Sequence[Table]) -> Table:
    """One history under another, with None where one lacks a column."""
    names = dict.fromkeys(name for history in histories for name in history)
    return {
        name: [value for one in histories for value in one.get(name) or [None] * len(one.get("round", ()))]
        for name in names
    }


class Details(msgspec.Struct, kw_only=True):
    """What the first trial adds to an algorithm's summary. Lists follow the network's nodes."""

    nodes: Table = {}  # alive, error, messages, bytes and, with a device, joules and airtime_s
    events: list[Plain] = []  # round, kind, groups of node numbers, rounds, planned
    picture: Plain = {}
    central: bool = False


class AlgorithmResult(msgspec.Struct, kw_only=True, omit_defaults=True):
    """With several trials, costs and metrics are means and the status is the worst."""

    algorithm: str
    label: str
    problem: str
    status: Status
    rounds: int | float
    iterations: int | float
    messages: int | float
    bytes: int | float
    seconds: float
    metrics: dict[str, float]
    estimate: Plain
    collect_bytes: int | float | None = None  # what sending every reading to one node would cost
    trials: int | None = None  # how many finished; the means are over those
    joules: float | None = None
    airtime_s: float | None = None
    lifetime_s: float | None = None  # until the first battery ran out
    transport: dict[str, int] = {}  # MQTT's own traffic
    unscored: int = 0  # live nodes that ended with no estimate; the most in any trial
    uncovered: int = 0  # live nodes whose estimate was not of the nodes that they could reach; likewise
    parts: int = 1  # into how many the live nodes had split; likewise
    notes: list[str] = []
    failures: list[str] = []  # expectations that did not hold
    # summary.json leaves out the rest.
    history: Table = {}  # trial, round, the metrics, then running totals
    node_estimates: dict[str, Plain] = {}
    tables: dict[str, Table] = {}
    details: Details | None = None
    journals: list[Plain | None] = []  # by trial, for live runs

    @property
    def model(self) -> Any:
        """For a mixture: the whole network's fit, with `predict`, `predict_proba` and `score_samples`."""
        return problem_registry.find(self.problem).model(self.estimate)

    def model_of(self, node: str | int) -> Any:
        """As `model`, but the fit that one node holds."""
        if str(node) not in self.node_estimates:
            raise KeyError(f"no node {node!r} has an estimate; {suggest(str(node), self.node_estimates)}")
        return problem_registry.find(self.problem).model(self.node_estimates[str(node)])

    def __repr__(self) -> str:
        return f"<{self.label}: {self.status} after {self.rounds} rounds, {self.metrics}>"


class NetworkPicture(msgspec.Struct, kw_only=True):
    """The first trial's network."""

    ids: list[str]
    links: list[tuple[int, int]]
    positions: list[tuple[float, float]] | None


class RunResult(msgspec.Struct, kw_only=True):
    """Iterate over it, or index it by position or label, for each algorithm's result."""

    format: int = FORMAT
    name: str
    on: str
    nodes: int
    rows_used: int | None
    rows_skipped: dict[str, int]
    ranges: dict[str, tuple[float, float]] = {}  # the lowest and highest reading of each column
    date: str = ""  # when it began, in ISO 8601
    seed: int
    trials: int
    versions: dict[str, str]
    notes: list[str]
    interrupted: bool = False
    results: list[AlgorithmResult]
    # summary.json leaves out the rest.
    scenario: Plain = {}
    network: NetworkPicture | None = None
    out: Path | None = None

    @property
    def passed(self) -> bool:
        return not self.interrupted and not any(result.failures for result in self.results)

    @property
    def metric_names(self) -> list[str]:
        """Those that were measured: the problem's in its own order, then any that a plug-in added."""
        measured = dict.fromkeys(name for one in self.results for name in one.metrics)
        declared = problem_registry.find(self.results[0].problem).metric_names if self.results else ()
        return list(dict.fromkeys([*(name for name in declared if name in measured), *measured]))

    def __iter__(self) -> Iterator[AlgorithmResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: int | str) -> AlgorithmResult:
        if not isinstance(key, str):
            return self.results[key]
        if key not in (labelled := {one.label: one for one in self.results}):
            raise KeyError(f"no algorithm is labelled {key!r}; {suggest(key, labelled)}")
        return labelled[key]

    def __repr__(self) -> str:
        skipped = f", {count:,} rows skipped" if (count := sum(self.rows_skipped.values())) else ""
        return f"<{self.name} on {self.on}, {self.nodes} nodes{skipped}: {self.results}>"
