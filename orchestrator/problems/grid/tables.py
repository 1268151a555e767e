"""A snapshot as columns, in the user's units and names. NaN is what is not determined or not given."""

from functools import cached_property

import numpy as np

from node_agent.algorithms.grid.maths.data import KINDS, is_angle
from node_agent.algorithms.grid.maths.model import wrapped
from node_agent.algorithms.grid.maths.taps import tap_changes
from node_agent.algorithms.grid.scans.quantities import branch_quantities, bus_quantities, chi_square_limit
from node_agent.algorithms.grid.wls.messages import CRITICAL
from node_agent.arrays import Floats, Mask
from node_agent.status import Status
from orchestrator.problem import Columns
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.solution import Solution

MAYBE_OPEN = "maybe open"


def chosen(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _texts(texts: list[str]) -> np.ndarray:
    return np.array(texts, object)


class FixedColumns:
    """The columns that are the same in every snapshot."""

    def __init__(self, division: Division, shown: Mask) -> None:
        self.division, self.shown = division, shown
        self.shown_branches: Mask = division.case.usable & shown[division.case.ends].all(axis=1)
        self._areas = _texts(list(division.ids))[division.owner]

    @cached_property
    def buses(self) -> Columns:
        case = self.division.case
        names = {"name": _texts(case.bus_names)} if case.bus_names else {}
        return {"bus": case.numbers, **names, "area": self._areas}

    @cached_property
    def branches(self) -> Columns:
        case, owner = self.division.case, self.division.owner
        return {
            "from_bus": case.numbers[case.ends[:, 0]],
            "to_bus": case.numbers[case.ends[:, 1]],
            "circuit": case.assets.circuit,
            **({"name": _texts(case.branch_names)} if case.branch_names else {}),
            "tie": owner[case.ends[:, 0]] != owner[case.ends[:, 1]],
        }

    @cached_property
    def meters(self) -> Columns:
        case, given = self.division.case, self.division.measurements
        flow, (to_bus, circuit) = given.terminal >= 0, np.full((2, len(given.kind)), None)
        to_bus[flow] = case.numbers[case.ends.ravel()[given.terminal[flow] ^ 1]]
        circuit[flow] = case.assets.circuit[given.terminal[flow] // 2]
        return {
            **({"tag": _texts(given.tag)} if any(given.tag) else {}),
            "kind": _texts(list(KINDS))[given.kind],
            "bus": case.numbers[given.bus],
            "to_bus": to_bus,
            "circuit": circuit,
            "area": self._areas[given.bus],
            "unit": _texts(given.unit),
            **({"pseudo": given.pseudo} if given.pseudo.any() else {}),
        }


class SnapshotTables:
    def __init__(
        self, solution: Solution, labels: FixedColumns, false_alarms: float, truth: Floats | None = None
    ) -> None:
        self.solution, self._labels, self._false_alarms, self._truth = solution, labels, false_alarms, truth
        self._assets = solution.division.case.assets

    @cached_property
    def buses(self) -> Columns:
        solution, columns = self.solution, dict(self._labels.buses)
        parts = {"{}": solution.voltage, "{}_error": solution.errors, "true_{}": self._truth}
        for pattern, part in parts.items():
            if part is not None:
                columns |= {
                    pattern.format("vm"): part[:, 0],
                    pattern.format("va_deg"): np.degrees(part[:, 1]),
                }
        columns |= {"observable": ~np.isnan(solution.voltage).any(axis=1), "energised": ~solution.dead}
        columns["presumed_live"] = solution.presumed_live
        columns |= bus_quantities(self._assets, solution.voltage[:, 0], solution.injected)
        return chosen(columns | {"status": self._status(len(solution.dead))}, self._labels.shown)

    @cached_property
    def branches(self) -> Columns:
        solution = self.solution
        suspect = np.full(len(solution.closed), "", object)
        suspect[solution.possible_breaks] = MAYBE_OPEN
        suspect[list(solution.faults)] = list(solution.faults.values())
        tap = np.where(solution.ratio, self._assets.ratio, np.nan)
        moved, change = tap_changes(self._assets, solution.ratio)
        tap[moved] *= abs(change)
        columns = self._labels.branches | {"in_service": solution.closed, "tap": tap}
        switches = np.flatnonzero(solution.division.case.is_switch)
        columns |= branch_quantities(self._assets, solution.voltage[:, 0], solution.flows, switches)
        return chosen(
            columns | {"suspect": suspect, "status": self._status(len(suspect))}, self._labels.shown_branches
        )

    @cached_property
    def measurements(self) -> Columns:
        """In each row's own unit, so that the table can be read back as input."""
        solution, given = self.solution, self.solution.division.measurements
        value, sigma, row = (each[solution.snapshot] for each in (given.value, given.sigma, given.row))
        present, residual, critical = (
            np.flatnonzero(sigma < np.inf),
            solution.residual,
            solution.redundancy <= CRITICAL,
        )
        estimated, signed = (
            value - residual * np.where(sigma < np.inf, sigma, 0),
            residual * np.sign(given.scale),
        )
        columns = {
            "row": row,
            **({"measurement": np.array([None, *given.labels], object)[row]} if given.labels else {}),
            **self._labels.meters,
            "value": value / given.scale,
            "sigma": sigma / abs(given.scale),
            "estimated": np.where(is_angle(given.kind), wrapped(estimated), estimated) / given.scale,
            "residual": signed,
            "normalised_residual": signed / np.sqrt(np.where(critical, np.nan, solution.redundancy)),
            "rejected": solution.rejected,
            "suspect": solution.suspect,
            "critical": critical & ~np.isnan(residual),
        }
        return chosen(columns, present[np.argsort(row[present], kind="stable")])

    @cached_property
    def violations(self) -> Columns:
        buses, branches, limits = self.buses, self.branches, self._assets.vm_limits[self._labels.shown]
        sound = self.solution.status.sound or self.solution.status == Status.UNOBSERVABLE
        low, high, over = (
            np.flatnonzero(each & sound)
            for each in (buses["violation"] == "low", buses["violation"] == "high", branches["overloaded"])
        )
        most = self._assets.max_loading[self._labels.shown_branches]
        at_bus = np.concatenate([low, high])
        return {
            "kind": _texts(["low voltage", "high voltage", "overload"]).repeat(
                [len(low), len(high), len(over)]
            ),
            "bus": np.concatenate([buses["bus"][at_bus], branches["from_bus"][over]]),
            "to_bus": np.concatenate([np.full(len(at_bus), None), branches["to_bus"][over]]),
            "value": np.concatenate([buses["vm"][at_bus], branches["loading_percent"][over]]),
            "limit": np.concatenate([limits[low, 0], limits[high, 1], most[over]]),
        }

    @cached_property
    def summary(self) -> dict[str, object]:
        """Its row of the table `snapshots`."""
        solution, shown = self.solution, self._labels.shown
        present = solution.division.measurements.sigma[solution.snapshot] < np.inf
        used = present & ~solution.rejected & ~np.isnan(solution.residual)
        chi_square, freedom = (
            float((solution.residual[used] ** 2).sum()),
            float(solution.redundancy[used].sum()),
        )
        limit = np.nan if np.isnan(freedom) else chi_square_limit(freedom, self._false_alarms)
        return {
            "status": solution.status.value,
            "measurements": int(present.sum()),
            "rejected": int((solution.rejected & present).sum()),
            "suspect_branches": len(solution.faults),
            "unobservable": int(np.isnan(solution.voltage[shown]).any(axis=1).sum()),
            "de_energised": int(solution.dead[shown].sum()),
            "chi_square": chi_square,
            "degrees_of_freedom": None if np.isnan(freedom) else round(freedom),
            "chi_square_limit": limit,
            "chi_square_passed": None if np.isnan(limit) else chi_square <= limit,
            "losses_mw": float(self.branches["p_loss_mw"].sum()),
            "violations": len(self.violations["kind"]),
            "reference": " ".join(map(str, self._assets.number[np.sort(solution.references)])),
        }

    def _status(self, rows: int) -> np.ndarray:
        return np.full(rows, self.solution.status.value, object)
