"""Columns of times. What one cell leaves open, such as the order of day and month, the others settle."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from node_agent.arrays import Floats
from node_agent.data import times
from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.files import MAX_PROBLEMS, refuse
from node_agent.errors import InputError
from orchestrator.data.cells import FileColumns
from orchestrator.data.columns import Labels

_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.,]+)? ?([AaPp][Mm])?")
_SPREADSHEET_1970 = 25_569  # a spreadsheet counts dates in days
_MANY = 500
_HALF_A_DAY_S = 12 * 3600


@dataclass(frozen=True)
class TimeColumn:
    cells: FileColumns
    name: str
    labels: Labels

    def problem(self, code: int, cause: object) -> str:
        return self.cells.problem(self.name, self.labels, code, cause)


def is_clock(text: str) -> bool:
    """Whether a cell is a time of day with no date."""
    return bool(_CLOCK.fullmatch(text))


def combined(parts: Sequence[Labels]) -> Labels:
    """One column out of a date and a time, or out of a year, a month, a day, an hour and so on."""
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        _, rows, codes = np.unique(codes * np.int64(len(part.texts)) + part.codes, True, True)
    columns = [[part.texts[code] for code in part.codes[rows]] for part in parts]
    if len(parts) == 2 and columns[0] and is_clock(columns[0][0]):
        columns.reverse()
    elif len(parts) == 2:
        columns[1] = _with_colons(columns[1])
    return Labels(codes, [_stamp(cells) if all(cells) else "" for cells in zip(*columns, strict=True)])


def read_times(
    columns: Sequence[TimeColumn], day_first: bool | None, lenient: bool = False
) -> tuple[list[Floats], bool]:
    """For each file, the seconds of its distinct times, or NaN; and whether they are a counter's values.

    With `lenient`, a few unreadable times give NaN too.
    """
    orders = [_orders(column) if day_first is None else {day_first} for column in columns]
    seconds, counters = [], {}
    for column, own in zip(columns, orders, strict=True):
        shown_orders = own or set().union(*orders)
        values, is_counter = _seconds(column, min(shown_orders) if len(shown_orders) == 1 else None, lenient)
        seconds.append(values)
        if np.isfinite(values).any():
            counters[is_counter] = column
    if len(counters) > 1:
        counted, dated = counters[True], counters[False]
        raise InputError(f"{counted.cells.file}: {counted.name!r} counts, but {dated.cells.file} has dates")
    return seconds, True in counters


def _orders(column: TimeColumn) -> set[bool]:
    dates = {text[:11] for text in column.labels.texts if text[4:5] != "-"}
    orders = {order for date in dates if (order := times.shows_day_first(date)) is not None}
    if len(orders) > 1:
        raise InputError(
            f"{column.cells.file}, column {column.name!r}: some dates have the day first and some the month"
        )
    return orders


def _seconds(column: TimeColumn, day_first: bool | None, lenient: bool) -> tuple[Floats, bool]:
    texts, format = column.labels.texts, column.cells.format
    sample = [text for text in texts[:: len(texts) // 50 + 1] if not format.is_missing(text)]
    are_numbers = 2 * sum(map(is_number, sample)) > len(sample) and not _are_compact_dates(sample)
    are_clocks = bool(sample) and all(map(is_clock, sample))
    values = _at_once(texts, are_numbers, day_first)
    problems = []
    numbers = Numbers(mark=format.mark or ("," if any("," in text for text in sample) else "."))
    for code in np.flatnonzero(~np.isfinite(values)).tolist():
        text, values[code] = texts[code], np.nan
        try:
            if are_numbers:
                values[code] = numbers.value(text)
            elif not format.is_missing(text):
                values[code] = times.parse_time(f"1970-01-01 {text}" if are_clocks else text, day_first)
        except times.AmbiguousDateError as error:
            raise InputError(column.problem(code, error)) from None
        except ValueError as error:
            problems.append((code, str(error)))
    if not lenient or 2 * len(problems) > len(texts):
        refuse([column.problem(*problem) for problem in problems[: MAX_PROBLEMS + 1]])
    if are_clocks and (np.diff(column.labels.each(values)) < -_HALF_A_DAY_S).any():
        raise InputError(
            column.problem(0, "has no date, and the times pass midnight; name a date column too")
        )
    if are_numbers and _are_spreadsheet_days(column.name, values[np.isfinite(values)]):
        return ((values - _SPREADSHEET_1970) * 86_400).round(3), False
    unit = times.unix_unit(float(np.nanmedian(values))) if are_numbers else 1.0
    return values / (unit or 1.0), unit is None


def _at_once(texts: list[str], are_numbers: bool, day_first: bool | None) -> Floats:
    """What can be read in one call: numbers, or many dates that are written alike. The rest are NaN."""
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        if are_numbers:
            return np.array(texts, float)
        is_year_first = len(texts) >= _MANY and texts[0][:4].isdigit()
        if is_year_first or (len(texts) >= _MANY and day_first is not None):
            import pandas as pd

            form = pd.tseries.api.guess_datetime_format(
                texts[0], dayfirst=bool(day_first) and not is_year_first
            )
            stamps = pd.to_datetime(texts, format=form or "ISO8601", utc=True, errors="coerce").as_unit("us")
            values = np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)
            checked = np.flatnonzero(stamps.notna())[:: len(texts) // 50]
            if all(abs(times.parse_time(texts[at], day_first) - values[at]) < 1e-5 for at in checked):
                return values
    return np.full(len(texts), np.nan)


def _are_spreadsheet_days(name: str, values: Floats) -> bool:
    """The years 1982 to 2091, under a name that says so, or with long fractions that make whole seconds."""
    seconds, has_long_fractions = values * 86_400, (abs(values - values.round(4)) > 1e-7).any()
    are_times = has_long_fractions and (abs(seconds - seconds.round()) < 0.01).all()
    return bool(("dat" in name.lower() or are_times) and ((values > 30_000) & (values < 70_000)).all())


def _are_compact_dates(sample: list[str]) -> bool:
    return 10 * sum(times.compact_date(text) is not None for text in sample) >= 9 * len(sample)


def _with_colons(clocks: list[str]) -> list[str]:
    """Times of day written as 7, 700, 070000 or 07.00.00, as 07:00 or 07:00:00."""
    if not all(clock.isdecimal() for clock in clocks if clock):
        return [re.sub(r"^(\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3", clock) for clock in clocks]
    width = -(-max(map(len, clocks), default=0) // 2) * 2
    digits = [clock.zfill(width).ljust(4, "0") if clock else "" for clock in clocks]
    return [":".join(re.findall("..", clock)) for clock in digits]


def _stamp(cells: Sequence[str]) -> str:
    if len(cells) == 2:
        return f"{cells[0].removesuffix(' 00:00:00')} {cells[1]}"  # a workbook's date has a midnight
    year, month, day, *clock = (cell.removesuffix(".0").zfill(2) for cell in cells)
    if len(clock) == 1 and ":" not in clock[0]:
        clock.append("00")
    return f"{year}-{month}-{day} {':'.join(clock)}".strip()
