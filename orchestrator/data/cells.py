"""The chosen columns of one file, as pandas read them, and their meaning as numbers or labels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.cells import AmbiguousNumberError, NotANumberError, Numbers, shown
from node_agent.data.tables.files import MAX_PROBLEMS

_LIST = re.compile(r"\d{1,3}(,\d{3}){2,}")
_FIXES = {
    NotANumberError: "; if it marks a missing value, add it to `missing`",
    AmbiguousNumberError: '; set `decimal` to "." or ","',
}


@dataclass(frozen=True)
class Labels:
    """A column of text: its distinct cells without padding, and which of them each row holds."""

    codes: Ints
    texts: list[str]

    def each(self, of_text: object) -> np.ndarray:
        """Spread a list with an item for each text over the rows."""
        return np.asarray(of_text)[self.codes]

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    @classmethod
    def joined(cls, parts: "Sequence[Labels]") -> "Labels":
        """The parts' rows one after another, with each text once."""
        places: dict[str, int] = {}
        codes = [
            part.each([places.setdefault(text, len(places)) for text in part.texts] or [0]) for part in parts
        ]
        return cls(np.concatenate(codes) if len(codes) > 1 else codes[0], list(places))


@dataclass(frozen=True)
class Values:
    numbers: list[Floats]  # for each column; NaN where missing or unreadable
    unreadable: list[Mask]
    problems: list[str]  # one for each distinct unreadable cell, up to a limit
    is_ambiguous: bool  # whether a cell could be read if the decimal mark were known


@dataclass(frozen=True)
class Cells:
    file: str
    frame: pd.DataFrame  # its columns are called by their places in the header
    lines: Ints  # each row's line in the file
    format: Numbers
    skipped: Counter[str]
    is_typed: bool = False  # whether the format has its own way to leave a cell empty

    def lacks_id(self, text: str) -> bool:
        return not text or (not self.is_typed and self.format.is_missing(text))

    def only(self, rows: Mask) -> "Cells":
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def labels(self, at: int) -> Labels:
        codes, distinct = pd.factorize(self.frame[at])
        texts = [_as_text(cell) for cell in distinct.tolist()]
        if (codes < 0).any():
            return Labels(np.where(codes < 0, len(texts), codes), [*texts, ""])
        return Labels(codes, texts)

    def values(self, columns: Mapping[str, int], suffix: str = "", has_options: bool = True) -> Values:
        """The named columns as numbers. A cell may end with `suffix`. `has_options` allows advice on keys."""
        numbers, mixed = [self.frame[at].to_numpy() for at in columns.values()], {}
        for index, (at, column) in enumerate(zip(columns.values(), numbers, strict=True)):
            if column.dtype.kind not in "fiu" or np.isinf(column).any():
                mixed[index] = _distinct(self.frame[at], suffix, self.is_typed)
        self.format.learn([[cell for cell in cells if isinstance(cell, str)] for _, cells in mixed.values()])
        unreadable, problems, is_ambiguous = (
            [np.zeros(len(self.lines), bool)] * len(numbers),
            list[str](),
            False,
        )
        for index, (codes, cells) in mixed.items():
            values, errors = self._convert(cells)
            numbers[index], unreadable[index] = values[codes], np.isin(codes, list(errors))
            is_ambiguous |= any(isinstance(error, AmbiguousNumberError) for error in errors.values())
            for code, error in list(errors.items())[: max(0, MAX_PROBLEMS + 1 - len(problems))]:
                where = f"{self.file}, line {self.lines[np.argmax(codes == code)]}"
                fix = _FIXES.get(type(error), "") if has_options else ""
                problems.append(
                    f"{where}, column {list(columns)[index]!r}: {shown(str(cells[code]))} {error}{fix}"
                )
        return Values(list(map(self._without_markers, numbers)), unreadable, problems, is_ambiguous)

    def _without_markers(self, values: np.ndarray) -> Floats:
        """A file of 32-bit floats holds -999.9 only roughly."""
        values, markers = values.astype(float, copy=False), self.format.codes
        with np.errstate(over="ignore"):
            is_marker = np.isin(values, [*markers, *np.array(markers, np.float32)])
        return np.where(is_marker, np.nan, values) if is_marker.any() else values

    def _convert(self, cells: list[str | float]) -> tuple[Floats, dict[int, ValueError]]:
        """The value of each distinct cell, with NaN after the last, and why each bad one has none."""
        values, errors = np.full(len(cells) + 1, np.nan), dict[int, ValueError]()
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


def _distinct(column: pd.Series, suffix: str, is_typed: bool) -> tuple[Ints, list[str | float]]:
    """Each row's place among the distinct cells, or -1. Finite numbers stay so, and the rest become text."""
    codes, distinct = pd.factorize(column)
    numeric = (int, float, bool) if is_typed else (int, float)
    return codes, [
        float(cell) if type(cell) in numeric and abs(cell) < 1e308 else str(cell).removesuffix(suffix)
        for cell in distinct.tolist()
    ]


def _as_text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if type(cell) is float else str(cell).strip().replace("\r", "")
