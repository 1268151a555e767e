"""A grid problem's files, and the data of each trial."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.bases.stored import plain_data
from node_agent.algorithms.grid.scans.checks import counted
from node_agent.algorithms.grid.scans.feed import without_scans
from node_agent.algorithms.grid.scans.meters import no_measurements, with_known_readings, without_repeats
from node_agent.arrays import Floats, Ints, Plain
from node_agent.errors import InputError
from node_agent.runtime import keyed
from node_agent.runtime.plan import Job
from orchestrator.problem import Instance, Problem, Scorer, Setting
from orchestrator.problems.grid import areas, generation
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.diagnosis import check_conventions
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.exports import read_export, rows_export
from orchestrator.problems.grid.formats.tie_table import read_ties
from orchestrator.problems.grid.loading import BUILT_IN, load_case
from orchestrator.problems.grid.measurements import measured_series, require_readings
from orchestrator.problems.grid.preconditions import refusals
from orchestrator.problems.grid.reference import CentralEstimates
from orchestrator.problems.grid.scoring import GridScorer
from orchestrator.problems.grid.spec import GridSpec


class GridProblem(Problem):
    Spec = GridSpec
    default_algorithm = "tree-wls"
    metric_names = ("reference_gap", "mse_vm", "mse_va", "cost", "msd_db", "disagreement")

    def __init__(self, spec: GridSpec, folder: Path, seed: int) -> None:
        self._spec, self._labels, self._notes = spec, list[str](), list[str]()
        self._truth: list[Floats] | None = None
        if spec.ties is None:
            self._load(folder, seed)
        else:
            self._load_ties(folder / spec.ties)
        self.links = areas.tie_links(self._case, self._owner)
        summed = self._measurements.summed.values()
        self.rows_used = int(np.count_nonzero(self._measurements.row)) + sum(map(len, summed))

    def _load_ties(self, path: Path) -> None:
        if keys := self._spec.changed_keys() - {"ties", "bad_data", "scan_interval", "wait"}:
            raise InputError(
                f"problem.{min(keys)}: with `ties`, that is each area's own; see `consensor area`"
            )
        self._case, names = read_ties(path)
        self.node_ids, self._owner = areas.owners(self._case, names)
        self._conventions, self._measurements = self._spec.conventions(self._case, Path()), no_measurements()

    def _load(self, folder: Path, seed: int) -> None:
        spec, self._case, problems = self._spec, load_case(self._spec.case, folder), list[str]()
        try:
            self.node_ids, self._owner = areas.assign(self._case, spec.areas, folder)
        except InputError as error:
            problems += error.problems
        try:
            self._conventions = spec.conventions(self._case, folder)
            if spec.measurements is None and (self._case.readings is None or spec.generating_keys()):
                self._truth = self._generate(seed)
            else:
                self._read(folder)
        except InputError as error:
            problems += error.problems
        if problems:
            raise InputError(*problems)

    @classmethod
    def path_keys(cls, spec: GridSpec) -> list[str]:
        is_file = {"measurements": True, "tags": True, "ties": True, "case": spec.case not in BUILT_IN}
        is_file["areas"] = isinstance(spec.areas, str) and spec.areas != "case"
        return [key for key in is_file if is_file[key]]

    def draw(self, setting: Setting) -> Instance:
        spec, given, planted = self._spec, self._measurements, np.empty(0, np.int64)
        if self._truth is not None:
            errors = spec.gross_errors, spec.gross_error_size, spec.gross_error_shape == "normal"
            given, planted = generation.with_errors(given, keyed.key(setting.seed, "noise"), *errors)
            given = with_known_readings(given, self._conventions)
        value = given.value.copy()
        for node in setting.faults:
            own = (self._owner[given.bus] == node) & (given.zero_sigma == np.inf)
            value[:, own] = setting.sensed(node, value[:, own])
        given, reject = replace(given, value=value), spec.bad_data == "reject"
        division = Division(
            self._case, given, self._owner, reject, self.node_ids or (), self._labels, self._conventions
        )
        return GridInstance(division, self._truth, planted, self._notes, spec.ties is not None)

    def _read(self, folder: Path) -> None:
        spec, case, conventions = self._spec, self._case, self._conventions
        if unused := spec.generating_keys():
            raise InputError(
                *(f"problem.{key}: is for generated measurements, not a table's" for key in unused)
            )
        if spec.measurements is not None:
            export = read_export(folder / spec.measurements, list(conventions.tags), spec.day_first)
        else:
            assert case.readings is not None
            export, conventions = (
                rows_export(case.name, case.readings),
                replace(conventions, loads_positive=False),
            )
        series = measured_series(export, case, conventions, spec.scan_interval)
        require_readings(series, export.file)
        self._measurements, self._labels = series.measurements, series.labels
        self.skipped = counted(series.skipped)
        self._measurements.switching = without_repeats(self._measurements.switching, case.assets)
        check_conventions(
            case, self._measurements, export.file, spec.load_sign is not None or not spec.measurements
        )
        if export.ignored:
            self._notes = [f"These columns of the measurements are not used: {some(export.ignored)}."]

    def _generate(self, seed: int) -> list[Floats]:
        spec = self._spec
        optimal, loads = spec.dispatch == "optimal", keyed.key(seed, "loads")
        states = generation.true_states(self._case, spec.snapshots, spec.load_change, optimal, loads)
        sigma = spec.sigma or generation.usual_sigma(self._case)
        self._measurements = generation.exact_measurements(self._case, states, spec.sensors, sigma)
        if spec.gross_errors > (meters := len(self._measurements.kind)):
            raise InputError(f"problem.gross_errors: there are only {meters} measurements")
        return [state[: len(self._case.bus)] for state in states]


class GridInstance(Instance):
    def __init__(
        self, division: Division, truth: list[Floats] | None, planted: Ints, notes: list[str], only_ties: bool
    ) -> None:
        self._only_ties = only_ties
        self.division, self._truth, self._planted, self._notes = division, truth, planted, notes
        self._references = CentralEstimates(division)

    def node_data(self, node: int) -> Plain:
        return plain_data(self.division.area(node))

    def sensor_data(self, node: int) -> Plain:
        """For an area that takes its own scans: its model and ties, and no measurement."""
        return plain_data(replace(without_scans(self.division.area(node)), only_ties=self._only_ties))

    def pooled_data(self) -> Plain:
        return plain_data(self.division.pooled())

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        if self._only_ties:
            raise InputError("problem.ties: there is no network to run; use `consensor provision --data`")
        return GridScorer(self._references, algorithm, self._truth, self._planted, self._notes)

    def value_counts(self, nodes: int, rounds: int) -> Ints:
        given = self.division.measurements
        return np.bincount(self.division.owner[given.bus], (given.row > 0).sum(axis=0), nodes).astype(
            np.int64
        )

    def budget(self, algorithm: Algorithm) -> int:
        return algorithm.default_rounds(len(self.division.ids)) * len(self.division.measurements.value)

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        return refusals(self.division, algorithm, job)
