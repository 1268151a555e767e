"""A run in the terminal: its progress bar and its table of results."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator.common.formatting import figure, printable, range_sentences, rows_sentence
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Listener
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import rounding
from orchestrator.problem import Score, ScoringInput

if TYPE_CHECKING:
    from rich.progress import Progress

ESSENTIAL = ("msd_db", "reference_gap", "tracking_gap", "log_likelihood", "mse_vm", "mse_va")


class ProgressBar(Listener):
    """Shows progress, and passes everything on to another listener."""

    def __init__(self, progress: "Progress", inner: Listener, trials: int) -> None:
        self._progress, self._inner, self._trials = progress, inner, trials
        self._bar = progress.add_task("starting", total=None, state="")
        self.pace_s = inner.pace_s

    def begin(self, task: Task) -> None:
        trial = f", trial {task.trial.index + 1} of {self._trials}" if self._trials > 1 else ""
        self._progress.reset(
            self._bar, total=task.job.rounds, description=printable(task.entry.label) + trial, state=""
        )
        self._inner.begin(task)

    def update(self, snapshot: Snapshot, seen: ScoringInput | None, score: Score | None) -> None:
        metrics = list(score.metrics.items())[:1] if score else []
        state = f"round {snapshot.round:,}" + "".join(
            f", {name} {figure(name, value)}" for name, value in metrics
        )
        self._progress.update(self._bar, completed=snapshot.round, state=state)
        self._inner.update(snapshot, seen, score)
        self.pace_s = self._inner.pace_s

    def run_started(self, run: RunResult) -> None:
        self._inner.run_started(run)

    def task_ended(self, result: AlgorithmResult) -> None:
        self._inner.task_ended(result)

    def run_ended(self, run: RunResult) -> None:
        self._inner.run_ended(run)

    def event(self, event: Event) -> None:
        self._inner.event(event)

    def commands(self) -> list[Event]:
        return self._inner.commands()


@contextmanager
def progress(inner: Listener, trials: int) -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield inner
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    label, state = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[state]}"))
    with Progress(
        label, BarColumn(), TimeElapsedColumn(), state, console=Console(stderr=True), transient=True
    ) as bar:
        yield ProgressBar(bar, inner, trials)


def show_result(run: RunResult) -> None:
    lines = [f"{run.name}: {run.nodes:,} nodes on {run.on}{_trials(run)}"]
    if run.rows_used is not None:
        lines.append(rows_sentence(run.rows_used, run.rows_skipped))
    lines += range_sentences(run.ranges)
    print(*map(printable, lines + run.notes), sep="\n")
    if run.results:
        _show_table(run)
    lines = [f"{one.label}: {note}" for one in run for note in one.notes]
    lines += [f"FAILED {one.label}: {failure}" for one in run for failure in one.failures]
    lines += _collecting(run)
    if run.interrupted:
        lines.append("Interrupted; the results so far are saved.")
    if run.out:
        lines.append(f"Report: {run.out / 'report.html'}")
    print(*map(printable, lines), sep="\n")


def _trials(run: RunResult) -> str:
    if run.trials == 1:
        return ""
    finished = min((one.trials or 0 for one in run), default=0)
    if finished == run.trials:
        return f", means over {run.trials:,} trials"
    return f", means over the trials that finished (at least {finished:,} of {run.trials:,})"


def _collecting(run: RunResult) -> list[str]:
    sending = [one for one in run if one.messages and one.collect_bytes]
    if sending and all(one.bytes > (one.collect_bytes or 0) for one in sending):
        return ["Here, collecting the readings at one node would take fewer bytes."]
    return []


def _show_table(run: RunResult) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    columns = _columns(run)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="left" if name in ("algorithm", "status") else "right")
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False, width=400)  # cuts no figure short
    console.print("", table, "")


def _columns(run: RunResult) -> dict[str, list[str]]:
    """Metrics that a narrow terminal has no room for are left to the report."""
    metrics, size = run.metric_names, rounding.size_in(run)
    costs = ("rounds", "bytes", "collect_bytes", "joules", "lifetime_s", "seconds")
    columns = {
        "algorithm": [printable(one.label) for one in run],
        "status": [str(one.status) for one in run],
        **{name: [rounding.shown(name, one.metrics.get(name), size) for one in run] for name in metrics},
        **{
            name: [figure(name, getattr(one, name)) for one in run]
            for name in costs
            if any(getattr(one, name) is not None for one in run)
        },
    }
    room = shutil.get_terminal_size((110, 24)).columns
    spare = list(dict.fromkeys([name for name in ESSENTIAL if name in metrics] + list(metrics)))[3:]
    while spare and sum(max(map(len, [name, *cells])) + 2 for name, cells in columns.items()) - 2 > room:
        del columns[spare.pop()]
    return columns
