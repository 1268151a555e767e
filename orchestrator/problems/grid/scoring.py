"""Scores the areas' estimates against the centralised one and, where it is known, the truth."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.bases.traits import traits_of
from node_agent.algorithms.grid.maths.model import polar, wrapped
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.wls.memory import SnapshotResult, results_in
from node_agent.arrays import Floats, Ints
from node_agent.status import Status
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput, decibels
from orchestrator.problems.grid.evaluation import evaluate
from orchestrator.problems.grid.reference import DEFAULT_FALSE_ALARMS, CentralEstimate, CentralEstimates
from orchestrator.problems.grid.solution import AreaModels, Solution

#: An algorithm that stops this far from the least-squares point has not converged, whatever it thinks.
STALLED_GAP = 1e-3


class AreaEstimate(NamedTuple):
    """One node's magnitudes and angles: of its area's buses, and of all the buses that it holds."""

    models: AreaModels
    local: Floats
    bus: Ints
    voltage: Floats
    results: list[SnapshotResult]  # once exact least squares has finished


class GridScorer(Scorer):
    """The metrics are those of the last snapshot. See `evaluate` for the tables and the picture."""

    def __init__(
        self,
        references: CentralEstimates,
        algorithm: Algorithm,
        truth: list[Floats] | None,
        planted: Ints,
        notes: list[str],
    ) -> None:
        division = self._division = references.division
        self._references, self._planted, self._notes = references, planted, notes
        self._truth = truth and [polar(state) for state in truth]
        self._exact = traits_of(algorithm).exact
        self._false_alarms: float = getattr(algorithm, "false_alarms", DEFAULT_FALSE_ALARMS)
        self._costs: dict[int, tuple[tuple[bytes, int], float]] = {}
        self._models = cache(
            lambda row: AreaModels(Pattern(division.pooled() if algorithm.central else division.area(row)))
        )

    def score(self, seen: ScoringInput) -> Score:
        held = {row: self._held(seen, row, last=1) for row in seen.rows.tolist()}
        centrals = [self._central(group) for group in seen.groups]
        scored = 0 * np.fmax.reduce([each.voltage for each in centrals])  # NaN wherever the state is open
        owners = np.full_like(scored, np.nan)
        for one in held.values():
            own = slice(one.models.data.owned)
            owners[one.bus[own]] = one.local[own] + scored[one.bus[own]]
        gaps = [
            _largest(one.voltage - centrals[seen.group_of[row]].voltage[one.bus]) for row, one in held.items()
        ]
        copies, bus = (
            np.concatenate([one.voltage for one in held.values()]),
            np.concatenate([one.bus for one in held.values()]),
        )
        metrics = {
            "reference_gap": max(gaps),
            "disagreement": _largest(copies - owners[bus]),
            "cost": sum(self._cost(row, one) for row, one in held.items()),
        }
        if self._truth:
            truth = self._referred(self._truth[-1], centrals) + scored
            whole = [one.voltage - truth[one.bus] for one in held.values() if one.voltage is not one.local]
            metrics |= _mean_squares(whole or [owners - truth])
        return Score(metrics, np.array(gaps))

    def conclude(self, seen: ScoringInput) -> Evaluation:
        held = {row: self._held(seen, row) for row in seen.rows.tolist()}
        snapshots = len(self._division.measurements.value)
        finished = all(len(one.results) == snapshots for one in held.values())
        solutions = [
            Solution(self._division, index) for index in range(0 if finished else snapshots - 1, snapshots)
        ]
        for (row, one), solution in product(held.items(), solutions):
            if finished:
                solution.add_result(one.models, one.results[solution.snapshot])
            else:
                solution.add_estimate(one.models, one.local, self._central(seen.groups[seen.group_of[row]]))
        status, notes = (None, []) if finished else self._vouch(seen, solutions[-1])
        evaluation = evaluate(solutions, self._truth, self._planted, self._false_alarms)
        evaluation.status, evaluation.notes = status, self._notes + evaluation.notes + notes
        return evaluation

    def _vouch(self, seen: ScoringInput, solution: Solution) -> tuple[Status | None, list[str]]:
        """Say of a bare estimate what its algorithm cannot find out for itself."""
        settled, status, notes = seen.snapshot.settled[seen.rows].all(), None, []
        solution.status = Status.CONVERGED if settled else Status.BUDGET
        if self._exact:
            return None, []
        if solution.blind.any():
            solution.status = status = Status.UNOBSERVABLE
        elif settled and self.score(seen).metrics["reference_gap"] > STALLED_GAP:
            solution.status = status = Status.STALLED
        for group in seen.groups:
            plain, screened = (
                self._central(group),
                self._references.of(group, self._division.reject, self._false_alarms),
            )
            if not plain.converged:
                notes.append("Plain least squares does not converge here, so `reference_gap` means little.")
            elif _largest(plain.voltage - screened.voltage) > 1e-6:
                notes.append("There is bad data, which this algorithm keeps; tree-wls would reject it.")
        return status, [
            "It came to rest away from the least-squares point.",
            *notes,
        ] if status == Status.STALLED else notes

    def _central(self, group: Ints) -> CentralEstimate:
        """The sources' algorithms reject nothing, so they are held to plain least squares."""
        return self._references.of(group, self._exact and self._division.reject, self._false_alarms)

    def _referred(self, truth: Floats, centrals: list[CentralEstimate]) -> Floats:
        """The truth, with its angles referred to the buses that the estimates' are."""
        case, turned = self._division.case, truth.copy()
        for central in centrals:
            for bus in central.references[case.reference[central.references] != central.references]:
                island = (case.reference == case.reference[bus]) & ~np.isnan(central.voltage[:, 1])
                turned[island, 1] = truth[island, 1] - truth[bus, 1] + case.no_load_angles[bus]
        return turned

    def _cost(self, row: int, held: AreaEstimate) -> float:
        """The thesis's (5.35): an area's squared residuals at its own estimate, less the rows it left out."""
        key, data = (held.local.tobytes(), len(held.results)), held.models.data
        if row not in self._costs or self._costs[row][0] != key:  # most areas of a tree are waiting
            if held.results:
                found = held.results[-1].diagnostics
                misfit = held.models.under(found.topology).misfit(
                    held.results[-1].voltage, int(data.scan[-1])
                )
                misfit[np.isin(data.channel, found.rejected) | found.topology.dead[data.at]] = 0
                misfit[found.dropped] = 0
            else:
                misfit = held.models.under().misfit(held.models.at_points(held.local), int(data.scan[-1]))
            self._costs[row] = key, float(misfit @ misfit)
        return self._costs[row][1]

    def _held(self, seen: ScoringInput, row: int, last: int = 0) -> AreaEstimate:
        models = self._models(row)
        results = results_in(seen.snapshot.details.get(row, {}), last) if self._exact else []
        estimate, bus = np.reshape(seen.snapshot.estimates[row], (-1, 2)), models.data.bus
        local = estimate[: len(bus)]
        if len(estimate) == len(bus):
            return AreaEstimate(models, local, bus, local, results)
        others = self._division.owner >= 0
        others[bus] = False
        everywhere = np.concatenate([bus, np.flatnonzero(others)])
        whole = polar(
            estimate[len(bus) :].clip(-50, 50) + np.outer(self._division.case.no_load_angles, (0, 1))
        )
        return AreaEstimate(models, local, everywhere, whole[everywhere], results)


def _largest(difference: Floats) -> float:
    return float(np.fmax.reduce(abs(_unwound(difference)), axis=None, initial=0))


def _unwound(difference: Floats) -> Floats:
    """Takes whole turns out of the angles, in place."""
    difference[:, 1] = wrapped(difference[:, 1])
    return difference


def _mean_squares(errors: list[Floats]) -> Metrics:
    """The thesis's (5.33–5.37): summed over buses, and averaged over the nodes that hold them all."""
    sums = np.mean([np.nansum(_unwound(each) ** 2, axis=0) for each in errors], axis=0)
    known = np.isfinite(errors[0]).sum(axis=0)
    metrics = {
        name: value for name, value, given in zip(("mse_vm", "mse_va"), sums, known, strict=True) if given
    }
    return metrics | {"msd_db": decibels(sums.sum())} if metrics else {}
