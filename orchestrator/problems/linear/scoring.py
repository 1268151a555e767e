"""Scores a linear run, on either kind of data."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.linear import describe
from node_agent.algorithms.linear.tree_ls import TreeLs
from node_agent.arrays import Floats
from node_agent.runtime.plan import Job
from node_agent.status import Status
from orchestrator.problem import Evaluation, Scorer, ScoringInput
from orchestrator.problems.vectors import scoring as vectors

#: A run has diverged if it ends with predictions this many times larger than the readings.
RUNAWAY = 1e3


class LinearScorer(Scorer):
    """The picture holds `columns`, the coefficients' names, and a list in that order under each of
    `central` (pooled least squares), `lowest` and `highest` (over live nodes) and, if known, `truth`."""

    def __init__(self, columns: Sequence[str], intercept: bool) -> None:
        self._columns, self._intercept = [*columns, *["intercept"] * intercept], intercept

    @abstractmethod
    def _growth(self, seen: ScoringInput, estimates: Floats) -> float:
        """The largest of the nodes' predictions beside the readings, both as root mean squares."""

    def _verdict(self, seen: ScoringInput, **known: Floats) -> Evaluation:
        estimates = vectors.estimates_of(seen)
        return Evaluation(
            describe({"intercept": self._intercept}, seen.snapshot.report(int(seen.rows[0]))),
            picture=vectors.picture(self._columns, estimates, **known),
            status=Status.DIVERGED if self._growth(seen, estimates) > RUNAWAY else None,
        )


def vet_size(algorithm: Algorithm, job: Job, dimension: int) -> list[str]:
    factors = job.topology.size if isinstance(algorithm, TreeLs) else 0
    return vectors.too_many(factors * (dimension + 1) ** 2)


def largest_norm(rows: Floats) -> float:
    return float(np.einsum("ij,ij->i", rows, rows).max()) ** 0.5
