"""What an area says of a snapshot, ready for JSON."""

from datetime import UTC, datetime

import numpy as np

from node_agent.algorithms.grid.maths.bridges import presumed_live
from node_agent.algorithms.grid.maths.data import KINDS, AreaData
from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.quantities import (
    branch_flows,
    branch_quantities,
    bus_quantities,
    injections,
)
from node_agent.algorithms.grid.wls.memory import SnapshotResult
from node_agent.arrays import Floats, Ints, Plain
from node_agent.status import Status

FIRST_TIME = 1e8  # seconds; a scan before this is a counter's


def listed(column: np.ndarray) -> list[object]:
    """With None for NaN."""
    cells = column.astype(object)
    if column.dtype == float:
        cells[~np.isfinite(column)] = None
    return cells.tolist()


def named(voltage: Floats, errors: Floats | None) -> Plain:
    """Magnitudes and angles (buses, 2), with any standard errors, as lists in per unit and degrees."""
    parts = {"": voltage} if errors is None else {"": voltage, "_error": errors}
    return {
        name + suffix: listed(column)
        for suffix, part in parts.items()
        for name, column in (("vm", part[:, 0]), ("va_deg", np.degrees(part[:, 1])))
    }


def snapshot_message(pattern: Pattern, result: SnapshotResult) -> Plain:
    """The area's own buses, its branches and ties, and its meters. A failed snapshot has no values."""
    data, assets, summary, found = pattern.data, pattern.data.assets, result.summary, result.diagnostics
    model, owned, blank = (
        MeterModel(pattern, found.topology),
        data.owned,
        1.0 if summary.status.sound else np.nan,
    )
    voltage, flows = result.known() * blank, branch_flows(model, result.voltage, found.unknown_flows) * blank
    buses = bus_quantities(assets, voltage[:owned, 0], injections(model, voltage[:, 0], flows))
    presumed = presumed_live(assets.ends[model.conducting], found.live)[:owned] & (voltage[:owned, 0] > 0)
    maybe_open = summary.doubts.branches if summary.doubts else []
    branches = {
        "from_bus": assets.number[assets.ends[:, 0]],
        "to_bus": assets.number[assets.ends[:, 1]],
        "circuit": assets.circuit,
        "in_service": found.topology.closed,
        **branch_quantities(assets, voltage[:, 0], flows, data.switches),
    }
    return {
        "snapshot": _label(data, summary.scan),
        "status": result.status.value,
        "late": summary.late,
        "bus": assets.number[:owned].tolist(),
        **named(voltage[:owned], result.errors()[:owned] * blank),
        "energised": (~result.dead()[:owned]).tolist(),
        "presumed_live": assets.number[:owned][presumed].tolist(),
        **{name: listed(column) for name, column in buses.items()},
        "reference": assets.number[found.topology.references].tolist(),
        "branches": {name: listed(column) for name, column in branches.items()},
        "suspect_branches": [assets.number[assets.ends[each.branch]].tolist() for each in found.corrections],
        "maybe_open": assets.number[assets.ends[np.isin(data.branch, maybe_open)]].tolist(),
        "rejected": _meters(data, found.rejected),
        "suspect": _meters(data, found.suspect),
        "chi_square": summary.chi_square if summary.status == Status.CONVERGED else None,
        "degrees_of_freedom": round(summary.freedom) if data.reject else None,
    }


def _label(data: AreaData, scan: int) -> str:
    if not data.live:
        return data.labels[scan] if data.labels else str(scan + 1)
    seconds = scan * data.conventions.scan_interval
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds > FIRST_TIME else str(scan)


def _meters(data: AreaData, channels: Ints) -> list[Plain]:
    assets, meters = data.assets, []
    for row in np.flatnonzero(np.isin(data.channel, channels)):
        meter = {"kind": KINDS[data.kind[row]], "bus": int(assets.number[data.at[row]])}
        if (terminal := data.terminal[row]) >= 0:
            meter["to_bus"] = int(assets.number[assets.ends.ravel()[terminal ^ 1]])
            meter["circuit"] = int(assets.circuit[terminal // 2])
        if data.tag and data.tag[row]:
            meter["tag"] = data.tag[row]
        meters.append(meter)
    return meters
