"""Runs a study from start to finish, and writes its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from node_agent.errors import InputError, RunError
from orchestrator.core.results import FORMAT
from orchestrator.core.storage import write_csv, write_json
from orchestrator.scenario.loading import Source
from orchestrator.studies import THESIS, definition, report
from orchestrator.studies.comparison import TIMING, StudyResult, compare, comparison_grid
from orchestrator.studies.runs import Run, Setup
from orchestrator.studies.thesis import report as thesis_report
from orchestrator.studies.thesis.reproduction import reproduce
from orchestrator.studies.thesis.result import ThesisResult
from orchestrator.studies.thesis.trial_results import QUICK, Scale
from orchestrator.studies.workers import Execution, Progress

Result = StudyResult | ThesisResult


def study(
    source: Source,
    *,
    sweep: Mapping[str, Any] = {},
    trials: int | None = None,
    overrides: Mapping[str, Any] = {},
    quick: bool = False,
    out: str | Path | None = None,
    force: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Result:
    """Run a study or a scenario, from a TOML file, a bundled name or a dict, over a grid of its keys.

    `sweep` maps dotted keys to their values, and `quick` is for "thesis". The runs go to `workers`
    processes, by default one a core, or to the Dask scheduler at the address `dask`. Nothing is written
    unless `out` names a folder; a study that was interrupted there goes on. Bad input raises `InputError`.
    """
    execution = Execution(None if out is None else Path(out), force, workers, dask, progress)
    result: Result
    if source == THESIS and not Path(THESIS).is_file():
        if sweep or overrides:
            raise InputError("--sweep and --set: the thesis study's settings are the sources' own")
        result = reproduce(QUICK if quick else Scale(), trials, execution)
    elif quick:
        raise InputError(f"--quick: is for the {THESIS} study; here, lower --trials")
    else:
        counted = overrides if trials is None else {**overrides, "trials": trials}
        result = _sweep(definition.load(source, sweep, counted), execution)
    if execution.out:
        save(result, execution.out)
    return result


def _sweep(study: definition.Study, execution: Execution) -> StudyResult:
    setups = [Setup.of(point.scenario) for point in study.points]
    by_point = [
        [Run(setup, label, trial) for trial in range(setup.table["trials"]) for label in setup.labels]
        for setup in setups
    ]
    with execution.completed([run for runs in by_point for run in runs], check_first=setups) as store:
        return compare(study, by_point, store)


def save(result: Result, folder: Path) -> None:
    """Timings have a file of their own, so that trials.csv is the same whenever the study is run."""
    trials = result.trials
    identity = list(trials)[: list(trials).index("status")]
    try:
        write_csv(folder / "timings.csv", {name: trials[name] for name in (*identity, TIMING)})
        write_csv(folder / "trials.csv", {name: trials[name] for name in trials if name != TIMING})
        if isinstance(result, StudyResult):
            write_csv(folder / "comparison.csv", result.comparison())
            write_csv(folder / "curves.csv", result.curves())
            grids = {"comparison": comparison_grid(result)}
            (folder / "study.toml").write_text(tomli_w.dumps(result.study), encoding="utf-8")
        else:
            write_csv(folder / "claims.csv", result.table())
            grids = {"claims": result.grid()} | {
                name: one for own in result.findings for name, one in own.tables.items()
            }
        for name, grid in grids.items():
            grid.save(folder / name)
        write_json(folder / "summary.json", msgspec.structs.replace(result, trials={}, out=None))
        _write_report(result, folder)
    except OSError as error:
        raise RunError(f"{folder}: {error.strerror}; the runs are kept, so give the command again") from error
    result.out = folder


def rebuild_report(folder: Path) -> Path:
    """From the summary of a finished study."""
    path = folder / "summary.json"
    try:
        result = msgspec.json.decode(path.read_bytes(), type=Result)
        if result.format != FORMAT:
            raise InputError(f"{path}: has format {result.format}; this release reads {FORMAT}")
        return _write_report(result, folder)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}; `consensor study` with this --out finishes the study") from error


def _write_report(result: Result, folder: Path) -> Path:
    html = report.render(result) if isinstance(result, StudyResult) else thesis_report.render(result)
    (folder / "report.html").write_text(html, encoding="utf-8")
    return folder / "report.html"
