"""Finding the wanted columns, and the time, among a record's fields."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from node_agent.data import times
from node_agent.data.tables.cells import Numbers, is_among, is_number, shown
from node_agent.data.tables.header import Header, name_key
from node_agent.data.tables.records import Fields
from node_agent.data.tables.stream import UNREADABLE, SkippedError

_UNSET_CLOCK = 978_307_200  # 2001; a clock that lost its battery starts in 1970 or 2000
_FIRST_COMPACT_DATE = 1_900_000_000  # 1900010100 would be a date and an hour
_AHEAD_S, _NEAR_S = 60, 600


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


class Stamps:
    """The time of each record: its own where that can be believed, or else when it arrived."""

    def __init__(self, time_column: str | Sequence[str] | None, day_first: bool | None) -> None:
        self.names = [time_column] if isinstance(time_column, str) else list(time_column or ())
        self._day_first, self._is_local = day_first, True
        self._finder = Finder(list(map(plain_path, self.names)))
        self._likely_keys = lru_cache(maxsize=32)(_time_keys)

    def keys(self, fields: tuple[str, ...]) -> list[str | None]:
        """The fields that hold the time. A line with no header calls its stamp `time`."""
        keys = self._finder.keys(fields)
        return keys if keys and None not in keys else self._likely_keys(fields)

    def may_be_among(self, fields: Sequence[str]) -> bool:
        return any(map(Header.of(fields).find, self.names)) or bool(_time_keys(tuple(fields)))

    def time_of(self, fields: Fields, received: float) -> float:
        """Raises `SkippedError` only if a `time_column` was named."""
        if not (keys := self.keys(tuple(fields))):
            return received
        text = " ".join(str(fields[key]) for key in keys if key)
        try:
            time = self._parse(text, received)
        except (ValueError, OverflowError, OSError) as error:
            if self.names and not text.replace(".", "").isdigit():  # a counter says nothing of real time
                raise SkippedError("unreadable time", f"{shown(text)} {error}") from None
            return received
        return time if _UNSET_CLOCK < time < received + _AHEAD_S else received

    def _parse(self, text: str, received: float) -> float:
        """A stamp that means `now` shows the order of day and month, and whether the zone is UTC."""
        if self._day_first is None:
            self._day_first = times.shows_day_first(text)
        with suppress(times.AmbiguousDateError):
            time = times.parse_time(text, self._day_first, self._is_local)
            if _NEAR_S < abs(time - received) < 15 * 3600:
                other = times.parse_time(text, self._day_first, not self._is_local)
                if abs(other - received) < _AHEAD_S:
                    self._is_local, time = not self._is_local, other
            return time
        for day_first in (True, False):
            if abs(times.parse_time(text, day_first) - received) < 86_400:
                self._day_first = day_first
        return times.parse_time(text, self._day_first, self._is_local)


def is_unix(number: float, now: float) -> bool:
    """Whether a stamp can only be Unix seconds that are to be believed."""
    return _UNSET_CLOCK < number < min(now + _AHEAD_S, _FIRST_COMPACT_DATE)


def _time_keys(fields: tuple[str, ...]) -> list[str | None]:
    keys: dict[str, str] = {}
    for field in fields:
        if times.is_time_name(name_key(field)):
            keys.setdefault(name_key(field), field)
    return [keys[key] for key in (["date", "time"] if {"date", "time"} <= keys.keys() else list(keys)[:1])]


def passes(fields: Fields, keys: Sequence[str | None], where: Mapping[str, object]) -> bool:
    """Whether a record is one that `where` keeps. One without such a column is the device's own."""
    return all(
        key is None or is_among(str(fields[key]), wanted)
        for key, wanted in zip(keys, where.values(), strict=True)
    )
