"""Catches a table that parses but means something else: a wrong unit or sign, or parts of a load as totals.

A slip of unit or sign is named only if the first snapshot fits the network badly as it is, and well once the
slip is undone. The case's loads are asked only about a sign that the measurements cannot check.
"""

from collections.abc import Iterator
from itertools import chain, combinations, permutations

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import IA, IM, KINDS, OTHER_BUS, PF, QF, VA, VM, AreaData, P, Q
from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.meters import Measurements, group_ids
from node_agent.algorithms.grid.scans.units import base_of, unit_key, unit_sizes
from node_agent.arrays import Floats
from node_agent.errors import InputError
from orchestrator.problems.grid.case import LOAD_P, GridCase, some
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.reference import central_results, one_snapshot

_INJECTION = 'an injection is positive for generation, and negative for a load, unless load_sign = "positive"'
_FLOW = "a flow is positive when it leaves `bus` towards `to_bus`"
_UNIT = "without a `unit` column, values and sigmas are read as per unit and degrees"
_POWERS = (P, Q, PF, QF)
_FEW = 2  # so many readings are for the test of bad data
#: The kinds of a slip, what they should be multiplied by ("base" divides by the base too), and the message.
_SLIPS: tuple[tuple[tuple[int, ...], float, bool, str], ...] = (
    (_POWERS, 1, True, f"the powers seem to be in MW and MVAr; {_UNIT}"),
    ((P, Q), -1, False, f"p and q seem to have the wrong sign: {_INJECTION}"),
    ((VA, IA), 180 / np.pi, False, f"the angles seem to be in radians; {_UNIT}"),
    ((PF, QF), -1, False, f"pf and qf seem to have the wrong sign: {_FLOW}"),
    ((P,), -1, False, f"p seems to have the wrong sign: {_INJECTION}"),
    ((Q,), -1, False, f"q seems to have the wrong sign: {_INJECTION}"),
    ((Q, QF), -1, False, f"q and qf seem to have the wrong sign: {_INJECTION}"),
    (_POWERS, -1, False, f"the powers seem to have the wrong sign: {_INJECTION}, and {_FLOW}"),
    (_POWERS, 1e-3, True, f"the powers seem to be in kW and kVAr; {_UNIT}"),
    ((IM,), 1e-3, True, f"the currents seem to be in amperes; {_UNIT}"),
    ((IM,), 1, True, f"the currents seem to be in kA; {_UNIT}"),
)
#: Units that can be mistaken for each other. Those of active and reactive power go together.
_FAMILIES = ((("MW", "MVAr"), ("kW", "kVAr"), ("W", "var")), (("kA",), ("A",)), (("rad",), ("deg",)))


def check_conventions(case: GridCase, measurements: Measurements, file: str, sign_is_given: bool) -> None:
    """Raises `InputError`."""
    voltmeters = measurements.kind == VM
    magnitudes, sigma = measurements.value[:, voltmeters], measurements.sigma[:, voltmeters]
    if len(live := magnitudes[magnitudes > 10 * sigma]) and not 0.65 < (typical := np.median(live)) < 1.5:
        raise InputError(
            f"{file}, column 'value': vm is typically {typical:.4g} per unit, so its unit seems wrong; "
            f"{_UNIT}, and kV are between lines"
        )
    first = int(measurements.row.any(axis=1).argmax())
    data = one_snapshot(Division.whole(case, measurements).pooled(), first, reject=False)
    _check_repeats(data, measurements, first, file)
    misfit = _misfit(data)
    if _fits_badly(data, misfit) and not _has_few_faults(data):
        _check_slips(data, [measurements.unit[at] for at in data.channel], misfit, file)
    if not sign_is_given:
        _check_load_sign(case, measurements, data, misfit, file)


def _fits_badly(data: AreaData, misfit: Floats) -> bool:
    """As a whole, or in most readings of one kind."""
    kind = data.kind[data.sigma[0] < np.inf]
    far = np.bincount(kind, misfit > 3)
    return bool(np.mean(misfit > 3) >= 0.1 or (far > np.maximum(_FEW, np.bincount(kind) / 2)).any())


def _has_few_faults(data: AreaData) -> bool:
    result = central_results(replace(data, reject=True))[0]
    found = result.diagnostics
    return (
        result.summary.status.sound
        and len(found.rejected) + len(found.suspect) + len(found.corrections) <= _FEW
    )


def _slips(data: AreaData, units: list[str]) -> Iterator[tuple[Floats, str]]:
    """What would multiply each row to undo a slip, and its message."""
    base = np.nan_to_num(base_of(data.assets, data.kind, data.at), nan=1)
    for kinds, factor, by_base, message in _SLIPS:
        yield np.where(np.isin(data.kind, kinds), factor / base**by_base, 1), message
    labels = np.array(list(map(unit_key, units)))
    for family in _FAMILIES:
        for given, meant in permutations(family, 2):
            size, true_size = np.nanmax(unit_sizes([given[0], meant[0]]), axis=0)
            names = [pair for pair in zip(given, meant, strict=True) if unit_key(pair[0]) in labels]
            for pairs in chain(combinations(names, 2), combinations(names, 1)):
                said, true = (" and ".join(each) for each in zip(*pairs, strict=True))
                rows = np.isin(labels, [unit_key(name) for name, _ in pairs])
                yield (
                    np.where(rows, true_size / size, 1),
                    f"the values whose unit is {said} seem to be in {true}",
                )


def _check_slips(data: AreaData, units: list[str], misfit: Floats, file: str) -> None:
    for scale, message in _slips(data, units):
        mended = replace(data, value=data.value * scale, sigma=data.sigma * abs(scale))
        if (abs(mended.value - data.value) > 3 * mended.sigma).sum() <= _FEW:
            continue
        after, rows = _misfit(mended), (scale != 1)[data.sigma[0] < np.inf]
        if np.mean(after > 3) < 0.03 and _badness(after[rows]) < _badness(misfit[rows]) / 2:
            raise InputError(f"{file}, column 'value': {message}")


def _check_load_sign(case: GridCase, given: Measurements, data: AreaData, misfit: Floats, file: str) -> None:
    """Loads that all seem to generate, where no other meter says that they do."""
    at_load = (given.kind == P) & (case.bus[given.bus, LOAD_P] > 0) & (case.rank[given.bus] == OTHER_BUS)
    clear = given.value[:, at_load][abs(given.value[:, at_load]) > 2 * given.sigma[:, at_load]]
    if len(clear) <= _FEW or np.mean(clear > 0) < 0.8:
        return
    flipped = replace(data, value=np.where(data.kind <= Q, -data.value, data.value))
    if _badness(_misfit(flipped)) < _badness(misfit) + 25:
        raise InputError(
            f"{file}, column 'value': p seems to have the wrong sign, since it is positive at buses where "
            f'{case.name} has only load: {_INJECTION}. If they do generate, set load_sign = "negative"'
        )


def _check_repeats(data: AreaData, given: Measurements, snapshot: int, file: str) -> None:
    """Repeated injections are meters of one total only where the other measurements say so.

    They get little weight and a value between their mean and their sum, to see which way they are drawn.
    """
    rows = np.flatnonzero(given.is_total[data.channel] & (data.sigma[0] < np.inf) & ~data.pseudo)
    group, first = group_ids(data.kind[rows], data.at[rows])
    count, total = np.bincount(group), np.bincount(group, data.value[0, rows])
    mean, noise = total / count, np.sqrt(np.bincount(group, data.sigma[0, rows] ** 2))
    if not (matters := abs(total - mean) > 4 * noise).any():
        return
    value, sigma, loosened = data.value.copy(), data.sigma.copy(), matters[group]
    value[0, rows[loosened]] = ((total + mean) / 2)[group[loosened]]
    sigma[0, rows[loosened]] *= 30
    residual = _residuals(replace(data, value=value, sigma=sigma)) * sigma[0]
    towards_mean = residual[rows[first]] / np.where(matters, (total - mean) / 2, 1)
    if len(parts := rows[(matters & ~(towards_mean > 0.1))[group]]):
        lines, buses = given.row[snapshot, data.channel[parts]], data.assets.number[data.at[parts]]
        raise InputError(
            f"{file}, row {some(np.sort(lines))}: {KINDS[data.kind[parts[0]]]} at bus "
            f"{some(np.unique(buses))} is given more than once. Add an `element` column: rows for "
            "different elements of a bus add up, and rows for the same one check each other"
        )


def _badness(misfit: Floats) -> float:
    return float(np.minimum(misfit, 10).sum())


def _residuals(data: AreaData) -> Floats:
    """In sigmas, after plain least squares."""
    with np.errstate(all="ignore"):
        result = central_results(data)[0]
        residual = MeterModel(Pattern(data), result.diagnostics.topology).misfit(
            result.voltage, int(data.scan[0])
        )
    residual[result.diagnostics.dropped] = 0
    residual[result.diagnostics.topology.dead[data.at]] = 0
    return residual


def _misfit(data: AreaData) -> Floats:
    return abs(np.nan_to_num(_residuals(data), nan=np.inf))[data.sigma[0] < np.inf]
