"""A SCADA export as rows: long or wide, from a file or a DataFrame, and the tag map that goes with it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from node_agent.algorithms.grid.scans.checks import TOLERATED
from node_agent.algorithms.grid.scans.rows import (
    QUALITY_COLUMNS,
    QUALITY_SUFFIXES,
    TEXT_COLUMNS,
    TIME_COLUMNS,
    Categories,
    RawRows,
    stamp_columns,
    text_of,
)
from node_agent.arrays import Floats, Ints
from node_agent.data.tables.header import Header, choose_header, listing, name_key, named_header
from node_agent.errors import InputError
from orchestrator.data.memory import table_of
from orchestrator.data.sources import TypedSource
from orchestrator.data.tables import Table, read_table
from orchestrator.problems.grid.case import some

if TYPE_CHECKING:
    from orchestrator.data.formats import Source

#: What the table `measurements` adds to its input, so that it can be read back.
_OURS = (
    "row",
    "measurement",
    "area",
    "estimated",
    "residual",
    "normalised_residual",
    "rejected",
    "suspect",
    "critical",
)
_NUMERAL = re.compile(r"[-+(]?\d[^#]*$")
_MAP_KEYS = ("tag", "kind", "bus")
_MAP_COLUMNS = ("to_bus", "circuit", "sigma", "unit", "element", "pseudo")


class Export(NamedTuple):
    file: str
    lines: Ints  # of each row
    raw: RawRows
    label: Categories  # the `snapshot` column
    time: Floats  # seconds; NaN where there is none
    stamp: Categories  # the time as it was spelt
    ignored: Sequence[str] = ()  # columns
    place: str = "line"  # what `lines` count


def read_tag_map(path: Path) -> dict[str, dict[str, str]]:
    return _tag_map(read_table(path, _MAP_KEYS, _MAP_COLUMNS))


def frame_tag_map(frame: object) -> dict[str, dict[str, str]]:
    source = TypedSource("the tag map", table_of(frame)[0])
    assert source.header is not None
    return _tag_map(Table(source, source.header, source.header.locate(source.name, _MAP_KEYS, _MAP_COLUMNS)))


def _tag_map(table: Table) -> dict[str, dict[str, str]]:
    cells = {name: table.texts(name) for name in ("kind", "bus", *_MAP_COLUMNS) if name in table}
    cells["sigma"] = [text_of(sigma) for sigma in table.numbers("sigma").tolist()]
    tags = table.texts("tag")
    if not any(tags):
        raise InputError(f"{table.file}, column 'tag': it lists no tag")
    if twice := [
        tag for tag, count in zip(*np.unique(tags, return_counts=True), strict=True) if tag and count > 1
    ]:
        raise InputError(f"{table.file}, column 'tag': {some(twice)} is listed more than once")
    return {
        tag: {name: column[at] for name, column in cells.items() if column[at]}
        for at, tag in enumerate(tags)
        if tag
    }


def read_export(path: Path, tags: Sequence[str], day_first: bool | None) -> Export:
    """With a tag map, a table that has no `value` column is wide."""
    from orchestrator.data.formats import open_table

    required = ["tag", "value"] if tags else ["kind", "bus", "value", "sigma"]

    def find(source: "Source") -> Header:
        wide = (
            named_header(source.head, [name]) for name in ("value", *TIME_COLUMNS, "snapshot", *tags[:50])
        )
        header = source.header or (tags and next(filter(None, wide), None))
        header = header or choose_header(source.name, source.head, required, positional=False)
        if not tags or header.find("value"):
            header.locate(source.name, required)
        return header

    source, header = open_table(path, find)
    known = header.locate(source.name, [], ["snapshot"])
    known |= {name: at[0] for name in TIME_COLUMNS if (at := header.find(name))}
    if flags := next(filter(None, map(header.find, QUALITY_COLUMNS)), None):
        known["quality"] = flags[0]
    if tags and not header.find("value"):
        return _wide(source, header, known, tags, day_first)
    known |= header.locate(
        source.name,
        required,
        [name for name in (*TEXT_COLUMNS, "sigma") if name not in (*required, "quality")],
    )
    table = Table(source, header, known)
    texts = {name: Categories.of(table.texts(name)) for name in TEXT_COLUMNS if name in table}
    value, sigma = (_readings(table, name) for name in ("value", "sigma"))
    raw = RawRows(texts, value, sigma, _Spelling(table))
    ignored = [
        name
        for at, name in enumerate(header.names)
        if name and at not in known.values() and name not in _OURS
    ]
    return Export(table.file, np.array(table.lines, np.int64), raw, *_when(table, day_first), ignored)


def _readings(table: Table, column: str) -> Floats:
    """Text is a dead meter's. But many cells that look like numbers and are none are the table's fault."""
    numbers = table.numbers(column, lenient=True)
    if np.isnan(numbers).sum() > TOLERATED * len(numbers):
        unread = np.array(table.texts(column), object)[np.isnan(numbers)]
        if sum(bool(_NUMERAL.match(cell)) for cell in unread) > TOLERATED * len(numbers):
            return table.numbers(column)
    return numbers


class _Spelling:
    def __init__(self, table: Table) -> None:
        self._table, self._cells = table, dict[str, list[str]]()

    def __call__(self, column: str, row: int) -> str:
        if column not in self._cells:
            self._cells[column] = self._table.texts(column)
        return self._cells[column][row]


def _when(table: Table, day_first: bool | None) -> tuple[Categories, Floats, Categories]:
    firsts = {name: next(filter(None, table.texts(name)), "") for name in TIME_COLUMNS if name in table}
    if parts := stamp_columns({name: cell for name, cell in firsts.items() if cell}):
        table.join_times("timestamp", parts)
    return (
        Categories.of(table.texts("snapshot")),
        table.times("timestamp", day_first),
        Categories.of(table.texts("timestamp")),
    )


def _wide(
    source: "Source", header: Header, known: dict[str, int], tags: Sequence[str], day_first: bool | None
) -> Export:
    """A column for each tag, and perhaps one for its quality. Each cell counts as a row, line by line."""
    places = {name_key(name): at for at, name in enumerate(header.names)} | {
        name: at for at, name in enumerate(header.names)
    }
    found = {tag: at for tag in tags if (at := places.get(tag, places.get(name_key(tag)))) is not None}
    if not found:
        raise InputError(
            f"{source.name}: no column is called `value` or named as a tag; it has {listing(header.names)}"
        )
    found = dict(sorted(found.items(), key=lambda pair: pair[1]))
    flags = {tag + suffix: tag for tag in found for suffix in QUALITY_SUFFIXES}
    flagged = {flags[name]: places[name_key(name)] for name in flags if name_key(name) in places}
    known = {role: at for role, at in known.items() if at not in (*found.values(), *flagged.values())}
    columns = (
        known
        | {f"value of {tag}": at for tag, at in found.items()}
        | {f"quality of {tag}": at for tag, at in flagged.items()}
    )
    table, names = Table(source, header, columns), list(found)
    count, spelling = len(names), _Spelling(table)
    value = np.column_stack([_readings(table, f"value of {tag}") for tag in names]).ravel()
    texts = {"tag": Categories(np.tile(np.arange(count), len(table)), names)}
    if flagged or "quality" in table:
        by_tag = [table.texts(f"quality of {tag}" if tag in flagged else "quality") for tag in names]
        texts["quality"] = Categories.of(flag for line in zip(*by_tag, strict=True) for flag in line)
    raw = RawRows(
        texts,
        value,
        np.full(len(value), np.nan),
        lambda column, row: spelling(f"{column} of {names[row % count]}", row // count),
    )
    label, time, stamp = _when(table, day_first)
    if not any(label.names) and "timestamp" not in table:
        label = Categories(np.arange(len(table)), [str(line + 1) for line in range(len(table))])
    label, stamp = (Categories(each.codes.repeat(count), each.names) for each in (label, stamp))
    ignored = [name for at, name in enumerate(header.names) if name and at not in columns.values()]
    return Export(table.file, np.repeat(table.lines, count), raw, label, time.repeat(count), stamp, ignored)


def rows_export(name: str, raw: RawRows) -> Export:
    """Rows of one scan that are in no file of their own."""
    blank = Categories(np.zeros(len(raw.value), np.int64), [""])
    place, lines = (
        ("measurement", np.array(raw.labels)) if raw.labels else ("row", 1 + np.arange(len(raw.value)))
    )
    return Export(name, lines, raw, blank, np.full(len(raw.value), np.nan), blank, place=place)
