"""The thesis study's report."""

from orchestrator.figures import page
from orchestrator.studies.thesis.claims import FAILS, HOLDS, IN_PART, UNDECIDED, Findings
from orchestrator.studies.thesis.result import HEADINGS, MARGINS, ThesisResult

_TONES = {HOLDS: "good", IN_PART: "fair", FAILS: "bad", UNDECIDED: "fair"}


def render(result: ThesisResult) -> str:
    misses = [
        f"{one.where}: {one.claim} ({one.verdict})"
        for one in result.claims
        if one.verdict in (FAILS, IN_PART)
    ]
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    trials = page.table(
        ["case", "trials"], [[case, str(count)] for case, count in result.trial_counts.items()]
    )
    parts = [
        page.banner(result.headline, "fair" if misses else "good", page.bullets(misses)),
        page.note(f"{MARGINS} A band round a curve holds nine trials in ten."),
        *map(_section, result.findings),
        page.section(
            "To repeat it", page.code(result.command), page.note(versions), page.folded("Trials", trials)
        ),
    ]
    lead = "Yu, Distributed Parameter and State Estimation for Wireless Sensor Networks (2017), and "
    lead += "Safarinejadian and Estahbanati, Measurement 89 (2016). "
    lead += "At the sources' sizes." if not result.quick else "A quick run: smaller, and with few trials."
    return page.document("The sources, rerun", lead, parts)


def _section(findings: Findings) -> str:
    rows = [
        [
            claim.where,
            page.join([claim.claim, page.note(f"Test: {claim.test}.")]),
            claim.source,
            page.join(page.tag("div", part) for part in claim.ours.split("; ")),
            page.join(
                [page.badge(claim.verdict, _TONES[claim.verdict]), page.note(claim.why) if claim.why else ""]
            ),
        ]
        for claim in findings.claims
    ]
    return page.section(
        findings.title,
        page.note(findings.setting),
        page.table(HEADINGS[:-1], rows, len(HEADINGS)),
        *(grid.html() for grid in findings.tables.values()),
        page.gallery(page.figure(figure.title, figure.chart, figure.caption) for figure in findings.figures),
    )
