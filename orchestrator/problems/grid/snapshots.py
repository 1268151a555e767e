"""Which snapshot each row of an export belongs to."""

import numpy as np

from node_agent.algorithms.grid.scans.checks import CheckedRows
from node_agent.algorithms.grid.scans.meters import group_ids
from node_agent.algorithms.grid.scans.rows import LATE_SETTING_S, STATUS
from node_agent.arrays import Floats, Ints, Mask
from orchestrator.problems.grid.exports import Export

SAMPLED_METERS = 64


def snapshots_of(export: Export, rows: CheckedRows, interval: float | None) -> tuple[Ints, list[str]]:
    """Each row's snapshot, or -1 where it does not say; and their labels, in order."""
    time, timed = export.time, ~np.isnan(export.time)
    if any(export.label.names):
        return _by_label(export)
    if not timed.any():
        return np.zeros(len(time), np.int64), [""]
    place, has_value = rows.place, ~np.isnan(rows.value)
    measured = timed & (place.kind < STATUS) & ~place.misplaced
    if len(empty := np.flatnonzero(measured & ~has_value)):  # they mark a scan only where nothing was read
        measured[empty] = ~np.isin(time[empty], time[has_value])
    measured = measured if measured.any() else timed
    times, first, instant = np.unique(time[measured], return_index=True, return_inverse=True)
    if interval:
        is_gap = np.diff(np.rint(times / interval)) > 0
    else:
        described = place.kind, place.bus, place.terminal, place.element.codes, place.tag.codes
        meter = group_ids(*(column[measured & has_value] for column in described))[0]
        is_gap = _gaps_between_scans(times, instant[has_value[measured]], meter)
    starts, ends = np.append(True, is_gap), np.append(is_gap, True)
    grace = np.minimum(LATE_SETTING_S, np.append(np.diff(times), np.inf)[ends] / 2)
    snapshot = np.where(timed, np.searchsorted(times[ends] + grace, time), -1)
    labels = [export.stamp.names[code] for code in export.stamp.codes[measured][first[starts]]]
    return snapshot, labels


def _by_label(export: Export) -> tuple[Ints, list[str]]:
    """In order of time where there is one, and otherwise in the order they first appear."""
    codes, names = export.label
    earliest = np.full(len(names), np.inf)
    np.fmin.at(earliest, codes, export.time)
    order = [code for code in np.argsort(earliest, kind="stable").tolist() if names[code]]
    place = np.full(len(names), -1)
    place[order] = np.arange(len(order))
    return place[codes], [names[code] for code in order]


def _gaps_between_scans(times: Floats, instant: Ints, meter: Ints) -> Mask:
    """Which gaps between the distinct times part one scan from the next.

    Between two readings of one meter a scan has ended, and the longest gap is where. A gap counts if many
    meters say so, or if it is about as long as those that do.
    """
    gaps, sample = np.diff(times), meter % max(1, (meter.max(initial=0) + 1) // SAMPLED_METERS) == 0
    readings = np.unique(meter[sample] * len(times) + instant[sample])
    meters, instants = np.divmod(readings, len(times))
    again = np.flatnonzero(np.diff(meters) == 0)
    spans, counts = np.unique(instants[again] * len(times) + instants[again + 1], return_counts=True)
    starts, stops = np.divmod(spans, len(times))
    for at in np.flatnonzero(stops - starts > 1):
        starts[at] += gaps[starts[at] : stops[at]].argmax()
    votes = np.bincount(starts, counts, len(gaps))
    agreed = votes > 0.2 * len(np.unique(meters))
    return agreed | (gaps > np.median(gaps[agreed]) / 2) if agreed.any() else agreed
