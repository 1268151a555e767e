"""Readying a text table for pandas, which reads regular rows fast but knows nothing of notes.

NumPy picks out the few lines that may be something else: the first and last, comments, repeated
headers, and those with too few or too many cells. Each is judged alone, then dropped or made regular.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from node_agent.arrays import Ints, Mask
from node_agent.data.tables import files
from node_agent.data.tables.header import Header, cells_of, is_comment, split, trimmed
from node_agent.data.tables.rows import RowFilter, summary_labels
from node_agent.errors import InputError

_FIRST_LINES = 3  # where units are looked for
_LAST_LINES = 10  # where totals and footers are
_BLOCK_BYTES = 1 << 19  # stays in the processor's cache
_PLAIN_START = re.compile(rb"(?!eof|end)(\w[\w./+:-]*( [\d:.]+)?)(?<!:)[,;|\t]", re.I)
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


class Rows:
    """The rows of data under a header, as a file that pandas can read.

    `lines` gives each row's line in the text, and `skipped` counts the other lines by reason.
    """

    def __init__(self, file: str, content: bytes, header: Header, rows: RowFilter, judge_all: bool) -> None:
        self.skipped: Counter[str] = Counter()
        self._file, self._header, self._filter = file, header, rows
        self._is_cut = not content.endswith(b"\n")
        content = content + b"\n" if self._is_cut else content
        self._content = _single_spaced(content) if header.delimiter == " " else content
        self.has_padded_quotes = b'"' in content and header.delimiter != " " and b' "' in content
        self._text = io.BytesIO(self._content)
        above = [self._text.readline() for _ in range(header.start)]
        self._header_start = above[-1].rstrip()[:24] if header.in_file else b""
        self.pieces: list[bytes | memoryview] = []
        self._problems: list[str] = []
        self.lines = self._sift(judge_all)
        files.refuse(self._problems)
        self._blocks = (
            piece[at : at + _BLOCK_BYTES]
            for piece in self.pieces
            for at in range(0, len(piece), _BLOCK_BYTES)
        )

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def read(self, size: int = -1) -> bytes:
        return bytes(next(self._blocks, b""))

    def _sift(self, judge_all: bool) -> Ints:
        view, done = memoryview(self._content), self._text.tell()
        tail, summaries = self._tail(done)
        kept = [np.zeros(self._header.start + 1, bool)]
        for first, starts, is_row, is_odd in self._looked_over(done, tail):
            is_row &= starts >= done  # a quoted cell may run on from the block before
            odd = np.flatnonzero(is_row if judge_all else is_row & is_odd)
            for index, start in zip(odd.tolist(), starts[odd].tolist(), strict=True):
                if start < done or len(self._problems) > files.MAX_PROBLEMS:
                    continue
                if start > done:
                    self.pieces.append(view[done:start])
                    self._filter.has_rows |= any(byte not in b"\r\n" for byte in view[done:start])
                if start > tail or (is_data := self._take_plain(start)) is None:
                    cells, count = self._record(start, first + index)
                    is_data = self._judge(cells, first + index, summaries if start > tail else None)
                    is_row[index : index + count] = False
                done, is_row[index] = self._text.tell(), is_data
            kept.append(is_row)
        return np.flatnonzero(np.concatenate(kept))

    def _tail(self, first_row: int) -> tuple[int, set[str]]:
        """The place of the line end before the last few lines, and which of them are summaries."""
        tail = len(self._content) - 1
        for _ in range(_LAST_LINES):
            tail = max(self._content.rfind(b"\n", first_row, max(tail, 0)), first_row - 1)
        lines = self._content[tail + 1 :].decode(errors="replace").split("\n")
        rows = filter(None, (cells_of(line, self._header.delimiter) for line in lines))
        return tail, summary_labels([cells[0] for cells in rows])

    def _looked_over(self, start: int, tail: int) -> Iterator[tuple[int, Ints, Mask, Mask]]:
        """By block: the first line's number, and each line's start, whether it is filled, and whether odd."""
        line = self._header.start + 1
        while start < len(self._content):
            stop = self._content.find(b"\n", min(start + _BLOCK_BYTES, len(self._content) - 1)) + 1
            block = np.frombuffer(self._content, np.uint8, stop - start, start)
            ends = np.flatnonzero(block == _NEWLINE)
            starts = np.append(0, ends[:-1] + 1)
            ends = ends - (block[ends - 1] == _RETURN)
            check_line_length(self._file, ends[-1] - starts[-1])
            has_quotes = self._content.find(b'"', start, stop) >= 0
            is_odd = self._is_misshapen(block, starts, ends, has_quotes) | self._starts_oddly(block, starts)
            is_filled = ends > starts
            if not self._filter.has_rows:
                is_odd[np.flatnonzero(is_filled & ~is_odd)[:_FIRST_LINES]] = True
            starts += start
            yield line, starts, is_filled, is_odd | (starts > tail)
            line, start = line + len(ends), stop

    def _is_misshapen(self, block: np.ndarray, starts: Ints, ends: Ints, has_quotes: bool) -> Mask:
        width, delimiter = len(self._header.names), ord(self._header.delimiter)
        separates, is_open = block == delimiter, np.zeros(len(ends), bool)
        if has_quotes:
            is_quote = block == _QUOTE
            is_quote[ends] = is_open = np.logical_xor.reduceat(is_quote, starts)  # each line starts afresh
            places = np.flatnonzero(is_quote | separates)
            separates[places] &= ~np.logical_xor.accumulate(is_quote[places])
        cells = np.add.reduceat(separates.view(np.uint8), starts, dtype=np.uint16) + 1
        is_odd = cells != width % 2**16
        blank = trailing = np.flatnonzero(block[ends - 1] == delimiter)
        for count in range(1, min(int(cells[len(cells) // 2]) - width, 100) + 1):  # trailing separators
            trailing = trailing[block[ends[trailing] - count] == delimiter]
            is_odd[trailing[cells[trailing] == width + count]] = False
        is_odd[blank] |= block[ends[blank] + 1 - cells[blank]] == delimiter  # one cell at most, as in `EOF,,`
        return is_odd | is_open

    def _starts_oddly(self, block: np.ndarray, starts: Ints) -> Mask:
        """Whether a line may be a comment, or starts as the header does."""
        first = block[starts]
        alike = np.flatnonzero(first | 32 == self._header_start[0] | 32) if self._header_start else starts[:0]
        for offset, byte in enumerate(self._header_start[1:], 1):
            if len(alike):
                alike = alike[block.take(starts[alike] + offset, mode="clip") | 32 == byte | 32]
        padded = np.flatnonzero((first == _QUOTE) | (first == ord(" ")))
        first[padded] = block[starts[padded] + 1]
        is_odd = (first == ord("#")) | (first == ord("/")) | (first == _QUOTE)
        is_odd[alike] = True
        return is_odd

    def _take_plain(self, start: int) -> bool | None:
        """A quick way for common odd lines: False for a blank, True for a row that lacks its last cells."""
        self._text.seek(start)
        line, delimiter = self._text.readline().rstrip(b"\r\n"), self._header.delimiter.encode()
        filled, width = line.rstrip(delimiter), len(self._header.names)
        if not filled:
            return False
        absent = width - 1 - filled.count(delimiter)
        is_plain = _PLAIN_START.match(line) and delimiter in line and b'"' not in line
        if not (is_plain and absent > 0 and self._filter.has_rows and delimiter != b" "):
            return None
        self._filter.has_short_rows |= line.count(delimiter) < width - 1
        self.pieces.append(filled + delimiter * absent + b"\n")
        return True

    def _record(self, start: int, line: int) -> tuple[list[str], int]:
        """The cells of the row that starts here, and how many lines it takes."""

        def texts() -> Iterator[str]:
            text = self._text.readline().decode(errors="replace")
            yield "#" if is_comment(text) else text
            yield from (later.decode(errors="replace") for later in self._text)
            raise InputError(f"{self._file}, line {line}: a quote opens and never closes")

        self._text.seek(start)
        reader = split(texts(), self._header.delimiter)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            raise InputError(
                f"{self._file}, line {line}: a cell is too long; is a quote left open?"
            ) from None

    def _judge(self, cells: list[str], line: int, summaries: set[str] | None) -> bool:
        """Whether the cells are a row of data. If so they are written again, as a regular row."""
        width, delimiter = len(self._header.names), self._header.delimiter
        if not (filled := trimmed(cells)):
            return False
        is_cut = self._is_cut and self._text.tell() == len(self._content)
        if reason := self._filter.why_skipped(cells, summaries, is_cut):
            self.skipped[reason] += 1
            return False
        if len(filled) > width:
            hint = "; is a decimal comma unquoted?" if delimiter == "," else ""
            self._problems.append(f"{self._file}, line {line}: {len(filled)} cells for {width} columns{hint}")
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in filled + [""] * (width - len(filled))]
        self.pieces.append((delimiter.join(quoted) + "\n").encode())
        return True


def count_of(byte: bytes, content: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    every = np.frombuffer(content, np.uint8)
    starts = range(0, len(every), _BLOCK_BYTES)
    return sum(int(np.count_nonzero(every[at : at + _BLOCK_BYTES] == ord(byte))) for at in starts)


def check_line_length(file: str, length: int) -> None:
    if length > files.MAX_LINE_CHARACTERS:
        raise InputError(f"{file}: a line has over {files.MAX_LINE_CHARACTERS:,} characters, the limit")


def _single_spaced(content: bytes) -> bytes:
    content = content.translate(bytes.maketrans(b"\t", b" "), b"\r")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    return content.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
