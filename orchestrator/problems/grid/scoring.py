"""Scores the areas' estimates against the centralised one and, where it is known, the truth."""

from functools import cache
from typing import NamedTuple

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.least_squares import LeastSquares
from node_agent.algorithms.grid.model import Model, polar, wrapped
from node_agent.arrays import Floats, Ints, Plain
from orchestrator.problems.base import Metrics, Scene, Score, Scorer, Verdict, decibels
from orchestrator.problems.grid.reference import References
from orchestrator.problems.grid.solution import Solution
from orchestrator.problems.grid.verdict import verdict_of

#: An algorithm that stops this far from the least-squares point has not converged, whatever it thinks.
STALLED_GAP = 1e-3


class Held(NamedTuple):
    """One node's magnitudes and angles: of its area's buses, and of all the buses that it holds."""

    data: Plain
    local: Floats
    bus: Ints
    voltage: Floats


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
        self._pooled = Model(self._division.pooled())
        self._data = cache(lambda row: self._pooled.data if algorithm.central else self._division.area(row))
        self._model = cache(lambda row: Model(self._data(row)))

    def score(self, scene: Scene) -> Score:
        held = {row: self._held(scene, row) for row in scene.rows.tolist()}
        references = [self._reference(group)[0] for group in scene.groups]
        owners = np.full((len(self._division.owner), 2), np.nan)
        for one in held.values():
            owners[one.bus[: one.data["owned"]]] = one.local[: one.data["owned"]]
        owners += 0 * np.fmax.reduce(references)  # what the measurements leave open is not scored
        gaps = [_largest(one.voltage - references[scene.group_of[row]][one.bus]) for row, one in held.items()]
        metrics = {
            "reference_gap": max(gaps),
            "disagreement": max(_largest(one.voltage - owners[one.bus]) for one in held.values()),
        }
        whole = {row: one for row, one in held.items() if one.voltage is not one.local}
        metrics["cost"] = self._cost(scene, whole, owners)
        if self._truth:
            views = [(one.bus, one.voltage) for one in whole.values()] or [(np.arange(len(owners)), owners)]
            metrics |= _mean_squares([voltage - self._truth[-1][bus] for bus, voltage in views])
        return Score(metrics, np.array(gaps))

    def conclude(self, scene: Scene) -> Verdict:
        snapshots = len(self._division.measurements.labels)
        results = {row: scene.snapshot.details.get(row, {}).get("snapshots") for row in scene.rows.tolist()}
        references = [self._reference(group) for group in scene.groups]
        finished = all(results.values())
        solutions = [
            Solution(self._division, index) for index in range(0 if finished else snapshots - 1, snapshots)
        ]
        for row, series in results.items():
            one = self._held(scene, row)
            for solution in solutions:
                if finished:
                    solution.add_result(one.data, series[solution.snapshot])
                else:
                    solution.add_estimate(one.data, one.local, references[scene.group_of[row]][0])
        verdict = verdict_of(
            solutions, self._pooled, self._ids, self._truth, self._planted, self._false_alarms
        )
        if not all(converged for _, converged in references) and not self._exact:
            verdict.notes.append(
                "The centralised estimate did not converge either, so `reference_gap` means little."
            )
        if not self._exact and solutions[-1].blind.any():
            verdict.status = "unobservable"
        elif not self._exact and scene.snapshot.settled[scene.rows].all():
            verdict.status = "stalled" if self.score(scene).metrics["reference_gap"] > STALLED_GAP else ""
        return verdict

    def _reference(self, group: Ints) -> tuple[Floats, bool]:
        """The sources' algorithms reject nothing, so they are held to plain least squares."""
        return self._references.of(group, self._exact and self._division.reject, self._false_alarms)

    def _held(self, scene: Scene, row: int) -> Held:
        data = self._data(row)
        estimate, size = np.reshape(scene.snapshot.estimates[row], (-1, 2)), len(data["bus"])
        local = estimate[:size]
        if len(estimate) == size:
            return Held(data, local, data["bus"], local)
        bus = np.concatenate([data["bus"], np.setdiff1d(self._pooled.data["bus"], data["bus"], True)])
        state = estimate[size:][bus] + np.outer(self._division.start[bus], (0, 1))
        return Held(data, local, bus, polar(state.clip(-50, 50)))

    def _cost(self, scene: Scene, whole: dict[int, Held], owners: Floats) -> float:
        """The thesis's (5.35): each area's squared residuals at its own estimate, less the rejected ones."""
        if whole:
            return sum(_cost(self._model(row), one.local, []) for row, one in whole.items())
        rejected = [
            self._data(row)["channel"][details["snapshots"][-1]["rejected"]]
            for row, details in scene.snapshot.details.items()
        ]
        return _cost(self._pooled, owners[self._pooled.data["bus"]], rejected)


def _cost(model: Model, voltage: Floats, rejected: list[Ints]) -> float:
    counted = ~np.isin(model.data["channel"], np.concatenate([[-1], *rejected]))
    return float(np.nansum(model.misfit(voltage, -1)[counted] ** 2))


def _largest(difference: Floats) -> float:
    return float(np.fmax.reduce(abs(_unwound(difference)), axis=None, initial=0))


def _unwound(difference: Floats) -> Floats:
    return np.column_stack([difference[:, 0], wrapped(difference[:, 1])])


def _mean_squares(errors: list[Floats]) -> Metrics:
    """The thesis's (5.33–5.37): summed over buses, and averaged over the nodes that hold them all."""
    magnitude, angle = np.mean([np.nansum(_unwound(each) ** 2, axis=0) for each in errors], axis=0)
    return {"mse_vm": magnitude, "mse_va": angle, "msd_db": decibels(magnitude + angle)}
