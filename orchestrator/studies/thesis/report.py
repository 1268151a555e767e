"""The thesis study's report."""

from orchestrator.figures import names, page
from orchestrator.figures.tables import Cell, TextTable
from orchestrator.studies.report import cut_short, recipe
from orchestrator.studies.thesis.claims import FAILS, HOLDS, IN_PART, UNDECIDED, Findings
from orchestrator.studies.thesis.result import HEADINGS, MARGINS, ThesisResult

_TONES = {HOLDS: "good", IN_PART: "fair", FAILS: "bad", UNDECIDED: "fair"}
_SOURCES = (
    "Yu, Distributed Parameter and State Estimation for Wireless Sensor Networks (2017), and "
    "Safarinejadian and Estahbanati, Measurement 89 (2016)"
)


def render(result: ThesisResult) -> str:
    trials = TextTable(
        ["case", "trials"], [[case, str(count)] for case, count in result.trial_counts.items()]
    )
    blocks = [
        _verdict(result),
        page.Note(f"{MARGINS} A band round a curve holds nine trials in ten."),
        *map(_section, result.findings),
        recipe(result.command, result.versions, page.Folded("Trials", [trials])),
    ]
    size = "A quick run on smaller networks" if result.quick else "At the sources' sizes"
    size += f", with at most {names.counted(max(result.trial_counts.values()), 'trial')}."
    return page.Page("The sources, rerun", _SOURCES, f"{size} {names.dated(result.date)}", blocks).html()


def _verdict(result: ThesisResult) -> page.Banner:
    misses = [
        f"{one.where}: {one.claim} ({one.verdict})"
        for one in result.claims
        if one.verdict in (FAILS, IN_PART)
    ]
    findings = [
        page.Finding(f"A run failed, so its experiment is left out: {one}.", "bad") for one in result.failures
    ]
    findings += cut_short(result.unfinished, "these are the experiments that had finished")
    findings.append(page.Finding(result.headline, "fair" if misses else "good"))
    return page.Banner.of([*findings, *map(page.Finding, misses)])


def _section(findings: Findings) -> page.Block:
    rows: list[list[str | Cell]] = [
        [
            claim.where,
            Cell(claim.claim, note=f"Test: {claim.test}."),
            claim.source,
            Cell(lines=claim.ours.split("; ")),
            Cell(claim.verdict, _TONES[claim.verdict], note=claim.why),
        ]
        for claim in findings.claims
    ]
    claims = TextTable(HEADINGS[:-1], rows, len(HEADINGS))
    return page.section(
        findings.title,
        page.Note(findings.setting),
        claims,
        *findings.tables.values(),
        page.gallery(findings.figures),
    )
