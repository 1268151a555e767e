"""Runs a study from start to finish."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from node_agent.errors import InputError
from orchestrator.common.interrupts import uninterrupted
from orchestrator.scenario import loading
from orchestrator.scenario.in_memory import AlgorithmChoice, Inputs
from orchestrator.scenario.loading import Source
from orchestrator.studies import THESIS, definition, folder, store
from orchestrator.studies import workers as worker_pools
from orchestrator.studies.comparison import compare
from orchestrator.studies.folder import Result
from orchestrator.studies.result import StudyResult
from orchestrator.studies.runs import PlannedRun, Setup
from orchestrator.studies.thesis.reproduction import Reproduction
from orchestrator.studies.thesis.trial_results import QUICK, Scale
from orchestrator.studies.workers import Progress

if TYPE_CHECKING:
    from orchestrator.scenario.in_memory import Data, NetworkChoice


@dataclass(frozen=True)
class Plan:
    """What a study runs, and what it makes of the runs."""

    runs: Sequence[PlannedRun]
    conclude: Callable[[store.Store], Result | None]  # from those that have finished
    files: Sequence[str]  # that it writes
    to_check: Sequence[Setup] = ()
    inputs: Sequence[Path] = ()  # the user's files that it reads
    has_paths: bool = False
    held: Inputs | None = None  # what was given in memory


def study(
    source: Source,
    *,
    data: "Data | None" = None,
    network: "NetworkChoice | None" = None,
    algorithms: Sequence[AlgorithmChoice] | None = None,
    sweep: Mapping[str, object] = {},
    trials: int | None = None,
    overrides: Mapping[str, object] = {},
    quick: bool = False,
    out: str | Path | None = None,
    force: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Result:
    """Run a study or a scenario, from a TOML file, a bundled name or a dict, over a grid of its keys.

    `sweep` maps dotted keys to their values, and `quick` is for "thesis". `data`, `network` and
    `algorithms` are as for `run`. The runs go to `workers`
    processes, by default one a core, or to the Dask scheduler at the address `dask`. Nothing is written
    unless `out` names a folder; a study that was interrupted there goes on. Bad input raises `InputError`.
    """
    path = None if out is None else Path(out)
    if source == THESIS and not Path(THESIS).is_file():
        if sweep or overrides or any(given is not None for given in (data, network, algorithms)):
            raise InputError("--sweep and --set: the thesis study's settings are the sources' own")
        return carry_out(
            thesis_plan(QUICK if quick else Scale(), trials), path, force, workers, dask, progress
        )
    if quick:
        raise InputError(f"--quick: is for the {THESIS} study; here, lower --trials")
    counted = overrides if trials is None else {**overrides, "trials": trials}
    objects = {"data": data, "network": network, "algorithms": algorithms}
    describing = {key: value for key, value in overrides.items() if key.startswith("problem.")}
    with loading.with_objects(definition.read(source), describing, **objects) as (document, inputs):
        if inputs.unwritten:
            raise InputError(f"a study's workers need the code as a file, but {inputs.unwritten}")
        plan = _sweep_plan(definition.load(document, sweep, counted), path, inputs)
        return carry_out(plan, path, force, workers, dask, progress)


def thesis_plan(scale: Scale, trials: int | None) -> Plan:
    reproduction = Reproduction(scale, trials)
    return Plan(reproduction.runs, reproduction.conclude, folder.THESIS_FILES)


def _sweep_plan(study: definition.Study, out: Path | None, held: Inputs) -> Plan:
    """A study's own file is never replaced, even where it is the folder's study.toml."""
    setups = [Setup.of(point.scenario) for point in study.points]
    by_point = [
        [PlannedRun(setup, label, trial) for trial in range(setup.table["trials"]) for label in setup.labels]
        for setup in setups
    ]
    read = list(dict.fromkeys(file for point in study.points for file in point.scenario.files()))
    in_place = out is not None and study.file == (out / folder.STUDY).resolve()
    return Plan(
        runs=[run for runs in by_point for run in runs],
        conclude=partial(compare, study, by_point),
        files=[name for name in folder.SWEEP_FILES if not (in_place and name == folder.STUDY)]
        + held.patterns(),
        to_check=setups,
        inputs=[*read, study.file] if study.file else read,
        has_paths=any(file.parent != held.folder for file in read),
        held=held,
    )


def carry_out(
    plan: Plan,
    out: Path | None,
    force: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Result:
    """The folder is touched only after the check. Whatever ends the study, what finished is saved."""
    with ExitStack() as stack, ExitStack() as working:
        pool = working.enter_context(worker_pools.pool(workers, dask))
        pool.check(plan.to_check)
        place = stack.enter_context(folder.reserved(out, force, plan.files, plan.inputs)) if out else None
        finished = stack.enter_context(store.opened(out, {run.key for run in plan.runs}, force))
        try:
            pool.complete(plan.runs, finished, progress)
        finally:
            with uninterrupted():
                working.close()
                if (result := plan.conclude(finished)) and place:
                    place.save(partial(_write, result, plan, place.path))
    assert result
    result.out = out
    return result


def _write(result: Result, plan: Plan, out: Path, staging: Path) -> None:
    if plan.held and isinstance(result, StudyResult):
        plan.held.copy_into(staging)
        home = os.path.relpath(out.resolve(), result.folder) if plan.has_paths else "."
        result.study = plan.held.saved_in(Path(home), result.study)
    folder.write(result, staging)
    if isinstance(result, StudyResult) and folder.STUDY in plan.files:
        (staging / folder.STUDY).write_text(folder.study_file(result, out, plan.has_paths), encoding="utf-8")
