"""Runs the thesis study, and writes its folder."""

from collections.abc import Iterator
from pathlib import Path

from node_agent.arrays import Plain
from node_agent.errors import InputError
from orchestrator.api import versions
from orchestrator.scenario import loading
from orchestrator.storage import write_csv, write_json
from orchestrator.studies import store
from orchestrator.studies.api import write_trials, writing
from orchestrator.studies.comparison import figures_of, table_of
from orchestrator.studies.runs import Run, Setup
from orchestrator.studies.thesis import (
    diffusion_line,
    diffusion_plane,
    large_grid,
    ring,
    small_grid,
    variational,
)
from orchestrator.studies.thesis.evidence import Case, Evidence, Scale, Trials
from orchestrator.studies.thesis.result import ThesisResult, render
from orchestrator.studies.workers import Progress, pool

EXPERIMENTS = (ring, diffusion_line, diffusion_plane, small_grid, large_grid, variational)
MAX_TRIALS = 200


def reproduce(
    scale: Scale,
    *,
    trials: int | None = None,
    out: Path | None = None,
    force: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress = lambda done, total: None,
) -> ThesisResult:
    """`trials` replaces every case's own number. The rest is as for `orchestrator.study`."""
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials: the thesis study takes 1 to {MAX_TRIALS}")
    cases: dict[str, Case] = {name: case for one in EXPERIMENTS for name, case in one.cases(scale).items()}
    setups = {
        name: _setups(name, case, trials or min(case.trials, scale.most_trials))
        for name, case in cases.items()
    }
    runs = [Run(setup, label, 0) for own in setups.values() for setup in own for label in setup.labels]
    with store.opened(out, {run.key for run in runs}, force) as kept:
        with pool(workers, dask) as crew:
            crew.complete(runs, kept, progress)
        evidence = {
            name: {
                label: Trials(own[0].table, [kept.outcome(Run(setup, label, 0)) for setup in own])
                for label in own[0].labels
            }
            for name, own in setups.items()
        }
        result = ThesisResult(
            scale=scale.name,
            command="consensor study thesis"
            + " --quick" * (scale.name != "full")
            + f" --trials {trials}" * bool(trials),
            versions=versions(),
            trials={name: len(own) for name, own in setups.items()},
            findings=[experiment.conclude(evidence) for experiment in EXPERIMENTS],
            failures=[
                f"{one['algorithm']} in {one['case']}, seed {one['seed']}"
                for one in _records(evidence)
                if one["status"] == "failed"
            ],
        )
        if out:
            with writing(out):
                _write(result, evidence, out)
    result.out = out
    return result


def _setups(name: str, case: Case, trials: int) -> list[Setup]:
    """Each trial is a scenario of its own, since a mixture's start is drawn afresh for each."""
    return [
        Setup.of(
            loading.load(case.scenario(seed), {"seed": seed}, origin=f"thesis, {name}"),
            detailed=case.detailed == "all" or (case.detailed == "first" and seed == 1),
            traced=case.traced if seed == 1 else 0,
        )
        for seed in range(1, trials + 1)
    ]


def _records(evidence: Evidence) -> Iterator[Plain]:
    for case, by_label in evidence.items():
        for label, trials in by_label.items():
            for seed, outcome in enumerate(trials.outcomes, 1):
                identity = {"case": case, "algorithm": label, "seed": seed, "status": outcome.result.status}
                yield identity | figures_of(outcome.result)


def _write(result: ThesisResult, evidence: Evidence, folder: Path) -> None:
    write_trials(table_of(_records(evidence)), folder)
    write_csv(folder / "claims.csv", result.table())
    result.grid().save(folder / "claims")
    for findings in result.findings:
        for name, grid in findings.tables.items():
            grid.save(folder / name)
    write_json(folder / "summary.json", result)
    (folder / "report.html").write_text(render(result), encoding="utf-8")
