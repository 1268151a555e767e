"""The thesis study's result, as tables and as a report."""

from collections import Counter
from pathlib import Path

import msgspec

from orchestrator.report import page
from orchestrator.results import FORMAT, Table
from orchestrator.studies.comparison import table_of
from orchestrator.studies.tables import Grid
from orchestrator.studies.thesis.findings import FAILS, HOLDS, IN_PART, UNDECIDED, Claim, Findings

_TONES = {HOLDS: "good", IN_PART: "fair", FAILS: "bad", UNDECIDED: "fair"}
_HEADINGS = ["where", "claim", "source", "ours", "verdict", "why"]
_MARGINS = "Figures are means over trials, ± half their 95% confidence interval."


class ThesisResult(msgspec.Struct, kw_only=True, tag="thesis", tag_field="kind"):
    format: int = FORMAT
    scale: str
    command: str
    versions: dict[str, str]
    trials: dict[str, int]  # by case
    findings: list[Findings]
    failures: list[str]  # runs that failed; a claim that does not hold is a finding
    out: Path | None = None

    @property
    def claims(self) -> list[Claim]:
        return [claim for findings in self.findings for claim in findings.claims]

    @property
    def headline(self) -> str:
        counts = Counter(claim.verdict for claim in self.claims if claim.where != "ours")
        tally = ", ".join(f"{verdict}: {counts[verdict]}" for verdict in _TONES if counts[verdict])
        return f"The sources' {counts.total()} claims – {tally}"

    def table(self) -> Table:
        return table_of(map(msgspec.structs.asdict, self.claims))

    def grid(self) -> Grid:
        rows = [[getattr(claim, name) for name in _HEADINGS] for claim in self.claims]
        return Grid(_HEADINGS, rows, len(_HEADINGS), _MARGINS)

    def __repr__(self) -> str:
        return f"<{self.headline}>"

    def _repr_markdown_(self) -> str:
        return self.grid().markdown()


def render(result: ThesisResult) -> str:
    misses = [
        f"{one.where}: {one.claim} ({one.verdict})"
        for one in result.claims
        if one.verdict in (FAILS, IN_PART)
    ]
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    trials = page.table(["case", "trials"], [[case, str(count)] for case, count in result.trials.items()])
    parts = [
        page.banner(result.headline, "fair" if misses else "good", page.bullets(misses)),
        page.note(f"{_MARGINS} A band round a curve holds nine trials in ten."),
        *map(_section, result.findings),
        page.section(
            "To repeat it", page.code(result.command), page.note(versions), page.folded("Trials", trials)
        ),
    ]
    lead = "Yu, Distributed Parameter and State Estimation for Wireless Sensor Networks (2017), and "
    lead += "Safarinejadian and Estahbanati, Measurement 89 (2016). "
    lead += (
        "At the sources' sizes." if result.scale == "full" else "A quick run: smaller, and with few trials."
    )
    return page.document("The sources, rerun", lead, parts)


def _section(findings: Findings) -> str:
    rows = [
        [
            claim.where,
            page.join([claim.claim, page.note(f"Test: {claim.test}.")]),
            claim.source,
            claim.ours,
            page.join(
                [page.badge(claim.verdict, _TONES[claim.verdict]), page.note(claim.why) if claim.why else ""]
            ),
        ]
        for claim in findings.claims
    ]
    return page.section(
        findings.title,
        page.note(findings.setting),
        page.table(_HEADINGS[:-1], rows, len(_HEADINGS)),
        *(grid.html() for grid in findings.tables.values()),
        page.gallery(page.figure(figure.title, figure.chart, figure.caption) for figure in findings.figures),
    )
