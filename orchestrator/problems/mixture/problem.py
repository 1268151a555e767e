"""From a scenario's `[problem]` to each node's rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.mixture import Mixture
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Settings
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.arrays import Floats, Plain
from node_agent.errors import InputError
from node_agent.runtime.plan import Job
from orchestrator.data.loader import load_readings
from orchestrator.problem import Instance, Problem, Scorer, Setting
from orchestrator.problems.mixture.generation import Generator
from orchestrator.problems.mixture.reference import References
from orchestrator.problems.mixture.scoring import MixtureScorer
from orchestrator.problems.mixture.spec import LARGEST_VALUE, MOST_COLUMNS, MixtureSpec, gaussians_from

GENERATED_ONLY = ("means", "covariances", "samples_per_node", "groups")
#: What `"auto"` must have room for.
FEW_COMPONENTS = 8
#: So that a summary fits in one message.
MOST_PARAMETERS = 75_000


class MixtureProblem(Problem):
    Spec = MixtureSpec
    default_algorithm = "tree-em"
    metric_names = (
        "msd_db",
        "reference_gap",
        "disagreement",
        "log_likelihood",
        "free_energy",
        "components",
        "msd_central_db",
        "msd_theory_db",
        "predicted_rate",
        "observed_rate",
        "tracking_gap",
    )

    def __init__(self, spec: MixtureSpec, folder: Path, seed: int, columns: list[str] | None = None) -> None:
        """Given the `columns` of a table that has been read already, it reads nothing."""
        problems: list[str] = []
        self.generator = None if spec.data else Generator.of(spec, problems)
        self._tables: list[Floats] = []
        self._rates = spec.rates
        if spec.data:
            extra = [key for key in GENERATED_ONLY if getattr(spec, key) is not None]
            problems += [
                f"problem.{key}: this key generates data, so it cannot go with `data`" for key in extra
            ]
            columns = columns or self._read(spec, folder, problems)
        else:
            columns = self._name_columns(spec, problems)
        if len(columns) > MOST_COLUMNS:
            problems.append(f"problem.columns: {len(columns)} columns; the limit is {MOST_COLUMNS}")
        given = spec.start
        start = given and gaussians_from(
            given.means, given.covariances, given.weights, "problem.start", problems
        )
        known = start or (self.generator and self.generator.components)
        components = spec.components or (len(known.means) if known else "auto")
        if start:
            problems += _misfits(start, components, columns)
        size = FEW_COMPONENTS if components == "auto" else components
        if (numbers := size * moments.feature_count(len(columns))) > MOST_PARAMETERS:
            shape = f"{size} components of {len(columns)} columns have {numbers:,} parameters"
            problems.append(f"problem.components: {shape}; the limit is {MOST_PARAMETERS:,}")
        if problems:
            raise InputError(*problems)
        if nodes := sum(group.nodes or 0 for group in spec.groups or ()):
            self.default_nodes = nodes
        self.settings = Settings(
            columns=columns,
            components=components,
            mixing=spec.mixing,
            n_init=spec.starts,
            start=moments.to_table(start) if start else None,
        )

    def _read(self, spec: MixtureSpec, folder: Path, problems: list[str]) -> list[str]:
        try:
            readings = load_readings(spec, folder)
        except InputError as error:
            problems += error.problems
            return []
        self._tables, self.readings = readings.rows, readings
        largest = np.max([np.abs(table).max(axis=0, initial=0) for table in readings.rows], axis=0)
        problems += [
            f"{spec.data}: column {name!r} reaches {size:g}, beyond ±{LARGEST_VALUE:g}; "
            "rescale it, or list the value under `missing` if it marks a gap"
            for name, size in zip(readings.columns, largest, strict=True)
            if size > LARGEST_VALUE
        ]
        return readings.columns

    def _name_columns(self, spec: MixtureSpec, problems: list[str]) -> list[str]:
        if spec.columns or spec.node_column:
            problems.append("problem.data: missing, though `columns` or `node_column` describes a table")
        dimension = self.generator.components.means.shape[1] if self.generator else 0
        return [f"y{place + 1}" for place in range(dimension)]

    def draw(self, setting: Setting) -> Instance:
        nodes, truth = len(setting.node_ids), None
        if self.generator:
            tables, truth = self.generator.draw(setting.seed, nodes)
        else:
            tables = self._tables + [self._tables[0][:0]] * (nodes - len(self._tables))
        rows, components = sum(map(len, tables)), self.settings.components
        if rows < (1 if components == "auto" else components):
            raise InputError(f"problem.components: {components} cannot be fitted to {rows} rows")
        sensed = [setting.sensed(node, table) for node, table in enumerate(tables)]
        return MixtureInstance(References(sensed, self.settings), setting, truth, self._rates)

    @classmethod
    def model(cls, estimate: Plain) -> Mixture:
        if not estimate:
            raise AttributeError("the run ended before any node had an estimate, so there is no model")
        return Mixture.from_dict(estimate)


class MixtureInstance(Instance):
    def __init__(
        self, references: References, setting: Setting, truth: Gaussians | None, rates: bool
    ) -> None:
        self._references, self._setting, self._truth, self._rates = references, setting, truth, rates

    def node_data(self, node: int) -> Plain:
        return self._references.settings.beside(self._references.tables[node])

    def pooled_data(self) -> Plain:
        tables = self._references.tables
        sizes = np.array([len(table) for table in tables])
        return self._references.settings.beside(np.concatenate(tables)) | {"sizes": sizes}

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return MixtureScorer(
            self._references, self._truth, self._setting.node_ids, algorithm, job, self._rates
        )

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        initialiser = algorithm.initialiser(self.node_data(0))
        faults = sorted(job.faults.kinds() & initialiser.refuses.keys()) if initialiser else []
        advice = (
            "" if algorithm.initialiser(self.node_data(0) | {"start": np.ones(1)}) else "; give problem.start"
        )
        return [
            f"it starts from exact sums over a tree, which {fault} would spoil{advice}" for fault in faults
        ]


def _misfits(start: Gaussians, components: int | str, columns: list[str]) -> Iterator[str]:
    size, dimension = start.means.shape
    if components == "auto":
        yield 'problem.start: a start fixes the number of components, so it cannot go with "auto"'
    elif components != size:
        yield f"problem.start.means: {size} given for {components} components"
    if columns and dimension != len(columns):
        yield f"problem.start.means: each has {dimension} values, but the data have {len(columns)} columns"
