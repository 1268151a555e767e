"""Runs a scenario from start to finish."""

import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import scipy

from node_agent.errors import InputError, RunError
from node_agent.status import Status
from node_agent.version import __version__
from orchestrator import runners
from orchestrator.common.section import suggest
from orchestrator.core import expectations, storage
from orchestrator.core.aggregation import combine, result_of
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer, Record
from orchestrator.core.results import AlgorithmResult, NetworkPicture, RunResult
from orchestrator.runners.base import Options, Runner
from orchestrator.runners.sim import Simulator
from orchestrator.scenario import loading


class Run(RunResult, kw_only=True):
    """A run's result as users get it: one that can also show itself in a notebook."""

    def to_dataframe(self, history: bool = False) -> Any:
        """A pandas DataFrame with a row for each algorithm, or for each recorded round."""
        from orchestrator.report.notebook import dataframe

        return dataframe(self, history)

    def _repr_html_(self) -> str:
        from orchestrator.report.notebook import notebook_html

        return notebook_html(self)


def run(
    scenario: loading.Source | loading.Scenario,
    on: str = "sim",
    *,
    overrides: Mapping[str, Any] = {},
    out: str | Path | None = None,
    force: bool = False,
    broker: str | None = None,
    agents: int | None = None,
    fleet: str | Path | None = None,
    listener: Listener | None = None,
) -> Run:
    """Run a TOML file, a bundled scenario or a dict, and return each algorithm's result.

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
    if not isinstance(scenario, loading.Scenario):
        scenario = loading.load(scenario, overrides)
    experiment = Experiment(scenario, simulated=on == "sim")
    runner = runners.find(on)(experiment, Options(broker, agents, Path(fleet) if fleet else None))
    if out is None:
        return run_experiment(runner, on, listener or Listener())
    with storage.reserved(Path(out), force) as save:
        result = run_experiment(runner, on, listener or Listener())
        result.scenario = scenario.resolved(Path(out))
        save(result)
    write_report(result, Path(out))
    return result


def load_results(folder: str | Path) -> Run:
    """Read a results folder back into the objects that `run` returned."""
    return storage.load(Path(folder), Run)


def write_report(result: RunResult, folder: Path) -> Path:
    from orchestrator.report import render

    path = folder / "report.html"
    try:
        path.write_text(render(result), encoding="utf-8")
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}; `consensor report {folder}` writes it again") from error
    return path


def run_experiment(runner: Runner, on: str, listener: Listener) -> Run:
    experiment, scenario = runner.experiment, runner.experiment.scenario
    result = _empty_result(experiment, on)
    trials: dict[str, list[AlgorithmResult]] = {entry.label: [] for entry in scenario.entries}
    try:
        with runner:
            for index in range(scenario.spec.trials):
                trial = experiment.trial(index)
                for entry in scenario.entries:
                    run_task(runner, trial.task(entry), listener, trials[entry.label], detailed=index == 0)
    except KeyboardInterrupt:
        result.interrupted = True
    for entry in scenario.entries:
        if trials[entry.label]:
            combined = combine(trials[entry.label])
            combined.failures = expectations.failures(combined, scenario.spec.expect | entry.expect)
            result.results.append(combined)
    return result


def run_task(
    runner: Runner, task: Task, listener: Listener, into: list[AlgorithmResult], detailed: bool
) -> None:
    """Add the task's result to `into`, even if it fails or is interrupted."""
    if task.algorithm.central:
        runner = Simulator(runner.experiment, runner.options)
    observer, record = Observer(task, listener), Record()
    listener.begin(task)
    try:
        runner.run(task, observer, record)
    except RunError as error:
        observer.status = Status.FAILED
        record.notes.append(str(error))
    except KeyboardInterrupt:
        record.notes.append("Interrupted.")
        into.append(result_of(observer, record, detailed))
        raise
    into.append(result_of(observer, record, detailed))


def versions() -> dict[str, str]:
    """What a result depends on, apart from its scenario."""
    libraries = {library.__name__: library.__version__ for library in (numpy, scipy)}
    return {"consensor": __version__, "python": platform.python_version(), **libraries}


def _empty_result(experiment: Experiment, on: str) -> Run:
    scenario, network = experiment.scenario, experiment.first.network
    positions = None if network.positions is None else network.positions.tolist()
    return Run(
        name=scenario.name,
        on=on,
        nodes=network.size,
        rows_used=experiment.problem.rows_used,
        rows_skipped=dict(experiment.problem.skipped),
        seed=scenario.spec.seed,
        trials=scenario.spec.trials,
        versions=versions(),
        notes=list(network.notes),
        results=[],
        scenario=scenario.resolved(),
        network=NetworkPicture(ids=network.ids, links=network.links.tolist(), positions=positions),
    )
