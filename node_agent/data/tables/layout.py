"""A header on a device, and the rows that it can stand over."""

import re
from collections.abc import Sequence

from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.header import Header, cells_of, split, trimmed
from node_agent.data.tables.rows import SUMMARIES, RowFilter

_FAULT = re.compile(r"\b(err(or)?|warn(ing)?|fail\w*|invalid|time ?out|not?)\b", re.I)


class Layout:
    def __init__(
        self, header: Header, line: str, columns: Sequence[str], format: Numbers, numeric: bool
    ) -> None:
        self.header, self.line, self._numeric = header, line, numeric
        self.places = [at for name in columns for at in header.find(name)]
        self.rows = RowFilter(header, self.places if numeric else (), format)
        self.is_spaced = header.delimiter == " "
        self.has_columns = all(map(header.find, columns))
        self.tells_of_fault = bool(_FAULT.search(line))

    def is_ordinary(self, cells: list[str]) -> bool:
        """Whether a row is plainly one of data, so that it needs no closer look."""
        if not (self.rows.has_rows and self._numeric and len(cells) == len(self.header.names)):
            return False
        is_labelled = not cells[0].lstrip("-")[:1].isalnum() or cells[0].lower().rstrip(":") in SUMMARIES
        return (
            not is_labelled
            and bool(self.places)
            and all(cells[at].lstrip("-")[:1].isdigit() for at in self.places)
        )

    def fits(self, line: str, format: Numbers) -> bool:
        """Whether a line has this shape, with readings in the wanted places."""
        cells, width = cells_in(line, self.header.delimiter), len(self.header.names)
        least = width if self.is_spaced else min(width, 2)
        if len(cells) < least or len(trimmed(cells)) > width:
            return False
        if not self._numeric:
            return True
        return any(map(is_number, cells)) and all(
            at < len(cells) and (is_number(cells[at]) or format.lacks_reading(cells[at]))
            for at in self.places
        )


def cells_in(line: str, delimiter: str) -> list[str]:
    """A line's cells; none if a quote is left open."""
    if '"' not in line:
        return line.split() if delimiter == " " else [cell.strip() for cell in line.split(delimiter)]
    if line.count('"') % 2 and any(cell.lstrip().startswith('"') for cell in line.split(delimiter)):
        return []
    return cells_of(line, delimiter) and [cell.strip() for cell in next(split([line], delimiter))]
