"""How an export becomes a grid's measurements, or a list of what is wrong with it."""

from typing import NamedTuple

import numpy as np

from node_agent.algorithms.grid.maths.data import Conventions
from node_agent.algorithms.grid.scans.checks import CheckedRows, counted
from node_agent.algorithms.grid.scans.meters import Measurements, assemble, with_readings
from node_agent.algorithms.grid.scans.rows import Elements, Placement
from node_agent.arrays import Ints
from node_agent.errors import InputError
from orchestrator.problems.grid.case import GridCase, some
from orchestrator.problems.grid.exports import Export
from orchestrator.problems.grid.snapshots import snapshots_of


class MeasuredSeries(NamedTuple):
    measurements: Measurements
    labels: list[str]  # of the snapshots
    skipped: dict[str, Ints]  # rows, by reason


def measured_series(
    export: Export,
    case: GridCase,
    conventions: Conventions,
    interval: float | None = None,
    place: Placement | None = None,
    like: Measurements | None = None,
    earlier: Elements = frozenset(),
) -> MeasuredSeries:
    """`place` and `like` are those of an earlier scan with the same rows. Raises `InputError`."""
    place = place or Placement(export.raw, case.assets, conventions)
    rows = CheckedRows(export.raw, place, case.assets, conventions)
    snapshot, labels = snapshots_of(export, rows, interval)
    rows.blame(snapshot < 0, "snapshot" if any(export.label.names) else "timestamp", "is missing")
    rows.skip(snapshot == len(labels), "after the last scan")
    on_equipment = case.modelled[place.bus] & np.append(case.usable, True)[place.terminal // 2]
    rows.skip(~on_equipment, "equipment out of service")
    problems = []
    for faulty, column, cause in rows.faults:
        cell = rows.cell(column, faulty[0])[:40]
        where = f"{export.file}, {export.place} {some(np.unique(export.lines[faulty]))}, column {column!r}"
        is_mapped = rows.cell("tag", faulty[0]) in conventions.tags
        if is_mapped and column in place.columns and column not in export.raw.texts:
            tags = [place.tag.names[code] for code in np.unique(place.tag.codes[faulty])]
            where = f"the tag map, tag {some(tags)}, column {column!r}"
        problems.append(f"{where}: {repr(cell) if cell else 'it'} {cause}")
    if problems:
        raise InputError(*problems)
    buses = int(case.connected.sum())
    try:
        measurements = like and with_readings(like, rows, buses)
        measurements = measurements or assemble(rows, snapshot, len(labels), buses, conventions, earlier)
    except InputError as error:
        raise InputError(f"{export.file}: {error}") from None
    return MeasuredSeries(measurements, labels, rows.skipped)


def require_readings(series: MeasuredSeries, file: str) -> None:
    if not series.measurements.row.any():
        reasons = ", ".join(f"{count} with {reason}" for reason, count in counted(series.skipped).items())
        raise InputError(
            f"{file}: it has no usable measurement" + (f"; rows skipped: {reasons}" if reasons else "")
        )
