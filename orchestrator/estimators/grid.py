"""State estimation scan by scan, in one process."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from node_agent.algorithms.grid.maths.data import Switching
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.checks import counted
from node_agent.algorithms.grid.scans.meters import (
    Measurements,
    followed_by,
    latest_settings,
    without_repeats,
)
from node_agent.algorithms.grid.scans.rows import TEXT_COLUMNS, Elements, Placement
from node_agent.algorithms.grid.tree_wls import TreeWls
from node_agent.algorithms.grid.wls.in_process import Waves
from node_agent.algorithms.grid.wls.memory import SnapshotResult
from node_agent.arrays import Ints
from node_agent.errors import InputError
from node_agent.status import Status
from orchestrator.data.memory import is_frame
from orchestrator.problem import Columns
from orchestrator.problems.grid import areas as partitions
from orchestrator.problems.grid.diagnosis import check_conventions
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.evaluation import evaluate, shown_buses
from orchestrator.problems.grid.exports import Export, frame_tag_map, rows_export
from orchestrator.problems.grid.frames import frame_rows, long_frame
from orchestrator.problems.grid.loading import load_case, optional_format
from orchestrator.problems.grid.measurements import measured_series
from orchestrator.problems.grid.notes import notes_on_skipped
from orchestrator.problems.grid.solution import AreaModels, Solution
from orchestrator.problems.grid.spec import GridSpec
from orchestrator.problems.grid.tables import FixedColumns, SnapshotTables, chosen

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.problems.grid.formats.pandapower_nets import PandapowerGrid

_KEYS = ("bad_data", "zero_injections", "tags", "good_quality", "load_sign")


class GridState:
    """One scan's estimate. The tables are those of a run, and are made when they are first asked for."""

    def __init__(
        self,
        division: Division,
        results: list[tuple[Pattern, SnapshotResult]],
        false_alarms: float,
        export: Export,
        skipped: dict[str, Ints],
    ) -> None:
        self._division, self._results, self._false_alarms = division, results, false_alarms
        self.status = Status.worst(result.status for _, result in results)
        self._export, self._skipped, self.skipped = export, skipped, counted(skipped)  # rows, by reason

    def __repr__(self) -> str:
        return f"<GridState {self.status}, with {self.summary['rejected']} measurements rejected>"

    @cached_property
    def buses(self) -> "pd.DataFrame":
        return _frame(self._tables.buses)

    @cached_property
    def branches(self) -> "pd.DataFrame":
        return _frame(self._tables.branches)

    @cached_property
    def measurements(self) -> "pd.DataFrame":
        return _frame(self._tables.measurements)

    @cached_property
    def rejected(self) -> "pd.DataFrame":
        return _frame(chosen(self._tables.measurements, self._tables.measurements["rejected"]))

    @cached_property
    def violations(self) -> "pd.DataFrame":
        return _frame(self._tables.violations)

    @property
    def summary(self) -> dict[str, object]:
        """The chi-square test, the losses and the rest of a row of the table `snapshots`."""
        return self._tables.summary

    @property
    def suspect_branches(self) -> list[list[int]]:
        case = self._division.case
        return case.numbers[case.ends[sorted(self._tables.solution.faults)]].tolist()

    @cached_property
    def notes(self) -> list[str]:
        evaluation = evaluate([self._tables.solution], None, np.empty(0, np.int64), self._false_alarms)
        return evaluation.notes + notes_on_skipped(self._export, self._skipped)

    @cached_property
    def _tables(self) -> SnapshotTables:
        solution = Solution(self._division, 0)
        for pattern, result in self._results:
            solution.add_result(AreaModels(pattern), result)
        return SnapshotTables(
            solution, FixedColumns(self._division, shown_buses([solution])), self._false_alarms
        )


class GridEstimator:
    """`tree-wls` between areas that pass their messages by hand.

    `case` is a path, a bundled name or a pandapower net. `areas` and the other keywords are as in a grid
    problem, with the algorithm's `tolerance` and `false_alarms`; `tags` may be a DataFrame. Between scans
    it keeps the state, the factorisations, and every status, tap and element that it has been told.
    """

    def __init__(
        self, case: object, areas: int | str | Path | Sequence[Sequence[int]] = 1, **keys: object
    ) -> None:
        known = (*_KEYS, *TreeWls.__struct_fields__)
        if unknown := keys.keys() - known:
            raise TypeError(f"GridEstimator has no keyword {min(unknown)!r}; it has {', '.join(known)}")
        tags = frame_tag_map(keys.pop("tags")) if is_frame(keys.get("tags")) else {}
        plain = {
            key: str(value) if isinstance(value, Path) else value
            for key, value in {**keys, "areas": areas}.items()
        }
        try:
            self._algorithm = msgspec.convert(
                {key: plain.pop(key) for key in TreeWls.__struct_fields__ if key in plain}, TreeWls
            )
            self._spec = msgspec.convert(plain, GridSpec)
        except msgspec.ValidationError as error:
            raise InputError(f"GridEstimator: {error}") from None
        self._net = None if isinstance(case, str | Path) else _pandapower_grid(case)
        self._case = self._net.case if self._net else load_case(str(case))
        self._ids, self._owner = partitions.assign(self._case, self._spec.areas, Path())
        self._order, self._children = _spanning_tree(
            len(self._ids), partitions.tie_links(self._case, self._owner)
        )
        self._conventions = self._spec.conventions(self._case, Path())
        self._conventions.tags |= tags
        self._scans, self._switching = 0, Switching()
        self._elements: Elements = frozenset()  # of the measurement tables so far
        self._placed: tuple[dict[str, np.ndarray], Placement] | None = None
        self._last: tuple[Placement, Measurements] | None = None
        self._running: tuple[Measurements, Waves] | None = None

    def update(self, scan: "pd.DataFrame | pd.Series | Mapping[str, float] | None" = None) -> GridState:
        """Estimate from one scan: a measurement table, values by tag, or a table like `net.measurement`.

        Left out, it is the case's own measurements. Raises `InputError`, and then keeps no trace.
        """
        measurements, export, skipped = self._measured(scan)
        events = followed_by(
            self._switching,
            msgspec.structs.replace(measurements.switching, scan=measurements.switching.scan + self._scans),
        )
        measurements.switching = without_repeats(events, self._case.assets)
        if self._running is None and measurements.row.any():
            check_conventions(
                self._case, measurements, "the scan", self._spec.load_sign is not None or scan is None
            )
        reject = self._spec.bad_data == "reject"
        division = Division(
            self._case, measurements, self._owner, reject, self._ids, (), self._conventions, self._scans
        )
        waves = self._waves_for(division)
        waves.run()
        results = [
            (copy.copy(area.equations.pattern), memory.results.pop(self._scans))
            for area, memory in zip(waves.areas, waves.memories, strict=True)
        ]
        self._scans += 1
        self._elements = measurements.elements if self._last else self._elements
        self._switching = latest_settings(measurements.switching, self._scans)
        return GridState(division, results, self._algorithm.false_alarms, export, skipped)

    def _measured(self, scan: Any) -> tuple[Measurements, Export, dict[str, Ints]]:
        if _is_net(scan):
            raise InputError("the scan is a whole network; pass its table `net.measurement`")
        conventions, place = self._conventions, None
        if scan is None or (self._net and "measurement_type" in getattr(scan, "columns", ())):
            rows = self._case.readings if scan is None or not self._net else self._net.readings(scan)
            if rows is None:
                raise InputError(f"{self._case.name} has no measurements of its own; pass a scan")
            export, conventions = (
                rows_export("the scan", rows),
                msgspec.structs.replace(conventions, loads_positive=False),
            )
        else:
            export, place = self._placed_rows(long_frame(scan, self._conventions.tags))
        like = self._last[1] if self._last and self._last[0] is place else None
        earlier = self._elements if place else frozenset()  # a net lists its own
        series = measured_series(export, self._case, conventions, place=place, like=like, earlier=earlier)
        self._last = (place, series.measurements) if place else None
        return series.measurements, export, series.skipped

    def _placed_rows(self, frame: "pd.DataFrame") -> tuple[Export, Placement]:
        """The next scan mostly has the same rows, and then they need not be looked up again."""
        cells = {name: frame[name].to_numpy() for name in TEXT_COLUMNS if name in frame and name != "quality"}
        if (
            self._placed
            and self._placed[0].keys() == cells.keys()
            and all(map(_same, cells.values(), self._placed[0].values()))
        ):
            return rows_export("the scan", frame_rows(frame, ["quality"])), self._placed[1]
        rows = frame_rows(frame, TEXT_COLUMNS)
        self._placed = copy.deepcopy(cells), Placement(rows, self._case.assets, self._conventions)
        return rows_export("the scan", rows), self._placed[1]

    def _waves_for(self, division: Division) -> Waves:
        given, fields = division.measurements, ("kind", "bus", "terminal", "pseudo", "zero_sigma")
        if self._running and all(
            _same(getattr(given, name), getattr(self._running[0], name)) for name in fields
        ):
            for area in self._running[1].areas:
                area.equations.take_scans(division.with_scans(area.data))
        else:
            data = [division.area(node) for node in self._order]
            self._running = given, Waves(data, self._children, self._algorithm.control(division.reject))
        return self._running[1]


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    """Cell for cell; objects by identity first, which is quick for text that has been interned."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    return one.tolist() == other.tolist() if one.dtype == object else one.tobytes() == other.tobytes()


def _is_net(given: object) -> bool:
    return isinstance(given, Mapping) and "bus" in given and "trafo" in given


def _pandapower_grid(net: object) -> "PandapowerGrid":
    if not _is_net(net):
        raise TypeError(f"a case is a path, a bundled name or a pandapower net, not {type(net).__name__}")
    return optional_format("pandapower_nets", "the network").PandapowerGrid(net)


def _spanning_tree(count: int, links: Ints) -> tuple[list[int], list[list[int]]]:
    """The areas from the root outwards, and each one's children by place. The root takes any with no tie."""
    graph = sparse.csr_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    root = int(np.bincount(links.ravel(), minlength=count).argmax())
    reached, parent = breadth_first_order(graph, root, directed=False)
    order = [*reached.tolist(), *np.setdiff1d(np.arange(count), reached).tolist()]
    place, children = np.argsort(order), [list[int]() for _ in order]
    for node in order[1:]:
        children[place[parent[node] if parent[node] >= 0 else root]].append(int(place[node]))
    return order, children


def _frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns, copy=False)
