"""A study's report."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

import tomli_w

from node_agent.status import Status
from orchestrator.figures import names, page
from orchestrator.figures.page import Banner, Finding
from orchestrator.studies import drawing, ranking
from orchestrator.studies.definition import caption
from orchestrator.studies.result import StudyResult
from orchestrator.studies.rows import Row, by_point

MOST_ROWS = 2000
MOST_REMARKS = 30


def render(result: StudyResult) -> str:
    runs = names.counted(sum(sum(row.statuses.values()) for row in result.rows), "run")
    lead = f"{runs} over {', '.join(result.axes)}." if result.axes else f"{runs}."
    notes = names.merged(((row.label, note) for row in result.rows for note in row.notes), alike=True)
    settings = page.Folded("The study's settings", [page.Code(tomli_w.dumps(result.study))])
    blocks = [
        verdict(result),
        page.section("Comparison", result.text_table().head(MOST_ROWS)),
        *drawing.sections(result.rows, result.columns, result.curve_metric),
        page.section("Notes", page.Bullets(notes[:MOST_REMARKS]) if notes else None),
        recipe("consensor study study.toml --out again", result.versions, settings),
    ]
    description = result.study.get("description", "")
    return page.Page(result.name, description, f"{lead} {names.dated(result.date)}", blocks).html()


def recipe(command: str, versions: dict[str, str], settings: page.Block) -> page.Block:
    used = page.Note(", ".join(f"{name} {version}" for name, version in versions.items()))
    return page.section("To repeat this study", page.Code(command), used, settings)


def cut_short(unfinished: int, what_is_shown: str) -> Iterator[Finding]:
    if unfinished:
        runs = names.counted(unfinished, "run")
        yield Finding(f"The study was cut short with {runs} to go; {what_is_shown}.", "fair")


def verdict(result: StudyResult) -> Banner:
    """Failures first, then the ranking."""
    findings = list(_breakdowns(result.rows))
    if failures := result.failures:
        findings.append(Finding(f"{names.counted(len(failures), 'check')} failed.", "bad"))
        findings += [Finding(failure, "bad") for failure in failures[:MOST_REMARKS]]
    findings += cut_short(result.unfinished, "these results cover the finished ones")
    findings += _splits(result.rows)
    if all(sum(row.statuses.values()) == 1 for row in result.rows):
        findings.append(
            Finding("One trial at each point cannot rank the algorithms; raise `trials`.", "fair")
        )
    else:
        ranks = list(ranking.findings(result.rows, result.columns))[:MOST_REMARKS]
        findings += ranks or [Finding(f"{names.counted(len(by_point(result.rows)), 'point')} measured.")]
    return Banner.of([*findings, *_against_collecting(result.rows)])


def _breakdowns(rows: list[Row]) -> Iterator[Finding]:
    endings: dict[str, Counter[Status]] = {}
    for row in rows:
        endings.setdefault(row.label, Counter()).update(row.statuses)
    for label, counts in endings.items():
        for status in filter(counts.get, reversed(Status)):
            if not status.sound:
                verb = "was unobservable" if status == Status.UNOBSERVABLE else status
                words = f"{label} {verb} in {counts[status]:,} of {names.counted(counts.total(), 'run')}."
                yield Finding(words, "bad" if status == Status.FAILED else "fair")


def _splits(rows: list[Row]) -> Iterator[Finding]:
    if points := list(dict.fromkeys(caption(row.point) for row in rows if row.split)):
        more = f" and {names.counted(len(points) - 1, 'more point')}" if points[1:] else ""
        where = f" at {points[0]}{more}" if points[0] else ""
        yield Finding(f"The network ended split{where}, and each part is scored on its own data.", "fair")


def _against_collecting(rows: list[Row]) -> Iterator[Finding]:
    ratios: dict[str, list[float]] = {}
    for row in rows:
        if row.ranked and "collect_bytes" in row.figures and row.figures["collect_bytes"].mean:
            ratios.setdefault(row.label, []).append(
                row.figures["bytes"].mean / row.figures["collect_bytes"].mean
            )
    if dearer := [label for label, own in ratios.items() if median(own) > 1]:
        yield Finding(f"Collecting the readings would send fewer bytes than {names.listed(dearer, 8)}.")
