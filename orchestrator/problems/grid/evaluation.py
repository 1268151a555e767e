"""What a user is told of a grid run: the estimate, the tables, the notes and the report's picture."""

import numpy as np

from node_agent.algorithms.grid import named
from node_agent.algorithms.grid.maths.gauss_newton import threshold_of
from node_agent.algorithms.grid.maths.model import KINDS, wrapped
from node_agent.algorithms.grid.maths.waves import CRITICAL, OUTCOMES
from node_agent.arrays import Floats, Ints, Plain
from orchestrator.problem import Columns, Evaluation
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.measurements import is_angle
from orchestrator.problems.grid.solution import Solution

_TROUBLE = {
    "stalled": "the iteration did not settle",
    "diverged": "the iteration diverged",
    "failed": "too many measurements disagree with the others to be single faults",
}


def verdict_of(
    solutions: list[Solution],
    ids: list[str],
    truth: list[Floats] | None,
    planted: Ints,
    false_alarms: float,
) -> Evaluation:
    """Tables have a `snapshot` column where there are several, and NaN for what is not determined.

    - `buses`: bus, area, vm, va_deg, vm_error, va_deg_error, observable; true_vm and true_va_deg if known.
    - `branches`: from_bus, to_bus, circuit, tie, p_from_mw, q_from_mvar, p_to_mw, q_to_mvar.
    - `measurements`: row, kind, bus, to_bus, circuit, value, sigma, estimated, residual (in sigmas),
      normalised_residual, rejected, critical. `rejected` holds the rejected rows of it.

    The picture has only what they lack: `areas`, the ids in order of node, and `threshold`, the normalised
    residual above which a measurement is rejected, or None.
    """
    last, division = solutions[-1], solutions[-1].division
    live, numbers = division.case.energised, division.case.numbers
    parts = {
        "buses": [_buses(one, ids, truth) for one in solutions],
        "branches": [_branches(one) for one in solutions],
        "measurements": [_measurements(one) for one in solutions],
    }
    tables = {name: _stacked(each, solutions) for name, each in parts.items()}
    rows, checked = tables["measurements"], not np.isnan(last.redundancy).all()
    if rows["rejected"].any():
        tables["rejected"] = {name: column[rows["rejected"]] for name, column in rows.items()}
    estimate: Plain = {
        "bus": numbers[live].tolist(),
        **named(last.voltage[live], last.errors[live] if checked else None),
        "rejected": sorted(rows["row"][rows["rejected"]].tolist()),
        "critical": sorted(rows["row"][rows["critical"]].tolist()),
        "unobservable": numbers[live & np.isnan(last.voltage).any(axis=1)].tolist(),
    }
    if len(planted):
        estimate["gross_errors"] = planted.tolist()
    threshold = threshold_of(len(parts["measurements"][-1]["row"]), false_alarms)
    picture = {"areas": ids, "threshold": threshold if checked and division.reject else None}
    notes = [
        *_notes_on_buses(solutions),
        *_notes_on_rows(estimate, rows, threshold, division.reject and checked),
    ]
    return Evaluation(estimate, notes=notes, tables=tables, picture=picture)


def _stacked(parts: list[Columns], solutions: list[Solution]) -> Columns:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    labels = np.array(solutions[0].division.measurements.labels)
    sizes = [len(next(iter(part.values()))) for part in parts]
    return (
        columns
        if len(labels) == 1
        else {"snapshot": labels[[one.snapshot for one in solutions]].repeat(sizes), **columns}
    )


def _buses(solution: Solution, ids: list[str], truth: list[Floats] | None) -> Columns:
    case = solution.division.case
    columns = {"bus": case.numbers, "area": np.array(ids)[solution.division.owner]}
    parts = {"{}": solution.voltage, "{}_error": solution.errors}
    for pattern, part in (parts | {"true_{}": truth[solution.snapshot]} if truth else parts).items():
        columns |= {pattern.format("vm"): part[:, 0], pattern.format("va_deg"): np.degrees(part[:, 1])}
    columns["observable"] = ~np.isnan(solution.voltage).any(axis=1)
    return {name: column[case.energised] for name, column in columns.items()}


def _branches(solution: Solution) -> Columns:
    case, owner = solution.division.case, solution.division.owner
    columns = {
        "from_bus": case.numbers[case.ends[:, 0]],
        "to_bus": case.numbers[case.ends[:, 1]],
        "circuit": case.circuits,
        "tie": owner[case.ends[:, 0]] != owner[case.ends[:, 1]],
    }
    for end, flow in zip(("from", "to"), solution.flows.T * case.base_mva, strict=True):
        columns |= {f"p_{end}_mw": flow.real, f"q_{end}_mvar": flow.imag}
    return {name: column[case.closed] for name, column in columns.items()}


def _measurements(solution: Solution) -> Columns:
    """In per unit and degrees, so that the table can be read back as input."""
    case, given, index = solution.division.case, solution.division.measurements, solution.snapshot
    residual = solution.residual
    value, sigma = given.value[index], given.sigma[index]
    present, flow, angle = np.flatnonzero(sigma < np.inf), given.terminal >= 0, is_angle(given.kind)
    unit, critical = np.where(angle, 180 / np.pi, 1), solution.redundancy <= CRITICAL
    to_bus, circuit = np.full((2, len(flow)), None)
    to_bus[flow] = case.numbers[case.ends.ravel()[given.terminal[flow] ^ 1]]
    circuit[flow] = case.circuits[given.terminal[flow] // 2]
    estimated = value - residual * np.where(sigma < np.inf, sigma, 0)
    columns = {
        "row": given.row[index],
        "kind": np.array(KINDS)[given.kind],
        "bus": case.numbers[given.bus],
        "to_bus": to_bus,
        "circuit": circuit,
        "value": value * unit,
        "sigma": sigma * unit,
        "estimated": np.where(angle, wrapped(estimated), estimated) * unit,
        "residual": residual,
        "normalised_residual": residual / np.sqrt(np.where(critical, np.nan, solution.redundancy)),
        "rejected": solution.rejected,
        "critical": critical & ~np.isnan(residual),
    }
    order = present[np.argsort(given.row[index, present])]
    return {name: column[order] for name, column in columns.items()}


def _notes_on_buses(solutions: list[Solution]) -> list[str]:
    division = solutions[0].division
    numbers, live, labels = division.case.numbers, division.case.energised, division.measurements.labels
    magnitudes = np.any([one.reported & np.isnan(one.voltage[:, 0]) for one in solutions], axis=0)
    angles = np.any([one.blind for one in solutions], axis=0) & ~magnitudes
    groups = {
        "Unobservable: the measurements do not determine the voltage at bus {}.": magnitudes,
        "Unobservable: nothing ties the angle at bus {} to a reference; its magnitude is known.": angles,
        "No live area owns bus {}, so it has no estimate.": live & ~solutions[-1].reported,
        "Bus {} is out of service, and is left out.": ~live,
    }
    notes = [note.format(some(numbers[buses], 30)) for note, buses in groups.items() if buses.any()]
    if len(labels) > 1 and (blind := [labels[one.snapshot] for one in solutions if one.blind.any()]):
        notes.append(f"The unobservable buses are in snapshot {some(blind)}.")
    for outcome, trouble in _TROUBLE.items():
        if failed := [labels[one.snapshot] for one in solutions if OUTCOMES[one.outcome] == outcome]:
            which = f"snapshot {some(failed)}" if len(labels) > 1 else "this estimate"
            notes.append(
                f"Do not rely on {which}: {trouble}. Check the units, signs, sigmas and switch states."
            )
    return notes


def _notes_on_rows(estimate: Plain, rows: Columns, threshold: float, screened: bool) -> list[str]:
    notes = []
    if estimate["rejected"]:
        notes.append(f"Rejected as bad data: row {some(estimate['rejected'], 30)}.")
    if estimate["critical"]:
        notes.append(
            f"Critical, so that an error in it cannot be detected: row {some(estimate['critical'])}."
        )
    used = ~rows["rejected"] & np.isfinite(rows["normalised_residual"])
    if (
        screened
        and used.sum() > 30
        and (spread := np.sqrt(np.mean(rows["normalised_residual"][used] ** 2))) > 1.5
    ):
        notes.append(
            f"The residuals are {spread:.1f} times what sigmas imply: the standard errors are too small."
        )
    if not screened and (suspect := abs(rows["normalised_residual"]) > threshold).any():
        worst = rows["row"][suspect][np.argmax(abs(rows["normalised_residual"][suspect]))]
        notes.append(f"Row {worst} looks like bad data, and was kept as `bad_data` asks.")
    return notes
