"""Finding a scenario's data files and loading their readings."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from node_agent.data.tables import files
from node_agent.errors import InputError
from orchestrator.common.limits import MAX_NODES
from orchestrator.data.ids import id_key, natural
from orchestrator.data.spec import Readings, TableSpec

#: Excel's lock on an open workbook, and what Spark and Dask keep beside a table's parts.
_NOT_DATA = re.compile(r"~\$|_(SUCCESS|(common_)?metadata)$")


def load_readings(
    spec: TableSpec, folder: Path, extra: Sequence[str] = (), *, keep_invalid: bool = False
) -> Readings:
    """Read the files that `spec` names, relative to `folder`.

    `extra` columns follow `spec.columns`. With `keep_invalid`, rows with a reading that cannot be real
    are kept and marked, instead of being skipped or stopping the run.
    """
    from orchestrator.data import dealing, formats, parts  # a run on generated data starts without them

    if spec.pivot and list(spec.columns) == [spec.pivot.values]:  # every quantity in it, then
        spec = msgspec.structs.replace(spec, columns=())
    _check(spec, extra)
    reader = parts.Reader(spec, extra, keep_invalid)
    paths = find_files(folder, spec.data or "")
    by_cause: dict[str, list[str]] = {}  # files of one kind tend to share their faults
    for path, name in zip(paths, _file_ids(paths, spec), strict=True):
        try:
            reader.read(*formats.open_table(path, reader.header_of, spec.sheet), name)
        except InputError as error:
            for problem in error.problems:
                by_cause.setdefault(problem.removeprefix(str(path)), []).append(problem)
        if len(by_cause) > files.MAX_PROBLEMS or reader.is_full:
            break
    files.refuse(
        [
            f"{first} (and in {len(more):,} more of the files)" if more else first
            for first, *more in by_cause.values()
        ]
    )
    return dealing.readings_of(reader)


def _check(spec: TableSpec, extra: Sequence[str]) -> None:
    repeated = [name for name, count in Counter([*spec.columns, *extra]).items() if count > 1]
    problems = [f"problem.columns: {name!r} is used twice" for name in repeated]
    if not spec.data:
        problems.append("problem.data: name a file or a glob")
    if spec.wide and spec.node_column:
        problems.append("problem.node_column: a wide table has none, since each column is a node")
    if spec.wide and extra:
        problems.append(f"problem.wide: a wide table has one quantity, so it cannot also give {extra[0]!r}")
    if spec.wide and spec.pivot:
        problems.append("problem.pivot: a wide table has one quantity, so it has nothing to pivot")
    problems += [
        f"problem.valid: {name!r} needs its lowest value first, as in [{high:g}, {low:g}]"
        for name, (low, high) in spec.valid.items()
        if not low <= high
    ]
    if len(spec.time_columns) > 6:
        problems.append("problem.time_column: name one column, a date and a time, or the year, month, day…")
    files.refuse(problems)


def find_files(folder: Path, pattern: str) -> list[Path]:
    named = folder / Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path.expanduser raises on ~nobody)
    if os.path.isdir(named):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        folder, pattern = named, "**" if any(named.glob("*=*/")) else "*"  # a partitioned table
    elif os.path.lexists(named) or not glob.has_magic(pattern):
        return [named]
    matches = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)  # noqa: PTH111, PTH207
    paths = {path.resolve(): path for path in _data_files(folder, matches)}
    if not paths:
        raise InputError(f"problem.data: no file matches {folder / pattern}")
    return sorted(paths.values(), key=lambda path: natural(str(path)))


def _data_files(folder: Path, matches: Iterator[str]) -> Iterator[Path]:
    for count, match in enumerate(matches):
        path = folder / match
        if count == MAX_NODES:
            raise InputError(f"problem.data: matches more than {MAX_NODES:,} files, the limit")
        if path.is_file() and not _NOT_DATA.match(path.name):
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
