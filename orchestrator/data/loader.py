"""Finding a scenario's data files and sorting their rows by node."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.data.tables import files
from node_agent.data.tables.body import Body
from node_agent.errors import InputError
from orchestrator.common.limits import MAX_NODES
from orchestrator.data import shapes
from orchestrator.data.spec import Readings, TableSpec
from orchestrator.data.tables import id_key, one_spelling, open_table

MAX_VALUES = 50_000_000


def load_readings(spec: TableSpec, folder: Path, extra: Sequence[str] = ()) -> Readings:
    """Read the files that `spec` names, relative to `folder`. `extra` columns follow `spec.columns`."""
    _check(spec, extra)
    paths = find_files(folder, spec.data or "")
    pile = _Pile(spec)
    by_cause: dict[str, list[str]] = {}  # files of one kind tend to share their faults
    for path, name in zip(paths, _file_ids(paths, spec), strict=True):
        try:
            if spec.wide:
                _read_wide(path, spec, pile)
            else:
                _read_long(path, name, spec, [*spec.columns, *extra], pile)
        except InputError as error:
            for problem in error.problems:
                by_cause.setdefault(problem.removeprefix(str(path)), []).append(problem)
        if len(by_cause) > files.MAX_PROBLEMS or pile.is_full:
            break
    files.refuse(
        [one + f" (and in {len(more):,} more of the files)" * bool(more) for one, *more in by_cause.values()]
    )
    return pile.readings(["value"] if spec.wide else list(spec.columns), len(extra))


class _Pile:
    """The rows read so far, in file order, each with its node's number."""

    def __init__(self, spec: TableSpec) -> None:
        self.skipped: Counter[str] = Counter()
        self._spec = spec
        self._names: list[str] = []
        self._numbers: dict[str, int] = {}
        self._owners: list[Ints] = []
        self._values: list[Floats] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size > MAX_VALUES or len(self._names) > MAX_NODES

    def node(self, id: str) -> int:
        number = self._numbers.setdefault(id_key(id), len(self._names))
        if number == len(self._names):
            self._names.append(id)
            self._check_limits()
        return number

    def expect(self, values: int) -> None:
        """Refuse a file that would pass the limit, before the work of reading it."""
        self._size += values
        self._check_limits()

    def add(self, owners: Ints, values: Floats) -> None:
        """Keep rows; an owner of -1 is a row with no id."""
        self._owners.append(owners.astype(np.int32))
        self._values.append(values)

    def readings(self, columns: list[str], extra: int) -> Readings:
        owners = np.concatenate([np.empty(0, np.int32), *self._owners])
        values = np.concatenate([np.empty((0, len(columns) + extra)), *self._values])
        self._owners, self._values = [], []
        narrow = owners.astype(np.int16) if len(self._names) < 2**15 else owners  # sorts in linear time
        order = self._usable(np.argsort(narrow, kind="stable"), owners, values)
        if not len(order):
            why = ", ".join(
                f"{count:,} skipped ({reason})" for reason, count in self.skipped.items() if count
            )
            raise InputError(f"{self._spec.data}: no usable rows{': ' if why else ''}{why}")
        ends = np.cumsum(np.bincount(owners[order], minlength=len(self._names)))
        rows = np.split(values.take(order, axis=0), ends[:-1])
        listed = sorted(range(len(self._names)), key=lambda number: _natural(self._names[number]))
        nodes = [self._names[number] for number in listed]
        return Readings(nodes, [rows[number] for number in listed], columns, len(order), dict(+self.skipped))

    def _usable(self, order: Ints, owners: Ints, values: Floats) -> Ints:
        """The rows to use, out of `order`, which lists them node by node."""
        order = self._drop(order, owners[order] < 0, "no node id")
        if self._spec.every > 1:
            place = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
            every = min(self._spec.every, len(order) + 1)
            order = self._drop(order, place % every > 0, "left out by `every`")
        if np.isnan(values).any():
            order = self._drop(order, np.isnan(values.sum(axis=1))[order], "missing value")
        return order

    def _drop(self, order: Ints, unwanted: np.ndarray, reason: str) -> Ints:
        count = int(np.count_nonzero(unwanted))
        self.skipped[reason] += count
        return order[~unwanted] if count else order

    def _check_limits(self) -> None:
        if len(self._names) > MAX_NODES:
            raise InputError(
                f"{self._spec.data}: names over {MAX_NODES:,} nodes, the limit; check `node_column`"
            )
        if self._size > MAX_VALUES:
            raise InputError(f"{self._spec.data}: the columns hold over {MAX_VALUES:,} values, the limit")


class _Owners(dict[str, int]):
    """One file's id cells, each with its node's number, or -1 where the id is missing."""

    def __init__(self, pile: _Pile, body: Body) -> None:
        self._pile, self._format = pile, body.format

    def __missing__(self, cell: str) -> int:
        self[cell] = -1 if self._format.is_missing(cell) else self._pile.node(cell.strip())
        return self[cell]


def _read_long(path: Path, name: str, spec: TableSpec, columns: list[str], pile: _Pile) -> None:
    wanted = [*columns, spec.node_column] if spec.node_column else columns
    source, header = open_table(path, lambda source: shapes.long_header(source, spec, wanted), spec.sheet)
    at = header.locate(source.name, wanted)
    numbers, texts = (
        {column: at[column] for column in columns},
        [at[spec.node_column]] if spec.node_column else [],
    )
    body = Body(source.name, header, numbers, texts, missing=shapes.markers(spec), decimal=spec.decimal)
    pile.expect(source.line_count * len(columns))
    owners = _Owners(pile, body)
    whole_file = -1 if texts else pile.node(name)
    for block in body.read(source):
        count = len(block.values)
        if texts:
            pile.add(np.fromiter(map(owners.__getitem__, block.texts[0]), np.int64, count), block.values)
        else:
            pile.add(np.full(count, whole_file), block.values)
    one_spelling(source.name, (cell.strip() for cell in owners))
    pile.skipped += body.skipped


def _read_wide(path: Path, spec: TableSpec, pile: _Pile) -> None:
    source, header = open_table(path, lambda source: shapes.wide_header(source, spec), spec.sheet)
    sensors = shapes.sensor_columns(source, header, spec)
    if len(set(one_spelling(source.name, sensors).values())) < len(sensors):
        raise InputError(f"{source.name}: two columns name the same sensor")
    pile.expect(source.line_count * len(sensors))
    owners = np.array([pile.node(sensor) for sensor in sensors])
    body = Body(source.name, header, sensors, missing=shapes.markers(spec), decimal=spec.decimal)
    for block in body.read(source):
        pile.add(np.tile(owners, len(block.values)), block.values.reshape(-1, 1))
    pile.skipped += body.skipped


def _check(spec: TableSpec, extra: Sequence[str]) -> None:
    repeated = [name for name, count in Counter([*spec.columns, *extra]).items() if count > 1]
    problems = [f"problem.columns: {name!r} is used twice" for name in repeated]
    if not spec.data:
        problems.append("problem.data: name a file or a glob")
    if spec.wide and spec.node_column:
        problems.append("problem.node_column: a wide table has none, since each column is a node")
    if spec.wide and extra:
        problems.append(f"problem.wide: a wide table has one quantity, so it cannot also give {extra[0]!r}")
    if problems:
        raise InputError(*problems)


def find_files(folder: Path, pattern: str) -> list[Path]:
    named = folder / Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path.expanduser raises on ~nobody)
    if os.path.isdir(named):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        folder, pattern = named, "*"
    elif os.path.lexists(named) or not glob.has_magic(pattern):
        return [named]
    matches = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)  # noqa: PTH111, PTH207
    paths = {path.resolve(): path for path in _data_files(folder, matches)}
    if not paths:
        raise InputError(f"problem.data: no file matches {folder / pattern}")
    return sorted(paths.values(), key=lambda path: _natural(str(path)))


def _data_files(folder: Path, matches: Iterator[str]) -> Iterator[Path]:
    for count, match in enumerate(matches):
        path = folder / match
        if count == MAX_NODES:
            raise InputError(f"problem.data: matches more than {MAX_NODES:,} files, the limit")
        if path.is_file() and not path.name.startswith("~$"):  # Excel's lock on an open workbook
            yield path


def _file_ids(paths: list[Path], spec: TableSpec) -> list[str]:
    """The node that each file stands for: its name, or its folder's where the files are named alike."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    if spec.wide or spec.node_column:
        return stems
    for ids in (stems, [path.parent.name for path in paths]):
        if len(set(map(id_key, ids))) == len(ids):
            return ids
    twice = Counter(map(id_key, stems)).most_common(1)[0][0]
    raise InputError(
        f"problem.data: several files would be node {twice!r}; rename them, or set `node_column`"
    )


def _natural(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(parts)], text
