"""When a record was taken."""

import re
from collections.abc import Sequence
from functools import lru_cache
from time import gmtime

from node_agent.data import times
from node_agent.data.sources.fields import Finder, plain_path
from node_agent.data.tables.cells import is_number, shown
from node_agent.data.tables.header import Header, name_key
from node_agent.data.tables.records import Fields
from node_agent.data.tables.stream import SkippedError

_UNSET_CLOCK = 978_307_200  # 2001; a clock that lost its battery starts in 1970 or 2000
_FIRST_COMPACT_DATE = 1_900_000_000  # 1900010100 would be a date and an hour
_AHEAD_S, _NEAR_S, _DAY_S = 60, 600, 86_400
_OTHER_NAME = re.compile(r"@timestamp|epoch|unixtime|receivedat|(data|payload)\.(time|timestamp|ts)")
_FILE_NAME_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[_T ](\d\d)-(\d\d)-(\d\d)")
_SYSLOG_TIME = re.compile(r"[A-Za-z]{3} +\d\d? \d\d:\d\d:\d\d(\.\d+)?")


class Stamps:
    """The time of each record: its own where that can be believed, or else when it arrived."""

    def __init__(self, time_column: str | Sequence[str] | None, day_first: bool | None) -> None:
        self.names = [time_column] if isinstance(time_column, str) else list(time_column or ())
        self.are_used = True  # False where readings count from their arrival, so that none needs a time
        self.is_backlog = False  # whether records may have been written long before they arrive
        self._day_first, self._is_declared, self._is_local = day_first, day_first is not None, True
        self._last_doubt: dict[bool, float] = {}  # the last ambiguous date, by `day_first`
        self._finder = Finder(list(map(plain_path, self.names)))
        self._likely_keys = lru_cache(maxsize=32)(_time_keys)

    def keys(self, fields: tuple[str, ...]) -> list[str | None]:
        """The fields that hold the time. A line with no header calls its stamp `time`."""
        keys = self._finder.keys(fields)
        return keys if keys and None not in keys else self._likely_keys(fields)

    def may_be_among(self, fields: Sequence[str]) -> bool:
        return any(map(Header.of(fields).find, self.names)) or bool(_time_keys(tuple(fields)))

    def time_of(self, fields: Fields, received: float) -> float:
        """Raises `SkippedError` for a time that cannot be read, if it was named or may be old."""
        if not (keys := self.keys(tuple(fields))):
            return received
        text = " ".join(str(fields[key]) for key in keys if key)
        try:
            time = self._parse(_spelled_out(text, received), received)
        except (ValueError, OverflowError, OSError) as error:
            is_ambiguous = isinstance(error, times.AmbiguousDateError)
            may_be_old = self.are_used and (self.is_backlog or is_ambiguous)
            if is_number(text) or not (self.names or may_be_old):  # a counter says nothing of real time
                return received
            hint = "" if is_ambiguous else "; `time_column` must name a date and time"
            raise SkippedError("unreadable time", f"{shown(text)} {error}{hint}") from None
        return time if _UNSET_CLOCK < time < received + _AHEAD_S else received

    def _parse(self, text: str, received: float) -> float:
        """A stamp that means `now` shows whether the zone is UTC."""
        if not self._is_declared and (day_first := times.shows_day_first(text)) is not None:
            self._day_first = day_first
        try:
            time = times.parse_time(text, self._day_first, self._is_local)
        except times.AmbiguousDateError:
            either = {order: times.parse_time(text, order, self._is_local) for order in (True, False)}
            if not any(_UNSET_CLOCK < time < received + _DAY_S for time in either.values()):
                return received
            self._day_first, self._last_doubt = self._order_of(either, received), either
            time = times.parse_time(text, self._day_first, self._is_local)
        if _NEAR_S < abs(time - received) < 15 * 3600:
            other = times.parse_time(text, self._day_first, not self._is_local)
            if abs(other - received) < _AHEAD_S:
                self._is_local, time = not self._is_local, other
        return time

    def _order_of(self, either: dict[bool, float], received: float) -> bool | None:
        """The only order that is not in the future, or that follows on from the last row, or means today."""
        for orders in (
            [order for order, time in either.items() if time < received + _DAY_S],
            [order for order, last in self._last_doubt.items() if 0 <= either[order] - last < _DAY_S / 2],
            [order for order, time in either.items() if abs(time - received) < _DAY_S],
        ):
            if len(orders) == 1:
                return orders[0]
        return None


def is_unix(number: float, now: float) -> bool:
    """Whether a stamp can only be Unix seconds that are to be believed."""
    return _UNSET_CLOCK < number < min(now + _AHEAD_S, _FIRST_COMPACT_DATE)


def _spelled_out(text: str, now: float) -> str:
    """Mends `2027-01-03_00-05-20`, and gives `Jan  3 00:05:20` the last year in which it has come."""
    if parts := _FILE_NAME_TIME.fullmatch(text):
        return "{} {}:{}:{}".format(*parts.groups())
    if not _SYSLOG_TIME.fullmatch(text):
        return text
    year = gmtime(now + _DAY_S).tm_year
    is_to_come = times.parse_time(f"{text} {year}") > now + _DAY_S
    return f"{text} {year - is_to_come}"


def _time_keys(fields: tuple[str, ...]) -> list[str | None]:
    keys: dict[str, str] = {}
    for field in fields:
        if times.is_time_name(name_key(field)):
            keys.setdefault(name_key(field), field)
    if not keys:
        return next(([field] for field in fields if _OTHER_NAME.fullmatch(name_key(field))), [])
    return [keys[key] for key in (["date", "time"] if {"date", "time"} <= keys.keys() else list(keys)[:1])]
