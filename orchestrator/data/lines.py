"""Readying a text table for pandas, which reads regular rows fast but knows nothing of notes.

NumPy picks out the few lines that may be something else: the first and last, comments, repeated
headers, and those with too few or too many cells. Each is judged alone, then dropped or made regular.
"""

import csv
from collections import Counter
from collections.abc import Iterator

import numpy as np

from node_agent.arrays import Ints, Mask
from node_agent.data.tables import files
from node_agent.data.tables.header import Header, cells_of, is_comment, split, trimmed
from node_agent.data.tables.rows import RowFilter, summary_labels
from node_agent.errors import InputError

_TAIL_LINES = 10  # where totals and footers are looked for
_BLOCK_BYTES = 1 << 18  # stays in the processor's cache
_NEWLINE, _QUOTE = ord("\n"), ord('"')


class Lines:
    """A table's UTF-8 text, line by line. Lines count from 0."""

    def __init__(self, file: str, content: bytes, header: Header) -> None:
        self._file, self._header = file, header
        self._is_cut = not content.endswith(b"\n")
        self._content = content + b"\n" if self._is_cut else content
        if header.delimiter == " ":
            self._content = _single_spaced(self._content)
        self._bytes = np.frombuffer(self._content, np.uint8)
        self._ends, self._cells = _measure(self._content, ord(header.delimiter))
        self._starts = np.append(0, self._ends[:-1] + 1)
        if (self._ends - self._starts).max() > files.MAX_LINE_CHARACTERS:
            raise InputError(f"{file}: a line has over {files.MAX_LINE_CHARACTERS:,} characters, the limit")

    def regular(self, rows: RowFilter, judge_all: bool = False) -> tuple["Pieces", Ints, Counter[str]]:
        """The rows of data, their line numbers in the file, and the other lines by reason."""
        start, delimiter = self._header.start, self._header.delimiter
        kept = self._ends > self._starts
        kept[:start] = False
        tail = max(start, len(kept) - _TAIL_LINES)
        last_rows = [cells_of(self._text(line), delimiter) for line in range(tail, len(kept))]
        summaries = summary_labels([cells[0] for cells in last_rows if cells])
        skipped: Counter[str] = Counter()
        pieces: list[bytes | memoryview] = []
        problems: list[str] = []
        view, done = memoryview(self._content), start
        for line in np.flatnonzero(kept if judge_all else kept & self._odd(kept, tail)).tolist():
            if line < done or len(problems) > files.MAX_PROBLEMS:
                continue
            rows.has_rows = rows.has_rows or bool(kept[done:line].any())
            pieces.append(view[self._starts[done] : self._starts[line]])
            cells, done = self._record(line)
            kept[line:done] = False
            if not (filled := trimmed(cells)):
                continue
            is_cut = self._is_cut and done == len(kept)
            if reason := rows.why_skipped(cells, summaries if line >= tail else None, is_cut):
                skipped[reason] += 1
            elif len(filled) > len(self._header.names):
                problems.append(self._too_many(line, len(filled)))
            else:
                kept[line] = True
                pieces.append(self._written(filled))
        files.refuse(problems)
        return Pieces(pieces), np.flatnonzero(kept) + 1, skipped

    def _odd(self, filled: Mask, tail: int) -> Mask:
        width, delimiter = len(self._header.names), ord(self._header.delimiter)
        odd = self._cells != width
        ends_blank = self._bytes[self._ends - 1] == delimiter
        blank = np.flatnonzero(ends_blank)
        for count in range(1, int(np.median(self._cells[tail:] if tail < len(odd) else 0)) - width + 1):
            ends_blank &= self._bytes.take(self._ends - count, mode="clip") == delimiter
            odd &= ~(ends_blank & (self._cells == width + count))  # trailing separators
        odd[blank] |= self._has_one_cell(blank)
        first = self._bytes[self._starts]
        if self._header.in_file:
            odd[self._starting_like(self._header.start - 1, first)] = True
        quoted = np.flatnonzero((first == _QUOTE) | (first == ord(" ")))
        first[quoted] = self._bytes[self._starts[quoted] + 1]
        odd |= (first == ord("#")) | (first == ord("/")) | (first == _QUOTE)
        odd[np.flatnonzero((filled & ~odd)[: 2 * files.HEAD_LINES])[:3]] = odd[tail:] = True
        return odd

    def _has_one_cell(self, lines: Ints) -> Mask:
        """Whether all of each line's separators may come at its end, as in `EOF,,`."""
        first_separator = self._ends[lines] - self._cells[lines] + 1
        return self._bytes.take(first_separator, mode="clip") == ord(self._header.delimiter)

    def _starting_like(self, line: int, first: np.ndarray) -> Ints:
        """The lines that begin as this one does, in any case."""
        model = self._content[self._starts[line] : self._ends[line]][:24]
        alike = np.flatnonzero(first | 32 == first[line] | 32)
        for offset, byte in enumerate(model[1:], 1):
            alike = alike[self._bytes.take(self._starts[alike] + offset, mode="clip") | 32 == byte | 32]
        return alike

    def _text(self, line: int) -> str:
        return self._content[self._starts[line] : self._ends[line]].decode(errors="replace")

    def _record(self, line: int) -> tuple[list[str], int]:
        """The cells of the row that starts on this line, and the line after its last."""
        if is_comment(self._text(line)):
            return ["#"], line + 1
        where = f"{self._file}, line {line + 1}"

        def texts() -> Iterator[str]:
            yield from (self._text(later) + "\n" for later in range(line, len(self._ends)))
            raise InputError(f"{where}: a quote opens and never closes")

        reader = split(texts(), self._header.delimiter)
        try:
            return next(reader), line + reader.line_num
        except csv.Error:
            raise InputError(f"{where}: a cell is too long; is a quote left open?") from None

    def _written(self, cells: list[str]) -> bytes:
        padded = cells + [""] * (len(self._header.names) - len(cells))
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in padded)
        return (self._header.delimiter.join(quoted) + "\n").encode()

    def _too_many(self, line: int, cells: int) -> str:
        hint = "; is a decimal comma unquoted?" if self._header.delimiter == "," else ""
        return f"{self._file}, line {line + 1}: {cells} cells for {len(self._header.names)} columns{hint}"


class Pieces:
    """Stretches of bytes as one file for pandas, without the copy that joining them would make."""

    def __init__(self, pieces: list[bytes | memoryview]) -> None:
        self._pieces = (
            piece[at : at + _BLOCK_BYTES] for piece in pieces for at in range(0, len(piece), _BLOCK_BYTES)
        )

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def read(self, size: int = -1) -> bytes:
        return bytes(next(self._pieces, b""))


def count_lines(content: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    every = np.frombuffer(content, np.uint8)
    starts = range(0, len(every), _BLOCK_BYTES)
    return sum(int(np.count_nonzero(every[at : at + _BLOCK_BYTES] == _NEWLINE)) for at in starts)


def _measure(content: bytes, delimiter: int) -> tuple[Ints, Ints]:
    """Where each line ends, and how many cells it has: 0 if it leaves a quote open."""
    all_ends, all_cells, start = [], [], 0
    while start < len(content):
        stop = content.find(b"\n", min(start + _BLOCK_BYTES, len(content) - 1)) + 1
        block = np.frombuffer(content, np.uint8, stop - start, start)
        has_quotes = content.find(b'"', start, stop) >= 0
        is_mark = (block == delimiter) | (block == _NEWLINE)
        places = np.flatnonzero(is_mark | (block == _QUOTE) if has_quotes else is_mark)
        marks = block[places]
        ends = np.flatnonzero(marks == _NEWLINE)
        all_ends.append(places[ends] + start)
        all_cells.append(_outside_quotes(marks, ends) if has_quotes else np.diff(ends, prepend=-1))
        start = stop
    return np.concatenate(all_ends), np.concatenate(all_cells)


def _outside_quotes(marks: np.ndarray, ends: Ints) -> Ints:
    is_quote, starts = marks == _QUOTE, np.append(0, ends[:-1] + 1)
    is_quote[ends] = is_open = np.logical_xor.reduceat(is_quote, starts)  # each line starts afresh
    outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    return np.where(is_open, 0, np.add.reduceat(outside, starts, dtype=np.int64))


def _single_spaced(content: bytes) -> bytes:
    content = content.replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    return content.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
