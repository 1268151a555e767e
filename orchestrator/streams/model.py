"""What a kind of problem supplies so that its rows can be streamed, and its nodes compared."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints
from orchestrator.problem import Instance, Setting
from orchestrator.scenario.loading import Scenario

TIMELINE_COLUMNS = ("time", "clock", "round", "rows", "gap")
MOST_QUANTITIES = 64


class Pooled(NamedTuple):
    """Some nodes' windows, in order of time."""

    rows: Floats
    nodes: Ints  # whose each row is

    @property
    def scale(self) -> Floats:
        """Each column's standard deviation; 1 where it does not vary."""
        spread = self.rows.std(axis=0)
        return np.where(spread > 1e-12 * np.abs(self.rows[0]), spread, 1.0)


class Lag(NamedTuple):
    gaps: Floats  # for each estimate, in standard deviations
    estimate: dict[str, float]  # the first one, by quantity
    exact: dict[str, float]

    @classmethod
    def of(cls, gaps: Floats, names: Sequence[str], estimate: Floats, exact: Floats) -> "Lag":
        """The timeline holds the first few quantities, under names that its own columns do not have."""
        names = [f"{name}_" if name in TIMELINE_COLUMNS else name for name in names[:MOST_QUANTITIES]]
        return cls(gaps, *(dict(zip(names, one.tolist(), strict=False)) for one in (estimate, exact)))


class RowModel(ABC):
    """The module `stream` of a problem's package names its subclass `MODEL`."""

    #: Of a row, with the `extra_columns` last.
    columns: list[str]
    default_nodes = 20
    #: How many times a run is scored, at most.
    records = 1000
    #: Whether nodes may rightly differ in their means, so long as each stays within the others' range.
    multimodal = False

    @abstractmethod
    def __init__(self, spec: Any, folder: Path, columns: list[str] | None) -> None:
        """`columns` are those that were read, or None for generated data. Raises `InputError`."""

    @classmethod
    def extra_columns(cls, spec: Any) -> list[str]:
        return []

    @abstractmethod
    def generate(self, setting: Setting, shifts: Floats) -> list[Floats]:
        """Each node's true readings, one for each of `shifts`: how far the world has moved by then."""

    def sensed(self, setting: Setting, node: int, rows: Floats) -> Floats:
        return setting.sensed(node, rows)

    @abstractmethod
    def instance(self, tables: list[Floats], setting: Setting) -> Instance:
        """The problem on these fixed tables."""

    def vet(self, algorithm: Algorithm) -> list[str]:
        """Why this algorithm cannot follow a stream."""
        return []

    @abstractmethod
    def compare(self, algorithm: Algorithm, window: Pooled, nodes: Ints, estimates: Sequence[Floats]) -> Lag:
        """These nodes' estimates against the window's exact answer."""

    def tables_of(self, instance: Instance, nodes: int) -> list[Floats]:
        return [instance.node_data(node)["rows"] for node in range(nodes)]

    def compared(self, tables: list[Floats]) -> tuple[list[Floats], list[str]]:
        """What should be alike at all nodes, and its columns' names."""
        return tables, self.columns


def model_class(scenario: Scenario) -> type[RowModel] | None:
    package = scenario.problem_class.__module__.rpartition(".")[0]
    if not package.startswith("orchestrator.") or not importlib.util.find_spec(f"{package}.stream"):
        return None
    kind: type[RowModel] = importlib.import_module(f"{package}.stream").MODEL
    return kind
