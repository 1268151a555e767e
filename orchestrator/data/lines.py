"""Readying a text table for pyarrow, which reads regular rows fast but knows nothing of notes.

NumPy picks out the few lines that may be something else: the first and last, comments, repeated headers,
and those with one cell or too many. Each is judged alone, and then dropped or made regular.
"""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Ints, Mask
from node_agent.data.tables import files
from node_agent.data.tables.header import Header, cells_of, is_comment, split, trimmed
from node_agent.data.tables.rows import RowFilter, summary_labels
from node_agent.errors import InputError

_FIRST_LINES = 3  # where units are looked for
_LAST_LINES = 10  # where totals and footers are
_BLOCK_BYTES = 1 << 19  # stays in the processor's cache
_NEWLINE, _RETURN, _QUOTE, _SPACE = b'\n\r" '

Pieces = dict[int, bytes | memoryview]  # whole rows, by the first one's line


class LineShapes(NamedTuple):
    """What a quick look shows of each line."""

    ends: Ints
    cells: np.ndarray  # how many
    is_filled: Mask
    is_odd: Mask


class RegularRows:
    """The rows of data under a header. With `judge_all`, no line passes on a quick look.

    `texts` hold them, with `width` cells each. `lines` gives each one's line in the file, and `skipped`
    counts the other lines by reason.
    """

    def __init__(self, file: str, content: bytes, header: Header, rows: RowFilter, judge_all: bool) -> None:
        self.skipped: Counter[str] = Counter()
        self._file, self._header, self._filter = file, header, rows
        self._is_cut = not content.endswith(b"\n")
        content = content + b"\n" if self._is_cut else content
        self._content = _single_spaced(content) if header.delimiter == " " else content
        ends, cells, is_row, is_odd = map(
            np.concatenate, zip(*_shapes_by_block(self._content, header), strict=True)
        )
        self._starts, self.has_quotes = np.append(0, ends + 1), b'"' in content
        check_line_length(file, np.diff(self._starts).max() - 1)
        is_row[: header.start] = False
        is_odd[np.flatnonzero(is_row & ~is_odd)[:_FIRST_LINES]] = is_odd[-_LAST_LINES:] = True
        is_plain = is_row & ~(is_odd | judge_all)
        usual = int(cells[len(cells) // 2]) if is_plain.any() else 0  # with any trailing separators
        self.width = max(len(header.names), usual)
        files.check_size(Path(file), self.width * int(np.count_nonzero(is_row)))
        rows.has_short_rows = bool((is_plain & (cells < len(header.names))).any())
        pieces = self._judged(is_row, is_plain)
        self.lines: Ints = np.flatnonzero(is_row) + 1
        self.texts = self._joined(pieces, is_row & is_plain, cells)

    def _judged(self, is_row: Mask, is_plain: Mask) -> Pieces:
        """The odd lines that are rows, written again. The others are struck from `is_row`."""
        width, delimiter = len(self._header.names), self._header.delimiter
        tail = range(max(len(is_row) - _LAST_LINES, self._header.start), len(is_row))
        last_rows = filter(None, (cells_of(self._line(at), delimiter) for at in tail))
        summaries = summary_labels([cells[0] for cells in last_rows])
        first_plain = int(is_plain.argmax()) if is_plain.any() else len(is_row)
        pieces, problems = Pieces(), list[str]()
        for at in np.flatnonzero(is_row & ~is_plain).tolist():
            if not is_row[at] or len(problems) > files.MAX_PROBLEMS:
                continue
            cells, end = self._record(at)
            is_row[at:end], is_cut = False, self._is_cut and end == len(is_row)
            self._filter.has_rows |= at > first_plain
            if not (filled := trimmed(cells)):
                continue
            if reason := self._filter.why_skipped(cells, summaries if at in tail else None, is_cut):
                self.skipped[reason] += 1
                continue
            if len(filled) > width:
                hint = "; is a decimal comma unquoted?" if delimiter == "," else ""
                problems.append(f"{self._file}, line {at + 1}: {len(filled)} cells for {width} columns{hint}")
            quoted = delimiter.join(['"' + cell.replace('"', '""') + '"' for cell in filled])
            pieces[at], is_row[at] = f"{quoted}{delimiter * (self.width - len(filled))}\n".encode(), True
        files.refuse(problems)
        return pieces

    def _joined(self, pieces: Pieces, is_plain: Mask, cells: Ints) -> list[bytes | memoryview]:
        """The pieces, and between them the plain rows, with empty cells added to their ends or taken off."""
        starts, delimiter = self._starts, self._header.delimiter.encode()
        for at in np.flatnonzero(is_plain & (cells != self.width)).tolist():
            line = self._content[starts[at] : starts[at + 1]].rstrip(b"\r\n")
            absent = self.width - cells.item(at)
            pieces[at] = (line + delimiter * absent if absent > 0 else line[:absent]) + b"\n"
        runs = np.flatnonzero(np.diff(is_plain & (cells == self.width), prepend=False, append=False))
        for first, end in runs.reshape(-1, 2).tolist():
            pieces[first] = memoryview(self._content)[starts[first] : starts[end]]
        groups = groupby(map(pieces.__getitem__, sorted(pieces)), lambda piece: len(piece) > _BLOCK_BYTES)
        return [text for is_long, group in groups for text in (group if is_long else [b"".join(group)])]

    def _line(self, at: int) -> str:
        line = self._content[self._starts[at] : self._starts[at + 1]]
        return line.decode(errors="replace").replace("\r", "")

    def _record(self, at: int) -> tuple[list[str], int]:
        """The cells of the row that starts on this line, and the line after its last."""
        place = f"{self._file}, line {at + 1}"

        def texts() -> Iterator[str]:
            yield "#" if is_comment(text := self._line(at)) else text
            yield from map(self._line, range(at + 1, len(self._starts) - 1))
            raise InputError(f"{place}: a quote opens and never closes")

        reader = split(texts(), self._header.delimiter)
        try:
            return next(reader), at + reader.line_num
        except csv.Error:
            raise InputError(f"{place}: a cell is too long; is a quote left open?") from None


def check_line_length(file: str, length: int) -> None:
    if length > files.MAX_LINE_CHARACTERS:
        raise InputError(f"{file}: a line has over {files.MAX_LINE_CHARACTERS:,} characters, the limit")


def _shapes_by_block(content: bytes, header: Header) -> Iterator[LineShapes]:
    above = content[: files.HEAD_BYTES].split(b"\n", header.start)
    header_start, start = above[header.start - 1].rstrip()[:24] if header.in_file else b"", 0
    while start < len(content):
        stop = content.find(b"\n", min(start + _BLOCK_BYTES, len(content) - 1)) + 1
        shapes = _shapes(content[start:stop], header, header_start)
        yield shapes._replace(ends=shapes.ends + start)
        start = stop


def _shapes(lines: bytes, header: Header, header_start: bytes) -> LineShapes:
    block, width = np.frombuffer(lines, np.uint8), len(header.names)
    marks, misquoted = _cell_ends(block, ord(header.delimiter), b'"' in lines)
    last = np.flatnonzero(block.take(marks) == _NEWLINE)
    ends, cells = marks.take(last), np.diff(last, prepend=-1)
    starts, stops = np.append(0, ends[:-1] + 1), ends - (block.take(ends - 1) == _RETURN)
    is_odd = _starts_oddly(block, starts, header_start)
    is_odd[ends.searchsorted(misquoted)] = True
    some = np.flatnonzero((cells != width) | (block.take(stops - 1) == ord(header.delimiter)))

    def is_empty_after(count: int) -> Mask:
        later = (cells[some] - count).clip(0)  # cells
        return marks[last[some] - later] + later >= stops[some]

    may_be_note = (cells[some] != width) & ((block[starts[some]] < ord("0")) | (header.delimiter == " "))
    is_odd[some] |= may_be_note | ~is_empty_after(width) | (is_empty_after(1) & (width > 1))
    return LineShapes(ends, cells.astype(np.int32), stops - starts >= cells, is_odd)


def _cell_ends(block: np.ndarray, delimiter: int, has_quotes: bool) -> tuple[Ints, Ints]:
    """The places of the line ends and the unquoted separators; and of quotes that are padded or left open."""
    is_mark = (block == delimiter) | (block == _NEWLINE)
    if not has_quotes:
        return np.flatnonzero(is_mark), np.empty(0, np.int64)
    places = np.flatnonzero(is_mark | (block == _QUOTE))
    is_quote, ends = block[places] == _QUOTE, np.flatnonzero(block[places] == _NEWLINE)
    is_padded = is_quote & (block[places - 1] == _SPACE) & (delimiter != _SPACE)
    toggles = is_quote.copy()
    toggles[ends] = is_open = np.logical_xor.reduceat(is_quote, np.append(0, ends[:-1] + 1))
    outside = ~(is_quote | np.logical_xor.accumulate(toggles))  # each line starts afresh
    return places[outside], np.append(places[is_padded], places[ends[is_open]])


def _starts_oddly(block: np.ndarray, starts: Ints, header_start: bytes) -> Mask:
    """Whether a line may be a comment, or starts as the header does, in either case."""
    first = block.take(starts)
    first = block.take(starts + ((first == _QUOTE) | (first == _SPACE)))
    is_odd = (first == ord("#")) | (first == ord("/")) | (first == _QUOTE) | (first <= _RETURN)
    alike = np.arange(len(starts) if header_start else 0)
    for offset, byte in enumerate(header_start):
        if len(alike) > _FIRST_LINES:  # a few are quicker to judge than to compare
            alike = alike[block.take(starts.take(alike) + offset, mode="clip") | 32 == byte | 32]
    is_odd[alike] = True
    return is_odd


def _single_spaced(content: bytes) -> bytes:
    content = content.translate(bytes.maketrans(b"\t", b" "), b"\r")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    return content.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
