"""A trial in which each node holds a fixed table. The reference is least squares on the pooled rows."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.linear.maths.least_squares import aged, blocks_of, factor_of, merged, solve
from node_agent.algorithms.linear.samples import TableSamples, design_of
from node_agent.arrays import Floats, Ints, Plain
from node_agent.runtime.plan import Job
from orchestrator.problem import Evaluation, Instance, Score, Scorer, ScoringInput
from orchestrator.problems.linear import traits
from orchestrator.problems.linear.scoring import LinearScorer, largest_norm, vet_size
from orchestrator.problems.vectors import scoring as vectors

#: Past this spread of the regressors' powers, LMS is told to be slow.
SLOW_SPREAD = 100


class TableInstance(Instance):
    def __init__(
        self, rows: list[Floats], columns: Sequence[str], intercept: bool, truth: Floats | None = None
    ) -> None:
        self.rows, self.columns, self.intercept, self.truth = rows, columns, intercept, truth
        self.counts = np.array([len(own) for own in rows])

    def node_data(self, node: int) -> Plain:
        return {"rows": self.rows[node], "intercept": self.intercept}

    def pooled_data(self) -> Plain:
        return {"rows": np.concatenate(self.rows), "sizes": self.counts.tolist(), "intercept": self.intercept}

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return TableScorer(self, algorithm)

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        return vet_size(algorithm, job, len(self.columns) + self.intercept)

    def advise(self, algorithm: Algorithm, job: Job) -> list[str]:
        if not traits.strategy(algorithm):
            return []
        nodes = np.arange(len(self.rows))
        peak = TableSamples([design_of(rows, self.intercept) for rows in self.rows], nodes, 0).peak_power
        limits = np.full(len(peak), 2.0)
        if traits.strategy(algorithm) == "consensus":
            receivers = np.repeat(nodes, np.diff(job.topology.offsets))
            limits *= 1.0 - np.bincount(receivers, job.topology.weights, len(nodes))
        limit = (limits[peak > 0] / peak[peak > 0]).min(initial=np.inf)
        return [f"Any step_size below {limit:.3g} is sure to be stable.", *self.slowness(algorithm)]

    def slowness(self, algorithm: Algorithm) -> list[str]:
        if not traits.strategy(algorithm):
            return []
        powers = np.linalg.svd(self.factor[:, :-1], compute_uv=False) ** 2
        if powers[0] <= SLOW_SPREAD * powers[-1]:
            return []
        return [
            "The columns differ widely in scale, or move together, so LMS is slow to find the coefficients. "
            "Centre and scale them, or use tree-ls, which is exact."
        ]

    @cached_property
    def factor(self) -> Floats:
        rows, width = np.concatenate(self.rows), len(self.columns) + self.intercept + 1
        return merged(np.zeros((width, width)), (design_of(one, self.intercept) for one in blocks_of(rows)))

    def fit(self, forgetting: float | None, nodes: Ints) -> Floats:
        if len(nodes) == len(self.rows) and not forgetting:
            return solve(self.factor)[0]
        tables = [aged(design_of(self.rows[node], self.intercept), forgetting) for node in nodes.tolist()]
        return solve(factor_of(np.concatenate(tables)))[0]


class TableScorer(LinearScorer):
    def __init__(self, instance: TableInstance, algorithm: Algorithm) -> None:
        super().__init__(instance.columns, instance.intercept, instance.counts)
        self._instance, self._algorithm = instance, algorithm
        self._fits = vectors.GroupAnswers(partial(instance.fit, traits.forgetting(algorithm)))

    def score(self, seen: ScoringInput) -> Score:
        instance, estimates = self._instance, vectors.estimates_of(seen)
        gaps = vectors.largest_of_rows(estimates - self._fits(seen))
        residuals = estimates @ instance.factor[:, :-1].T - instance.factor[:, -1]
        metrics = {} if instance.truth is None else {"msd_db": vectors.msd_db(estimates - instance.truth)}
        metrics |= {
            "reference_gap": float(gaps.max()),
            "disagreement": vectors.disagreement(estimates),
            "rmse": float(np.linalg.norm(residuals)) / (len(estimates) * instance.counts.sum()) ** 0.5,
        }
        return Score(metrics, gaps)

    def conclude(self, seen: ScoringInput) -> Evaluation:
        instance = self._instance
        central = instance.fit(traits.forgetting(self._algorithm), np.arange(len(instance.rows)))
        truth = {} if instance.truth is None else {"truth": instance.truth}
        evaluation = self._evaluation(seen, central=central, **truth)
        evaluation.notes += instance.slowness(self._algorithm)
        if not solve(instance.factor)[1]:
            evaluation.notes.append(
                "Many sets of coefficients fit equally well: there are too few rows, or a column is all zero "
                "or a combination of the others."
            )
        return evaluation

    def _growth(self, seen: ScoringInput, estimates: Floats) -> float:
        if not traits.strategy(self._algorithm):
            return 0.0  # an exact fit to one side of a partition may predict the other side badly
        factor = self._instance.factor
        return largest_norm(estimates @ factor[:, :-1].T) / (float(np.linalg.norm(factor[:, -1])) or 1.0)
