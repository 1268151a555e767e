"""Runs a scenario from start to finish."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
import scipy

from node_agent.errors import InputError, in_words
from node_agent.status import Status
from node_agent.version import __version__
from orchestrator import runners
from orchestrator.common.interrupts import uninterrupted
from orchestrator.common.section import suggest
from orchestrator.core import expectations, output_folder, storage
from orchestrator.core.aggregation import combine, failure_of, result_of
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer, Record
from orchestrator.core.output_folder import OutputFolder
from orchestrator.core.results import AlgorithmResult, NetworkPicture, RunResult
from orchestrator.data.spec import Readings
from orchestrator.network.names import listing
from orchestrator.runners.base import Options, Runner
from orchestrator.runners.sim import Simulator
from orchestrator.scenario import in_memory, loading
from orchestrator.scenario.in_memory import AlgorithmChoice, Inputs

if TYPE_CHECKING:
    import pandas

    from orchestrator.figures.export import Figures
    from orchestrator.scenario.in_memory import Data, NetworkChoice


class Run(RunResult, kw_only=True):
    """A run's result as users get it: one that can also show itself in a notebook."""

    def to_dataframe(self, history: bool = False) -> "pandas.DataFrame":
        """A pandas DataFrame with a row for each algorithm, or for each recorded round."""
        from orchestrator.report.notebook import dataframe

        return dataframe(self, history)

    def figures(self) -> "Figures":
        """The report's figures by name, as matplotlib figures."""
        from orchestrator.report import figures

        return figures(self)

    def _repr_html_(self) -> str:
        from orchestrator.report.notebook import notebook_html

        return notebook_html(self)


def run(
    scenario: loading.Source | loading.Scenario,
    on: str = "sim",
    *,
    data: "Data | None" = None,
    network: "NetworkChoice | None" = None,
    algorithms: Sequence[AlgorithmChoice] | None = None,
    overrides: Mapping[str, object] = {},
    out: str | Path | None = None,
    force: bool = False,
    broker: str | None = None,
    agents: int | None = None,
    fleet: str | Path | None = None,
    listener: Listener | None = None,
) -> Run:
    """Run a TOML file, a bundled scenario or a dict, and return each algorithm's result.

    `data` (a DataFrame, or arrays by node), `network` (a networkx graph, a kind or a table) and `algorithms`
    (objects, names or tables) take the place of the scenario's own.

    `overrides` are by dotted key, as with `--set`. Nothing is written unless `out` names a folder, and
    earlier results there are replaced only with `force`. Bad input raises `InputError`. After Ctrl-C
    the result holds what was gathered, and `interrupted` is true.
    """
    if on not in runners.PLACES:
        raise InputError(f"--on: unknown value {on!r}; {suggest(on, runners.PLACES)}")
    if on == "sim" and (broker or agents or fleet):
        raise InputError("--broker, --agents and --fleet need --on mqtt, docker or fleet")
    if agents is not None and agents < 1:
        raise InputError(f"--agents: expected at least 1, got {agents}")
    options, listener = Options(broker, agents, Path(fleet) if fleet else None), listener or Listener()
    objects = {"data": data, "network": network, "algorithms": algorithms}
    with _loaded(scenario, overrides, hold_data=on == "sim" and out is None, **objects) as (loaded, inputs):
        if on != "sim" and inputs.unwritten:
            raise InputError(f"agents need the code as a file, but {inputs.unwritten}")
        runner = runners.find(on)(Experiment(loaded, simulated=on == "sim"), options)
        if out is None:
            return run_experiment(runner, on, listener, inputs.notes)
        with output_folder.reserved(Path(out), force, storage.written_in_format_1, loaded.files()) as folder:
            folder.refuse_to_replace(
                storage.patterns([entry.label for entry in loaded.entries]) + inputs.patterns()
            )
            save = partial(_save, scenario=loaded, inputs=inputs, folder=folder)
            return run_experiment(runner, on, listener, inputs.notes, save)


@contextmanager
def _loaded(
    scenario: loading.Source | loading.Scenario, overrides: Mapping[str, object], **objects: Any
) -> Iterator[tuple[loading.Scenario, Inputs]]:
    if isinstance(scenario, loading.Scenario):
        with in_memory.written({}) as inputs:
            yield scenario, inputs
    else:
        with loading.with_objects(loading.read(scenario), overrides, **objects) as (document, inputs):
            yield loading.checked(document, classes=inputs.classes), inputs


def _save(result: Run, scenario: loading.Scenario, inputs: Inputs, folder: OutputFolder) -> None:
    def write(staging: Path) -> None:
        storage.write(result, staging)
        inputs.copy_into(staging)

    result.scenario = inputs.saved_in(Path(), result.scenario)
    scenario.shorten_paths(result.scenario, folder.path)
    if inputs.unwritten:
        result.notes.append(f"The saved scenario cannot run by itself: {inputs.unwritten}.")
    folder.save(write)
    result.out = folder.path
    _save_report(result, folder)


def _save_report(result: RunResult, folder: OutputFolder) -> None:
    from orchestrator.report import render

    page = render(result)
    folder.save(lambda staging: (staging / storage.REPORT).write_text(page, "utf-8"), replace_all=False)


def load_results(folder: str | Path) -> Run:
    """Read a results folder back into the objects that `run` returned."""
    return storage.load(Path(folder), Run)


def write_report(result: RunResult, path: Path) -> Path:
    """Write the report of saved results again."""
    with output_folder.reserved(path, True, storage.written_in_format_1) as folder:
        folder.refuse_to_replace([storage.REPORT])
        _save_report(result, folder)
    return path / storage.REPORT


def run_experiment(
    runner: Runner,
    on: str,
    listener: Listener,
    notes: Sequence[str] = (),
    save: Callable[[Run], None] = lambda result: None,
) -> Run:
    """Whatever ends it, the trials that had finished are kept."""
    scenario = runner.experiment.scenario
    result = _empty_result(runner.experiment, on)
    result.notes += notes
    trials: dict[str, list[AlgorithmResult]] = {entry.label: [] for entry in scenario.entries}
    listener.run_started(result)
    try:
        with runner:
            _run_trials(runner, listener, trials)
    except KeyboardInterrupt:
        result.interrupted = True
    except Exception as error:
        if not any(trials.values()):
            raise
        unfinished = [entry for entry in scenario.entries if len(trials[entry.label]) < scenario.spec.trials]
        for entry in unfinished:
            number = len(trials[entry.label]) + 1
            trials[entry.label].append(
                failure_of(entry, f"Trial {number} could not be run: {in_words(error)}")
            )
        if not unfinished:
            result.notes.append(f"After the last trial: {in_words(error)}")
    try:
        with uninterrupted():
            for entry in scenario.entries:
                if trials[entry.label]:
                    combined = combine(trials[entry.label])
                    combined.failures = expectations.failures(combined, scenario.spec.expect | entry.expect)
                    result.results.append(combined)
            save(result)
    except KeyboardInterrupt:
        result.interrupted = True
    listener.run_ended(result)
    return result


def _run_trials(runner: Runner, listener: Listener, trials: Mapping[str, list[AlgorithmResult]]) -> None:
    experiment = runner.experiment
    for index in range(experiment.scenario.spec.trials):
        trial = experiment.trial(index)
        for entry in experiment.scenario.entries:
            run_task(runner, trial.task(entry), listener, trials[entry.label], detailed=index == 0)


def run_task(
    runner: Runner, task: Task, listener: Listener, into: list[AlgorithmResult], detailed: bool
) -> None:
    """Add the task's result to `into`, even if it fails. One cut short is added only if it is the first."""
    if task.algorithm.central:
        runner = Simulator(runner.experiment, runner.options)
    observer, record = Observer(task, listener), Record()
    try:
        listener.begin(task)
        runner.run(task, observer, record)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        observer.status = Status.FAILED
        record.notes.append(in_words(error))
    except KeyboardInterrupt:
        if not observer.status:
            record.notes.append("Interrupted.")
        if observer.status or not into:
            _conclude(observer, record, into, detailed)
        raise
    _conclude(observer, record, into, detailed)


def _conclude(observer: Observer, record: Record, into: list[AlgorithmResult], detailed: bool) -> None:
    with uninterrupted():
        try:
            into.append(result_of(observer, record, detailed))
        except Exception as error:
            into.append(failure_of(observer.task.entry, f"It could not be scored: {in_words(error)}"))
            into[-1].notes[:0] = record.notes
        observer.listener.task_ended(into[-1])


def versions() -> dict[str, str]:
    """What a result depends on, apart from its scenario."""
    libraries = {library.__name__: library.__version__ for library in (numpy, scipy)}
    return {"consensor": __version__, "python": platform.python_version(), **libraries}


def _unused_columns(readings: Readings | None) -> list[str]:
    if not (readings and readings.unused_columns):
        return []
    return [f"These columns were not taken for sensors: {listing(readings.unused_columns)}."]


def _empty_result(experiment: Experiment, on: str) -> Run:
    scenario, network = experiment.scenario, experiment.first.network
    positions = None if network.positions is None else network.positions.tolist()
    return Run(
        name=scenario.name,
        on=on,
        nodes=network.size,
        rows_used=experiment.problem.rows_used,
        rows_skipped=dict(experiment.problem.skipped),
        ranges=dict(experiment.problem.readings.ranges) if experiment.problem.readings else {},
        date=datetime.now().astimezone().isoformat(timespec="seconds"),
        seed=scenario.spec.seed,
        trials=scenario.spec.trials,
        versions=versions(),
        notes=[*network.notes, *_unused_columns(experiment.problem.readings)],
        results=[],
        scenario=scenario.resolved(),
        network=NetworkPicture(ids=network.ids, links=network.links.tolist(), positions=positions),
    )
