"""The rows under a header, read a block at a time.

`PlainParser` takes each block that holds nothing but full rows. Any other block goes through `csv`
row by row, which gives the same values, sets notes aside, and can say which line is wrong.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter

import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.files import MAX_PROBLEMS, Source, refuse
from node_agent.data.tables.header import Header, cells_of, is_comment, name_key, rows_under, split, trimmed
from node_agent.data.tables.plain import PlainParser
from node_agent.errors import InputError

_TAIL_LINES = 10  # where totals and footers are looked for
_SUMMARY = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "mean", "average", "avg"}
_ALSO_SUMMARY = {"min", "max", "minimum", "maximum", "median", "std", "stdev", "count"}
_FOOTER = re.compile(r"(eof|end)\b|\W+$|.*:|\S+ \S+ \S|\d+ (rows|records)", re.I)
_UNIT = re.compile(r"[(\[].*[)\]]|[-=:+]*")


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
        self._header, self._numbers, self._texts = header, numbers, texts
        self._plain = PlainParser(header, list(numbers.values()), texts, self.format)
        self._line = header.start  # the last line read
        self._has_rows = False
        self._has_short_rows = False
        self._problems: list[str] = []

    def read(self, source: Source) -> Iterator[Block]:
        """Every row of the source. Raises at the end, or after the first few problems."""
        self.format.glance(chain.from_iterable(rows_under(self._header, source.head)))
        waiting: list[str] = []
        for more in source.blocks(self._header.start):
            waiting += more
            if len(waiting) > 3 * _TAIL_LINES:
                before = self._line
                yield self._block(waiting[:-_TAIL_LINES])
                del waiting[: self._line - before]
            if len(self._problems) > MAX_PROBLEMS:
                refuse(self._problems)
        yield self._converted(*self._rows(waiting, last=True, cut_short=not source.ends_with_newline))
        refuse(self._problems)

    def read_line(self, line: str) -> Floats:
        """The row on the next line of a stream, as (1, columns), or (0, columns) if it holds none."""
        self._problems = []
        block = self._converted(*self._rows([line], last=True))
        if self._problems:
            raise InputError(*self._problems)
        return block.values

    def _block(self, lines: list[str]) -> Block:
        may_hold_units = not (
            self._has_rows or self._numbers
        )  # with no numbers to read, NumPy would take them
        parsed = None if may_hold_units else self._plain.parse(lines)
        if parsed is None:
            return self._converted(*self._rows(lines))
        first, self._line, self._has_rows = self._line + 1, self._line + len(lines), True
        return Block(np.arange(first, self._line + 1), *parsed)

    def _converted(self, rows: list[list[str]], lines: list[int]) -> Block:
        columns = [list(map(itemgetter(at), rows)) for at in self._numbers.values()]
        self.format.learn(columns)
        values = np.empty((len(rows), len(columns)))
        for index, (name, cells) in enumerate(zip(self._numbers, columns, strict=True)):
            values[:, index], causes = self.format.convert(cells)
            if causes and len(self._problems) <= MAX_PROBLEMS:
                self._problems += cell_problems(self.file, name, lines, causes, has_options=True)
        texts: list[Sequence[str]] = [list(map(itemgetter(at), rows)) for at in self._texts]
        return Block(np.array(lines, dtype=np.int64), values, texts)

    def _rows(
        self, lines: list[str], last: bool = False, cut_short: bool = False
    ) -> tuple[list[list[str]], list[int]]:
        """The rows that hold data, each at least as wide as the header, and their line numbers."""
        width, first_name = len(self._header.names), self._header.names[0]
        end = self._line + len(lines)
        tail = end - _TAIL_LINES if last else end
        summaries = self._summaries(lines[-_TAIL_LINES:]) if last else set()
        rows, numbers = [], []
        for number, cells in self._records(lines, last):
            usual = (
                (len(cells) == width or (len(cells) == width + 1 and not cells[-1]))
                and cells[0][:1].isalnum()
                and not cells[0].startswith(first_name or "\n")
                and cells[1 % width]
                and number <= tail
                and self._has_rows
            )
            if usual or self._keep(
                cells, number, summaries if number > tail else None, cut_short and number == end
            ):
                rows.append(cells)
                numbers.append(number)
                self._has_rows = True
        return rows, numbers

    def _records(self, lines: list[str], last: bool) -> Iterator[tuple[int, list[str]]]:
        """Each record and its first line. One whose quote is still open is left for the next block."""
        offset, count = self._line, len(lines)
        if '"' in "".join(lines):
            lines = ["#" if is_comment(line) else line + "\n" for line in lines]
        reader = split(chain(lines, ["past the end"]), self._header.delimiter)
        try:
            for cells in reader:
                if reader.line_num > count:
                    break
                yield self._line + 1, cells
                self._line = offset + reader.line_num
        except csv.Error:
            where = f"{self.file}, line {self._line + 1}"
            refuse([*self._problems, f"{where}: a cell is too long; is a quote left open?"])
        if last and self._line < offset + count:
            self._problems.append(f"{self.file}, line {self._line + 1}: a quote opens and never closes")
            self._line = offset + count

    def _summaries(self, tail: list[str]) -> set[str]:
        """The labels of summary rows. A lone `Max` is more likely a sensor's name."""
        labels = [_label(cells[0]) for line in tail if (cells := cells_of(line, self._header.delimiter))]
        found = {label for label in _SUMMARY | _ALSO_SUMMARY if labels.count(label) == 1}
        return found if len(found) > 1 else found & _SUMMARY

    def _keep(self, cells: list[str], number: int, summaries: set[str] | None, cut_short: bool) -> bool:
        """Decide on a row that is out of the ordinary, padding it if it is data.

        `summaries` is None before the file's last lines; `cut_short` marks a last line with no line end.
        """
        width = len(self._header.names)
        filled = trimmed([cell.strip("\0\x1a\ufeff") for cell in cells])
        if not filled:
            return False
        if reason := self._not_data(cells, filled, summaries) or self._incomplete(len(cells), cut_short):
            self.skipped[reason] += 1
            return False
        if len(filled) > width:
            hint = "; is a decimal comma unquoted?" if self._header.delimiter == "," else ""
            self._problems.append(
                f"{self.file}, line {number}: {len(filled)} cells for {width} columns{hint}"
            )
            return False
        self._has_short_rows |= len(cells) < width
        cells[:] = filled + [""] * (width - len(filled))
        return True

    def _not_data(self, cells: list[str], filled: list[str], summaries: set[str] | None) -> str | None:
        names = self._header.names
        if is_comment(filled[0]):
            return "comment"
        if len(filled) == len(names) and all(
            name_key(a) == name_key(b) for a, b in zip(filled, names, strict=True)
        ):
            return "repeated header" if self._header.in_file and not all(map(is_number, names)) else None
        if summaries and self._has_rows and _label(filled[0]) in summaries:
            return "summary row"
        lone_text = len(filled) == 1 < len(names) and not is_number(filled[0])
        if (
            lone_text
            and (self._numbers or summaries is not None)
            and (len(cells) == 1 or _FOOTER.match(filled[0]))
        ):
            return "not a data row"
        if self._header.in_file and not self._has_rows and self._holds_units(filled):
            return "units row"
        return None

    def _incomplete(self, cells: int, cut_short: bool) -> str | None:
        """Why a short row of readings cannot be trusted."""
        if not self._numbers or cells >= len(self._header.names):
            return None
        if self._header.delimiter == " ":
            return "too few cells"  # spaces do not show which cell is absent
        if cut_short and self._has_rows and not self._has_short_rows:
            return "last line cut short"  # 21.7 may be all that was written of 21.75
        return None

    def _holds_units(self, cells: list[str]) -> bool:
        if all(map(_UNIT.fullmatch, cells)):
            return True
        if any(cell[:1].isdigit() or is_number(cell) for cell in cells):
            return False
        wanted = [cells[at] for at in self._numbers.values() if at < len(cells)]
        return not all(map(self.format.is_missing, wanted))


def cell_problems(
    file: str, column: str, lines: Sequence[int], causes: Mapping[int, str], has_options: bool = False
) -> list[str]:
    """One message for each distinct bad value of a column, at the first line that has it."""
    firsts: dict[str, int] = {}
    for index, cause in causes.items():
        firsts.setdefault(cause, index)
    return [
        f"{file}, line {lines[index]}, column {column!r}: {cause}{_advice(cause, has_options)}"
        for cause, index in islice(firsts.items(), MAX_PROBLEMS + 1)
    ]


def _advice(cause: str, has_options: bool) -> str:
    if cause.endswith("is not a number"):
        return "; if it marks a missing value, add it to `missing`" if has_options else ""
    if " could be " in cause:
        return '; set `decimal` to "." or ","' if has_options else "; write it with more or fewer decimals"
    return ""


def _label(cell: str) -> str:
    return name_key(cell).rstrip(":")
