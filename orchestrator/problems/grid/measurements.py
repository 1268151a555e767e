"""A grid's measurements, in per unit and radians, and how a user's table becomes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from node_agent.algorithms.grid.maths.model import IA, IM, KINDS, PF, QF, VA, VM
from node_agent.arrays import Floats, Ints, Mask
from node_agent.errors import InputError
from orchestrator.data.tables import Table, read_table
from orchestrator.problems.grid.case import BASE_KV, Case, occurrences, some

MAX_READINGS = 20_000_000  # snapshots × meters

_ACTIVE = {"mw": 1.0, "kw": 1e-3, "w": 1e-6}
_REACTIVE = {"mvar": 1.0, "kvar": 1e-3, "var": 1e-6}
_ANGLE = {"deg": 1.0, "degree": 1.0, "degrees": 1.0, "°": 1.0, "rad": 180 / np.pi, "radians": 180 / np.pi}
#: For each kind, its units in MW, MVAr, kV, kA or degrees.
UNITS = (
    _ACTIVE,
    _REACTIVE,
    _ACTIVE,
    _REACTIVE,
    {"kv": 1.0, "v": 1e-3},
    _ANGLE,
    {"ka": 1.0, "a": 1e-3},
    _ANGLE,
)


@dataclass(frozen=True)
class Measurements:
    """One column for each meter, in order of kind; one row for each snapshot."""

    kind: Ints
    bus: Ints  # a row of the case
    terminal: Ints  # 2 × branch + end, or -1
    value: Floats
    sigma: Floats  # infinite where the snapshot has no such reading
    row: Ints  # the data row, counted from 1
    labels: list[str]


def is_flow(kind: Ints) -> Mask:
    return np.isin(kind, (PF, QF, IM, IA))


def is_angle(kind: Ints) -> Mask:
    return np.isin(kind, (VA, IA))


def base_of(case: Case, kind: Ints, bus: Ints) -> Floats:
    """One per unit, or one radian, in MW, MVAr, kV between lines, kA or degrees. NaN with no base voltage."""
    base_kv = np.where(case.bus[bus, BASE_KV] > 0, case.bus[bus, BASE_KV], np.nan)
    choices: list[Any] = [180 / np.pi, base_kv, case.base_mva / (np.sqrt(3) * base_kv)]
    return np.select([is_angle(kind), kind == VM, kind == IM], choices, case.base_mva)


def read_measurements(path: Path, case: Case) -> tuple[Measurements, dict[str, int]]:
    """The table's measurements, and how many rows were left out for each reason."""
    table = read_table(path, ["kind", "bus", "value", "sigma"], ["to_bus", "circuit", "unit", "snapshot"])
    rows = _Rows(table, case)
    left_out = {
        "no value": np.isnan(rows.value),
        "equipment out of service": rows.dead & ~np.isnan(rows.value),
    }
    used = np.flatnonzero(~np.logical_or(*left_out.values()))
    if not rows.problems and not len(used):
        rows.problems.append(f"{table.file}: it has no usable measurement")
    if rows.problems:
        raise InputError(*rows.problems)
    return _by_meter(rows, used), {reason: int(mask.sum()) for reason, mask in left_out.items() if mask.any()}


class _Rows:
    """The table, checked and converted row by row. A row is blamed once, for its first fault."""

    def __init__(self, table: Table, case: Case) -> None:
        self.table, self.case = table, case
        self.problems: list[str] = []
        numbers = self._numbers("bus", "to_bus", "circuit", "value", "sigma")
        self._blamed = np.isnan(numbers["value"])  # an empty reading is skipped, whatever else it has
        names, which = np.unique([name.lower() for name in table.texts("kind")], return_inverse=True)
        self.kind: Ints = np.array([KINDS.index(name) if name in KINDS else -1 for name in names], int)[which]
        self._blame(self.kind < 0, "kind", f"must be one of {', '.join(KINDS)}")
        self.bus = case.rows_of(numbers["bus"])
        self._blame(self.bus < 0, "bus", f"is not a bus of {case.name}")
        self.terminal = self._terminals(numbers["to_bus"], numbers["circuit"])
        self._blame(
            ~(numbers["sigma"] > 0), "sigma", "must be above zero; for an exact value use 1e-6 per unit"
        )
        scale = self._scales()
        self.value, self.sigma = numbers["value"] * scale, numbers["sigma"] * scale
        self._blame(~(abs(self.value) < 1e12), "value", "is too large to be a measurement")
        self._blame(~((self.sigma > 1e-30) & (self.sigma < 1e30)), "sigma", "is out of range")
        is_size = np.isin(self.kind, (VM, IM))
        self._blame(
            is_size & (self.value < -6 * self.sigma), "value", "is a magnitude, and cannot be negative"
        )
        is_open = np.append(~case.closed, False)[self.terminal // 2]
        flowing = is_open & ~is_angle(self.kind) & (abs(self.value) > 6 * self.sigma)
        self._blame(flowing, "value", f"flows in a branch that {case.name} has out of service")
        self.dead: Mask = is_open | ~case.energised[self.bus]
        self.snapshots = table.texts("snapshot")
        if any(self.snapshots):
            self._blame(np.array(self.snapshots) == "", "snapshot", "is missing")

    def _numbers(self, *columns: str) -> dict[str, Floats]:
        numbers = {}
        for column in columns:
            try:
                numbers[column] = self.table.numbers(column)
            except InputError as error:
                self.problems += error.problems
        if self.problems:
            raise InputError(*self.problems)
        return numbers

    def _blame(self, faulty: Mask, column: str, cause: str) -> None:
        rows = np.flatnonzero(faulty & ~self._blamed)
        self._blamed = self._blamed | faulty
        if len(rows):
            lines, cell = some(np.array(self.table.lines)[rows]), self.table.texts(column)[rows[0]][:40]
            what = repr(cell) if cell else "it"
            self.problems.append(f"{self.table.file}, line {lines}, column {column!r}: {what} {cause}")

    def _terminals(self, to_bus: Floats, circuit: Floats) -> Ints:
        case, flow, far = self.case, is_flow(self.kind), self.case.rows_of(to_bus)
        self._blame(flow & np.isnan(to_bus), "to_bus", "is needed for a flow or a current")
        self._blame(flow & (far < 0), "to_bus", f"is not a bus of {case.name}")
        self._blame(~flow & (far >= 0) & (far != self.bus), "to_bus", "is only for kinds pf, qf, im and ia")
        keys, wanted = case.pair_keys(*case.ends.T), case.pair_keys(self.bus, far)
        order = np.argsort(keys, kind="stable")
        first, last = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
        self._blame(flow & (first == last), "to_bus", "has no branch to this row's bus")
        closed_before = np.concatenate([[0], np.cumsum(case.closed[order])])
        in_service, unnamed = closed_before[last] - closed_before[first], np.isnan(circuit)
        several = "is needed where several branches join two buses: count them from 1, in the case's order"
        self._blame(flow & unnamed & (in_service > 1), "circuit", several)
        known = (circuit >= 1) & (circuit <= last - first) & (circuit == np.floor(circuit))
        self._blame(flow & ~unnamed & ~known, "circuit", "is not one of the branches that join these buses")
        only = np.where(in_service, np.searchsorted(closed_before, closed_before[first], "right") - 1, first)
        found = flow & ~self._blamed
        branch = order[np.where(known, first + circuit - 1, only)[found].astype(np.int64)]
        terminal = np.full(len(flow), -1)
        terminal[found] = 2 * branch + (case.ends[branch, 0] != self.bus[found])
        return terminal

    def _scales(self) -> Floats:
        spelt, which = np.unique(self.table.texts("unit"), return_inverse=True)
        units = [unit.lower().replace(".", "").replace(" ", "") for unit in spelt]
        sizes = np.array([[known.get(unit, np.nan) for unit in units] for known in UNITS])[self.kind, which]
        angle, plain = is_angle(self.kind), np.isin(units, ("", "pu"))[which]
        sizes[angle & (spelt == "")[which]] = 1
        plain &= ~angle
        allowed = "pu, MW, kW or W; MVAr, kVAr or var; kV or V; kA or A; deg or rad"
        self._blame(~plain & np.isnan(sizes), "unit", f"does not suit this kind; the units are {allowed}")
        scale = np.where(plain, 1, sizes / base_of(self.case, self.kind, self.bus))
        self._blame(
            np.isnan(scale), "unit", f"needs this bus's baseKV, which {self.case.name} leaves at zero"
        )
        return scale


def _by_meter(rows: _Rows, used: Ints) -> Measurements:
    """Snapshots go in the order they first appear. A reading repeated within one is a second meter."""
    labels = {label: index for index, label in enumerate(dict.fromkeys(rows.snapshots[row] for row in used))}
    snapshot = np.array([labels[rows.snapshots[row]] for row in used])
    places = len(rows.case.bus) + 2 * len(rows.case.branch)
    place = np.where(rows.terminal < 0, rows.bus, len(rows.case.bus) + rows.terminal)
    what = (rows.kind * places + place)[used]
    repeat = occurrences(what * len(labels) + snapshot)
    _, first, meter = np.unique(what * len(used) + repeat, return_index=True, return_inverse=True)
    shape = len(labels), len(first)
    if shape[0] * shape[1] > MAX_READINGS:
        raise InputError(
            f"{rows.table.file}: {shape[0]:,} snapshots of {shape[1]:,} meters "
            f"pass the limit of {MAX_READINGS:,} readings"
        )
    value, sigma, row = np.zeros(shape), np.full(shape, np.inf), np.zeros(shape, np.int64)
    value[snapshot, meter], sigma[snapshot, meter], row[snapshot, meter] = (
        rows.value[used],
        rows.sigma[used],
        used + 1,
    )
    first = used[first]
    return Measurements(
        rows.kind[first], rows.bus[first], rows.terminal[first], value, sigma, row, list(labels)
    )
