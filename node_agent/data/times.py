"""Times as people and loggers write them, turned into Unix seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

#: A plain number is a Unix time if it falls from 1989 to 2100, in seconds, or in ms, µs or ns.
EARLIEST, LATEST = 6e8, 4.1e9

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[ T_-]?(\d\d)(\d\d)?(\d\d)?)?(?:\.0+)?", re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_CLOCK = re.compile(
    r"(?:^|[ t_,:]+)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    rf" ?({'|'.join(_ZONE_HOURS)})? ?(?:([+-])(\d\d?):?(\d\d)?)?(?: utc)?(?= |$)"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_TIME_NAME = re.compile(
    r"_?(date|time|timestamp|datetime|date/time|ts|tst|createdat|lastchanged|lastupdated|zeit|datum)"
    r"(s|ms|utc|local)?([(\[,].*)?"
)


class AmbiguousDateError(ValueError):
    """A date such as 01/02/2024, whose day and month could be swapped."""


def parse_time(cell: str | float, day_first: bool | None = None, local: bool = False) -> float:
    """Unix seconds. A time with no zone is in UTC, or with `local` in this machine's zone."""
    text = str(cell).strip()
    zone = None if local else UTC
    if (moment := _iso(text) or compact_date(text)) is None:
        with suppress(ValueError):
            number = float(text.replace(",", "."))
            if per_second := unix_unit(number):
                return number / per_second
        moment = _date(text, day_first)
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def unix_unit(number: float) -> float | None:
    """How many of the number's units make a second, if it can be a Unix time."""
    return next((unit for unit in (1.0, 1e3, 1e6, 1e9) if EARLIEST <= number / unit <= LATEST), None)


def compact_date(text: str) -> datetime | None:
    """The date in digits such as 20140101 or 20140101000000, if they spell one."""
    if parts := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second = (int(part or 0) for part in parts.groups())
        with suppress(ValueError):
            if hour <= 24:
                return datetime(year, month, day, 0, minute, second) + timedelta(hours=hour)
    return None


def shows_day_first(text: str) -> bool | None:
    """Whether a date such as 13/02/2024 puts its day first, or None if it does not show."""
    parts = _YEAR_LAST.match(text)
    if not parts:
        return None
    if int(parts[3]) > 12:
        return False
    return True if int(parts[1]) > 12 or parts[2] == "." else None


def is_time_name(key: str) -> bool:
    """Whether a column's name, in lower case with no spaces, says that it holds a date or a time."""
    return bool(_TIME_NAME.fullmatch(key))


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO.match(text) else None
    except ValueError:
        return None


def _date(text: str, day_first: bool | None) -> datetime:
    lower = _WEEKDAY.sub("", text[:80].lower())
    clock = _CLOCK.search(lower)
    date = (lower[: clock.start()] + lower[clock.end() :] if clock else lower).strip(" ,")
    if clock and not date:
        raise ValueError("is a time of day with no date")
    try:
        midnight = compact_date(date) or datetime(*_calendar_day(date, day_first))
        return (midnight + _time_of_day(clock)).replace(tzinfo=_zone(clock)) if clock else midnight
    except AmbiguousDateError:
        raise
    except (ValueError, OverflowError):
        raise ValueError("is not a date or a time") from None


def _calendar_day(date: str, day_first: bool | None) -> tuple[int, int, int]:
    first, second, third = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", date))
    if len(first) == 4 and first.isdigit():
        return int(first), _month(second), int(third)
    if len(third) not in (2, 4):
        raise ValueError(date)
    year = int(third) if len(third) == 4 else 1969 + (int(third) - 69) % 100  # as strptime's %y
    if first.isalpha() or second.isalpha():
        day_first = second.isalpha()
    elif not _YEAR_LAST.fullmatch(date):
        raise ValueError(date)
    elif day_first is None:
        day_first = shows_day_first(date)
        if day_first is None and int(first) != int(second):
            raise AmbiguousDateError(
                "could have its day or its month first; set `day_first` to true or false"
            )
    return (year, _month(second), int(first)) if day_first else (year, _month(first), int(second))


def _month(word: str) -> int:
    return int(word) if word.isdigit() else _MONTHS.index(word[:3]) + 1


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute, second = int(clock[1]), int(clock[2]), float((clock[3] or "0").replace(",", "."))
    if hour > (12 if clock[4] else 24) or minute > 59 or second >= 61:
        raise ValueError(clock[0])
    if clock[4]:
        hour = hour % 12 + (12 if clock[4] == "p" else 0)
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _zone(clock: re.Match[str]) -> tzinfo | None:
    if clock[6]:
        offset = timedelta(hours=int(clock[7]), minutes=int(clock[8] or 0))
        return timezone(-offset if clock[6] == "-" else offset)
    return timezone(timedelta(hours=_ZONE_HOURS[clock[5]])) if clock[5] else None
