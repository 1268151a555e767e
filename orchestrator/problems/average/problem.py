"""Every node holds some rows, and all want the mean of them all."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints, Plain
from node_agent.errors import InputError
from node_agent.runtime import keyed
from node_agent.runtime.plan import Job
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.problem import Evaluation, Instance, Problem, Score, Scorer, ScoringInput, Setting
from orchestrator.problems.vectors import scoring as vectors

#: Nodes agree on a wrong mean if they are this much nearer each other than it, and it is no rounding error.
FALSE_AGREEMENT, ROUNDING = 100, 1e-9


class AverageSpec(TableSpec, frozen=True, kw_only=True):
    dimension: vectors.Dimension = 1


class AverageProblem(Problem):
    Spec = AverageSpec
    default_algorithm = "tree-average"
    metric_names = ("msd_db", "reference_gap", "disagreement", "tracking_gap")

    def __init__(self, spec: AverageSpec, folder: Path, seed: int) -> None:
        if problems := vectors.misplaced_keys(spec, ["dimension"]):
            raise InputError(*problems)
        self._dimension = spec.dimension
        self.readings = None if spec.data is None else load_readings(spec, folder)
        if readings := self.readings:
            vectors.check_readings(readings)

    def draw(self, setting: Setting) -> Instance:
        size = len(setting.node_ids)
        if self.readings:
            return AverageInstance(
                vectors.with_relays(self.readings.rows, size), self.readings.columns, setting
            )
        vectors.check_generated_size(size * self._dimension)
        values = keyed.generator(setting.seed, "values").standard_normal((size, 1, self._dimension))
        return AverageInstance(list(values), vectors.numbered_columns(self._dimension), setting)


class AverageInstance(Instance):
    def __init__(self, rows: list[Floats], columns: Sequence[str], setting: Setting) -> None:
        self.columns = columns
        self._rows = [setting.sensed(node, own) for node, own in enumerate(rows)]
        self.counts = np.array([len(own) for own in self._rows])
        self._sums = np.array([own.sum(axis=0) for own in self._rows])
        self._true_sums = self._sums.copy()
        for node in setting.faults.keys() - setting.left_out:
            self._true_sums[node] = rows[node].sum(axis=0)

    def node_data(self, node: int) -> Plain:
        return {"rows": self._rows[node]}

    def pooled_data(self) -> Plain:
        return {"rows": np.concatenate(self._rows)}

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return AverageScorer(self)

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        masses = len(job.topology.senders) * getattr(algorithm, "masses_per_edge", 0)
        return vectors.too_many(masses * (len(self.columns) + 1))

    def advise(self, algorithm: Algorithm, job: Job) -> list[str]:
        faults = sorted(job.faults.kinds() & getattr(algorithm, "inexact_under", set()))
        return [f"With {', '.join(faults)} it may end on a wrong mean."] if faults else []

    def mean(self, nodes: Ints) -> Floats:
        """Of what these nodes' sensors report; NaN if they have no rows."""
        return self._sums[nodes].sum(axis=0) / (self.counts[nodes].sum() or np.nan)

    def true_mean(self, nodes: Ints) -> Floats:
        """Of what they would report if none were stuck or biased."""
        return self._true_sums[nodes].sum(axis=0) / (self.counts[nodes].sum() or np.nan)


class AverageScorer(Scorer):
    """Each node is held to the mean over the live nodes that it can reach.

    The picture holds `columns`, and a list in that order under each of `mean` (the first live node's true
    one), `lowest` and `highest` (over live nodes).
    """

    def __init__(self, instance: AverageInstance) -> None:
        self._columns, self._counts = instance.columns, instance.counts
        self._means, self._truths = (
            vectors.GroupAnswers(instance.mean),
            vectors.GroupAnswers(instance.true_mean),
        )

    def score(self, seen: ScoringInput) -> Score:
        estimates = vectors.estimates_of(seen)
        gaps = vectors.largest_of_rows(estimates - _or_own(self._means(seen), estimates))
        metrics = {
            "msd_db": vectors.msd_db(estimates - _or_own(self._truths(seen), estimates)),
            "reference_gap": float(gaps.max()),
            "disagreement": vectors.disagreement(estimates),
        }
        return Score(metrics, gaps)

    def conclude(self, seen: ScoringInput) -> Evaluation:
        estimates, metrics = vectors.estimates_of(seen), self.score(seen).metrics
        evaluation = Evaluation(
            {"mean": vectors.network_estimate(seen, self._counts).tolist()},
            picture=vectors.picture(self._columns, estimates, mean=_or_own(self._truths(seen), estimates)[0]),
        )
        gap = metrics["reference_gap"]
        if gap > max(FALSE_AGREEMENT * metrics["disagreement"], ROUNDING * np.abs(estimates).max()):
            evaluation.notes.append(
                f"The nodes agree, but on a value that is {gap:.2g} from the mean of the live nodes' rows."
            )
        return evaluation


def _or_own(answers: Floats, estimates: Floats) -> Floats:
    """Relays that can reach no rows have no mean to be held to."""
    unknown = np.isnan(answers)
    return np.where(unknown, estimates, answers) if unknown.any() else answers
