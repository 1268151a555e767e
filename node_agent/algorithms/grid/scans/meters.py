"""From checked rows to a table of scans by meters."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from node_agent.algorithms.grid.maths.data import (
    KINDS,
    NO_FLAGS,
    NO_INDICES,
    ONLY_AT_FROM,
    ONLY_AT_TO,
    OPEN_AT_BOTH,
    VM,
    Assets,
    Conventions,
    P,
    Q,
    Switching,
    is_angle,
    occurrences,
)
from node_agent.algorithms.grid.scans.checks import CheckedRows
from node_agent.algorithms.grid.scans.rows import STATUS, TAP, Elements
from node_agent.arrays import NO_VALUES, Floats, Ints, Mask
from node_agent.errors import InputError

MAX_READINGS = 20_000_000  # scans × meters
LOOSE = 0.08  # an injection with a sigma above this share of its value may be a forecast
ZERO_SIGMA = 0.05  # a zero injection's, relative to the better power meters'
SOURCE_SIGMA = 1e-4
ZERO_TAG, SOURCE_TAG = "zero injection", "equivalent source"


class Measurements(msgspec.Struct, kw_only=True):
    """One column for each meter, in order of kind; one row for each scan."""

    kind: Ints
    bus: Ints
    terminal: Ints  # 2 × branch + end, or -1
    pseudo: Mask
    zero_sigma: Floats  # finite for a zero injection
    tag: list[str]
    unit: list[str]
    scale: Floats  # from that unit to per unit or radians
    is_total: Mask  # a `p` or `q` that names no element
    value: Floats
    sigma: Floats  # infinite where the scan has no such reading
    row: Ints  # the data row, counted from 1; 0 where there is none
    summed: dict[int, list[int]] = {}  # the other rows that went into a row's sum
    elements: Elements = frozenset()  # all that a bus's total needs
    labels: Sequence[object] = ()  # of the data rows, where their table has its own
    switching: Switching = msgspec.field(default_factory=Switching)


def group_ids(*columns: Ints | Mask) -> tuple[Ints, Ints]:
    """Each row's group among those that agree in all columns, in sorted order; and each group's first."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if key.max(initial=0) > 2**31:
            key = np.unique(key, return_inverse=True)[1]
        lowest = int(column.min(initial=0))
        key = key * (int(column.max(initial=0)) - lowest + 1) + column - lowest
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return group, first


def assemble(
    rows: CheckedRows,
    scan: Ints,
    scans: int,
    buses: int,
    conventions: Conventions,
    earlier: Elements = frozenset(),
) -> Measurements:
    """`scan` is each row's, from 0. A reading repeated in a scan is a second meter. Raises `InputError`.

    `earlier` are the elements of scans that are not among these rows.
    """
    place, is_element, elements = rows.place, rows.place.is_element, rows.place.elements | earlier
    value, sigma, pseudo = rows.value.copy(), rows.sigma.copy(), place.pseudo.copy()
    kept, summed = rows.used & (place.kind < STATUS) & ~is_element, {}
    if is_element.any():
        summed = _sum_elements(rows, scan, elements, value, sigma, pseudo)
        kept[list(summed)] = True
    used = np.flatnonzero(kept)
    tag = np.where(is_element, -1, place.tag.codes)
    what, _ = group_ids(*(column[used] for column in (place.kind, place.terminal, place.bus, pseudo, tag)))
    meter, first = group_ids(what, occurrences(what * scans + scan[used]))
    if scans * len(first) > MAX_READINGS:
        raise InputError(
            f"{scans:,} snapshots of {len(first):,} meters pass the limit of {MAX_READINGS:,} readings"
        )
    first, shape = used[first], (scans, len(first))
    tags, units = (
        np.array(place.tag.names, object)[place.tag.codes],
        np.array(place.unit.names, object)[place.unit.codes[first]],
    )
    for at in np.flatnonzero(is_element[first] & (tags[first] != "")):
        tags[first[at]] = " + ".join(tags[[first[at], *summed[first[at]]]])
    found = Measurements(
        kind=place.kind[first],
        bus=place.bus[first],
        terminal=place.terminal[first],
        pseudo=pseudo[first],
        zero_sigma=np.full(len(first), np.inf),
        tag=tags[first].tolist(),
        unit=np.where(units == "", default_units(place.kind[first]), units).tolist(),
        scale=place.scale[first],
        is_total=(place.kind[first] <= Q) & ~is_element[first],
        value=np.zeros(shape),
        sigma=np.full(shape, np.inf),
        row=np.zeros(shape, np.int64),
        summed={row + 1: [other + 1 for other in others] for row, others in summed.items() if others},
        elements=elements,
        labels=rows.labels,
        switching=switching_of(rows, scan),
    )
    where = scan[used], meter
    found.value[where], found.sigma[where], found.row[where] = value[used], sigma[used], used + 1
    if not place.marks_pseudo:
        found.pseudo = _forecasts(found, buses)
    return with_known_readings(found, conventions)


def with_readings(like: Measurements, rows: CheckedRows, buses: int) -> Measurements | None:
    """One scan with the placement of an earlier one, unless other rows of it are in use."""
    read = like.row[0] > 0
    at = like.row[0, read] - 1
    if like.summed or not (
        np.count_nonzero(rows.used & (rows.place.kind < STATUS)) == len(at) and rows.used[at].all()
    ):
        return None
    found = msgspec.structs.replace(like, value=like.value.copy(), sigma=like.sigma.copy())
    found.value[0, read], found.sigma[0, read] = rows.value[at], rows.sigma[at]
    found.switching = switching_of(rows, np.zeros(len(rows.used), np.int64))
    found.pseudo = like.pseudo if rows.place.marks_pseudo else _forecasts(found, buses)
    return found


def no_measurements() -> Measurements:
    """One scan, of no meters."""
    none, readings = NO_INDICES, np.empty((1, 0))
    return Measurements(
        kind=none, bus=none, terminal=none, pseudo=NO_FLAGS, zero_sigma=NO_VALUES, tag=[], unit=[],
        scale=NO_VALUES, is_total=NO_FLAGS, value=readings, sigma=readings, row=none[None],
    )  # fmt: skip


def default_units(kind: Ints) -> np.ndarray:
    return np.where(is_angle(kind), "deg", "pu")


def switching_of(rows: CheckedRows, scan: Ints) -> Switching:
    events = np.flatnonzero(rows.used & (rows.place.kind >= STATUS))
    events = events[np.argsort(scan[events], kind="stable")]
    scan, terminal, value = scan[events], rows.place.terminal[events], rows.value[events]
    is_tap = rows.place.kind[events] == TAP
    if len(at := np.flatnonzero(~is_tap)):
        value[at] = _statuses(scan[at], terminal[at], value[at])
    return Switching(scan, terminal // 2, is_tap, value)


def _statuses(scan: Ints, terminal: Ints, closed: Floats) -> Floats:
    """One end's report is the whole branch's, unless the other end reports in the same scan."""
    group, first = group_ids(scan, terminal // 2)
    ends = np.full((len(first), 2), np.nan)
    ends[group, terminal % 2] = closed  # the last one stands
    at_from, at_to = ends[group].T
    both = [at_from > at_to, at_from < at_to, at_from + at_to == 0]
    return np.select(both, [ONLY_AT_FROM, ONLY_AT_TO, OPEN_AT_BOTH], closed)


def latest_settings(events: Switching, before: int) -> Switching:
    """The last status and tap of each branch before a scan."""
    backwards = np.flatnonzero(events.scan < before)[::-1]
    kept = np.sort(backwards[group_ids(events.branch[backwards], events.is_tap[backwards])[1]])
    return Switching(*(part[kept] for part in msgspec.structs.astuple(events)))


def followed_by(earlier: Switching, later: Switching) -> Switching:
    """Both, in order of time."""
    pairs = zip(msgspec.structs.astuple(earlier), msgspec.structs.astuple(later), strict=True)
    parts = [np.concatenate(pair) for pair in pairs]
    return Switching(*(part[np.argsort(parts[0], kind="stable")] for part in parts))


def without_repeats(events: Switching, assets: Assets) -> Switching:
    """Many exports give every status in every scan. Only changes call for a cold start."""
    order = np.lexsort((events.is_tap, events.branch))
    branch, is_tap, value = events.branch[order], events.is_tap[order], events.value[order]
    before = np.where(is_tap, assets.ratio[branch], assets.closed[branch])
    again = np.flatnonzero((branch[1:] == branch[:-1]) & (is_tap[1:] == is_tap[:-1]))
    before[again + 1] = value[again]
    return Switching(*(part[np.sort(order[value != before])] for part in msgspec.structs.astuple(events)))


def _sum_elements(
    rows: CheckedRows, scan: Ints, elements: Elements, value: Floats, sigma: Floats, pseudo: Mask
) -> dict[int, list[int]]:
    """Put each bus's total in its first row, and list the others under it. It needs all the bus's elements.

    Several readings of one element are averaged first.
    """
    place, counts = rows.place, Counter(element[:2] for element in elements)
    named = np.flatnonzero(place.is_element & ~place.misplaced & rows.used)
    injection, first = group_ids(place.kind[named], place.bus[named])
    needed = np.array([counts[place.kind[row], place.bus[row]] for row in named[first]])
    reading, first = group_ids(scan[named], injection, place.element.codes[named])
    weight = np.bincount(reading, sigma[named] ** -2.0)
    mean = np.bincount(reading, value[named] * sigma[named] ** -2.0) / weight
    total, head = group_ids(scan[named], injection)
    whole = np.bincount(total[first]) == needed[injection[head]]
    if len(lacking := named[~whole[total]]):
        rows.skipped["another element of its bus has no reading"] = lacking
    forecast = np.bincount(total, pseudo[named]) > 0
    heads = named[head]
    value[heads], sigma[heads] = (
        np.bincount(total[first], mean),
        np.sqrt(np.bincount(total[first], 1 / weight)),
    )
    pseudo[heads] = forecast
    summed: dict[int, list[int]] = {row: [] for row in heads[whole].tolist()}
    for row, its_head in zip(named[whole[total]].tolist(), heads[total[whole[total]]].tolist(), strict=True):
        if row != its_head:
            summed[its_head].append(row)
    return summed


def _forecasts(found: Measurements, buses: int) -> Mask:
    """Where nothing marks them: the loose injections, if flows and voltages are scarcely metered."""
    if np.count_nonzero(found.kind > Q) >= buses:
        return np.zeros(len(found.kind), bool)
    present = found.sigma < np.inf
    loose = (found.sigma >= LOOSE * abs(found.value)) & (found.value != 0) & present
    return np.asarray((2 * loose.sum(axis=0) > present.sum(axis=0)) & (found.kind <= Q))


def with_known_readings(found: Measurements, conventions: Conventions) -> Measurements:
    """Add the case's zero injections and its equivalents' voltages, where they are not measured."""
    empty, sources = conventions.empty_buses, conventions.sources
    if not len(empty) + len(sources):
        return found
    kind = np.repeat([P, P, Q, VM], [len(sources), len(empty), len(empty), len(sources)])
    at, value = np.concatenate([sources, empty, empty, sources]), np.zeros(len(kind))
    value[kind == VM] = conventions.source_vm
    wanted = ~np.isin(len(KINDS) * at + kind, len(KINDS) * found.bus + found.kind)
    kind, at, value = kind[wanted], at[wanted], value[wanted]
    powers = found.sigma[:, found.kind < VM].min(axis=0, initial=np.inf)
    powers = powers[powers < np.inf]
    sigma = ZERO_SIGMA * (np.quantile(powers, 0.1) if len(powers) else 1e-3)
    places, is_source = found.kind.searchsorted(kind, "right"), kind == VM
    added: dict[str, ArrayLike] = {
        "kind": kind, "bus": at, "terminal": -1, "pseudo": False, "scale": 1, "is_total": False, "row": 0,
        "value": value, "sigma": np.where(is_source, SOURCE_SIGMA, sigma),
        "zero_sigma": np.where(is_source, np.inf, sigma),
    }  # fmt: skip
    arrays = {name: np.insert(getattr(found, name), places, cell, axis=-1) for name, cell in added.items()}
    texts = {
        name: np.insert(np.array(getattr(found, name), object), places, cell).tolist()
        for name, cell in (("tag", np.where(is_source, SOURCE_TAG, ZERO_TAG)), ("unit", "pu"))
    }
    return msgspec.structs.replace(found, **arrays, **texts)
