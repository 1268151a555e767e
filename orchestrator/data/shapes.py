"""Which columns of a readings file hold what, in a long table or a wide one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.files import MAX_COLUMNS
from node_agent.data.tables.header import (
    Header,
    choose_header,
    holds_names,
    is_pattern,
    listing,
    name_key,
    named_header,
    rows_under,
    sniffed_header,
    without_header,
    without_unit,
)
from node_agent.data.times import is_time_name
from node_agent.errors import InputError
from orchestrator.data import quantities
from orchestrator.data.cells import is_list
from orchestrator.data.ids import id_key
from orchestrator.data.sources import Source
from orchestrator.data.spec import TableSpec

_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")
#: Columns of a wide table that are no sensors: clocks, counters, and where the logger stands.
_BOOKKEEPING = re.compile(
    r"(epoch|index|idx|row|sample|step|reading|year|month|day|doy|hour|minute|second|unix(time)?|millis|uptime"
    r"|elapsed(time)?|entry|record|rec|seq|sequence|counter|packet|scan|frame|line|id|no|nr|#|unnamed:\d+"
    r"|latitude|longitude|lat|lon|elevation|status)(s|ms|utc|id|no|nr|num|number|nbr)?\.?"
)


def expand(names: Sequence[str | int]) -> list[str]:
    """The names, with each range such as "6..14" written out."""
    expanded: list[str] = []
    for name in map(str, names):
        ends = _RANGE.fullmatch(name)
        numbers = range(int(ends[1]), int(ends[2]) + 1) if ends else None
        if numbers is not None and not 0 < len(numbers) <= MAX_COLUMNS - len(expanded):
            raise InputError(
                f"problem: the range {name!r} must rise, and give at most {MAX_COLUMNS:,} columns"
            )
        expanded += map(str, numbers) if numbers else [name]
    return expanded


def long_header(source: Source, spec: TableSpec, wanted: Sequence[str]) -> Header:
    """The header of a table with one reading a row."""
    is_chosen = bool(spec.columns or spec.pivot)
    if source.header:
        header = source.header
    elif spec.column_names:
        header = _supplied_header(source, spec)
    elif is_chosen:
        header = choose_header(source.name, source.head, wanted, positional=False)
    else:
        header = sniffed_header(source.name, source.head)
    if not (source.header or spec.column_names or (header.in_file and not all(map(is_number, header.names)))):
        raise InputError(
            f"{source.name}: has no header; name its {len(header.names)} columns in `column_names`, "
            "or set `wide = true` if each is a sensor"
        )
    if not is_chosen:
        raise InputError(f"{source.name}: set `columns` to the ones to use, out of {listing(header.names)}")
    header.locate(source.name, matching(header, wanted))
    return header


def matching(header: Header, names: Sequence[str], but: Sequence[str] = ()) -> list[str]:
    """The names, with each pattern replaced by the columns that it matches, other than those in `but`."""
    taken = {at for name in (*but, *names) if not is_pattern(name) for at in header.find(name)}
    found: list[str] = []
    for name in names:
        matches = (
            [header.names[at] for at in header.find(name) if at not in taken] if is_pattern(name) else []
        )
        found += matches or [name]
    return list(dict.fromkeys(found))


def wide_header(source: Source, spec: TableSpec) -> Header:
    """The header of a table with a column for each sensor. Unnamed columns count from 1."""
    if source.header or spec.column_names:
        return source.header or _supplied_header(source, spec)
    wanted = [*expand(spec.columns), *spec.time_columns, *spec.where]
    if wanted and not all(map(is_number, wanted)) and (header := named_header(source.head, wanted)):
        return header
    first_row = sniffed_header(source.name, source.head)
    if _starts_with_names(source, first_row, spec):
        return first_row
    return without_header(first_row, [str(number + 1) for number in range(_width(source, first_row))])


def sensor_columns(source: Source, header: Header, spec: TableSpec) -> dict[str, int]:
    """Each sensor's column in a wide table: those in `columns`, or all but the times, counters and notes."""
    others = [*spec.time_columns, *spec.where]
    names = matching(header, expand(spec.columns), others) or _sensor_names(source, header, spec, others)
    if not names:
        raise InputError(f"{source.name}: no column holds numbers")
    return {header.names[at]: at for at in header.locate(source.name, names).values()}


def _sensor_names(source: Source, header: Header, spec: TableSpec, others: list[str]) -> list[str]:
    numbers, rows = Numbers(spec.missing), rows_under(header, source.head)
    rows = [row for row in rows if any(map(is_number, row))] or rows  # not the units
    taken = header.locate(source.name, others).values()
    samples = {
        at: [row[at] for row in rows if at < len(row) and not numbers.lacks_reading(row[at])]
        for at, name in enumerate(header.names)
        if name and at not in taken and not _is_bookkeeping(at, name)
    }
    sensors = {at: cells for at, cells in samples.items() if not _is_text(at, header.names[at], cells)}
    lists = [at for at, cells in sensors.items() if cells and all(map(is_list, cells))]
    if lists and not any("," in "".join(cells) for at, cells in sensors.items() if at not in lists):
        sensors = {at: cells for at, cells in sensors.items() if at not in lists} or sensors
    if not spec.column_names:
        _refuse_counters(source, header, sensors)
    names = [header.names[at] for at in sensors]
    if pair := quantities.two_named_in(names):
        raise InputError(
            f"{source.name}: columns {pair[0]!r} and {pair[1]!r} hold different quantities, "
            "and a wide table has one; list the sensors in `columns`"
        )
    return names


def _is_bookkeeping(at: int, name: str) -> bool:
    key = name_key(without_unit(name))
    return is_time_name(key) or bool(_BOOKKEEPING.fullmatch(key)) or (at == 0 and key == "t")


def _is_text(at: int, name: str, cells: list[str]) -> bool:
    """Whether a column of text is meant so. A sensor that only says `err` must not vanish unasked."""
    if not cells or (
        any(map(is_number, cells)) and not any(c.count(",") > 1 and not is_number(c) for c in cells)
    ):
        return False
    return at == 0 or len(set(cells)) > 1 or bool(re.search("note|comment|remark|date|time", name, re.I))


def _refuse_counters(source: Source, header: Header, sensors: dict[int, list[str]]) -> None:
    """One column that counts among others that do not is no sensor. Meters all count, and have numbers."""
    counting = [at for at, cells in sensors.items() if _counts(cells, is_first=at == 0)]
    for at in counting:
        if header.in_file and any(map(str.isdigit, header.names[at])):
            is_counter = at > 0 and len(counting) == 1 < len(sensors)
        else:
            is_counter = at == 0 or len(counting) < len(sensors)
        if is_counter:
            raise InputError(
                f"{source.name}: column {header.names[at]!r} counts up like a clock; "
                "list the sensors in `columns`"
            )


def _counts(cells: list[str], is_first: bool) -> bool:
    """Whether a column moves by one whole step nearly always. A first column need only rise evenly."""
    if len(cells) < 5 or not (is_first or cells[1].removesuffix(".0").isdigit()):
        return False
    try:
        steps = np.diff(list(map(Numbers(mark="," if "," in "".join(cells) else ".").value, cells)))
    except ValueError:
        return False
    step, are_whole = np.median(steps), (steps % 1 == 0).all()
    if is_first and (steps > 0).all():
        return bool(are_whole or np.allclose(steps, steps[0], rtol=0.05))
    return bool(are_whole and step and np.mean(np.isclose(steps, step, rtol=0.02)) >= 0.8)


def _starts_with_names(source: Source, first_row: Header, spec: TableSpec) -> bool:
    if spec.header is not None:
        return spec.header
    if holds_names(first_row, source.head) or is_time_name(name_key(first_row.names[0])):
        return True
    numbers, below = Numbers(spec.missing), [*rows_under(first_row, source.head), []][0]
    cells = [
        (cell, under)
        for cell, under in zip_longest(first_row.names, below, fillvalue="")
        if not numbers.is_missing(cell)
    ]
    has_label = any(cell[0].isalpha() and not under[:1].isalpha() for cell, under in cells)
    ids = [id_key(cell) for cell, _ in cells if is_number(cell)]
    could_be_ids = all(map(str.isdigit, ids)) and len(set(ids)) == len(ids)
    if has_label == could_be_ids or not (has_label or len(ids) == len(cells)):
        return has_label
    raise InputError(
        f"{source.name}, line {first_row.start}: could be the sensors' ids or their first readings; "
        "set `header` to true or false"
    )


def _width(source: Source, first_row: Header) -> int:
    return max(map(len, [first_row.names, *rows_under(first_row, source.head)]))


def _supplied_header(source: Source, spec: TableSpec) -> Header:
    names = expand(spec.column_names)
    first_row = sniffed_header(source.name, source.head, len(names))
    if (width := _width(source, first_row)) != len(names):
        raise InputError(f"{source.name}: has {width} columns, but `column_names` gives {len(names)}")
    looks_like_header = first_row.names == names or holds_names(first_row, source.head)
    has_header = looks_like_header if spec.header is None else spec.header
    return replace(first_row, names=names) if has_header else without_header(first_row, names)
