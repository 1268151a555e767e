"""From a cell's text to a number.

One file has one decimal mark. `1,234` and `1.234` each have two readings, so they follow the mark
that the file's other numbers show, and are refused where nothing settles it.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from node_agent.arrays import Floats

ALWAYS_MISSING = ("", "NA", "NaN", "N/A", "#N/A", "<NA>", "null", "None", "-")

_TYPOGRAPHY = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"}
)
_OTHER = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[ '{other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}


def is_number(cell: str) -> bool:
    return bool(_marks_that_fit(_plain(cell)))


def shown(cell: str) -> str:
    """A cell as a message quotes it."""
    cell = cell.strip()
    return repr(cell if len(cell) <= 40 else cell[:40] + "…")


def _plain(cell: str) -> str:
    return cell.strip().translate(_TYPOGRAPHY)


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def _value(text: str, mark: str) -> float:
    return float(text.replace(_OTHER[mark], "").replace(" ", "").replace("'", "").replace(mark, "."))


class Numbers:
    """How one file writes its numbers: the markers of a missing value, and the decimal mark."""

    def __init__(self, missing: Sequence[str] = (), mark: str | None = None, delimiter: str = ",") -> None:
        markers = [marker.strip() for marker in (*ALWAYS_MISSING, *missing)]
        self.mark = mark
        self._groups_thousands = mark is not None
        self._delimiter = delimiter
        self._commas_elsewhere = False
        self._markers = {marker.casefold() for marker in markers}
        self.words = [marker for marker in markers if marker[:1].isalpha() and marker != "NaN"]
        self._as_nan = dict.fromkeys(markers, "nan")
        self._sentinels = [_value(m, _marks_that_fit(m)[0]) for m in map(_plain, markers) if is_number(m)]

    def is_missing(self, cell: str) -> bool:
        return cell.strip().casefold() in self._markers

    def glance(self, cells: Iterable[str]) -> None:
        """Note decimal commas in columns that are not read. They put 1.234 in doubt, but settle nothing."""
        self._commas_elsewhere = any("," in cell and _marks_that_fit(_plain(cell)) == [","] for cell in cells)

    def learn(self, columns: Sequence[Sequence[str]], settle: bool = True) -> None:
        """Take the decimal mark from the first cell that has only one reading; `settle` allows a default."""
        for cells in columns:
            joined = "".join(cells)
            marks = [mark for mark in ".," if mark in joined]
            if marks and self.mark is None:
                self._learn_mark(cells)
            if self.mark and not self._groups_thousands and (other := _OTHER[self.mark]) in marks:
                grouped = (_plain(cell) for cell in cells if other in cell)
                self._groups_thousands = any(_marks_that_fit(text) == [self.mark] for text in grouped)
        if settle and self.mark is None and self._points_are_decimal(columns):
            self.mark = "."

    def convert(self, cells: Sequence[str]) -> tuple[Floats, dict[int, str]]:
        """The cells' values, NaN where missing, and why the cell at each bad index is not a number."""
        with suppress(ValueError):
            return self._convert_plain(cells), {}
        values: dict[str, float] = {}
        causes: dict[str, str] = {}
        for cell in set(cells):
            try:
                values[cell] = self._convert_cell(cell)
            except ValueError as error:
                values[cell], causes[cell] = math.nan, f"{shown(cell)} {error}"
        column = np.fromiter(map(values.__getitem__, cells), float, len(cells))
        return self.masked(column), {i: causes[cell] for i, cell in enumerate(cells) if cell in causes}

    def masked(self, values: Floats) -> Floats:
        """The values, with NaN for numeric markers such as -999 however they were spelled."""
        return np.where(np.isin(values, self._sentinels), np.nan, values) if self._sentinels else values

    def _learn_mark(self, cells: Sequence[str]) -> None:
        for cell in cells:
            if ("." in cell or "," in cell) and not self.is_missing(cell):
                marks = _marks_that_fit(_plain(cell))
                if len(marks) == 1:
                    self.mark = marks[0]
                    return

    def _points_are_decimal(self, columns: Sequence[Sequence[str]]) -> bool:
        """Whether to read 1.234 the usual way. Between semicolons, 987 above 1.013 is in real doubt."""
        pointed = [cells for cells in columns if "." in "".join(cells)]
        in_doubt = self._delimiter == ";" and any(c.strip().isdigit() for cells in pointed for c in cells)
        if in_doubt or self._commas_elsewhere:
            return False
        return any("." in c and is_number(c) for cells in pointed for c in cells)

    def _convert_plain(self, cells: Sequence[str]) -> Floats:
        joined = "".join(cells)
        if "_" in joined or (self.mark != "." and "." in joined):
            raise ValueError
        texts = map(self._as_nan.get, cells, cells)
        if self.mark == ",":
            texts = (text.replace(",", ".") for text in texts)  # type: ignore[assignment]
        values = np.fromiter(map(float, texts), float, len(cells))
        if np.isinf(values).any():
            raise ValueError
        return self.masked(values)

    def _convert_cell(self, cell: str) -> float:
        if self.is_missing(cell):
            return math.nan
        text = _plain(cell)
        marks = _marks_that_fit(text)
        if not marks:
            raise ValueError("is not a number")
        if self.mark and self.mark not in marks:
            raise ValueError(f"is not a number with a decimal {_MARK_NAMES[self.mark]}, as the others are")
        written = "," if "," in text else "." if "." in text else None
        if len(marks) == 2 and written not in (None, self.mark) and not self._groups_thousands:
            low, high = sorted((_value(text, mark) for mark in marks), key=abs)
            raise ValueError(f"could be {low:g} or {high:g}")
        value = _value(text, self.mark or marks[0])
        if math.isinf(value):
            raise ValueError("is too large")
        return value
