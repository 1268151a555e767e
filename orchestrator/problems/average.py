"""Every node holds some values, and all want the mean of them all."""

from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Plain
from node_agent.runtime import keyed
from node_agent.runtime.plan import Job
from orchestrator.problems.base import Instance, Problem, Scene, Score, Scorer, Setting, Verdict, decibels
from orchestrator.scenario.readings import TableSpec, load_readings


class AverageSpec(TableSpec, frozen=True, kw_only=True):
    dimension: int = 1


class AverageProblem(Problem):
    Spec = AverageSpec
    default_algorithm = "tree-average"
    metric_names = ("msd_db", "reference_gap", "disagreement")

    def __init__(self, spec: AverageSpec, folder: Path, seed: int) -> None:
        self._spec = spec
        self._readings = load_readings(spec, folder) if spec.data else None
        if self._readings:
            self.node_ids = self._readings.nodes
            self.rows_used, self.skipped = self._readings.rows_used, self._readings.skipped

    def draw(self, setting: Setting) -> Instance:
        size = len(setting.node_ids)
        if self._readings:
            rows = self._readings.rows + [self._readings.rows[0][:0]] * (size - len(self._readings.rows))
        else:
            rows = list(
                keyed.generator(setting.seed, "values").standard_normal((size, 1, self._spec.dimension))
            )
        return AverageInstance([setting.sensed(node, own) for node, own in enumerate(rows)])


class AverageInstance(Instance, Scorer):
    def __init__(self, rows: list[Floats]) -> None:
        self._rows = rows

    def node_data(self, node: int) -> Plain:
        return {"rows": self._rows[node]}

    def pooled_data(self) -> Plain:
        return {"rows": np.concatenate(self._rows)}

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return self

    def score(self, scene: Scene) -> Score:
        means = np.array(
            [np.concatenate([self._rows[node] for node in group]).mean(0) for group in scene.groups]
        )
        estimates = np.array([scene.snapshot.estimates[row] for row in scene.rows])
        errors = estimates - means[scene.group_of[scene.rows]]
        metrics = {
            "msd_db": decibels((errors**2).sum(1).mean()),
            "reference_gap": np.abs(errors).max(),
            "disagreement": np.ptp(estimates, axis=0).max(),
        }
        return Score(metrics, np.abs(errors).max(1))

    def conclude(self, scene: Scene) -> Verdict:
        return Verdict({"mean": scene.snapshot.estimates[scene.rows[0]].tolist()})


PROBLEM = AverageProblem
