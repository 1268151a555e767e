"""The `[problem]` table of a linear scenario, and the data that it gives each trial."""

from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from node_agent.algorithms.linear.samples import Sampling
from node_agent.arrays import Floats
from node_agent.errors import InputError
from node_agent.runtime import keyed
from orchestrator.common.section import Count
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.problem import Instance, Problem, Setting
from orchestrator.problems.linear.generated import GeneratedInstance
from orchestrator.problems.linear.tables import TableInstance
from orchestrator.problems.vectors import scoring as vectors

Variance = Annotated[float, Meta(ge=0, le=1e12)]
GENERATING = ("dimension", "noise_variance", "noise_spread_db", "drift", "samples_per_node")


class LinearSpec(TableSpec, frozen=True, kw_only=True):
    dimension: vectors.Dimension = 4
    noise_variance: Variance | list[Variance] = 0.01  # a list has one for each node
    noise_spread_db: Annotated[float, Meta(ge=0, le=100)] = 0.0  # from the quietest node to the noisiest
    drift: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # of each coefficient's step in a round
    samples_per_node: Count | None = None  # a fixed table in place of endless samples
    target: str | None = None
    intercept: bool = False


class LinearProblem(Problem):
    Spec = LinearSpec
    default_algorithm = "tree-ls"
    metric_names = (
        "msd_db",
        "msd_steady_db",
        "msd_theory_db",
        "reference_gap",
        "disagreement",
        "rmse",
        "tracking_gap",
    )

    def __init__(self, spec: LinearSpec, folder: Path, seed: int) -> None:
        if problems := problems_in(spec):
            raise InputError(*problems)
        self._spec = spec
        if isinstance(spec.noise_variance, list) and spec.noise_variance:
            self.default_nodes = len(spec.noise_variance)
        if spec.data is not None and spec.target:
            self.readings = load_readings(spec, folder, [spec.target])
            vectors.check_readings(self.readings)

    def draw(self, setting: Setting) -> Instance:
        spec, size = self._spec, len(setting.node_ids)
        if self.readings:
            tables = vectors.with_relays(self.readings.rows, size)
            return TableInstance(_sensed(setting, tables), self.readings.columns, spec.intercept)
        vectors.check_generated_size(size * (spec.dimension + 1) * (spec.samples_per_node or 1))
        if spec.samples_per_node is None:
            return generated(spec, setting, faulty=True)
        source = generated(spec, setting, faulty=False)
        tables = _sensed(setting, source.first_rows(spec.samples_per_node))
        return TableInstance(tables, source.columns, False, source.truth.at(0))


def generated(spec: LinearSpec, setting: Setting, faulty: bool) -> GeneratedInstance:
    """With the sensors' faults built in, or left for `sensed`."""
    size = len(setting.node_ids)
    if isinstance(spec.noise_variance, list) and len(spec.noise_variance) != size:
        raise InputError(
            f"problem.noise_variance: {len(spec.noise_variance)} values for {size} nodes; "
            "give one number, or one for each node"
        )
    levels = 10 ** (spec.noise_spread_db / 10 * keyed.generator(setting.seed, "noise levels").random(size))
    variances = np.array(spec.noise_variance) * levels / levels.mean()
    sensors = np.column_stack([np.sqrt(variances), np.ones(size), np.zeros(size)])
    if faulty:
        _spoil(sensors, setting)
    forgetting = _forgetting(spec.drift, float(np.mean(sensors[:, 0] ** 2)), size)
    columns = vectors.numbered_columns(spec.dimension)
    return GeneratedInstance(Sampling(spec.dimension, spec.drift, forgetting), sensors, columns, setting.seed)


def sensed(setting: Setting, node: int, rows: Floats) -> Floats:
    """A faulty sensor spoils the target, not the regressors."""
    if node not in setting.faults and node not in setting.left_out:
        return rows
    targets = setting.sensed(node, rows[:, -1])
    return np.column_stack([rows[: len(targets), :-1], targets])


def _sensed(setting: Setting, tables: list[Floats]) -> list[Floats]:
    return [sensed(setting, node, rows) for node, rows in enumerate(tables)]


def _spoil(sensors: Floats, setting: Setting) -> None:
    """Set the gain and offset of each stuck or biased sensor."""
    if setting.left_out or any(one.onset > 1 or one.drift or one.spikes for one in setting.faults.values()):
        raise InputError(
            "problem: a sensor's onset, drift and spikes, and suspects.leave_out, need readings that can "
            "be counted; give `samples_per_node`, or add [stream]"
        )
    for node, fault in setting.faults.items():
        sensors[node, 1:] = (1.0, fault.bias) if fault.stuck is None else (0.0, fault.stuck)


def problems_in(spec: LinearSpec) -> list[str]:
    problems = vectors.misplaced_keys(spec, GENERATING, ("target", "intercept"))
    if spec.data is not None and not spec.target:
        problems.append("problem.target: missing; name the column to predict")
    if spec.data is not None and spec.wide:
        problems.append("problem.wide: a wide table has one quantity, and a regression needs at least two")
    if spec.target in spec.columns:
        problems.append(f"problem.target: {spec.target!r} is also in `columns`, so it would predict itself")
    if spec.drift and spec.samples_per_node:
        problems.append("problem.drift: needs endless samples; remove it or `samples_per_node`")
    return problems


def _forgetting(drift: float, variance: float, size: int) -> float:
    """One minus the steady Kalman gain for a random walk that `size` sensors watch."""
    if not drift:
        return 1.0
    ratio = drift**2 * size / max(variance, 1e-300)
    return max(1 / (1 + ratio / 2 + (ratio * (1 + ratio / 4)) ** 0.5), 0.01)
