"""Holds each node to the reference on the data of the live nodes that it can reach."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from node_agent.arrays import Floats, Ints, Plain
from node_agent.custom_problem import CustomProblem, SumOfCosts, named_parts
from node_agent.status import Status
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput
from orchestrator.problems.custom.diagnosis import no_single_minimum, wrong_gradient
from orchestrator.problems.vectors import scoring as vectors

#: A gap above this share of the estimate's size calls for an explanation.
_MISSED = 1e-6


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
            members = seen.groups[group[largest][0]]
            self._diagnose(self._own, evaluation, seen, members, estimate, reference)
        return evaluation

    def _diagnose(
        self,
        cost: SumOfCosts,
        evaluation: Evaluation,
        seen: ScoringInput,
        members: Ints,
        estimate: Floats,
        reference: Floats,
    ) -> None:
        data, snapshot = [self._data[node] for node in members.tolist()], seen.snapshot
        evaluation.metrics["loss"] = float(sum(cost.loss(estimate, own) for own in data))
        holder = max(data, key=lambda own: np.size(own.get("rows", ())))
        start = np.asarray(cost.start(holder), float)
        if slip := wrong_gradient(cost, reference, holder) or wrong_gradient(cost, start, holder):
            evaluation.notes.append(slip)
            return
        missed = not np.abs(estimate - reference).max() <= _MISSED * max(np.abs(estimate).max(), 1.0)
        ended = snapshot.settled[members].all() or Status.STALLED in snapshot.statuses.values()
        if missed and ended and (reason := no_single_minimum(cost, estimate, data)):
            evaluation.notes.append(reason)
            evaluation.status = Status.UNOBSERVABLE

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
