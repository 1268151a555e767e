"""Scores a linear run, on either kind of data."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from node_agent.algorithm import Algorithm, Report
from node_agent.algorithms.linear import describe
from node_agent.arrays import Floats, Ints
from node_agent.runtime.plan import Job
from node_agent.status import Status
from orchestrator.problem import Evaluation, Scorer, ScoringInput
from orchestrator.problems.linear import traits
from orchestrator.problems.vectors import scoring as vectors

#: A run has diverged if it ends with predictions this many times larger than the readings.
RUNAWAY = 1e3


class LinearScorer(Scorer):
    """The picture holds `columns`, the coefficients' names, and a list in that order under each of
    `central` (pooled least squares), `lowest` and `highest` (over live nodes) and, if known, `truth`."""

    def __init__(self, columns: Sequence[str], intercept: bool, counts: Ints) -> None:
        self._counts = counts
        self._columns, self._intercept = coefficient_names(columns, intercept), intercept

    @abstractmethod
    def _growth(self, seen: ScoringInput, estimates: Floats) -> float:
        """The largest of the nodes' predictions beside the readings, both as root mean squares."""

    def _evaluation(self, seen: ScoringInput, **known: Floats) -> Evaluation:
        estimates = vectors.estimates_of(seen)
        return Evaluation(
            describe({"intercept": self._intercept}, Report(vectors.network_estimate(seen, self._counts))),
            picture=vectors.picture(self._columns, estimates, **known),
            status=Status.DIVERGED if self._growth(seen, estimates) > RUNAWAY else None,
        )


def coefficient_names(columns: Sequence[str], intercept: bool) -> list[str]:
    return [*columns, "intercept"] if intercept else list(columns)


def vet_size(algorithm: Algorithm, job: Job, dimension: int) -> list[str]:
    factors = job.topology.size if traits.holds_factor(algorithm) else 0
    return vectors.too_many(factors * (dimension + 1) ** 2)


def largest_norm(rows: Floats) -> float:
    return float(np.einsum("ij,ij->i", rows, rows).max()) ** 0.5
