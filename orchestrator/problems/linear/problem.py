"""The `[problem]` table of a linear scenario, and the data that it gives each trial."""

from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from node_agent.algorithms.linear.samples import Stream
from node_agent.arrays import Floats, Plain
from node_agent.errors import InputError
from node_agent.runtime import keyed
from orchestrator.common.section import Count
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.problem import Instance, Problem, Setting
from orchestrator.problems.linear.streams import StreamInstance
from orchestrator.problems.linear.tables import TableInstance
from orchestrator.problems.vectors import scoring as vectors

Variance = Annotated[float, Meta(ge=0, le=1e12)]
GENERATING = ("dimension", "noise_variance", "noise_spread_db", "drift", "samples_per_node")


class LinearSpec(TableSpec, frozen=True, kw_only=True):
    dimension: vectors.Dimension = 4
    noise_variance: Variance | list[Variance] = 0.01  # a list has one for each node
    noise_spread_db: Annotated[float, Meta(ge=0, le=100)] = 0.0  # from the quietest node to the noisiest
    drift: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # of each coefficient's step in a round
    samples_per_node: Count | None = None  # a fixed table in place of an endless stream
    target: str | None = None
    intercept: bool = False


class LinearProblem(Problem):
    Spec = LinearSpec
    default_algorithm = "tree-ls"
    metric_names = ("msd_db", "msd_steady_db", "msd_theory_db", "reference_gap", "disagreement", "rmse")

    def __init__(self, spec: LinearSpec, folder: Path, seed: int) -> None:
        if problems := _problems_in(spec):
            raise InputError(*problems)
        self._spec = spec
        self._readings = None
        if isinstance(spec.noise_variance, list) and spec.noise_variance:
            self.default_nodes = len(spec.noise_variance)
        if spec.data is not None and spec.target:
            readings = self._readings = load_readings(spec, folder, [spec.target])
            vectors.check_readings(readings.rows, [*readings.columns, spec.target])
            self.node_ids, self.rows_used, self.skipped = readings.nodes, readings.rows_used, readings.skipped

    def draw(self, setting: Setting) -> Instance:
        spec, size = self._spec, len(setting.node_ids)
        if self._readings:
            rows = vectors.with_relays(self._readings.rows, size)
            for node in {*setting.stuck, *setting.bias}:
                rows[node] = np.column_stack([rows[node][:, :-1], setting.sensed(node, rows[node][:, -1])])
            return TableInstance(rows, self._readings.columns, spec.intercept)
        vectors.check_generated_size(size * (spec.dimension + 1) * (spec.samples_per_node or 1))
        sensors = self._sensors(setting)
        settings: Plain = {
            "dimension": spec.dimension,
            "drift": spec.drift,
            "forgetting": _forgetting(spec.drift, float(np.mean(sensors[:, 0] ** 2)), size),
        }
        columns = vectors.numbered_columns(spec.dimension)
        if spec.samples_per_node is None:
            return StreamInstance(settings, sensors, columns, setting.seed)
        stream = Stream(settings, sensors, np.arange(size), setting.seed)
        samples = np.concatenate(list(stream.history(0, spec.samples_per_node, 1.0)))
        by_node = samples.reshape(spec.samples_per_node, size, -1).swapaxes(0, 1)
        return TableInstance(list(np.ascontiguousarray(by_node)), columns, False, stream.truth.at(0))

    def _sensors(self, setting: Setting) -> Floats:
        """(nodes, 3): each sensor's noise as a standard deviation, its gain and its offset."""
        spec, size = self._spec, len(setting.node_ids)
        if isinstance(spec.noise_variance, list) and len(spec.noise_variance) != size:
            raise InputError(
                f"problem.noise_variance: {len(spec.noise_variance)} values for {size} nodes; "
                "give one number, or one for each node"
            )
        levels = 10 ** (
            spec.noise_spread_db / 10 * keyed.generator(setting.seed, "noise levels").random(size)
        )
        variances = np.array(spec.noise_variance) * levels / levels.mean()
        sensors = np.column_stack([np.sqrt(variances), np.ones(size), np.zeros(size)])
        for node in {*setting.stuck, *setting.bias}:
            at_zero, at_one = setting.sensed(node, np.array([0.0, 1.0]))
            sensors[node, 1:] = at_one - at_zero, at_zero
        return sensors


def _problems_in(spec: LinearSpec) -> list[str]:
    problems = vectors.misplaced_keys(spec, GENERATING, ("target", "intercept"))
    if spec.data is not None and not spec.target:
        problems.append("problem.target: missing; name the column to predict")
    if spec.data is not None and spec.wide:
        problems.append("problem.wide: a wide table has one quantity, and a regression needs at least two")
    if spec.target in spec.columns:
        problems.append(f"problem.target: {spec.target!r} is also in `columns`, so it would predict itself")
    if spec.drift and spec.samples_per_node:
        problems.append("problem.drift: needs an endless stream; remove it or `samples_per_node`")
    return problems


def _forgetting(drift: float, variance: float, size: int) -> float:
    """One minus the steady Kalman gain for a random walk that `size` sensors watch."""
    if not drift:
        return 1.0
    ratio = drift**2 * size / max(variance, 1e-300)
    return max(1 / (1 + ratio / 2 + (ratio * (1 + ratio / 4)) ** 0.5), 0.01)
