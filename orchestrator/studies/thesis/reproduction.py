"""Lists every experiment's runs, and gathers what each experiment makes of them."""

from collections.abc import Iterator

from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.status import Status
from orchestrator.api import versions
from orchestrator.scenario import loading
from orchestrator.studies.comparison import figures_of, now
from orchestrator.studies.result import table_of
from orchestrator.studies.runs import PlannedRun, Setup
from orchestrator.studies.store import Store
from orchestrator.studies.thesis import (
    diffusion_line,
    diffusion_plane,
    large_grid,
    ring,
    small_grid,
    variational,
)
from orchestrator.studies.thesis.result import ThesisResult
from orchestrator.studies.thesis.trial_results import Case, CaseResults, Scale, Trials

EXPERIMENTS = (ring, diffusion_line, diffusion_plane, small_grid, large_grid, variational)
MAX_TRIALS = 200


class Reproduction:
    """`trials` replaces every case's own number."""

    def __init__(self, scale: Scale, trials: int | None) -> None:
        if trials is not None and not 1 <= trials <= MAX_TRIALS:
            raise InputError(f"--trials: the thesis study takes 1 to {MAX_TRIALS}")
        self._scale, self._trials = scale, trials
        cases: dict[str, Case] = {
            name: case for one in EXPERIMENTS for name, case in one.cases(scale).items()
        }
        self._counts = {name: trials or min(case.trials, scale.most_trials) for name, case in cases.items()}
        self._setups = {name: _setups(name, case, self._counts[name]) for name, case in cases.items()}
        self.runs = [run for name in cases for run in self._runs_of(name)]

    def conclude(self, store: Store) -> ThesisResult | None:
        """An experiment is judged only if all its runs have finished and none has failed."""
        finished = store.finished()
        results = {
            name: {
                label: Trials(own[0].table, [store.outcome(PlannedRun(setup, label, 0)) for setup in own])
                for label in own[0].labels
            }
            for name, own in self._setups.items()
            if finished.issuperset(run.key for run in self._runs_of(name))
        }
        if not (records := list(_records(results))):
            return None
        failed = [one for one in records if one["status"] == Status.FAILED]
        sound = results.keys() - {one["case"] for one in failed}
        options = [
            " --quick" if self._scale.quick else "",
            f" --trials {self._trials}" if self._trials else "",
        ]
        return ThesisResult(
            quick=self._scale.quick,
            date=now(),
            command="".join(["consensor study thesis", *options]),
            versions=versions(),
            trial_counts=self._counts,
            findings=[
                one.conclude(results) for one in EXPERIMENTS if sound.issuperset(one.cases(self._scale))
            ],
            failures=["{algorithm} in {case}, seed {seed}".format(**one) for one in failed],
            unfinished=sum(run.key not in finished for run in self.runs),
            trials=table_of(records),
        )

    def _runs_of(self, case: str) -> list[PlannedRun]:
        return [PlannedRun(setup, label, 0) for setup in self._setups[case] for label in setup.labels]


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


def _records(results: CaseResults) -> Iterator[Plain]:
    for case, by_label in results.items():
        for label, trials in by_label.items():
            for seed, outcome in enumerate(trials.outcomes, 1):
                identity = {"case": case, "algorithm": label, "seed": seed, "status": outcome.result.status}
                yield identity | figures_of(outcome.result)
