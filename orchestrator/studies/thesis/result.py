"""The thesis study's result, and its table of claims."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from orchestrator.core.results import FORMAT, Table
from orchestrator.figures import names, page
from orchestrator.figures.export import Figures
from orchestrator.figures.tables import TextTable
from orchestrator.studies.result import dataframe, table_of
from orchestrator.studies.thesis.claims import FAILS, HOLDS, IN_PART, UNDECIDED, Claim, Findings

if TYPE_CHECKING:
    import pandas

HEADINGS = ["where", "claim", "source", "ours", "verdict", "why"]
MARGINS = "Figures are means over trials, ± half their 95% confidence interval."


class ThesisResult(msgspec.Struct, kw_only=True, tag="thesis", tag_field="kind"):
    format: int = FORMAT
    quick: bool
    date: str = ""  # when it ended, in ISO 8601
    command: str
    versions: dict[str, str]
    trial_counts: dict[str, int]  # by case
    findings: list[Findings]
    failures: list[str]  # runs that failed; a claim that does not hold is a finding
    unfinished: int = 0  # runs that were still to do when it was cut short
    # summary.json leaves out the rest.
    trials: Table = {}  # a row for each run
    out: Path | None = None

    @property
    def claims(self) -> list[Claim]:
        return [claim for findings in self.findings for claim in findings.claims]

    @property
    def headline(self) -> str:
        counts = Counter(claim.verdict for claim in self.claims if claim.where != "ours")
        verbs = {HOLDS: "hold", IN_PART: "hold in part", FAILS: "do not hold", UNDECIDED: "are undecided"}
        tally = [
            f"{counts[verdict]} {verb if counts[verdict] > 1 else verdict.replace(UNDECIDED, 'is undecided')}"
            for verdict, verb in verbs.items()
            if counts[verdict]
        ]
        return (
            f"Of the sources' {counts.total()} claims, {names.listed(tally)}"
            if tally
            else "No claim was judged"
        )

    def table(self) -> Table:
        return table_of(map(msgspec.structs.asdict, self.claims))

    def text_table(self) -> TextTable:
        rows = [[getattr(claim, name) for name in HEADINGS] for claim in self.claims]
        return TextTable(HEADINGS, rows, len(HEADINGS), MARGINS)

    def figures(self) -> Figures:
        """The report's figures by name, as matplotlib figures."""
        return Figures(page.gallery(findings.figures) for findings in self.findings)

    def to_dataframe(self, trials: bool = False) -> "pandas.DataFrame":
        """A pandas DataFrame of the claims, or with a row for each run."""
        return dataframe(self.trials if trials else self.table())

    def __repr__(self) -> str:
        return f"<{self.headline}>"

    def _repr_markdown_(self) -> str:
        return self.text_table().markdown()
