"""Which lines under a header hold data."""

import re
from collections.abc import Collection, Sequence

from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.header import Header, is_comment, name_key, trimmed

SUMMARIES = frozenset({"total", "totals", "grandtotal", "sum", "summe", "gesamt", "mean", "average", "avg"})
_ALSO_SUMMARIES = {"min", "max", "minimum", "maximum", "median", "std", "stdev", "count"}
_FOOTER = re.compile(r"(eof|end)\b|\W+$|.*:|\S+ \S+ \S|\d+ (rows|records)", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|[-=:+]*")


def summary_labels(first_cells: Sequence[str]) -> set[str]:
    """Which of a file's last rows sum it up. A lone `Max` is more likely a sensor's name."""
    labels = list(map(_label, first_cells))
    found = {label for label in SUMMARIES | _ALSO_SUMMARIES if labels.count(label) == 1}
    return found if len(found) > 1 else found & SUMMARIES


class RowFilter:
    """Judges a table's rows in order. `numbers` are the places of the columns read as numbers."""

    def __init__(self, header: Header, numbers: Sequence[int], format: Numbers) -> None:
        self.has_rows = False
        self._header, self._numbers, self._format = header, numbers, format
        self._keys = list(map(name_key, header.names))
        self.has_short_rows = False

    def why_skipped(
        self, cells: list[str], summaries: Collection[str] | None = None, is_cut: bool = False
    ) -> str | None:
        """None for a row of data. `summaries` is given near the file's end; `is_cut` means no line end."""
        reason = self._not_data(cells, summaries) or self._incomplete(len(cells), is_cut)
        if reason is None:
            self.has_rows = True
            self.has_short_rows |= len(cells) < len(self._keys)
        return reason

    def _not_data(self, cells: list[str], summaries: Collection[str] | None) -> str | None:
        filled, header = trimmed(cells), self._header
        if is_comment(header.delimiter.join(filled[:2])):
            return "comment"
        if len(filled) == len(self._keys) and all(map(str.__eq__, map(name_key, filled), self._keys)):
            return "repeated header" if header.in_file and not all(map(is_number, filled)) else None
        if summaries and self.has_rows and _label(filled[0]) in summaries:
            return "summary row"
        is_lone_text = len(filled) == 1 < len(self._keys) and not is_number(filled[0])
        may_be_note = bool(self._numbers) or summaries is not None
        if is_lone_text and may_be_note and (len(cells) == 1 or _FOOTER.match(filled[0])):
            return "not a data row"
        if header.in_file and not self.has_rows and self._holds_units(filled):
            return "units row"
        return None

    def _incomplete(self, cells: int, is_cut: bool) -> str | None:
        if not self._numbers or cells >= len(self._keys):
            return None
        if self._header.delimiter == " ":
            return "too few cells"  # spaces do not show which cell is absent
        if is_cut and self.has_rows and not self.has_short_rows:
            return "last line cut short"  # 21.7 may be all that was written of 21.75
        return None

    def _holds_units(self, cells: list[str]) -> bool:
        if all(map(_UNIT.fullmatch, cells)):
            return True
        if any(cell[:1].isdigit() or is_number(cell) for cell in cells):
            return False
        return not all(self._format.lacks_reading(cells[at]) for at in self._numbers if at < len(cells))


def _label(cell: str) -> str:
    return name_key(cell).rstrip(":")
