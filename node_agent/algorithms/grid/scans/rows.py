"""The rows of a measurement table, and where in the grid each belongs."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from node_agent.algorithms.grid.maths.data import KINDS, NO_INDICES, Assets, Conventions, Q, is_flow
from node_agent.algorithms.grid.scans.units import ALLOWED_UNITS, base_of, unit_sizes
from node_agent.arrays import Floats, Ints, Mask

STATUS, TAP = len(KINDS), len(KINDS) + 1
ROW_KINDS = (*KINDS, "status", "tap")
LATE_SETTING_S = 2.0  # a status or tap stamped so soon after a scan's last reading belongs to that scan
TIME_COLUMNS = ("timestamp", "time", "datetime", "date_time", "date")
TEXT_COLUMNS = ("kind", "bus", "to_bus", "circuit", "unit", "quality", "tag", "element", "pseudo")
QUALITY_COLUMNS = ("quality", "quality_flag", "flag", "validity")
QUALITY_SUFFIXES = (".quality", "_quality", ":quality")  # of a tag, in a wide export
_COLUMNS = (
    {name: name for name in (*TEXT_COLUMNS, "value", "sigma", "snapshot")}
    | dict.fromkeys(QUALITY_COLUMNS, "quality")
    | dict.fromkeys(TIME_COLUMNS, "timestamp")
)
_SEPARATORS = str.maketrans("", "", " _-\ufeff")
_BY_KEY = {spelling.translate(_SEPARATORS): name for spelling, name in _COLUMNS.items()}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*|\d\d?\.\d\d\.\d\d|\d{1,6}")
_TRUTH = dict.fromkeys(("1", "true", "yes", "y", "x", "pseudo"), 1) | dict.fromkeys(
    ("", "0", "false", "no", "n"), 0
)


Elements = frozenset[tuple[int, int, str]]  # the parts of injections, each as its kind, bus and name


class Categories(NamedTuple):
    """A column of text, as each row's place among its distinct cells."""

    codes: Ints
    names: list[str]

    @classmethod
    def of(cls, cells: Iterable[Hashable]) -> "Categories":
        places: dict[Hashable, int] = {}
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], np.int64)
        return cls(codes, [text_of(cell) for cell in places])

    def numbers(self, convert: Callable[[str], float]) -> Floats:
        return np.array([convert(name) for name in self.names], float)[self.codes]


def column_named(spelling: str) -> str | None:
    """Our name for a column of an export."""
    return _BY_KEY.get(spelling.casefold().translate(_SEPARATORS))


def stamp_columns(cells: Mapping[str, str]) -> list[str]:
    """Given a cell of each column that may hold the time: the one that does, or a date and a time of day."""
    by_key = {name.casefold().translate(_SEPARATORS): name for name in cells}
    found = [by_key[key] for name in TIME_COLUMNS if (key := name.translate(_SEPARATORS)) in by_key]
    is_split = "date" in by_key and len(found) > 1 and _TIME_OF_DAY.fullmatch(cells[found[0]])
    return [by_key["date"], found[0]] if is_split else found[:1]


def text_of(cell: object) -> str:
    """Empty where it is missing, and a whole number without its point."""
    if isinstance(cell, float):
        return "" if np.isnan(cell) else f"{cell:.15g}"
    return "" if cell is None else str(cell).strip()


def number_of(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


class RawRows(NamedTuple):
    texts: dict[str, Categories]  # some of TEXT_COLUMNS
    value: Floats  # NaN where it is no number
    sigma: Floats
    spelling: Callable[[str, int], str]  # of a `value` or `sigma`, by row
    # The rest are for the measurements that come with a network.
    elements: Elements = frozenset()  # all that the totals need, measured or not
    on_shunts: Ints = NO_INDICES  # rows
    labels: Sequence[object] = ()  # by which their own table knows the rows

    def column(self, name: str) -> Categories:
        return self.texts.get(name) or Categories(np.zeros(len(self.value), np.int64), [""])


class RowFault(NamedTuple):
    rows: Ints
    column: str
    cause: str


class Placement:
    """Where each row belongs, and in what unit. It depends on no reading, so like scans can share it."""

    def __init__(self, raw: RawRows, assets: Assets, conventions: Conventions) -> None:
        self._assets, self.faults = assets, list[RowFault]()
        self.tag = raw.column("tag")
        columns = {
            name: self._filled(raw, name, conventions)
            for name in ("kind", "bus", "to_bus", "circuit", "unit", "element", "pseudo")
        }
        self.columns, self.unit, self.element = columns, columns["unit"], columns["element"]
        self.sigma = self.tag.numbers(lambda tag: number_of(conventions.tags.get(tag, {}).get("sigma", "")))
        self.unmapped: Mask = (columns["kind"].numbers(len) == 0) & (self.tag.numbers(len) > 0)
        self.misplaced: Mask = self.unmapped.copy()
        if conventions.tags:
            self._blame(columns["kind"].numbers(len) == 0, "tag", "is missing")

        kinds = {name: place for place, name in enumerate(ROW_KINDS)}
        self.kind: Ints = columns["kind"].numbers(lambda name: kinds.get(name.lower(), -1)).astype(np.int64)
        self._blame(self.kind < 0, "kind", f"must be one of {', '.join(ROW_KINDS)}")
        self.bus, far = bus_places(columns["bus"], assets), bus_places(columns["to_bus"], assets)
        self._blame(self.bus < 0, "bus", f"is not a bus of {assets.case}")
        self.terminal = self._terminals(far, columns["to_bus"].numbers(len) > 0, columns["circuit"])
        pseudo = columns["pseudo"].numbers(lambda name: _TRUTH.get(name.lower(), -1))
        self._blame(pseudo < 0, "pseudo", "must be true or false")
        self.pseudo: Mask = pseudo > 0
        self.marks_pseudo = any(columns["pseudo"].names)
        self.scale = self._scales()
        self.sigma_scale = self._scales_of_map(conventions)
        if conventions.loads_positive:
            self.scale[self.kind <= Q] *= -1
        self.is_element: Mask = (self.element.numbers(len) > 0) & (self.kind <= Q)
        self.elements = self._own_elements() | self._absent_elements(conventions) | raw.elements

    def _own_elements(self) -> Elements:
        rows, shape = (
            self.is_element & ~self.misplaced,
            (2, len(self._assets.number), len(self.element.names)),
        )
        keys = np.ravel_multi_index((self.kind[rows], self.bus[rows], self.element.codes[rows]), shape)
        parts = (part.tolist() for part in np.unravel_index(np.unique(keys), shape))
        return frozenset(
            (kind, bus, self.element.names[code]) for kind, bus, code in zip(*parts, strict=True)
        )

    def _absent_elements(self, conventions: Conventions) -> Elements:
        """Those of the tag map's tags that have no row."""
        absent = [conventions.tags[tag] for tag in conventions.tags.keys() - self.tag.names]
        absent = [each for each in absent if "element" in each and each.get("kind", "").lower() in ("p", "q")]
        buses = bus_places(Categories.of(each.get("bus") for each in absent), self._assets).tolist()
        return frozenset(
            (KINDS.index(each["kind"].lower()), bus, each["element"])
            for each, bus in zip(absent, buses, strict=True)
        )

    def _filled(self, raw: RawRows, name: str, conventions: Conventions) -> Categories:
        """A column, with the tag map's cells where its own are empty."""
        own = raw.column(name)
        if not conventions.tags:
            return own
        mapped = [conventions.tags.get(tag, {}).get(name, "") for tag in self.tag.names]
        codes = np.where(own.numbers(len) > 0, own.codes, len(own.names) + self.tag.codes)
        distinct = Categories.of(own.names + mapped)
        return Categories(distinct.codes[codes], distinct.names)

    def _blame(self, faulty: Mask, column: str, cause: str) -> None:
        if faulty.any():
            self.faults.append(RowFault(np.flatnonzero(faulty & ~self.misplaced), column, cause))
            self.misplaced |= faulty

    def _terminals(self, far: Ints, named: Mask, circuits: Categories) -> Ints:
        assets, on_branch = self._assets, is_flow(self.kind)  # which takes in STATUS and TAP
        self._blame(on_branch & ~named, "to_bus", "is needed for a flow, a current, a status or a tap")
        self._blame(on_branch & (far < 0), "to_bus", f"is not a bus of {assets.case}")
        self._blame(
            ~on_branch & (far >= 0) & (far != self.bus),
            "to_bus",
            "is only for kinds pf, qf, im, ia, status and tap",
        )
        size, circuit, unnamed = len(assets.number), circuits.numbers(number_of), circuits.numbers(len) == 0
        keys, wanted = pair_keys(assets.ends[:, 0], assets.ends[:, 1], size), pair_keys(self.bus, far, size)
        order = np.lexsort((assets.circuit, keys))
        first, last = keys[order].searchsorted(wanted), keys[order].searchsorted(wanted, "right")
        self._blame(on_branch & (first == last), "to_bus", "has no branch to this row's bus")
        closed_before = np.concatenate([[0], np.cumsum(assets.closed[order])])
        in_service = closed_before[last] - closed_before[first]
        several = "is needed where several branches join two buses: count them from 1, in the case's order"
        self._blame(
            on_branch & unnamed & (np.where(self.kind == STATUS, last - first, in_service) > 1),
            "circuit",
            several,
        )
        known = (circuit >= 1) & (circuit <= last - first) & (circuit == np.floor(circuit))
        self._blame(
            on_branch & ~unnamed & ~known, "circuit", "is not one of the branches that join these buses"
        )
        only = np.where(in_service, np.searchsorted(closed_before, closed_before[first], "right") - 1, first)
        found = on_branch & ~self.misplaced
        branch = order[np.where(known, first + circuit - 1, only)[found].astype(np.int64)]
        terminal = np.full(len(far), -1)
        terminal[found] = 2 * branch + (assets.ends[branch, 0] != self.bus[found])
        is_line = np.append(assets.ratio, 1)[terminal // 2] == 0
        self._blame(
            (self.kind == TAP) & is_line,
            "kind",
            f"is for a transformer, and {assets.case} gives this branch no ratio",
        )
        return terminal

    def _scales(self) -> Floats:
        """What takes each value to per unit or radians."""
        sizes, scale = self._in_unit(self.unit)
        self._blame(np.isnan(sizes), "unit", f"does not suit this kind; the units are {ALLOWED_UNITS}")
        self._blame(
            np.isnan(scale), "unit", f"needs this bus's baseKV, which {self._assets.case} leaves at zero"
        )
        return scale

    def _scales_of_map(self, conventions: Conventions) -> Floats:
        """The same for the tag map's sigmas. They are in its unit, or in the row's where it gives none."""
        units = Categories(
            self.tag.codes, [conventions.tags.get(tag, {}).get("unit", "") for tag in self.tag.names]
        )
        return np.where(units.numbers(len) > 0, self._in_unit(units)[1], self.scale)

    def _in_unit(self, units: Categories) -> tuple[Floats, Floats]:
        """Each row's size of unit, as `unit_sizes` gives it, and its scale."""
        measured = (self.kind >= 0) & (self.kind < STATUS)
        kind = np.where(measured, self.kind, 0)
        sizes = np.where(measured, unit_sizes(units.names)[kind, units.codes], 0)
        return sizes, np.where(sizes != 0, sizes / base_of(self._assets, kind, self.bus), 1)


def bus_places(cells: Categories, assets: Assets) -> Ints:
    """By number, or else by a name that only one bus has; -1 for neither."""
    by_name: dict[str, int] = {}
    for place, name in enumerate(assets.bus_name):
        by_name[name.casefold()] = -1 if name.casefold() in by_name or not name else place
    by_number = {float(number): place for place, number in enumerate(assets.number.tolist())}
    return cells.numbers(
        lambda cell: by_number.get(number_of(cell), by_name.get(cell.casefold(), -1))
    ).astype(np.int64)


def pair_keys(one: Ints, other: Ints, buses: int) -> Ints:
    return np.minimum(one, other) * buses + np.maximum(one, other)
