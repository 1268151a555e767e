"""From a cell's text to a number.

One file has one decimal mark. `1,234` and `1.234` each have two readings, so they follow the mark
that the file's other numbers show, and are refused where nothing settles it.
"""

import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

ALWAYS_MISSING = ("", "NA", "NaN", "N/A", "#N/A", "<NA>", "null", "None", "-")
#: Home Assistant's states, and what C prints for a failed reading. An id may be spelled so.
NO_READING = ("unavailable", "unknown", "-nan")

_TYPOGRAPHY = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"}
)
_TRUTHS = {"true": 1.0, "false": 0.0}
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
_WHOLE = re.compile(r"\d{1,40}([.,]0+)?", re.ASCII)
_ORDINARY = re.compile(r"-?\d{1,20}(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)


class NotANumberError(ValueError):
    """A cell that is no number, however it is read."""


class AmbiguousNumberError(ValueError):
    """A cell whose value depends on the decimal mark."""


def is_number(cell: str) -> bool:
    return bool(_ORDINARY.fullmatch(cell) or _marks_that_fit(_plain(cell)))


def shown(cell: str) -> str:
    """A cell as a message quotes it."""
    cell = cell.strip()
    return repr(cell if len(cell) <= 40 else cell[:40] + "…")


def is_among(cell: str, wanted: object) -> bool:
    """Whether a cell is the value, or one of a list: in any case, as the same number, or by a pattern."""
    if isinstance(wanted, list | tuple):
        return any(is_among(cell, value) for value in wanted)
    cell, value = cell.strip().casefold(), str(wanted).strip().casefold()
    if _WHOLE.fullmatch(cell) and _WHOLE.fullmatch(value):
        return int(re.split("[.,]", cell)[0]) == int(re.split("[.,]", value)[0])
    return cell == value or fnmatchcase(cell, value.replace("[", "[[]"))


def _plain(cell: str) -> str:
    return cell.strip().translate(_TYPOGRAPHY)


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def _value(text: str, mark: str) -> float:
    return float(text.replace(_OTHER[mark], "").replace(" ", "").replace("'", "").replace(mark, "."))


class Numbers:
    """How one file writes its numbers: the markers of a missing value, and the decimal mark."""

    def __init__(self, missing: Sequence[object] = (), mark: str | None = None, delimiter: str = ",") -> None:
        self.markers = [str(marker).strip() for marker in (*ALWAYS_MISSING, *missing)]
        self.codes = [_value(m, _marks_that_fit(m)[0]) for m in map(_plain, self.markers) if is_number(m)]
        self.mark = mark
        self.is_declared = self._groups_thousands = mark is not None
        self._delimiter = delimiter
        self._commas_elsewhere = False
        self._folded = {marker.casefold() for marker in self.markers}

    def is_missing(self, cell: str) -> bool:
        return cell.strip().casefold() in self._folded

    def lacks_reading(self, cell: str) -> bool:
        return self.is_missing(cell) or cell.strip().casefold() in NO_READING

    def glance(self, cells: Iterable[str]) -> None:
        """Note decimal commas in columns that are not read. They put 1.234 in doubt, but settle nothing."""
        self._commas_elsewhere = any("," in cell and _marks_that_fit(_plain(cell)) == [","] for cell in cells)

    def learn(self, columns: Sequence[Sequence[str]], settle: bool = True) -> None:
        """Take the decimal mark from the first cell that has only one reading; `settle` allows a default."""
        for cells in columns:
            if self.mark is None:
                marked = (c for c in cells if ("." in c or "," in c) and not self.is_missing(c))
                fitting = map(_marks_that_fit, map(_plain, marked))
                self.mark = next((marks[0] for marks in fitting if len(marks) == 1), None)
            if self.mark and not self._groups_thousands:
                grouped = (_plain(cell) for cell in cells if _OTHER[self.mark] in cell)
                self._groups_thousands = any(_marks_that_fit(text) == [self.mark] for text in grouped)
        if settle and self.mark is None and self._points_are_decimal(columns):
            self.mark = "."

    def value(self, cell: str) -> float:
        """The cell's value, or NaN if it is missing. A `ValueError` says why it has none."""
        is_ordinary = (self.mark == "." or "." not in cell) and _ORDINARY.fullmatch(cell)
        value = float(cell) if is_ordinary else self._unusual(cell)
        return math.nan if value in self.codes else value

    def _points_are_decimal(self, columns: Sequence[Sequence[str]]) -> bool:
        """Whether to read 1.234 the usual way. Between semicolons, 987 above 1.013 is in real doubt."""
        pointed = [cells for cells in columns if "." in "".join(cells)]
        in_doubt = self._delimiter == ";" and any(c.strip().isdigit() for cells in pointed for c in cells)
        if in_doubt or self._commas_elsewhere:
            return False
        return any("." in c and is_number(c) for cells in pointed for c in cells)

    def _unusual(self, cell: str) -> float:
        if self.lacks_reading(cell):
            return math.nan
        text = _plain(cell)
        if text.casefold() in _TRUTHS:
            return _TRUTHS[text.casefold()]
        marks = _marks_that_fit(text)
        if not marks:
            raise NotANumberError("is not a number")
        if self.mark and self.mark not in marks:
            raise ValueError(f"is not a number with a decimal {_MARK_NAMES[self.mark]}, as the others are")
        written = "," if "," in text else "." if "." in text else None
        if len(marks) == 2 and written not in (None, self.mark) and not self._groups_thousands:
            low, high = sorted((_value(text, mark) for mark in marks), key=abs)
            raise AmbiguousNumberError(f"could be {low:g} or {high:g}")
        value = _value(text, self.mark or marks[0])
        if math.isinf(value):
            raise ValueError("is too large")
        return value
