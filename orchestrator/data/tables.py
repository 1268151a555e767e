"""Small tables by column name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables.cells import Numbers
from node_agent.data.tables.files import refuse
from node_agent.data.tables.header import Header, choose_header
from orchestrator.data.formats import open_table
from orchestrator.data.ids import one_spelling
from orchestrator.data.sources import Source
from orchestrator.data.text import read_text as read_text
from orchestrator.data.times import TimeColumn, combined, read_times


def read_table(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    missing: Sequence[str] = (),
    positional: bool = False,
) -> "Table":
    """The named columns of a table. With `positional`, a file with no header has them in this order."""

    def find(source: Source) -> Header:
        header = source.header or choose_header(
            source.name, source.head, required, optional, positional=positional
        )
        header.locate(source.name, required)
        return header

    source, header = open_table(Path(path), find)
    return Table(source, header, header.locate(source.name, required, optional), missing)


class Table:
    """Columns of text. An optional column that the file lacks reads as missing in every row."""

    def __init__(
        self, source: Source, header: Header, at: dict[str, int], missing: Sequence[str] = ()
    ) -> None:
        self.file = source.name
        self._cells = source.read(header, [], list(at.values()), Numbers(missing, None, header.delimiter))
        self.lines: list[int] = self._cells.lines.tolist()
        self._labels = {name: self._cells.labels(place) for name, place in at.items()}
        self._at = {name: at[name] for name in at if header.in_file or any(self._labels[name].texts)}

    def __contains__(self, column: str) -> bool:
        return column in self._at

    def __len__(self) -> int:
        return len(self.lines)

    def texts(self, column: str, are_ids: bool = False) -> list[str]:
        """The cells without padding, and "" where missing."""
        if column not in self:
            return [""] * len(self)
        labels = self._labels[column]
        is_missing = self._cells.lacks_id if are_ids else self._cells.format.is_missing
        texts = ["" if is_missing(text) else text for text in labels.texts]
        return labels.each(np.array(texts, object)).tolist()

    def ids(self, column: str) -> list[str]:
        """As `texts`, with one spelling for each id. Match them to other files' with `id_key`."""
        cells = self.texts(column, are_ids=True)
        spelling = one_spelling(f"{self.file}, column {column!r}", cells)
        return [spelling[cell] for cell in cells]

    def numbers(self, column: str, suffix: str = "", lenient: bool = False) -> Floats:
        """The column's values, NaN where missing. A cell may end with `suffix`.

        With `lenient`, text such as `Bad` gives NaN too, and an infinity stays one.
        """
        if column not in self:
            return np.full(len(self), np.nan)
        columns = [self._labels[column], *self._labels.values()]  # the others may show the decimal mark
        if self._cells.format.mark is None:
            self._cells.format.learn([[t.removesuffix(suffix) for t in c.texts] for c in columns], False)
        values = self._cells.values({column: self._at[column]}, suffix, has_options=False)
        if values.is_ambiguous or not lenient:
            refuse(values.problems)
        return values.numbers[0]

    def join_times(self, column: str, parts: Sequence[str]) -> None:
        """Add a column that is one of these, or a date and a time of day together."""
        self._labels[column] = combined([self._labels[part] for part in parts])
        self._at[column] = self._at[parts[0]]

    def times(self, column: str, day_first: bool | None = None) -> Floats:
        """The column's Unix seconds, or a counter's values; NaN where missing."""
        if column not in self:
            return np.full(len(self), np.nan)
        labels = self._labels[column]
        (seconds,), _ = read_times([TimeColumn(self._cells, column, labels)], day_first)
        return labels.each(seconds)
