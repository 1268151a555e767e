"""The chosen columns of one file, and their meaning as numbers or labels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.cells import AmbiguousNumberError, NotANumberError, Numbers, shown
from node_agent.data.tables.files import MAX_PROBLEMS
from orchestrator.data.columns import Column, Labels

_LIST = re.compile(r"\d{1,3}(,\d{3}){2,}")
_FIXES = {
    NotANumberError: "; if it marks a missing value, add it to `missing`",
    AmbiguousNumberError: '; set `decimal` to "." or ","',
}


class Values(NamedTuple):
    numbers: Floats  # (columns, rows), NaN where missing or unreadable
    unreadable: Mask
    problems: list[str]  # one for each distinct unreadable cell, up to a limit
    is_ambiguous: bool  # whether a cell could be read if the decimal mark were known


@dataclass(frozen=True)
class FileColumns:
    file: str
    columns: Mapping[int, Column]  # by place in the header
    lines: Ints  # each row's line in the file
    format: Numbers
    skipped: Counter[str]
    is_typed: bool = False  # whether the format has its own way to leave a cell empty

    def lacks_id(self, text: str) -> bool:
        return not text or (not self.is_typed and self.format.is_missing(text))

    def only(self, rows: Mask) -> "FileColumns":
        return replace(
            self, columns={at: one[rows] for at, one in self.columns.items()}, lines=self.lines[rows]
        )

    def blanked(self, at: int, rows: Mask) -> "FileColumns":
        """With these rows' cells in one column emptied."""
        if isinstance(column := self.columns[at], Labels):
            column = Labels(np.where(rows, len(column.cells), column.codes), [*column.cells, ""])[:]
        else:
            column = np.where(rows, np.nan, column)
        return replace(self, columns={**self.columns, at: column})

    def labels(self, at: int) -> Labels:
        return Labels.of(self.columns[at])

    def values(self, places: Mapping[str, int], suffix: str = "", has_options: bool = True) -> Values:
        """The named columns as numbers. A cell may end with `suffix`. `has_options` allows advice on keys."""
        numbers, spelled = np.empty((len(places), len(self.lines))), {}
        for index, (name, at) in enumerate(places.items()):
            if isinstance(column := self.columns[at], Labels) or np.isinf(column).any():
                labels = Labels.of(column)
                spelled[index] = name, labels, [_number_or_text(cell, suffix) for cell in labels.cells]
            else:
                numbers[index] = column
        self.format.learn(
            [[cell for cell in cells if isinstance(cell, str)] for *_, cells in spelled.values()]
        )
        unreadable, problems, is_ambiguous = np.zeros(numbers.shape, bool), list[str](), False
        for index, (name, labels, cells) in spelled.items():
            values, errors = self._convert(cells)
            numbers[index], unreadable[index] = labels.each(values), np.isin(labels.codes, list(errors))
            is_ambiguous |= any(isinstance(error, AmbiguousNumberError) for error in errors.values())
            for code, error in list(errors.items())[: max(0, MAX_PROBLEMS + 1 - len(problems))]:
                fix = _FIXES.get(type(error), "") if has_options else ""
                problems.append(self.problem(name, labels, code, f"{error}{fix}"))
        if markers := self.format.codes:
            with np.errstate(over="ignore"):  # a file of 32-bit floats holds -999.9 only roughly
                numbers[np.isin(numbers, [*markers, *np.array(markers, np.float32)])] = np.nan
        return Values(numbers, unreadable, problems, is_ambiguous)

    def problem(self, column: str, labels: Labels, code: int, cause: object) -> str:
        """What is wrong with one of a column's distinct cells, and where it first stands."""
        line = self.lines[np.argmax(labels.codes == code)]
        return f"{self.file}, line {line}, column {column!r}: {shown(labels.texts[code])} {cause}"

    def _convert(self, cells: Sequence[str | float]) -> tuple[Floats, dict[int, ValueError]]:
        """The value of each distinct cell, and why each bad one has none."""
        values, errors = np.full(len(cells), np.nan), dict[int, ValueError]()
        for code, cell in enumerate(cells):
            try:
                values[code] = self.format.value(cell) if isinstance(cell, str) else cell
            except ValueError as error:
                errors[code] = error.with_traceback(None)
                with suppress(ValueError):
                    values[code] = float(cell) if np.isinf(float(cell)) else np.nan
        lists = [code for code, cell in enumerate(cells) if isinstance(cell, str) and is_list(cell)]
        if lists and not self.format.is_declared:
            others = np.abs(np.delete(values, lists))
            are_bytes = all(int(part) < 256 for code in lists for part in str(cells[code]).split(","))
            could_be_colours = are_bytes and values[lists].min() >= 1e8
            if not (others >= 1000).any() and (could_be_colours or np.isfinite(others).any()):
                errors |= dict.fromkeys(lists, AmbiguousNumberError("could be one number or a list"))
        return values, errors


def is_list(cell: str) -> bool:
    """Whether a cell such as 118,118,118 could be several numbers as well as one."""
    return "," in cell and bool(_LIST.fullmatch(cell.strip()))


def _number_or_text(cell: object, suffix: str) -> str | float:
    return cell if isinstance(cell, int | float) and abs(cell) < 1e308 else str(cell).removesuffix(suffix)
