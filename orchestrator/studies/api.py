"""Runs a study from start to finish, and writes its folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from node_agent.errors import RunError
from orchestrator.results import Table
from orchestrator.scenario.loading import Source
from orchestrator.storage import write_csv, write_json
from orchestrator.studies import definition, report, store
from orchestrator.studies.comparison import TIMING, StudyResult, compare
from orchestrator.studies.runs import Run, Setup
from orchestrator.studies.tables import comparison_grid
from orchestrator.studies.workers import Progress, pool


def study(
    source: Source,
    *,
    sweep: Mapping[str, Any] = {},
    trials: int | None = None,
    overrides: Mapping[str, Any] = {},
    out: str | Path | None = None,
    force: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda done, total: None,
) -> StudyResult:
    """Run a study or a scenario, from a TOML file, a bundled name or a dict, over a grid of its keys.

    `sweep` maps dotted keys to their values. The runs go to `workers` processes, by default one a core, or
    to the Dask scheduler at the address `dask`. Nothing is written unless `out` names a folder; a study
    that was interrupted there goes on. Bad input raises `InputError`.
    """
    loaded = definition.load(source, sweep, {**overrides, **({} if trials is None else {"trials": trials})})
    setups = [Setup.of(point.scenario) for point in loaded.points]
    by_point = [
        [Run(setup, label, trial) for trial in range(setup.table["trials"]) for label in setup.labels]
        for setup in setups
    ]
    runs, folder = [run for own in by_point for run in own], None if out is None else Path(out)
    with pool(workers, dask) as crew:
        crew.check(setups)
        with store.opened(folder, {run.key for run in runs}, force) as kept:
            crew.complete(runs, kept, progress)
            result = compare(loaded, by_point, kept)
            if folder:
                with writing(folder):
                    _write(result, folder)
    result.out = folder
    return result


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{folder}: {error.strerror}; the runs are kept, so give the command again") from error


def write_trials(trials: Table, folder: Path) -> None:
    """Timings have a file of their own, so that trials.csv is the same whenever the study is run."""
    identity = list(trials)[: list(trials).index("status")]
    write_csv(folder / "timings.csv", {name: trials[name] for name in (*identity, TIMING)})
    write_csv(folder / "trials.csv", {name: trials[name] for name in trials if name != TIMING})


def _write(result: StudyResult, folder: Path) -> None:
    write_trials(result.trials, folder)
    write_csv(folder / "comparison.csv", result.comparison())
    write_csv(folder / "curves.csv", result.curves())
    comparison_grid(result).save(folder / "comparison")
    (folder / "study.toml").write_text(tomli_w.dumps(result.study), encoding="utf-8")
    write_json(folder / "summary.json", msgspec.structs.replace(result, trials={}))
    (folder / "report.html").write_text(report.render(result), encoding="utf-8")
