"""Which columns of a readings file hold what, in a long table or a wide one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.files import Source
from node_agent.data.tables.header import (
    Header,
    choose_header,
    holds_names,
    name_key,
    named_header,
    rows_under,
    sniffed_header,
    without_header,
)
from node_agent.errors import InputError
from orchestrator.data.spec import TableSpec
from orchestrator.data.tables import id_key

MAX_COLUMNS = 100_000

_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")
_CLOCK = re.compile(
    r"(date|time|timestamp|datetime|epoch|index|row|sample|step|reading|year|month|day|hour|minute|second"
    r"|zeit|datum|unnamed:\d+)(s|ms|utc|id|no)?([(\[].*)?"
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


def markers(spec: TableSpec) -> list[str]:
    return [str(marker) for marker in spec.missing]


def long_header(source: Source, spec: TableSpec, wanted: Sequence[str]) -> Header:
    """The header of a table with one reading a row."""
    if spec.column_names:
        header = _supplied_header(source, spec)
    elif spec.columns:
        header = choose_header(source.name, source.head, wanted, positional=False)
    else:
        header = sniffed_header(source.name, source.head)
    if not (spec.column_names or (header.in_file and not all(map(is_number, header.names)))):
        raise InputError(
            f"{source.name}: has no header; name its {len(header.names)} columns in `column_names`, "
            "or set `wide = true` if each is a sensor"
        )
    if not spec.columns:
        raise InputError(f"{source.name}: set `columns` to the ones to use, out of {header.listing()}")
    header.locate(source.name, wanted)
    return header


def wide_header(source: Source, spec: TableSpec) -> Header:
    """The header of a table with a column for each sensor. Unnamed columns count from 1."""
    if spec.column_names:
        return _supplied_header(source, spec)
    wanted = expand(spec.columns)
    if wanted and not all(map(is_number, wanted)) and (header := named_header(source.head, wanted)):
        return header
    first_row = sniffed_header(source.name, source.head)
    if _starts_with_names(source, first_row, spec):
        return first_row
    return without_header(first_row, [str(number + 1) for number in range(_width(source, first_row))])


def sensor_columns(source: Source, header: Header, spec: TableSpec) -> dict[str, int]:
    """Each sensor's column in a wide table: those in `columns`, or all but the times and notes."""
    names = expand(spec.columns) or _sensor_names(source, header, spec)
    if not names:
        raise InputError(f"{source.name}: no column holds numbers")
    return {header.names[at]: at for at in header.locate(source.name, names).values()}


def _sensor_names(source: Source, header: Header, spec: TableSpec) -> list[str]:
    numbers, rows = Numbers(markers(spec)), rows_under(header, source.head)
    names = []
    for at, name in enumerate(header.names):
        cells = [row[at] for row in rows if at < len(row) and not numbers.is_missing(row[at])]
        is_text = bool(cells) and not any(map(is_number, cells)) and _is_label(at, name, cells)
        is_clock = _CLOCK.fullmatch(name_key(name)) or (
            at == 0 and re.fullmatch(r"ts?([(\[].*)?", name_key(name))
        )
        if not name or is_text or is_clock:
            continue
        is_named_sensor = header.in_file and any(map(str.isdigit, name))
        if at == 0 and not (spec.column_names or is_named_sensor) and _counts_up(cells):
            raise InputError(
                f"{source.name}: column {name!r} counts up like a clock; list the sensors in `columns`"
            )
        names.append(name)
    return names


def _is_label(at: int, name: str, cells: list[str]) -> bool:
    """Whether a column of text is meant so. A sensor that only says `err` must not vanish unasked."""
    return at == 0 or len(set(cells)) > 1 or bool(re.search("note|comment|remark|date|time", name, re.I))


def _counts_up(cells: list[str]) -> bool:
    """Whether a column rises in whole or equal steps."""
    values, causes = Numbers(mark="," if "," in "".join(cells) else ".").convert(cells)
    steps = np.diff(values)
    if causes or len(steps) < 4 or not (steps > 0).all():
        return False
    return bool((steps % 1 == 0).all() or np.allclose(steps, steps[0], rtol=0.05))


def _starts_with_names(source: Source, first_row: Header, spec: TableSpec) -> bool:
    if spec.header is not None:
        return spec.header
    if holds_names(first_row, source.head):
        return True
    numbers, below = Numbers(markers(spec)), [*rows_under(first_row, source.head), []][0]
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
