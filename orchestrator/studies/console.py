"""A study in the terminal."""

import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from node_agent.errors import RunError
from orchestrator.common.formatting import printable
from orchestrator.studies.folder import Result
from orchestrator.studies.report import verdict
from orchestrator.studies.result import StudyResult
from orchestrator.studies.workers import Progress

MOST_ROWS = 200


@contextmanager
def progress(out: Path) -> Iterator[Progress]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(), rich.MofNCompleteColumn(), "runs", rich.TimeElapsedColumn()
    bar = rich.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )

    def advance(done: int, total: int) -> None:
        if not bar.tasks:
            bar.add_task("", total=total)
            if done:
                print(f"Resuming: {done:,} of {total:,} runs are already in {out}.", file=sys.stderr)
        bar.update(bar.task_ids[0], completed=done)

    try:
        with bar:
            yield advance
    except KeyboardInterrupt:
        raise RunError(
            f"interrupted; {out} has the finished runs, and the same command resumes the study"
        ) from None


def show(result: Result) -> None:
    if isinstance(result, StudyResult):
        print(result.text_table().head(MOST_ROWS), printable(verdict(result).headline), sep="\n")
    else:
        for claim in result.claims:
            print(f"{claim.verdict.upper():<14} {claim.where}: {claim.claim}")
            for text in filter(None, (f"source: {claim.source}", f"ours: {claim.ours}", claim.why)):
                print(textwrap.indent(textwrap.fill(text, 95), " " * 15))
        print(f"\n{result.headline}.")
    for failure in result.failures:
        print(printable(f"FAILED {failure}"))
    print(printable(f"Report: {Path(result.out or '') / 'report.html'}"))
