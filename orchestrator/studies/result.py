"""What a sweep returns."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from node_agent.arrays import Plain
from orchestrator.core.results import FORMAT, Table
from orchestrator.figures.export import Figures
from orchestrator.figures.tables import TextTable
from orchestrator.studies import drawing
from orchestrator.studies.definition import caption, shown
from orchestrator.studies.intervals import Interval, plus_minus
from orchestrator.studies.rows import Row

if TYPE_CHECKING:
    import pandas

#: The one figure that differs from one run of a study to the next.
TIMING = "seconds"


class StudyResult(msgspec.Struct, kw_only=True, tag="sweep", tag_field="kind"):
    format: int = FORMAT
    name: str
    date: str = ""  # when it ended, in ISO 8601
    study: Plain
    folder: str  # what the study's paths are relative to
    versions: dict[str, str]
    confidence: float
    baseline: str | None
    columns: list[str]  # the figures that the comparison shows
    curve_metric: str
    unfinished: int = 0  # runs that were still to do when it was cut short
    rows: list[Row]
    # summary.json leaves out the rest.
    trials: Table = {}  # a row for each run
    out: Path | None = None

    @property
    def failures(self) -> list[str]:
        return [
            f"{row.label} at {caption(row.point)}: {failure}" if row.point else f"{row.label}: {failure}"
            for row in self.rows
            for failure in row.failures
        ]

    @property
    def axes(self) -> list[str]:
        return list(self.rows[0].point)

    def __repr__(self) -> str:
        return f"<study {self.name}: {len(self.rows)} rows over {self.axes}>"

    def comparison(self) -> Table:
        """A row for each point, algorithm and figure."""
        return table_of(
            {
                **cells(row.point),
                "algorithm": row.label,
                "metric": name,
                "trials": figure.trials,
                **_bounds(figure, "mean", ""),
                **(_bounds(row.differences.get(name), "difference", "difference_") if self.baseline else {}),
            }
            for row in self.rows
            for name, figure in row.figures.items()
            if name != TIMING or name in self.columns
        )

    def curves(self) -> Table:
        """A row for each point, algorithm and recorded round."""
        return table_of(
            {**cells(row.point), "algorithm": row.label, "metric": self.curve_metric}
            | dict(zip(row.curve, values, strict=True))
            for row in self.rows
            for values in zip(*row.curve.values(), strict=True)
        )

    def text_table(self) -> TextTable:
        """The comparison, as people read it."""

        def texts(row: Row) -> list[str]:
            figures = [plus_minus(name, row.figures.get(name)) for name in self.columns]
            if self.baseline:
                figures.insert(1, plus_minus(first, row.differences.get(first), signed=True))
            endings = ", ".join(f"{count} {status}" for status, count in row.statuses.items())
            return [*map(shown, row.point.values()), row.label, endings, *figures]

        first, columns = self.columns[0], list(self.columns)
        note = f"Means over trials, ± half their {100 * self.confidence:g}% confidence interval."
        if self.baseline:
            columns.insert(1, f"less {self.baseline}")
            note += f" The difference in {first} from {self.baseline} is paired by trial."
        short = [", ".join(key.rpartition(".")[2] for key in axis.split(",")) for axis in self.axes]
        headings = [*(short if len(set(short)) == len(short) else self.axes), "algorithm", "trials", *columns]
        return TextTable(headings, [texts(row) for row in self.rows], len(self.axes) + 2, note)

    def figures(self) -> Figures:
        """The report's figures by name, as matplotlib figures."""
        return Figures(drawing.sections(self.rows, self.columns, self.curve_metric))

    def to_dataframe(self, trials: bool = False) -> "pandas.DataFrame":
        """A pandas DataFrame of the comparison, or with a row for each run."""
        return dataframe(self.trials if trials else self.comparison())

    def _repr_markdown_(self) -> str:
        return self.text_table().markdown()


def dataframe(table: Table) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(table)


def table_of(records: Iterable[Plain]) -> Table:
    rows = list(records)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def cells(point: Plain) -> Plain:
    """Numbers stay numbers. A swept `trials` is renamed, since the comparison has a column of that name."""
    return {
        "trials_swept" if key == "trials" else key: value if type(value) in (int, float) else shown(value)
        for key, value in point.items()
    }


def _bounds(figure: Interval | None, name: str, prefix: str) -> dict[str, float | None]:
    values = (figure.mean, figure.low, figure.high) if figure else (None, None, None)
    return dict(zip((name, f"{prefix}low", f"{prefix}high"), values, strict=True))
