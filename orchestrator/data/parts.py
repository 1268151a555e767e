"""Reading one file of readings: each row's node, time and values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.cells import Numbers, is_among
from node_agent.data.tables.files import refuse
from node_agent.data.tables.header import Header, is_pattern, name_key, rows_under, without_unit
from node_agent.data.times import is_time_name
from node_agent.errors import InputError
from orchestrator.common.limits import MAX_NODES
from orchestrator.data import quantities, shapes
from orchestrator.data.cells import FileColumns
from orchestrator.data.columns import Labels
from orchestrator.data.ids import id_key, one_spelling
from orchestrator.data.sources import Source
from orchestrator.data.spec import TableSpec
from orchestrator.data.times import TimeColumn, combined, is_clock

MAX_VALUES = 50_000_000


class Part(NamedTuple):
    """One file's rows. A wide table gives a row for each cell, sensor after sensor."""

    file: str
    lines: Ints  # of a wide table's first sensor
    owners: Ints  # each row's node, or -1
    values: Floats  # (columns, rows)
    unreadable: Mask
    time: TimeColumn | None  # without `time_column`, a column that only looks like one
    labels: dict[str, Labels]  # by name, columns that describe the values


class Reader:
    """Reads a scenario's files one by one, numbering the nodes as they appear."""

    def __init__(self, spec: TableSpec, extra: Sequence[str], keep_invalid: bool) -> None:
        self.spec, self.extra, self.keep_invalid = spec, list(extra), keep_invalid
        self.parts: list[Part] = []
        self.nodes: list[str] = []
        self.columns: list[str] = []  # as read from the files, the extra ones last
        self.unused: dict[str, None] = {}
        self.skipped: Counter[str] = Counter()
        self.seen: dict[str, dict[str, bool]] = {name: {} for name in spec.where}  # whether each text matched
        self._numbers: dict[str, int] = {}
        self._units: dict[int, tuple[str, str]] = {}
        self._spelled: dict[str, str] = {}  # the describing columns, as the first file names them
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size > MAX_VALUES or len(self.nodes) > MAX_NODES

    def header_of(self, source: Source) -> Header:
        if self.spec.wide:
            return shapes.wide_header(source, self.spec)
        return shapes.long_header(source, self.spec, [*self._value_names(), *self._key_names()])

    def read(self, source: Source, header: Header, file_id: str) -> None:
        spec, sample = self.spec, rows_under(header, source.head)
        keys = header.locate(source.name, self._key_names())
        numbers = shapes.sensor_columns(source, header, spec) if spec.wide else self._chosen(source, header)
        self._size += source.row_count * len(numbers)
        self._check_limits()
        labels = {} if spec.wide else self._describing(header, sample, numbers, keys)
        time = self._time_places(header, sample, keys, is_needed=bool(labels))
        places, texts = list(numbers.values()), [*keys.values(), *labels.values(), *time]
        format = Numbers(spec.missing, spec.decimal, header.delimiter)
        cells = self._where(source.read(header, places, texts, format), keys)
        if spec.pivot and spec.columns:
            cells = self._blank_other_quantities(cells, keys[spec.pivot.names], *numbers.values())
        values, unreadable, problems, is_ambiguous = cells.values(numbers)
        if spec.wide:
            values, unreadable = values.reshape(1, -1), unreadable.reshape(1, -1)
        if problems and (is_ambiguous or not self.keep_invalid or unreadable.mean(axis=1).max() > 0.5):
            refuse(problems)
        if spec.wide:
            self.unused |= {
                name: None for at, name in enumerate(header.names) if name and at not in cells.columns
            }
            owners = self._sensor_owners(cells, list(numbers))
        else:
            owners = self._owners(cells, keys[spec.node_column] if spec.node_column else None, file_id)
        self.skipped += cells.skipped
        times, described = (
            _time_column(cells, header, time),
            {n: cells.labels(at) for n, at in labels.items()},
        )
        self.parts.append(Part(cells.file, cells.lines, owners, values, unreadable, times, described))

    def _value_names(self) -> list[str]:
        return [self.spec.pivot.values] if self.spec.pivot else [*self.spec.columns, *self.extra]

    def _key_names(self) -> list[str]:
        spec = self.spec
        names = [spec.node_column, spec.pivot and spec.pivot.names, *spec.time_columns, *spec.where]
        return [name for name in names if name]

    def _chosen(self, source: Source, header: Header) -> dict[str, int]:
        """The columns of numbers. Where a pattern matches several, the first file decides which."""
        names = shapes.matching(header, self._value_names(), self._key_names())
        if self.columns and not len(self.columns) == len(names) == len(self._value_names()):
            names = self.columns
        chosen = header.locate(source.name, names)
        if self.spec.pivot and len(chosen) > 1:
            raise InputError(f"{source.name}: `pivot` takes its values from one column, not {len(chosen)}")
        if len(set(chosen.values())) < len(chosen):
            raise InputError(f"{source.name}: two of {', '.join(map(repr, chosen))} name the same column")
        self.columns = self.columns or names
        for index, (name, at) in enumerate(chosen.items()):
            self._check_unit(source.name, index, header.names[at])
            if name != self.columns[index]:
                self.columns[index] = without_unit(self.columns[index])
        return chosen

    def _check_unit(self, file: str, index: int, name: str) -> None:
        """`Temp*` must not match °C in one file and °F in another."""
        if unit := _unit(name):
            other_file, other = self._units.setdefault(index, (file, name))
            if _unit(other) != unit:
                raise InputError(f"{file}: column {name!r} has another unit than {other!r} in {other_file}")

    def _describing(
        self, header: Header, sample: list[list[str]], numbers: dict[str, int], keys: dict[str, int]
    ) -> dict[str, int]:
        spec = self.spec
        decided = {keys[name] for name in keys if not is_pattern(str(spec.where.get(name)))}
        places = set(quantities.describing_columns(header, sample, list(numbers))) - decided
        labels = {
            self._spelled.setdefault(name_key(header.names[at]), header.names[at]): at
            for at in sorted(places - set(numbers.values()))
        }
        return ({spec.pivot.names: keys[spec.pivot.names]} | labels) if spec.pivot else labels

    def _time_places(
        self, header: Header, sample: list[list[str]], keys: dict[str, int], is_needed: bool
    ) -> list[int]:
        """The columns of the time. A column of dates takes in the times of day beside it, and the reverse."""
        places = [keys[name] for name in self.spec.time_columns]
        if len(places) > 1 or not (places or is_needed):
            return places
        named = [at for at, name in enumerate(header.names) if is_time_name(name_key(name))]
        last = sample[-1] + [""] * len(header.names) if sample else None
        if not last or not (places := places or named[:1]):
            return places
        for at in set(named) & {places[0] - 1, places[0] + 1}:
            date, clock = sorted((places[0], at), key=lambda place: is_clock(last[place]))
            if is_clock(last[clock]) and ":" not in last[date].removesuffix(" 00:00:00"):
                return [date, clock]
        return places

    def _where(self, cells: FileColumns, keys: dict[str, int]) -> FileColumns:
        kept = np.ones(len(cells.lines), bool)
        for name, wanted in self.spec.where.items():
            labels = cells.labels(keys[name])
            matches = [is_among(text, wanted) for text in labels.texts]
            self.seen[name] |= dict(zip(labels.texts, matches, strict=True))
            kept &= labels.each(np.array(matches, bool))
        self.skipped["left out by `where`"] += len(kept) - int(kept.sum())
        return cells if kept.all() else cells.only(kept)

    def _blank_other_quantities(self, cells: FileColumns, names_at: int, values_at: int) -> FileColumns:
        """The value of a quantity that is not wanted, such as the weather, need not be a number."""
        names = cells.labels(names_at)
        header = Header.of(names.texts)
        wanted = [at for name in (*self.spec.columns, *self.extra) for at in header.find(name)]
        return cells.blanked(values_at, ~np.isin(names.codes, wanted))

    def _owners(self, cells: FileColumns, at: int | None, file_id: str) -> Ints:
        if at is None:
            return np.full(len(cells.lines), self._node(file_id))
        labels = cells.labels(at)
        ids = ["" if cells.lacks_id(text) else text for text in labels.texts]
        one_spelling(cells.file, [self.spec.rename.get(id, id) for id in ids])
        return labels.each(np.array([self._node(id) if id else -1 for id in ids], np.int32))

    def _sensor_owners(self, cells: FileColumns, sensors: list[str]) -> Ints:
        if len(set(one_spelling(cells.file, sensors).values())) < len(sensors):
            raise InputError(f"{cells.file}: two columns name the same sensor")
        return np.repeat(np.array(list(map(self._node, sensors)), np.int32), len(cells.lines))

    def _node(self, id: str) -> int:
        id = self.spec.rename.get(id, id)
        number = self._numbers.setdefault(id_key(id), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(id)
            self._check_limits()
        return number

    def _check_limits(self) -> None:
        if len(self.nodes) > MAX_NODES:
            raise InputError(
                f"{self.spec.data}: names over {MAX_NODES:,} nodes, the limit; check `node_column`"
            )
        if self._size > MAX_VALUES:
            raise InputError(f"{self.spec.data}: the columns hold over {MAX_VALUES:,} values, the limit")


def _time_column(cells: FileColumns, header: Header, places: list[int]) -> TimeColumn | None:
    if not places:
        return None
    labels = combined([cells.labels(at) for at in places])
    return TimeColumn(replace(cells, columns={}), header.names[places[0]], labels)


def _unit(name: str) -> str:
    """What follows a column's name, but for remarks such as a logger's serial number."""
    return re.sub(r"\([^()]*:[^()]*\)|[\W_]|deg", "", name_key(name.removeprefix(without_unit(name))))
