"""Holds each node to the reference on the data of the live nodes that it can reach."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from node_agent.arrays import Floats, Ints, Plain
from node_agent.custom_problem import CustomProblem, SumOfCosts, named_parts
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput
from orchestrator.problems.vectors import scoring as vectors

#: Of the check of a gradient: its step, and the share of a loss that may be rounding in single precision.
_STEP, _ROUNDING = 1e-4, 1e-6


class CustomScorer(Scorer):
    def __init__(
        self, own: CustomProblem, data: Sequence[Plain], reference: Callable[[Ints], Floats]
    ) -> None:
        self._own, self._data = own, data
        self._references = vectors.GroupAnswers(reference)

    def score(self, seen: ScoringInput) -> Score:
        estimates, references = vectors.estimates_of(seen), self._references(seen)
        errors = estimates - references
        gaps = vectors.largest_of_rows(errors)
        metrics = {
            "reference_gap": float(gaps.max()),
            "msd_db": vectors.msd_db(errors),
            "disagreement": vectors.disagreement(estimates),
        }
        if type(self._own).score is not CustomProblem.score:
            metrics |= self._own_metrics(seen, estimates, np.broadcast_to(references, estimates.shape))
        return Score(metrics, gaps)

    def conclude(self, seen: ScoringInput) -> Evaluation:
        estimates, group = vectors.estimates_of(seen), seen.group_of[seen.rows]
        largest = group == np.bincount(group).argmax()
        estimate = np.median(estimates[largest], axis=0)
        reference = np.broadcast_to(self._references(seen), estimates.shape)[largest][0]
        picture = vectors.picture(self._names(len(estimate)), estimates, central=reference)
        evaluation = Evaluation(named_parts(self._own.part_names(), estimate), picture=picture)
        if isinstance(self._own, SumOfCosts):
            members = seen.groups[group[largest][0]].tolist()
            evaluation.metrics["loss"] = float(
                sum(self._own.loss(estimate, self._data[node]) for node in members)
            )
            holder = max(members, key=lambda node: np.size(self._data[node].get("rows", ())))
            evaluation.notes += _check_gradient(self._own, reference, self._data[holder])
        return evaluation

    def _own_metrics(self, seen: ScoringInput, estimates: Floats, references: Floats) -> Metrics:
        """Means over the nodes."""
        data = [[self._data[node] for node in group.tolist()] for group in seen.groups]
        scores = [
            self._own.score(estimate, reference, data[group])
            for estimate, reference, group in zip(
                estimates, references, seen.group_of[seen.rows], strict=True
            )
        ]
        return {name: fmean(score[name] for score in scores) for name in scores[0]}

    def _names(self, size: int) -> list[str]:
        """An estimate as long as the table is wide is taken to follow its columns."""
        columns, apart = self._data[0]["columns"], self._own.part_names()[1:]
        size -= len(apart)
        return [*(columns if len(columns) == size else vectors.numbered_columns(size)), *apart]


@np.errstate(all="ignore")
def _check_gradient(cost: SumOfCosts, point: Floats, data: Plain) -> list[str]:
    """The reference trusts the gradient, so a slip in it would otherwise show no gap.

    Along the gradient, its length must lie between the loss's slopes on either side, even at a kink.
    """
    gradient = np.asarray(cost.gradient(point, data), float)
    length, step = float(np.linalg.norm(gradient)), _STEP * max(float(np.abs(point).max()), 1.0)
    if not 0 < length < np.inf:
        return []
    losses = np.array(
        [cost.loss(point + side * step / length * gradient, data) for side in (-1, 0, 1)], float
    )
    slopes, slack = np.diff(losses.ravel()) / step, length / 100 + _ROUNDING * np.abs(losses).max() / step
    if length < slopes.min() - slack or length > slopes.max() + slack:
        return [
            f"`gradient` is not the derivative of `loss`: at one node it gives a slope of {length:.3g}, "
            f"where the loss has {slopes.mean():.3g}. The answer may not be the minimum."
        ]
    return []
