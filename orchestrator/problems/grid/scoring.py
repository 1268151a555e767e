"""Scores the areas' estimates against the centralised one and, where it is known, the truth."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.bases.least_squares import LeastSquares
from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.maths.model import Model, polar, wrapped
from node_agent.arrays import Floats, Ints, Plain
from node_agent.status import Status
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput, decibels
from orchestrator.problems.grid.evaluation import verdict_of
from orchestrator.problems.grid.reference import References
from orchestrator.problems.grid.solution import Solution

#: An algorithm that stops this far from the least-squares point has not converged, whatever it thinks.
STALLED_GAP = 1e-3


class Held(NamedTuple):
    """One node's magnitudes and angles: of its area's buses, and of all the buses that it holds."""

    model: Model
    local: Floats
    bus: Ints
    voltage: Floats
    series: list[Plain]  # each snapshot's result, once exact least squares has finished


class GridScorer(Scorer):
    """The metrics are those of the last snapshot. See `verdict_of` for the tables and the picture."""

    def __init__(
        self,
        references: References,
        algorithm: Algorithm,
        ids: list[str],
        truth: list[Floats] | None,
        planted: Ints,
    ) -> None:
        self._references, self._division = references, references.division
        self._ids, self._truth, self._planted = ids, truth and [polar(state) for state in truth], planted
        self._exact = isinstance(algorithm, LeastSquares)
        self._false_alarms = (algorithm if isinstance(algorithm, LeastSquares) else CentralWls()).false_alarms
        division = self._division
        self._costs: dict[int, tuple[tuple[bytes, int], float]] = {}
        self._model = cache(lambda row: Model(division.pooled() if algorithm.central else division.area(row)))

    def score(self, seen: ScoringInput) -> Score:
        held = {row: self._held(seen, row) for row in seen.rows.tolist()}
        references = [self._reference(group)[0] for group in seen.groups]
        scored = 0 * np.fmax.reduce(references)  # NaN wherever the measurements leave the state open
        owners = np.full_like(scored, np.nan)
        for one in held.values():
            own = slice(one.model.data["owned"])
            owners[one.bus[own]] = one.local[own] + scored[one.bus[own]]
        gaps = [_largest(one.voltage - references[seen.group_of[row]][one.bus]) for row, one in held.items()]
        copies, bus = (
            np.concatenate([getattr(one, part) for one in held.values()]) for part in ("voltage", "bus")
        )
        metrics = {
            "reference_gap": max(gaps),
            "disagreement": _largest(copies - owners[bus]),
            "cost": sum(self._cost(row, one) for row, one in held.items()),
        }
        if self._truth:
            truth = self._truth[-1] + scored
            whole = [one.voltage - truth[one.bus] for one in held.values() if one.voltage is not one.local]
            metrics |= _mean_squares(whole or [owners - truth])
        return Score(metrics, np.array(gaps))

    def conclude(self, seen: ScoringInput) -> Evaluation:
        held = {row: self._held(seen, row) for row in seen.rows.tolist()}
        snapshots, finished = (
            len(self._division.measurements.labels),
            all(one.series for one in held.values()),
        )
        solutions = [
            Solution(self._division, index) for index in range(0 if finished else snapshots - 1, snapshots)
        ]
        for (row, one), solution in product(held.items(), solutions):
            if finished:
                solution.add_result(one.model, one.series[solution.snapshot])
            else:
                solution.add_estimate(
                    one.model, one.local, self._reference(seen.groups[seen.group_of[row]])[0]
                )
        evaluation = verdict_of(solutions, self._ids, self._truth, self._planted, self._false_alarms)
        if not self._exact:
            self._vouch(seen, evaluation, solutions[-1])
        return evaluation

    def _vouch(self, seen: ScoringInput, evaluation: Evaluation, solution: Solution) -> None:
        """Say what the sources' algorithms cannot find out for themselves."""
        if solution.blind.any():
            evaluation.status = Status.UNOBSERVABLE
        elif (
            seen.snapshot.settled[seen.rows].all() and self.score(seen).metrics["reference_gap"] > STALLED_GAP
        ):
            evaluation.status = Status.STALLED
            evaluation.notes.append("It came to rest away from the least-squares point.")
        for group in seen.groups:
            plain, converged = self._reference(group)
            if not converged:
                evaluation.notes.append(
                    "Plain least squares does not converge here, so `reference_gap` means little."
                )
            elif (
                _largest(plain - self._references.of(group, self._division.reject, self._false_alarms)[0])
                > 1e-6
            ):
                evaluation.notes.append(
                    "There is bad data, which this algorithm keeps; tree-wls would reject it."
                )

    def _reference(self, group: Ints) -> tuple[Floats, bool]:
        """The sources' algorithms reject nothing, so they are held to plain least squares."""
        return self._references.of(group, self._exact and self._division.reject, self._false_alarms)

    def _cost(self, row: int, held: Held) -> float:
        """The thesis's (5.35): an area's squared residuals at its own estimate, less the rows it left out."""
        key = held.local.tobytes(), len(held.series)
        if row not in self._costs or self._costs[row][0] != key:  # most areas of a tree are waiting
            misfit = np.where(held.model.data["channel"] < 0, 0, held.model.misfit(held.local, -1))
            for result in held.series[-1:]:
                misfit[result["rejected"]] = misfit[result["dropped"]] = 0
            self._costs[row] = key, float(misfit @ misfit)
        return self._costs[row][1]

    def _held(self, seen: ScoringInput, row: int) -> Held:
        model, series = self._model(row), seen.snapshot.details.get(row, {}).get("snapshots", [])
        estimate, bus = np.reshape(seen.snapshot.estimates[row], (-1, 2)), model.data["bus"]
        local = estimate[: len(bus)]
        if len(estimate) == len(bus):
            return Held(model, local, bus, local, series)
        others = self._division.owner >= 0
        others[bus] = False
        everywhere = np.concatenate([bus, np.flatnonzero(others)])
        whole = polar(estimate[len(bus) :].clip(-50, 50) + np.outer(self._division.start, (0, 1)))
        return Held(model, local, everywhere, whole[everywhere], series)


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
