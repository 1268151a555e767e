"""All the files' rows together: checked for their meaning, put in order and dealt to the nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.cells import is_among
from node_agent.data.tables.files import MAX_PROBLEMS, refuse
from node_agent.data.tables.header import Header, is_pattern
from node_agent.errors import InputError
from orchestrator.data import quantities, sentinels, shapes
from orchestrator.data.cells import Labels
from orchestrator.data.ids import lookalikes, natural
from orchestrator.data.parts import MAX_VALUES, Part, Reader
from orchestrator.data.spec import Pivot, Readings
from orchestrator.data.times import read_times


@dataclass
class _Rows:
    owners: Ints
    values: Floats  # (rows, columns), column after column in memory
    invalid: Mask
    times: Floats | None
    spelling_of: Ints | None

    def keep(self, rows: Ints) -> None:
        self.owners = self.owners[rows]
        self.values = self.values.T.take(rows, axis=1).T
        self.invalid = self.invalid[rows] if self.invalid.any() else np.zeros(self.values.shape, bool, "F")
        self.times = None if self.times is None else self.times[rows]
        self.spelling_of = None if self.spelling_of is None else self.spelling_of[rows]


def readings_of(reader: Reader) -> Readings:
    _check_where(reader)
    _check_ids(reader)
    return _Pile(reader).readings()


class _Pile:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._spec, self._skipped = reader, reader.spec, reader.skipped
        self._columns = ["value"] if reader.spec.wide else reader.columns
        self._spellings: Sequence[str] = ()
        self._is_counter = False
        parts = reader.parts
        arrays = zip(*((part.owners, part.values, part.unreadable) for part in parts), strict=True)
        owners, values, unreadable = (np.concatenate(each) if len(parts) > 1 else each[0] for each in arrays)
        self._rows = _Rows(owners, values, unreadable, None, None)

    def readings(self) -> Readings:
        spec, rows, nodes = self._spec, self._rows, self._reader.nodes
        self._read_times()
        if spec.pivot:
            self._pivot(spec.pivot)
        elif not spec.wide:
            self._check_quantities()
        rows.keep(self._usable())
        self._mark_invalid()
        is_valid = ~rows.invalid.any(axis=1)
        if not is_valid.any():
            why = ", ".join(f"{count:,} skipped ({reason})" for reason, count in (+self._skipped).items())
            raise InputError(f"{spec.data}: no usable rows{': ' if why else ''}{why}")
        listed = sorted(range(len(nodes)), key=lambda number: natural(nodes[number]))
        ends = self._ends()

        def dealt(array: np.ndarray) -> list[np.ndarray]:
            shares = np.split(np.ascontiguousarray(array), ends[:-1])
            return [shares[number] for number in listed]

        valid = rows.values if is_valid.all() else np.where(rows.invalid, np.nan, rows.values)
        limits = zip(np.fmin.reduce(valid).tolist(), np.fmax.reduce(valid).tolist(), strict=True)
        return Readings(
            [nodes[number] for number in listed],
            dealt(rows.values),
            self._columns[: len(self._columns) - len(self._reader.extra)],
            int(is_valid.sum()),
            dict(+self._skipped),
            ranges=dict(zip(self._columns, limits, strict=True)),
            times=None if rows.times is None else dealt(rows.times),
            is_counter=self._is_counter,
            invalid=dealt(rows.invalid) if self._reader.keep_invalid else None,
            unused_columns=list(self._reader.unused),
            spellings=self._spellings,
            spelling_of=() if rows.spelling_of is None else dealt(rows.spelling_of),
        )

    def _read_times(self) -> None:
        reader, rows = self._reader, self._rows
        if self._spec.time_column:
            columns = [part.time for part in reader.parts if part.time]
            seconds, self._is_counter = read_times(columns, self._spec.day_first, reader.keep_invalid)
            self._spellings = [text for column in columns for text in column.labels.texts]
            offsets = np.cumsum([0, *map(len, seconds)])
            places = zip(reader.parts, columns, offsets, strict=False)
            rows.spelling_of = np.concatenate(
                [np.resize(c.labels.codes + o, len(p.owners)) for p, c, o in places]
            )
            rows.times = np.concatenate(seconds)[rows.spelling_of]
        elif self._spec.wide and reader.keep_invalid:  # blank cells must not shift a sensor's later readings
            rows.times = pd.Series(rows.owners).groupby(rows.owners).cumcount().to_numpy(float) + 1
            self._is_counter = True

    def _instants(self) -> Ints | None:
        """A number for each row, the same where the time is. A missing time is -1."""
        if self._rows.times is not None:
            return pd.factorize(self._rows.times)[0]
        columns = [part.time.labels for part in self._reader.parts if part.time]
        if len(columns) < len(self._reader.parts):
            return None
        labels = Labels.joined(columns)
        return labels.each([code if text else -1 for code, text in enumerate(labels.texts)] or [-1])

    def _labels(self) -> dict[str, Labels]:
        """The describing columns over all files, blank where a file lacks one."""
        parts = self._reader.parts
        return {
            name: Labels.joined(
                [p.labels.get(name) or Labels(np.zeros(len(p.owners), int), [""]) for p in parts]
            )
            for name in dict.fromkeys(name for part in parts for name in part.labels)
        }

    def _check_quantities(self) -> None:
        rows, spec, column = self._rows, self._spec, self._columns[0]
        generic, described = quantities.is_generic(self._columns), self._labels()
        instants = self._instants() if described else None
        for name, labels in described.items():
            if found := quantities.mixed_labels(
                name, labels, rows.values[:, 0], rows.owners, instants, generic
            ):
                raise InputError(
                    f"{spec.data}: column {column!r} mixes quantities or units, since {name!r} holds "
                    f'{_listing(found)}; keep one with where = {{ "{name}" = "{found[0]}" }}, or give each a '
                    f'column with pivot = {{ names = "{name}", values = "{column}" }}'
                )
        is_decided = spec.node_column in spec.where and not is_pattern(str(spec.where[spec.node_column]))
        if generic and not is_decided and (pair := quantities.two_named_in(self._reader.nodes)):
            fix = f'where = {{ "{spec.node_column}" = [...] }}' if spec.node_column else "a narrower `data`"
            raise InputError(
                f"{spec.data}: column {column!r} mixes quantities, since the nodes include {_listing(pair)}; "
                f"choose those of one quantity with {fix}"
            )

    def _pivot(self, pivot: Pivot) -> None:
        """Make one row of each node's rows at one time."""
        rows, described, instants = self._rows, self._labels(), self._instants()
        if instants is None:
            raise InputError("problem.pivot: rows join on node and time, so set `time_column`")
        names = described.pop(pivot.names)
        header = Header(",", names.texts, 0)
        wanted = self._spec.columns or sorted(
            set(filter(None, names.texts)) - set(self._reader.extra), key=natural
        )
        self._columns = shapes.matching(header, [*wanted, *self._reader.extra])
        if absent := [name for name in self._columns if not header.find(name)]:
            raise InputError(
                f"{self._spec.data}: no row has {absent[0]!r} as its {pivot.names!r}, "
                f"only {_listing(names.texts)}"
            )
        column_of = np.full(len(names.texts), -1)
        for index, name in enumerate(self._columns):
            column_of[header.find(name)] = index
        columns, given = names.each(column_of), rows.values[:, 0]
        self._check_units(described, columns)
        used = self._drop(np.arange(len(columns)), columns < 0, "another quantity")
        used = self._drop(used, instants[used] < 0, "no time")
        joined = pd.factorize((rows.owners[used] + 1).astype(np.int64) * len(columns) + instants[used])[0]
        firsts = used[np.unique(joined, return_index=True)[1]]
        if len(firsts) * len(self._columns) > MAX_VALUES:
            raise InputError(
                f"problem.pivot: gives over {MAX_VALUES:,} values, the limit; name the `columns`"
            )
        values = np.full((len(firsts), len(self._columns)), np.nan, order="F")
        invalid = np.zeros(values.shape, bool)
        invalid[joined, columns[used]] = rows.invalid[used, 0]
        joined, used = joined[~np.isnan(given[used])], used[~np.isnan(given[used])]
        values[joined, columns[used]] = given[used]
        for row in used[values[joined, columns[used]] != given[used]][:1].tolist():
            raise InputError(
                f"{self._place(row)}: another row gives this node another "
                f"{names.texts[names.codes[row]]!r} at the same time; "
                "set `time_column`, or choose rows with `where`"
            )
        if len(firsts) and np.isnan(values).any(axis=1).all():
            raise InputError(f"{self._spec.data}: no node has all of {_listing(self._columns)} at one time")
        rows.keep(firsts)
        rows.values, rows.invalid = values, invalid

    def _check_units(self, described: dict[str, Labels], columns: Ints) -> None:
        for name, labels in described.items():
            for index, column in enumerate(self._columns if quantities.says_unit(name) else ()):
                values = np.where(columns == index, self._rows.values[:, 0], np.nan)
                if units := quantities.mixed_labels(name, labels, values, columns, None, False):
                    raise InputError(
                        f"{self._spec.data}: {column!r} comes in {_listing(units)}; choose rows with `where`"
                    )

    def _usable(self) -> Ints:
        """The rows to use, node by node and then in time order."""
        rows, every = self._rows, self._spec.every
        narrow = rows.owners.astype(np.int16) if len(self._reader.nodes) < 2**15 else rows.owners
        if rows.times is None:
            order = np.argsort(narrow, kind="stable")  # in linear time
        else:
            order = np.argsort(rows.times, kind="stable")
            order = order[np.argsort(narrow[order], kind="stable")]
            order = self._drop(order, np.isnan(rows.times[order]), "no time")
        order = self._drop(order, narrow[order] < 0, "no node id")
        if every > 1:
            place = np.arange(len(order)) - np.searchsorted(narrow[order], narrow[order])
            order = self._drop(order, place % min(every, len(order) + 1) > 0, "left out by `every`")
        is_missing = np.any(np.isnan(rows.values) & ~rows.invalid, axis=1)
        return self._drop(order, is_missing[order], "missing value") if is_missing.any() else order

    def _mark_invalid(self) -> None:
        """Apply `valid`, and look for missing-value codes where it says nothing."""
        rows, ends, problems = self._rows, self._ends(), []
        bounds = self._bounds()
        for index, name in enumerate(self._columns):
            values, (low, high) = rows.values[:, index], bounds[:, :, index]
            is_open = np.isnan(low)
            if not is_open.all():
                rows.invalid[:, index] |= (values < low[rows.owners]) | (values > high[rows.owners])
                values = np.where(is_open[rows.owners], values, np.nan)
            is_code = sentinels.coded(values, ends)
            rows.invalid[:, index] |= is_code
            for code in np.unique(values[is_code])[: MAX_PROBLEMS + 1].tolist():
                problems.append(self._code_problem(index, name, code, values, is_code))
        if not self._reader.keep_invalid:
            refuse(problems)
            if rows.invalid.any():
                rows.keep(
                    self._drop(np.arange(len(rows.owners)), np.any(rows.invalid, axis=1), "outside `valid`")
                )

    def _bounds(self) -> Floats:
        """(low or high, nodes, columns), NaN where `valid` is silent. A wide table's keys may be sensors."""
        nodes = self._reader.nodes
        bounds = np.full((2, len(nodes) if self._spec.valid else 1, len(self._columns)), np.nan)
        for name, limits in self._spec.valid.items():
            if places := Header(",", self._columns, 0).find(name) or Header(",", self._columns, 0).find(
                name.rstrip("*")
            ):
                bounds[:, :, places] = np.reshape(limits, (2, 1, 1))
            elif self._spec.wide and (places := Header(",", nodes, 0).find(name)):
                bounds[:, places] = np.reshape(limits, (2, 1, 1))
            else:
                raise InputError(
                    f"problem.valid: {name!r} is not among the columns, {_listing(self._columns)}"
                )
        return bounds

    def _code_problem(self, index: int, name: str, code: float, values: Floats, is_code: Mask) -> str:
        rest, count = values[~is_code & ~np.isnan(values)], np.count_nonzero(is_code & (values == code))
        owner = self._rows.owners[np.argmax(is_code & (values == code))]
        held = [
            (p.values[:, 0 if self._spec.pivot else index] == code) & (p.owners == owner)
            for p in self._reader.parts
        ]
        is_single = code % 1 and float(np.float32(code)) == code
        text = str(np.float32(code)) if is_single else f"{code:.16g}"
        column = self._reader.nodes[owner] if self._spec.wide else name
        beside = f", beside readings from {rest.min():g} to {rest.max():g}" if len(rest) else ""
        return (
            f"{self._place(int(np.argmax(np.concatenate(held))))}, column {column!r}: {text} looks "
            f"like a missing-value code ({count:,} of {len(values):,} rows{beside}); "
            f"skip it with missing = [{text}], "
            f'or give the possible range with valid = {{ "{name}" = [low, high] }}'
        )

    def _place(self, row: int) -> str:
        """The file and line of a row, counted over the files as they were read."""
        part: Part
        for part in self._reader.parts:
            if row < len(part.owners):
                break
            row -= len(part.owners)
        return f"{part.file}, line {part.lines[row % len(part.lines)]}"

    def _ends(self) -> Ints:
        return np.searchsorted(self._rows.owners, np.arange(len(self._reader.nodes), dtype=np.int32), "right")

    def _drop(self, order: Ints, unwanted: Mask, reason: str) -> Ints:
        count = int(np.count_nonzero(unwanted))
        self._skipped[reason] += count
        return order[~unwanted] if count else order


def _check_where(reader: Reader) -> None:
    """A value that no row has is a slip, even in a list."""
    refuse(
        [
            f"problem.where: no row has {value!r} as its {name!r}, only {_listing(list(reader.seen[name]))}"
            for name, wanted in reader.spec.where.items()
            for value in (wanted if isinstance(wanted, tuple) else [wanted])
            if not any(is_among(text, value) for text, is_kept in reader.seen[name].items() if is_kept)
        ]
    )


def _check_ids(reader: Reader) -> None:
    decided = {*reader.spec.rename.values()}
    refuse(
        [
            f"{reader.spec.data}: ids {first!r} and {other!r} may be one node or two; join them with "
            f'rename = {{ "{other}" = "{first}" }}, or rename one to keep them apart'
            for first, other in (() if reader.spec.wide else lookalikes(reader.nodes))
            if not {first, other} <= decided
        ]
    )


def _listing(names: Sequence[str]) -> str:
    return Header(",", list(names), 0).listing()
