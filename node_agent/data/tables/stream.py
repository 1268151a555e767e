"""A device's reader: one line at a time, with no look ahead, on the standard library."""

import re
from collections.abc import Sequence

from node_agent.data import times
from node_agent.data.tables import records
from node_agent.data.tables.cells import Numbers, is_number, shown
from node_agent.data.tables.header import (
    DELIMITERS,
    Header,
    cells_of,
    is_comment,
    named_header,
    split,
    trimmed,
)
from node_agent.data.tables.records import Fields
from node_agent.data.tables.rows import SUMMARIES, RowFilter

UNREADABLE = "unreadable line"
CUT = "\x1a"  # the end-of-file character; it follows a last line that has no line end

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?UTC|Z|[+-]\d\d:?\d\d)?"
_STAMP = re.compile(
    rf"[\[\"]?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}[ T,;\t]{_CLOCK}|{_CLOCK})[\]\"]?(?: ->|:)?\s*[\s,;|]"
)
_WORD = re.compile(r"(?<!\d)[^\W\d]")  # the T and Z of a time are none
_PAIR = re.compile(r"([^\W\d][\w.]*) ?[=:] ?(nan|[-+]?\d[\d.]*(?:,\d+)?(?:[eE][-+]?\d+)?)(?![\d:])", re.I)


class SkippedError(Exception):
    """An input that gives no reading. `cause` is for the log, if the input is at fault."""

    def __init__(self, reason: str, cause: str = "") -> None:
        self.reason, self.cause = reason, cause


class LineReader:
    """Turns lines into named fields. A header holds until the next; without one, order names the cells."""

    def __init__(self, columns: Sequence[str], format: Numbers, numeric: bool = True) -> None:
        self.header_line = ""
        self.format = format
        self._columns, self._numeric = columns, numeric
        self._header: Header | None = None
        self._rows: RowFilter | None = None
        self._places: list[int] = []
        self._are_numbered = any(map(is_number, columns))
        self._delimiters = list(DELIMITERS if len(columns) > 1 else reversed(DELIMITERS))

    def with_columns(self, columns: Sequence[str], numeric: bool) -> "LineReader":
        """A reader of other columns under the same header."""
        reader = LineReader(columns, self.format, numeric)
        if self._header:
            reader._adopt(self._header, self.header_line)
        return reader

    def read(self, line: str) -> list[Fields]:
        """The line's records; none for a header or a blank. Raises `SkippedError`."""
        is_cut = line.endswith(CUT)
        line = line.strip("\0\x1a\ufeff\r\n")
        if not line.strip(' \t,;|"'):
            return []
        if records.is_json(line):
            try:
                return records.records_in(line.strip())
            except ValueError:
                raise SkippedError(UNREADABLE, f"{shown(line)} is not whole JSON") from None
        if not self._header and not _WORD.search(line) and not self._are_numbered:
            return [self._in_order(line)]
        cells = _cells(line, self._header.delimiter) if self._header else []
        if self._header and self._is_ordinary(cells, self._header):
            return [dict(zip(self._header.names, cells, strict=True))]
        if pairs := self._pairs(line):
            return [pairs]
        if header := self._new_header(line, cells):
            return self._take_header(header, line)
        return [self._under_header(cells, self._header, is_cut) if self._header else self._in_order(line)]

    def _is_ordinary(self, cells: list[str], header: Header) -> bool:
        """Whether a row is plainly one of data, so that it needs no closer look."""
        if not (self._rows and self._rows.has_rows and self._numeric and len(cells) == len(header.names)):
            return False
        is_labelled = not cells[0].lstrip("-")[:1].isalnum() or cells[0].lower().rstrip(":") in SUMMARIES
        return (
            not is_labelled
            and bool(self._places)
            and all(cells[at].lstrip("-")[:1].isdigit() for at in self._places)
        )

    def _new_header(self, line: str, cells: list[str]) -> Header | None:
        """A line that names the columns is no header if it also holds numbers, as `hall,temp,21` does."""
        header = named_header([line], self._columns)
        if header and any(map(is_number, header.names)):
            return header if (self._are_numbered or header.delimiter != " ") and not self._header else None
        return header or self._header_that_lacks(cells)

    def _header_that_lacks(self, cells: list[str]) -> Header | None:
        """A new header without one of the columns. Its rows must not be read by the old one."""
        if not self._header or len(cells) < 2 or any(map(is_number, cells)):
            return None
        header = Header(self._header.delimiter, cells, 1)
        is_prose = header.delimiter == " " and len(cells) != len(self._header.names)
        return header if not is_prose and any(map(header.find, self._header.names)) else None

    def _take_header(self, header: Header, line: str) -> list[Fields]:
        if header.delimiter == " " and self._is_prose(header):
            raise SkippedError("not a data row")
        self._adopt(header, line)
        return []

    def _adopt(self, header: Header, line: str) -> None:
        self._header, self.header_line = header, line
        self._places = [at for name in self._columns for at in header.find(name)]
        self._rows = RowFilter(header, self._places if self._numeric else (), self.format)

    def _is_prose(self, header: Header) -> bool:
        """Whether a line such as `failed to read temperature` only happens to name the columns."""
        words = {name.lower().strip(":.!") for name in header.names}
        has_changed = self._header is not None and (
            self._header.delimiter != " " or len(self._header.names) == 1
        )
        sounds_so = not words.isdisjoint(("to", "of", "the", "and", "error", "failed", "sensor", "starting"))
        return len(header.names) > len(self._columns) and (has_changed or sounds_so)

    def _under_header(self, cells: list[str], header: Header, is_cut: bool) -> Fields:
        if not trimmed(cells):
            raise SkippedError(UNREADABLE, "a quote is left open")
        if self._rows and (reason := self._rows.why_skipped(cells, SUMMARIES, is_cut)):
            raise SkippedError(reason)
        if len(trimmed(cells)) > len(header.names):
            raise SkippedError(UNREADABLE, f"a line has {len(cells)} cells for {len(header.names)} columns")
        return dict(zip(header.names, cells + [""] * len(header.names), strict=False))

    def _in_order(self, line: str) -> Fields:
        """A line with no header: just the columns, perhaps after a time."""
        if is_comment(line):
            raise SkippedError("comment")
        stamp = _STAMP.match(line)
        rest, count = line[stamp.end() if stamp else 0 :].strip(" []()"), len(self._columns)
        for delimiter in self._delimiters:
            if count > 1 and delimiter not in rest and delimiter != " ":
                continue
            cells = _cells(rest, delimiter)
            cells = cells[:-1] if len(cells) > count and not cells[-1] else cells
            time = re.sub("[,;\t]", " ", stamp[1]) if stamp else None
            if len(cells) == count + 1 and not stamp and _is_time(cells[0]):
                time = cells.pop(0)
            if len(cells) == count and all(is_number(c) or self.format.lacks_reading(c) for c in cells):
                return ({"time": time} if time else {}) | dict(zip(self._columns, cells, strict=True))
        wanted = ", ".join(self._columns)
        reason = (
            UNREADABLE
            if any(map(is_number, re.split(r"[,;|\t]", rest))) or rest[:1].isdigit()
            else "not a data row"
        )
        raise SkippedError(reason, f"{shown(line)} is neither a header with {wanted} nor a row of just those")

    def _pairs(self, line: str) -> Fields:
        """Fields written as `t=21.4 u=55`, or as `t:21.4,u:55` for Arduino's plotter."""
        pairs: Fields = (
            dict(_PAIR.findall(line)) if ("=" in line or ":" in line) and not is_comment(line) else {}
        )
        if not (pairs and all(map(Header.of(pairs).find, self._columns))):
            return {}
        return {"time": stamp[1]} | pairs if (stamp := _STAMP.match(line)) else pairs


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split() if delimiter == " " else [cell.strip() for cell in line.split(delimiter)]
    if line.count('"') % 2 and any(cell.lstrip().startswith('"') for cell in line.split(delimiter)):
        return []
    return cells_of(line, delimiter) and [cell.strip() for cell in next(split([line], delimiter))]


def _is_time(cell: str) -> bool:
    try:
        times.parse_time(cell)
    except ValueError as error:
        return isinstance(error, times.AmbiguousDateError)
    return True
