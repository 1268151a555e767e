"""Runs every experiment's cases, and gathers what each makes of them."""

from collections.abc import Iterator

from node_agent.arrays import Plain
from node_agent.errors import InputError
from orchestrator.api import versions
from orchestrator.scenario import loading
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
from orchestrator.studies.thesis.result import ThesisResult
from orchestrator.studies.thesis.trial_results import Case, Evidence, Scale, Trials
from orchestrator.studies.workers import Execution

EXPERIMENTS = (ring, diffusion_line, diffusion_plane, small_grid, large_grid, variational)
MAX_TRIALS = 200


def reproduce(scale: Scale, trials: int | None, execution: Execution) -> ThesisResult:
    """`trials` replaces every case's own number."""
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials: the thesis study takes 1 to {MAX_TRIALS}")
    cases: dict[str, Case] = {name: case for one in EXPERIMENTS for name, case in one.cases(scale).items()}
    counts = {name: trials or min(case.trials, scale.most_trials) for name, case in cases.items()}
    setups = {name: _setups(name, case, counts[name]) for name, case in cases.items()}
    runs = [Run(setup, label, 0) for own in setups.values() for setup in own for label in setup.labels]
    with execution.completed(runs) as store:
        evidence = {
            name: {
                label: Trials(own[0].table, [store.outcome(Run(setup, label, 0)) for setup in own])
                for label in own[0].labels
            }
            for name, own in setups.items()
        }
    records = list(_records(evidence))
    return ThesisResult(
        quick=scale.quick,
        command="consensor study thesis" + " --quick" * scale.quick + f" --trials {trials}" * bool(trials),
        versions=versions(),
        trial_counts=counts,
        findings=[experiment.conclude(evidence) for experiment in EXPERIMENTS],
        failures=[
            "{algorithm} in {case}, seed {seed}".format(**one) for one in records if one["status"] == "failed"
        ],
        trials=table_of(iter(records)),
    )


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
