"""The rows under a header, read a block at a time.

`numpy.loadtxt` takes each block that holds nothing but full rows of plain numbers. Any other block
goes through `csv`, which gives the same values and can say which line is wrong.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from typing import TextIO

import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from node_agent.tables import files
from node_agent.tables.cells import Numbers, is_number
from node_agent.tables.header import Header, is_comment, name_key, split, trimmed

_HEAD_LINES = 100
_TAIL_LINES = 10
_BLOCK_CHARACTERS = 1 << 18
_SWAP_MARKS = str.maketrans(".,", ",.")
_SUMMARY = re.compile(r"(grand |sub)?total|totals|sum|summe|gesamt|mean|average|avg|min|max|count", re.I)
_FOOTER = re.compile(r"eof|end|\W+|.*(:|\s.*\s).*|end .*|\d+ (rows|records).*", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|[-=:+]*")
_END = "\0\n"  # follows the last line, to show up a quote that never closes


class Source:
    """A table's lines. The first few are kept, to find the header in."""

    def __init__(self, name: str, text: TextIO) -> None:
        self.name = name
        self._text = text
        self.head = self._checked(list(islice(iter(self._line, ""), _HEAD_LINES)))

    def blocks(self, start: int) -> Iterator[list[str]]:
        """The lines from `start` on, in blocks."""
        block = self.head[start:] + self._block()
        while block:
            yield block
            block = self._block()

    def _line(self) -> str:
        return self._text.readline(files.MAX_LINE_CHARACTERS + 1)

    def _block(self) -> list[str]:
        text = self._text.read(_BLOCK_CHARACTERS) + self._line()
        lines = text.removesuffix("\n").split("\n") if text else []
        self._checked(lines[-1:])
        return lines

    def _checked(self, lines: list[str]) -> list[str]:
        if any(len(line) > files.MAX_LINE_CHARACTERS for line in lines):
            raise InputError(
                f"{self.name}: a line has over {files.MAX_LINE_CHARACTERS:,} characters, the limit"
            )
        return lines


@dataclass(frozen=True)
class Block:
    lines: Ints  # each row's line in the file
    values: Floats  # (rows, number columns), NaN where missing
    texts: list[Sequence[str]]  # one for each text column, not yet stripped


class Body:
    """Reads the columns at `numbers` (by name) and `texts`, counting the lines that it skips."""

    def __init__(
        self,
        file: str,
        header: Header,
        numbers: Mapping[str, int],
        texts: Sequence[int] = (),
        *,
        missing: Sequence[str] = (),
        decimal: str | None = None,
    ) -> None:
        self.file = file
        self.format = Numbers(missing, decimal, header.delimiter)
        self.skipped: Counter[str] = Counter()
        self._header = header
        self._header_keys = [name_key(name) for name in header.names]
        self._numbers = numbers
        self._texts = texts
        self._line = header.start  # the last line read
        self._rows = 0
        self._problems: list[str] = []

    def read(self, source: Source) -> Iterator[Block]:
        """Every row of the source. Raises at the end, or after the first few problems."""
        blocks = source.blocks(self._header.start)
        lines = next(blocks, [])
        while lines:
            following = next(blocks, [])
            if len(following) < _TAIL_LINES or _ends_inside_quotes(lines, following):
                lines, following = lines + following, next(blocks, [])
            for block in self._parts(lines, last=not following):
                yield block
                self._check_progress()
            lines = following
        self._raise_problems()

    def read_line(self, line: str) -> Block:
        """The row on the next line of a stream, if it holds one."""
        block = self._general([line], last=False)
        self._raise_problems()
        return block

    def _parts(self, lines: list[str], last: bool) -> Iterator[Block]:
        tail = lines[-_TAIL_LINES:] if last else []
        if tail and (len(lines) < 10 * _TAIL_LINES or '"' in "".join(tail)):
            yield self._general(lines, last)
        elif block := self._plain(lines[: len(lines) - len(tail)]):
            yield block
            if tail:
                yield self._general(tail, last)
        else:
            yield self._general(lines, last)

    def _check_progress(self) -> None:
        if self._line > files.MAX_ROWS + self._header.start:
            raise InputError(f"{self.file}: has more than {files.MAX_ROWS:,} rows, the limit")
        if len(self._problems) > files.MAX_PROBLEMS:
            self._raise_problems()

    def _raise_problems(self) -> None:
        problems, self._problems = self._problems, []
        if problems:
            raise InputError(*first_few(self.file, problems))

    def _plain(self, lines: list[str]) -> Block | None:
        """The block through NumPy's parser, or None if any line needs a closer look."""
        delimiter, width = self._header.delimiter, len(self._header.names)
        text = "\n".join(lines)
        if not self._numbers or set(self._texts) & set(self._numbers.values()) or _needs_csv(text):
            return None
        if self.format.mark is None:
            sample = [row for row in split(lines[:_HEAD_LINES], delimiter) if len(row) >= width]
            self.format.learn([[row[at] for row in sample] for at in self._numbers.values()], settle=False)
        swap = self.format.mark == ","
        if (swap and delimiter == ",") or (self.format.mark is None and "." in text):
            return None
        kinds = dict.fromkeys(self._texts, "O") | dict.fromkeys(self._numbers.values(), "f8")
        trailing = delimiter != " " and lines[0].count(delimiter) == width
        try:
            table = np.loadtxt(
                text.translate(_SWAP_MARKS).split("\n") if swap else lines,
                dtype=[(str(at), kinds.get(at, "U1")) for at in range(width + trailing)],
                delimiter=None if delimiter == " " else delimiter,
                comments=None,
                quotechar='"',
                ndmin=1,
            )
        except ValueError:
            return None
        values = np.stack([table[str(at)] for at in self._numbers.values()], axis=1)
        if len(table) != len(lines) or np.isinf(values).any() or (trailing and table[str(width)].any()):
            return None
        texts = [table[str(at)].tolist() for at in self._texts]
        if swap:
            texts = [[cell.translate(_SWAP_MARKS) for cell in cells] for cells in texts]
        first, self._line, self._rows = self._line + 1, self._line + len(lines), self._rows + len(lines)
        return Block(np.arange(first, self._line + 1), self.format.masked(values), texts)

    def _general(self, lines: list[str], last: bool) -> Block:
        rows, numbers = self._data_rows(lines, last)
        columns = [list(map(itemgetter(at), rows)) for at in self._numbers.values()]
        self.format.learn(columns)
        values = np.empty((len(rows), len(columns)))
        for index, (name, cells) in enumerate(zip(self._numbers, columns, strict=True)):
            values[:, index], causes = self.format.convert(cells)
            self._problems += cell_problems(self.file, name, numbers, causes, advise=True)
        texts: list[Sequence[str]] = [list(map(itemgetter(at), rows)) for at in self._texts]
        return Block(np.array(numbers, dtype=np.int64), values, texts)

    def _data_rows(self, lines: list[str], last: bool) -> tuple[list[list[str]], list[int]]:
        """The rows that hold data, each at least as wide as the header, and their line numbers."""
        width, offset = len(self._header.names), self._line
        tail_from = offset + len(lines) - _TAIL_LINES if last else float("inf")
        first_name = self._header.names[0]
        reader = split(chain(lines, [_END]), self._header.delimiter)
        rows, numbers = [], []
        self._line += len(lines)
        number = offset + 1
        try:
            for cells in reader:
                if reader.line_num > len(lines):
                    break
                usual = (
                    (len(cells) == width or (len(cells) == width + 1 and not cells[-1]))
                    and cells[0][:1].isalnum()
                    and cells[0] != first_name
                    and number <= tail_from
                    and self._rows > 2
                )
                if usual or self._keep(cells, number, number > tail_from):
                    rows.append(cells)
                    numbers.append(number)
                    self._rows += 1
                number = offset + reader.line_num + 1
        except csv.Error:
            self._problems.append(f"{self.file}, line {number}: a cell is too long; is a quote left open?")
        else:
            if number <= self._line:
                self._problems.append(f"{self.file}, line {number}: a quote opens and never closes")
        return rows, numbers

    def _keep(self, cells: list[str], number: int, at_end: bool) -> bool:
        """Decide on a row that is out of the ordinary, padding it if it is data."""
        width = len(self._header.names)
        filled = trimmed([cell.strip("\0\x1a") for cell in cells])
        if not filled:
            return False
        if reason := self._not_data(cells, filled, at_end):
            self.skipped[reason] += 1
            return False
        if len(filled) > width:
            hint = "; is a decimal comma unquoted?" if self._header.delimiter == "," else ""
            self._problems.append(
                f"{self.file}, line {number}: {len(filled)} cells for {width} columns{hint}"
            )
            return False
        cells[:] = filled + [""] * (width - len(filled))
        return True

    def _not_data(self, cells: list[str], filled: list[str], at_end: bool) -> str | None:
        width = len(self._header.names)
        if is_comment(filled[0]):
            return "comment"
        if self._header.in_file and list(map(name_key, filled)) == self._header_keys:
            return "repeated header"
        if at_end and self._rows and _SUMMARY.fullmatch(filled[0].rstrip(":")) and self._numbers:
            return "summary row"
        lone_text = len(filled) == 1 < width and not is_number(filled[0])
        if lone_text and (self._numbers or at_end) and (len(cells) == 1 or _FOOTER.fullmatch(filled[0])):
            return "not a data row"
        if self._header.in_file and not self._rows and self._holds_units(filled):
            return "units row"
        if self._numbers and self._header.delimiter == " " and len(filled) < width:
            return "too few cells"  # spaces do not show which cell is absent
        return None

    def _holds_units(self, cells: list[str]) -> bool:
        if all(map(_UNIT.fullmatch, cells)):
            return True
        wanted = [cells[at] for at in self._numbers.values() if at < len(cells)]
        has_digits = any(cell[:1].isdigit() or is_number(cell) for cell in cells)
        return not has_digits and not all(map(self.format.is_missing, wanted))


def cell_problems(
    file: str, column: str, lines: Sequence[int], causes: Mapping[int, str], advise: bool = False
) -> list[str]:
    """One message for each distinct bad value of a column, at the first line that has it."""
    firsts: dict[str, int] = {}
    for index, cause in causes.items():
        firsts.setdefault(cause, index)
    return [
        f"{file}, line {lines[index]}, column {column!r}: {cause}{_advice(cause, advise)}"
        for cause, index in islice(firsts.items(), files.MAX_PROBLEMS + 1)
    ]


def first_few(file: str, problems: list[str]) -> list[str]:
    more = [f"{file}: has more problems than these"] if len(problems) > files.MAX_PROBLEMS else []
    return problems[: files.MAX_PROBLEMS] + more


def _advice(cause: str, has_options: bool) -> str:
    if cause.endswith("is not a number"):
        return "; if it marks a missing value, add it to `missing`" if has_options else ""
    if " could be " in cause:
        return '; set `decimal` to "." or ","' if has_options else "; write it with more or fewer decimals"
    return ""


def _needs_csv(text: str) -> bool:
    """Whether a block may hold a comment, a padded quote or only blanks, which NumPy reads differently."""
    if text.isspace() or "\0" in text or ('"' in text and ' "' in text):
        return True
    return ("#" in text or ("/" in text and "//" in text)) and any(map(is_comment, text.split("\n")))


def _ends_inside_quotes(lines: list[str], following: list[str]) -> bool:
    return bool(following) and "".join(lines).count('"') % 2 == 1
