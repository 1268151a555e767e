"""The `[problem]` table of a grid, and the data of each trial."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints, Plain
from node_agent.errors import InputError
from node_agent.runtime import keyed
from node_agent.runtime.plan import Job
from orchestrator.common.section import Count, Positive, Section, suggest
from orchestrator.problem import Instance, Problem, Scorer, Setting
from orchestrator.problems.grid import areas, generation, power_flow
from orchestrator.problems.grid.case import IEEE_CASES, Case, ieee_case, read_case
from orchestrator.problems.grid.diagnosis import check_conventions
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.measurements import read_measurements
from orchestrator.problems.grid.preconditions import refusals
from orchestrator.problems.grid.reference import References
from orchestrator.problems.grid.scoring import GridScorer

BUILT_IN = (*IEEE_CASES, *power_flow.NESTED)


class GridSpec(Section, frozen=True, kw_only=True):
    case: str = "ieee14"
    measurements: str | None = None
    areas: int | str | list[list[int]] = "case"
    bad_data: Literal["reject", "keep"] = "reject"
    # The rest describe generated measurements.
    sensors: generation.Sensors = "scada"
    sigma: Annotated[float, Meta(ge=1e-12, le=1)] | None = None
    dispatch: Literal["case", "optimal"] = "case"
    gross_errors: Annotated[int, Meta(ge=0)] = 0
    gross_error_size: Positive = 20.0
    gross_error_shape: Literal["fixed", "normal"] = "fixed"
    snapshots: Count = 1
    load_change: Annotated[float, Meta(ge=0, le=1)] = 0.02


class GridProblem(Problem):
    Spec = GridSpec
    default_algorithm = "tree-wls"
    metric_names = ("reference_gap", "mse_vm", "mse_va", "cost", "msd_db", "disagreement")

    def __init__(self, spec: GridSpec, folder: Path, seed: int) -> None:
        self._spec, self._case = spec, _load_case(spec.case, folder)
        self._truth: list[Floats] | None = None
        problems: list[str] = []
        try:
            self.node_ids, self._owner = areas.assign(self._case, spec.areas, folder)
        except InputError as error:
            problems += error.problems
        try:
            if spec.measurements is None:
                self._truth = self._generate(seed)
            else:
                self._read(folder / spec.measurements)
        except InputError as error:
            problems += error.problems
        if problems:
            raise InputError(*problems)
        self.links = areas.tie_links(self._case, self._owner)
        self.rows_used = int(np.isfinite(self._measurements.sigma).sum())

    @classmethod
    def path_keys(cls, spec: GridSpec) -> list[str]:
        is_table = isinstance(spec.areas, str) and spec.areas != "case"
        return ["measurements", *["case"] * (spec.case not in BUILT_IN), *["areas"] * is_table]

    def draw(self, setting: Setting) -> Instance:
        spec, given, planted = self._spec, self._measurements, np.empty(0, np.int64)
        if self._truth is not None:
            errors = spec.gross_errors, spec.gross_error_size, spec.gross_error_shape == "normal"
            given, planted = generation.with_errors(given, keyed.key(setting.seed, "noise"), *errors)
        value = given.value.copy()
        for node in setting.faults:
            own = self._owner[given.bus] == node
            value[:, own] = setting.sensed(node, value[:, own])
        division = Division(self._case, replace(given, value=value), self._owner, spec.bad_data == "reject")
        return GridInstance(division, list(self.node_ids or ()), self._truth, planted)

    def _read(self, path: Path) -> None:
        defaults = GridSpec()
        generated = GridSpec.__struct_fields__[GridSpec.__struct_fields__.index("sensors") :]
        if unused := [key for key in generated if getattr(self._spec, key) != getattr(defaults, key)]:
            raise InputError(
                *(f"problem.{key}: is for generated measurements, not a table's" for key in unused)
            )
        self._measurements, self.skipped = read_measurements(path, self._case)
        check_conventions(self._case, self._measurements, str(path))

    def _generate(self, seed: int) -> list[Floats]:
        spec = self._spec
        optimal, loads = spec.dispatch == "optimal", keyed.key(seed, "loads")
        states = generation.true_states(self._case, spec.snapshots, spec.load_change, optimal, loads)
        sigma = spec.sigma or generation.usual_sigma(self._case)
        self._measurements = generation.exact_measurements(self._case, states, spec.sensors, sigma)
        if spec.gross_errors > (meters := len(self._measurements.kind)):
            raise InputError(f"problem.gross_errors: there are only {meters} measurements")
        return states


class GridInstance(Instance):
    def __init__(self, division: Division, ids: list[str], truth: list[Floats] | None, planted: Ints) -> None:
        self.division, self._ids, self._truth, self._planted = division, ids, truth, planted
        self._references = References(division)

    def node_data(self, node: int) -> Plain:
        return self.division.area(node)

    def pooled_data(self) -> Plain:
        return self.division.pooled()

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return GridScorer(self._references, algorithm, self._ids, self._truth, self._planted)

    def budget(self, algorithm: Algorithm) -> int:
        return algorithm.default_rounds(len(self._ids)) * len(self.division.measurements.labels)

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        return refusals(self.division, self._ids, algorithm, job)


def _load_case(name: str, folder: Path) -> Case:
    if name in BUILT_IN:
        return ieee_case(name) if name in IEEE_CASES else power_flow.nested(name)
    if not Path(name).suffix and not (folder / name).exists():
        raise InputError(
            f"problem.case: {name!r} is neither a file nor a built-in case; {suggest(name, BUILT_IN)}"
        )
    return read_case(folder / name)
