"""What a user is told of a grid run: the estimate, the tables and the report's picture."""

import numpy as np

from node_agent.algorithms.grid.scans.publishing import named
from node_agent.algorithms.grid.wls.identification import threshold_of
from node_agent.arrays import Floats, Ints, Mask, Plain
from orchestrator.problem import Columns, Evaluation
from orchestrator.problems.grid.notes import notes_on
from orchestrator.problems.grid.solution import Solution
from orchestrator.problems.grid.tables import FixedColumns, SnapshotTables, chosen


def shown_buses(solutions: list[Solution]) -> Mask:
    """Those in service in the case, and any other that is measured or comes alive."""
    division = solutions[0].division
    shown = division.case.connected | ~np.all([one.dead for one in solutions], axis=0)
    shown[division.measurements.bus[division.measurements.row.any(axis=0)]] = True
    return shown


def evaluate(
    solutions: list[Solution], truth: list[Floats] | None, planted: Ints, false_alarms: float
) -> Evaluation:
    """Tables have a `snapshot` column where there are several snapshots.

    The picture has only what they lack: `areas`, the ids in order of node, and `threshold`, the normalised
    residual above which a measurement is rejected, or None.
    """
    division, shown = solutions[0].division, shown_buses(solutions)
    labels, names = FixedColumns(division, shown), division.snapshots
    parts = [
        SnapshotTables(one, labels, false_alarms, truth[one.snapshot] if truth else None) for one in solutions
    ]
    snapshots = [names[one.snapshot] for one in solutions]
    tables = {
        name: _stacked([getattr(part, name) for part in parts], snapshots if len(names) > 1 else None)
        for name in ("buses", "branches", "measurements", "violations")
    }
    tables["snapshots"] = {"snapshot": snapshots} | {
        name: [part.summary[name] for part in parts] for name in parts[0].summary
    }
    rows, checked = tables["measurements"], not np.isnan(solutions[-1].redundancy).all()
    tables["rejected"] = chosen(rows, rows["rejected"])
    estimate = estimate_of(solutions, shown, rows, checked)
    if len(planted):
        estimate["gross_errors"] = planted.tolist()
        tables["gross_errors"] = _planted(chosen(rows, np.isin(rows["row"], planted)))
    threshold = threshold_of(len(parts[-1].measurements["row"]), false_alarms)
    return Evaluation(
        estimate,
        notes=notes_on(solutions, shown, rows, threshold, division.reject and checked),
        tables={
            name: table
            for name, table in tables.items()
            if name not in ("rejected", "violations") or len(table["kind"])
        },
        picture={
            "areas": list(division.ids),
            "threshold": threshold if checked and division.reject else None,
        },
    )


def estimate_of(solutions: list[Solution], shown: Mask, rows: Columns, checked: bool) -> Plain:
    """Buses are as in the last snapshot. Rows and branches are from all."""
    last, division = solutions[-1], solutions[-1].division
    numbers, summed = division.case.numbers, division.measurements.summed

    def flagged(name: str) -> list[int]:
        found = rows["row"][rows[name] & (rows["row"] > 0)].tolist()
        return sorted(each for row in found for each in (row, *summed.get(row, ())))

    return {
        "status": last.status.value,
        "bus": numbers[shown].tolist(),
        **named(last.voltage[shown], last.errors[shown] if checked else None),
        **{name: flagged(name) for name in ("rejected", "suspect", "critical")},
        "suspect_branches": numbers[
            division.case.ends[sorted({at for one in solutions for at in one.faults})]
        ].tolist(),
        "unobservable": numbers[shown & np.isnan(last.voltage).any(axis=1)].tolist(),
        "de_energised": numbers[shown & last.dead].tolist(),
        "presumed_live": numbers[shown & last.presumed_live].tolist(),
        "reference": numbers[np.sort(last.references)].tolist(),
    }


def _stacked(parts: list[Columns], snapshots: list[str] | None) -> Columns:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if snapshots is None:
        return columns
    sizes = [len(next(iter(part.values()))) for part in parts]
    return {"snapshot": np.array(snapshots, object).repeat(sizes), **columns}


def _planted(rows: Columns) -> Columns:
    """`size` is the residual in sigmas, which for an error that was found is about its own size."""
    kept = {name: rows[name] for name in ("snapshot", "row", "kind", "bus", "to_bus", "area") if name in rows}
    return kept | {"size": rows["residual"], "found": rows["rejected"]}
