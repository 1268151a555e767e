"""What has happened so far in the runs on view, in words, tables and charts."""

import copy
import math
from collections.abc import Iterator

import msgspec

from node_agent.errors import in_words
from node_agent.runtime.snapshot import Snapshot
from node_agent.status import Status
from orchestrator.common.formatting import printable
from orchestrator.core.experiment import Task
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import names, page
from orchestrator.figures.charts import Chart
from orchestrator.problem import Score, ScoringInput
from orchestrator.report import summary, verdict
from orchestrator.watch.stage import Stage
from orchestrator.watch.stream import StreamTrail
from orchestrator.watch.trails import Trail, error_charts

_ENDINGS = {Status.BUDGET: "used all its rounds", Status.UNOBSERVABLE: "was unobservable"}


class Story:
    """The trails, stages and results are those of the latest trial."""

    def __init__(self) -> None:
        self.running: Stage | None = None
        self.finished = False
        self._run: RunResult | None = None
        self._task: Task | None = None
        self._trails: list[Trail] = []
        self._stages: list[Stage] = []
        self._results: list[AlgorithmResult] = []
        self._closed: list[RunResult] = []
        self._stream: StreamTrail | None = None
        self._error: BaseException | None = None

    def copy(self) -> "Story":
        """For another thread to read. The lists are replaced and never changed, so they can be shared."""
        return copy.copy(self)

    def open(self, run: RunResult) -> None:
        self._run, self._task, self._results = run, None, []

    def begin(self, task: Task, stage: Stage | None) -> None:
        if self._task is None or self._task.trial is not task.trial:
            self._trails, self._stages, self._results = [], [], []
        self._task, self.running = task, stage
        if stage:
            streamed = task.job.stream is not None
            self._stream = (
                StreamTrail(task.entry.label, len(self._trails), task.trial.network.ids) if streamed else None
            )
        self._trails = [*self._trails, Trail(task.entry.label, task.algorithm.central)]
        self._stages = [*self._stages, stage] if stage else self._stages

    def add(self, snapshot: Snapshot, seen: ScoringInput | None, score: Score | None) -> None:
        if score:
            self._trails[-1].add(snapshot.round, score.metrics)
        if self._stream and self.running:
            self._stream.add(snapshot, score.tracked if score else None)

    def end(self, result: AlgorithmResult) -> None:
        self.running, self._results = None, [*self._results, result]
        if self._trails and self._trails[-1].label == result.label:
            self._trails[-1].status = result.status
            self._trails[-1].level |= (
                result.status == Status.CONVERGED and not result.bytes and len(self._trails) > 1
            )

    def close(self, run: RunResult) -> None:
        self.running, self._results, self._closed = None, [], [*self._closed, run]

    def finish(self, error: BaseException | None) -> None:
        self.running, self.finished, self._error = None, True, error

    @property
    def title(self) -> str:
        return printable(self._run.name) if self._run is not None else "Live view"

    def lead(self, paused: bool) -> str:
        if self.finished:
            trial = self._task.trial.index if self._task else 0
            return printable(
                self._ending() + (f" The map and charts show trial {trial + 1:,}." if trial else "")
            )
        if self._task is None or self._run is None:
            return "Waiting for the run to start."
        labels = [entry["label"] for entry in self._run.scenario["algorithms"]]
        label, trial = self._task.entry.label, self._task.trial.index
        places = [f"algorithm {labels.index(label) + 1} of {len(labels)}"] if labels[1:] else []
        if self._run.trials > 1:
            places.append(f"trial {trial + 1:,} of {self._run.trials:,}")
        return printable(", ".join([f"{'Paused in' if paused else 'Running'} {label}", *places]) + ".")

    def html(self) -> dict[str, str]:
        blocks: list[page.Block] = []
        for run in self._closed:
            heading = page.Heading(run.name) if run is not self._run or self._closed[1:] else None
            saved = page.Note(f"The report is {run.out / 'report.html'}.") if run.out else None
            blocks += [heading, verdict.banner(run), summary.table(run), saved]
        so_far = (
            None if self._run is None else msgspec.structs.replace(self._run, results=self._results, trials=1)
        )
        ended = [page.Heading("Results so far in this trial"), summary.table(so_far)] if so_far else []
        parts = {"results": blocks, "so-far": ended, "alerts": self._stream.blocks() if self._stream else []}
        return {name: page.render("blocks.html", blocks=own) for name, own in parts.items()}

    def charts(self) -> Iterator[Chart | None]:
        if self._stream:
            yield from self._stream.charts()
        yield from error_charts(self._trails)

    def best_first(self) -> list[Stage]:
        """But one that broke comes before all, since it is what a user needs to see."""

        def order(stage: Stage) -> tuple[bool, float]:
            trail = next(one for one in self._trails if one.label == stage.task.entry.label)
            gap = trail.points[-1][1].get("reference_gap", math.inf) if trail.points else math.inf
            return bool(trail.status and trail.status.sound), gap

        return sorted(self._stages, key=order)

    def _ending(self) -> str:
        if isinstance(self._error, KeyboardInterrupt) or any(run.interrupted for run in self._closed):
            return f"Interrupted in {self._task.entry.label}." if self._task else "Interrupted."
        if self._error:
            return f"Stopped by an error: {in_words(self._error)}"
        endings = [_ended(one) for run in self._closed for one in run]
        outcome = "Finished" if all(run.passed for run in self._closed) else "Ended badly"
        return f"{outcome}: {names.listed(endings, 8)}." if endings else "Finished."


def _ended(result: AlgorithmResult) -> str:
    words = f"{result.label} {_ENDINGS.get(result.status, result.status)}"
    if result.status.sound:
        return f"{words} but failed a check" if result.failures else words
    return words if result.failures else f"{words} as expected"
