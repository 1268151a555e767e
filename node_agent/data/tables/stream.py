"""A device's reader: one line at a time, with no look ahead, on the standard library."""

import re
from collections.abc import Sequence

from node_agent.data import times
from node_agent.data.tables import records
from node_agent.data.tables.cells import Numbers, is_number, shown
from node_agent.data.tables.header import DELIMITERS, Header, is_comment, named_header, trimmed
from node_agent.data.tables.layout import Layout, cells_in
from node_agent.data.tables.records import Fields
from node_agent.data.tables.rows import SUMMARIES

UNREADABLE = "unreadable line"
CUT = "\x1a"  # the end-of-file character; it follows a last line that has no line end

_MAX_PROPOSED = 8
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?UTC|Z|[+-]\d\d:?\d\d)?"
_STAMP = re.compile(
    rf"[\[\"]?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}[ T,;\t]{_CLOCK}|{_CLOCK})[\]\"]?(?: ->|:)?\s*[\s,;|]"
)
_WORD = re.compile(r"(?<!\d)[^\W\d]")  # the T and Z of a time are none
_VALUE = r"nan|[-+]?(?:0x[\da-f]+|\.?\d[\d.]*(?:,\d[\d.]*)?(?:e[-+]?\d+)?)"  # 0x1F is whole, to be refused
_PAIR = re.compile(rf"([^\W\d][\w.]*) ?[=:] ?({_VALUE})(?![\d:])", re.I)
_TIME_PAIR = re.compile(rf'(?<![\w.])(time|timestamp|ts)="?(\d{{4}}-\d\d-\d\d[T ]{_CLOCK})', re.I)
_INFLUX = re.compile(r"[^\s=,]+(?:,\S+)? \S+=\S+ (\d{10,19})")


class SkippedError(Exception):
    """An input that gives no reading. `cause` is for the log, if the input is at fault."""

    def __init__(self, reason: str, cause: str = "") -> None:
        self.reason, self.cause = reason, cause


class LineReader:
    """Turns lines into named fields. A header holds until the next; without one, order names the cells.

    A message such as `Invalid temperature` looks like a header, so the next row decides whether it was one.
    `order` is what a line without names holds, if that is not just the columns.
    """

    def __init__(
        self, columns: Sequence[str], format: Numbers, numeric: bool = True, order: Sequence[str] = ()
    ) -> None:
        self.format = format
        self._columns, self._numeric, self._order = columns, numeric, order or columns
        self._layout: Layout | None = None
        self._proposed: list[Layout] = []  # headers since the last row, newest first
        self._has_bare_rows = False
        self._are_numbered = any(map(is_number, columns))
        self._delimiters = list(DELIMITERS if len(self._order) > 1 else reversed(DELIMITERS))

    @property
    def header_line(self) -> str:
        return self._layout.line if self._layout else ""

    def with_columns(self, columns: Sequence[str], numeric: bool, order: Sequence[str]) -> "LineReader":
        """A reader of other columns under the same header."""
        reader = LineReader(columns, self.format, numeric, order)
        reader._layout = self._layout and reader._layout_of(self._layout.header, self._layout.line)
        reader._proposed = [reader._layout_of(one.header, one.line) for one in self._proposed]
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
        if self.format.mark is None and ";" in line and "," in line:
            self._learn_comma(line)
        layout = self._layout
        if not self._proposed:
            if not layout and not _WORD.search(line) and not self._are_numbered:
                return [self._in_order(line)]
            if layout and layout.is_ordinary(cells := cells_in(line, layout.header.delimiter)):
                return [dict(zip(layout.header.names, cells, strict=True))]
        if pairs := self._pairs(line):
            return [pairs]
        if header := self._new_header(line):
            self._propose(self._layout_of(header, line))
            return []
        layout = self._layout_for(line) if self._proposed else layout
        return [self._under_header(line, layout, is_cut) if layout else self._in_order(line)]

    @property
    def _likeliest(self) -> Layout | None:
        """The newest header that is not likely to be a message."""
        likely = (one for one in self._proposed if not one.is_spaced and not one.tells_of_fault)
        return next(likely, self._layout)

    def _learn_comma(self, line: str) -> None:
        """Between semicolons, a column that is not read may show the decimal comma for those that are."""
        layout, cells = self._likeliest, cells_in(line, ";")
        if layout and layout.header.delimiter == ";" and layout.fits(line, self.format):
            wanted = "".join(cells[at] for at in layout.places if at < len(cells))
            if "." not in wanted:
                self.format.learn([[cell for cell in cells if cell.count(",") == 1 and "." not in cell]])

    def _layout_of(self, header: Header, line: str) -> Layout:
        return Layout(header, line, self._columns, self.format, self._numeric)

    def _new_header(self, line: str) -> Header | None:
        """A line that names the columns is no header if it also holds numbers, as `hall,temp,21` does."""
        header, old = named_header([line], self._columns), self._likeliest
        if header and any(map(is_number, header.names)):
            is_first = not old and not any(one.fits(line, self.format) for one in self._proposed)
            return header if (self._are_numbered or header.delimiter != " ") and is_first else None
        return header or (_header_that_lacks(line, old.header) if old else None)

    def _propose(self, layout: Layout) -> None:
        """The oldest is always kept, as a header may be followed by any number of messages."""
        self._proposed = [layout, *(one for one in self._proposed if one.line != layout.line)]
        del self._proposed[_MAX_PROPOSED:-1]

    def _layout_for(self, line: str) -> Layout | None:
        """A row that fits a proposed header confirms it, and one that fits only the old layout refutes it."""
        fitting = [one for one in self._proposed if one.fits(line, self.format)]
        for one in fitting:
            if not one.tells_of_fault or (one.has_columns and not one.is_spaced):
                return self._settle(one)
        if self._fits_as_before(line):
            return self._settle(self._layout)
        return self._settle(fitting[0]) if fitting else self._likeliest

    def _settle(self, layout: Layout | None) -> Layout | None:
        self._layout, self._proposed = layout, []
        return layout

    def _fits_as_before(self, line: str) -> bool:
        if self._layout:
            return self._layout.fits(line, self.format)
        if (first := self._likeliest) and not self._has_bare_rows and first.header.delimiter in line:
            return False  # a table's first row may be short
        try:
            return bool(self._in_order(line))
        except SkippedError:
            return False

    def _under_header(self, line: str, layout: Layout, is_cut: bool) -> Fields:
        names, cells = layout.header.names, cells_in(line, layout.header.delimiter)
        if not trimmed(cells):
            raise SkippedError(UNREADABLE, "a quote is left open")
        if reason := layout.rows.why_skipped(cells, SUMMARIES, is_cut):
            raise SkippedError(reason)
        if len(trimmed(cells)) > len(names):
            raise SkippedError(UNREADABLE, f"a line has {len(cells)} cells for {len(names)} columns")
        return dict(zip(names, cells + [""] * len(names), strict=False))

    def _in_order(self, line: str) -> Fields:
        """A line with no header: just the columns, perhaps after a time."""
        if is_comment(line):
            raise SkippedError("comment")
        stamp = _STAMP.match(line)
        rest, count = line[stamp.end() if stamp else 0 :].strip(" []()"), len(self._order)
        for delimiter in self._delimiters:
            if count > 1 and delimiter not in rest and delimiter != " ":
                continue
            cells = cells_in(rest, delimiter)
            cells = cells[:-1] if len(cells) > count and not cells[-1] else cells
            time = re.sub("[,;\t]", " ", stamp[1]) if stamp else None
            if len(cells) == count + 1 and not stamp and _is_time(cells[0]):
                time = cells.pop(0)
            if len(cells) == count and all(is_number(c) or self.format.lacks_reading(c) for c in cells):
                self._has_bare_rows = True
                return ({"time": time} if time else {}) | dict(zip(self._order, cells, strict=True))
        wanted = ", ".join(self._order)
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
        pairs |= dict(_TIME_PAIR.findall(line))
        stamp = _STAMP.match(line) or _INFLUX.fullmatch(line)
        return {"time": stamp[1]} | pairs if stamp else pairs


def _header_that_lacks(line: str, old: Header) -> Header | None:
    """A new header without one of the columns. Its rows must not be read by the old one."""
    cells = cells_in(line, old.delimiter)
    if len(cells) < 2 or any(map(is_number, cells)):
        return None
    header = Header(old.delimiter, cells, 1)
    is_prose = header.delimiter == " " and len(cells) != len(old.names)
    return header if not is_prose and any(map(header.find, old.names)) else None


def _is_time(cell: str) -> bool:
    try:
        times.parse_time(cell)
    except ValueError as error:
        return isinstance(error, times.AmbiguousDateError)
    return True
