"""Finding the wanted columns among a record's fields."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from node_agent.data.tables.cells import Numbers, is_among, is_number, shown
from node_agent.data.tables.header import Header
from node_agent.data.tables.records import Fields
from node_agent.data.tables.stream import UNREADABLE, SkippedError


class MarkError(SkippedError):
    """A number that the decimal mark, as learnt so far, cannot read."""


def plain_path(path: str) -> str:
    """`a.b.0` for the JSON paths `$.a.b[0]` and `$['a']['b'][0]`."""
    if not path.startswith("$") and not re.search(r"\[\d+\]", path):
        return path
    return re.sub(r"\[['\"]?(.*?)['\"]?\]", r".\1", path.removeprefix("$")).lstrip(".")


def numbers_of(cells: Sequence[object], columns: Sequence[str], format: Numbers) -> tuple[float, ...]:
    """The cells as finite numbers. Raises `SkippedError`."""
    if format.mark != "." and (texts := [cell for cell in cells if isinstance(cell, str)]):
        format.learn([texts])
    values: list[float] = []
    try:
        for cell in cells:
            values.append(format.value(cell) if isinstance(cell, str) else _number(cell, format))
    except (ValueError, OverflowError, TypeError) as error:
        at = len(values)
        kind = MarkError if is_number(str(cells[at])) else SkippedError
        raise kind(UNREADABLE, f"column {columns[at]!r}: {shown(str(cells[at]))} {error}") from None
    if any(map(math.isnan, values)):
        raise SkippedError("missing value")
    return tuple(values)


def _number(cell: object, format: Numbers) -> float:
    if cell is None:
        return math.nan
    if not hasattr(cell, "__float__") or math.isinf(value := float(cell)):
        raise ValueError("is not a number")
    return math.nan if value in format.codes else value


class Finder:
    """Matches names to fields as a table's columns are matched, remembering the latest layouts."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.keys = lru_cache(maxsize=32)(self._keys)

    def _keys(self, fields: tuple[str, ...]) -> list[str | None]:
        """Each name's field, or None if it has none. Raises `SkippedError` if it has several."""
        header = Header.of(fields)
        found = [[fields[at] for at in header.find(name)] for name in self._names]
        for name, keys in zip(self._names, found, strict=True):
            if len(keys) > 1:
                raise SkippedError(
                    UNREADABLE, f"{name!r} could be {keys[0]!r} or {keys[1]!r}; name one in full"
                )
        return [keys[0] if keys else None for keys in found]


def passes(fields: Fields, keys: Sequence[str | None], where: Mapping[str, object]) -> bool:
    """Whether a record is one that `where` keeps. One without such a column is the device's own."""
    return all(
        key is None or is_among(str(fields[key]), wanted)
        for key, wanted in zip(keys, where.values(), strict=True)
    )
