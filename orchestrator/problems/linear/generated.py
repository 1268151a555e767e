"""A trial in which each node draws a fresh sample every round, from a truth that may drift."""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.linear.maths.least_squares import solve
from node_agent.algorithms.linear.samples import GeneratedSamples, Sampling, TrueCoefficients
from node_agent.arrays import Floats, Ints, Plain
from node_agent.runtime.plan import Job
from orchestrator.problem import Evaluation, Instance, Score, Scorer, ScoringInput, decibels
from orchestrator.problems.linear import prediction, traits
from orchestrator.problems.linear.scoring import LinearScorer, largest_norm, vet_size
from orchestrator.problems.vectors import scoring as vectors

#: A generator never ends, so no algorithm settles on it; this is the budget unless a scenario gives one.
ROUNDS = 2000
#: The default step of LMS shrinks with the dimension, so it needs this many to reach its steady state.
ROUNDS_PER_DIMENSION = 200
#: A run that ends at this many times its predicted MSD was too short.
UNSETTLED = 2.0


class GeneratedInstance(Instance):
    def __init__(self, generator: Sampling, sensors: Floats, columns: Sequence[str], seed: int) -> None:
        self.generator, self.sensors, self.columns, self._seed = generator, sensors, columns, seed
        self.truth = TrueCoefficients(seed, generator.dimension, generator.drift)
        self._fits: dict[tuple[bytes, int, float], Floats] = {}

    def node_data(self, node: int) -> Plain:
        return {
            "stream": msgspec.to_builtins(self.generator),
            "sensor": self.sensors[node],
            "intercept": False,
        }

    def pooled_data(self) -> Plain:
        return {"stream": msgspec.to_builtins(self.generator), "sensor": self.sensors, "intercept": False}

    def budget(self, algorithm: Algorithm) -> int | None:
        if not traits.strategy(algorithm):
            return ROUNDS
        settling = ROUNDS_PER_DIMENSION * self.generator.dimension
        return max(ROUNDS, settling, algorithm.default_rounds(len(self.sensors)))

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        return vet_size(algorithm, job, self.generator.dimension)

    def value_counts(self, nodes: int, rounds: int) -> Ints:
        return np.full(nodes, rounds * (len(self.columns) + 1))

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return GeneratedScorer(self, algorithm, job)

    def advise(self, algorithm: Algorithm, job: Job) -> list[str]:
        return prediction.advice(algorithm, job, self.generator, self.sensors)

    def first_rows(self, count: int) -> list[Floats]:
        """Each node's samples of the first rounds, as a table."""
        nodes = np.arange(len(self.sensors))
        rows = list(GeneratedSamples(self.generator, self.sensors, nodes, self._seed).history(0, count, 1.0))
        return list(np.ascontiguousarray(np.concatenate(rows).reshape(count, len(nodes), -1).swapaxes(0, 1)))

    def fit(self, nodes: Ints, until: int, forgetting: float) -> Floats:
        """Least squares on these nodes' samples up to a round, by the normal equations."""
        key = nodes.tobytes(), until, forgetting
        if key not in self._fits:
            samples = GeneratedSamples(self.generator, self.sensors[nodes], nodes, self._seed)
            moments = np.zeros((samples.dimension + 1,) * 2)
            for rows in samples.history(0, until, forgetting):
                moments += rows.T @ rows
            self._fits[key] = solve(moments[:-1])[0]
        return self._fits[key]


class GeneratedScorer(LinearScorer):
    def __init__(self, instance: GeneratedInstance, algorithm: Algorithm, job: Job) -> None:
        super().__init__(instance.columns, False, np.ones(len(instance.sensors), np.int64))
        self._instance, self._algorithm, self._job = instance, algorithm, job
        self._curve: list[tuple[int, float]] = []  # round, MSD
        self._predicted = prediction.steady_msd(algorithm, job, instance.generator, instance.sensors)

    def score(self, seen: ScoringInput) -> Score:
        estimates, round = vectors.estimates_of(seen), seen.snapshot.round
        if seen.disturbed:
            self._predicted = None
        errors = estimates - self._instance.truth.at(round)
        squares = np.einsum("ij,ij->i", errors, errors)
        self._curve.append((round, float(squares.mean())))
        metrics = {"msd_db": decibels(self._curve[-1][1]), "disagreement": vectors.disagreement(estimates)}
        if self._predicted is not None and self._predicted < np.inf:
            metrics["msd_theory_db"] = decibels(self._predicted)
        return Score(metrics, np.sqrt(squares))

    def conclude(self, seen: ScoringInput) -> Evaluation:
        fits = self._fits(seen)
        truth = self._instance.truth.at(seen.snapshot.round)
        evaluation = self._evaluation(seen, truth=truth, central=fits[0])
        evaluation.metrics = {
            "msd_steady_db": decibels(self._steady_msd()),
            "reference_gap": float(np.abs(vectors.estimates_of(seen) - fits).max()),
        }
        if self._predicted == np.inf:
            evaluation.notes.append(prediction.UNSTABLE)
        elif self._predicted and self._steady_msd() > UNSETTLED * self._predicted:
            evaluation.notes.append(
                "The run's second half is well above the predicted MSD; try more `rounds`."
            )
        return evaluation

    def _steady_msd(self) -> float:
        """The mean over the second half of the run. Each record stands for the rounds since the last."""
        rounds, powers = np.array(self._curve).T
        spans = np.diff(rounds, prepend=rounds[0] - 1)
        late = rounds >= rounds[-1] / 2
        return float(np.average(powers[late], weights=spans[late]))

    def _fits(self, seen: ScoringInput) -> Floats:
        """For each row, the fit to its group's samples: up to now, or to the round that it says it holds."""
        snapshot, instance = seen.snapshot, self._instance
        forgetting = traits.forgetting(self._algorithm) or instance.generator.forgetting
        untils = np.full(len(snapshot.nodes), snapshot.round)
        for node, details in snapshot.details.items():
            untils[node] = details.get("until", snapshot.round)
        cases, case_of = np.unique(
            (untils * len(seen.groups) + seen.group_of)[seen.rows], return_inverse=True
        )
        pairs = (divmod(case, len(seen.groups)) for case in cases.tolist())
        return np.array([instance.fit(seen.groups[group], until, forgetting) for until, group in pairs])[
            case_of
        ]

    def _growth(self, seen: ScoringInput, estimates: Floats) -> float:
        truth = self._instance.truth.at(seen.snapshot.round)
        noise, _, offset = np.abs(self._instance.sensors).max(axis=0)
        return largest_norm(estimates) / (
            float(np.linalg.norm(truth)) + noise + offset + self._job.faults.noise
        )
