"""Readings that a program holds, and the file that keeps them exactly.

A scenario names them by a path either way, but the file is written only if it is to outlast the call.

The file is a NumPy archive with no pickles. `consensor_columns` lists the columns' names. Column i is
`values_i`; for text these are places in `labels_i`.
"""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables.files import check_size
from node_agent.errors import InputError
from orchestrator.data.columns import Column, Columns, Labels

if TYPE_CHECKING:
    import pandas as pd

_NAMES, _NODE = "consensor_columns", "node"

#: The tables that stand in for files, each for the length of one call.
_held: dict[Path, Columns] = {}


def table_of(data: object, columns: Sequence[str] = ()) -> tuple[Columns, dict[str, str | list[str]]]:
    """A DataFrame or a `{node: array}` mapping as columns, and the `[problem]` keys that read them.

    `columns` names the columns of arrays. A DataFrame's own keys, such as `node_column`, are the caller's.
    """
    keys: dict[str, str | list[str]] = {}
    if isinstance(data, Mapping):
        table, names = _by_node(data, list(columns))
        keys = {"node_column": table[-1][0], "columns": names}
    elif is_frame(data):
        table = columns_of(data)
    else:
        raise InputError(
            f"data: expected a DataFrame, or a dict of each node's rows, got {type(data).__name__}"
        )
    return [(name, _as_saved(column)) for name, column in table], keys


def _as_saved(column: Column) -> Column:
    return Labels(column.codes, list(map(str, column.cells))) if isinstance(column, Labels) else column


@contextmanager
def holding(table: Columns, path: Path) -> Iterator[None]:
    """In this process, `path` reads as `table`, though there is no such file."""
    _held[path] = table
    try:
        yield
    finally:
        del _held[path]


def held_at(path: Path) -> Columns | None:
    return _held.get(path)


def save(table: Columns, path: Path) -> None:
    arrays = {_NAMES: np.array([name for name, _ in table], str)}
    for at, (_, column) in enumerate(table):
        arrays[f"values_{at}"] = column.codes if isinstance(column, Labels) else column
        if isinstance(column, Labels):
            arrays[f"labels_{at}"] = np.array(column.cells, str)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def is_saved_table(content: bytes) -> bool:
    return content.startswith(b"PK") and content[30:60].startswith(_NAMES.encode())


def load_columns(file: str, content: bytes) -> Columns:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            check_size(Path(file), sum(member.file_size for member in archive.zip.infolist()))
            table: Columns = []
            for at, name in enumerate(archive[_NAMES].tolist()):
                column = archive[f"values_{at}"]
                if f"labels_{at}" in archive:
                    cells = archive[f"labels_{at}"].tolist()
                    column = Labels(np.arange(len(cells))[column], cells)
                table.append((name, column))
            return table
    except (ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(f"{file}: the saved table is damaged ({error})") from None


def columns_of(frame: "pd.DataFrame") -> Columns:
    return [(str(name), _column_of(series)) for name, series in _with_index(frame).items()]


def text_columns(names: Sequence[str], rows: Sequence[Sequence[object]]) -> Columns:
    codes = np.arange(len(rows))
    return [(name, Labels(codes, [str(row[at]) for row in rows])) for at, name in enumerate(names)]


def _column_of(series: "pd.Series") -> Column:
    if series.dtype.kind in "fiub" and (isinstance(series.dtype, np.dtype) or not series.hasnans):
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # some cells are lists
        codes, distinct = series.map(str, na_action="ignore").factorize()
    cells = [*distinct.tolist(), ""] if (codes < 0).any() else distinct.tolist()
    return Labels(codes % max(len(cells), 1), cells)


def is_frame(data: object) -> bool:
    return hasattr(data, "select_dtypes")


def _with_index(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The frame with a named index, or one of times, as ordinary columns."""
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _by_node(data: Mapping[object, object], names: list[str]) -> tuple[Columns, list[str]]:
    """The nodes' tables as one, with their ids as its last column; and `names`, or made-up ones for arrays.

    A node with no rows gets one of NaN, which keeps it as a relay.
    """
    if any(map(is_frame, data.values())):
        import pandas as pd

        parts = [_with_index(pd.DataFrame(rows)) for rows in data.values()]
        frame = pd.concat([part if len(part) else part.reindex([0]) for part in parts], ignore_index=True)
        table = columns_of(frame)
    else:
        parts = arrays_of(data)
        width = parts[0].shape[1]
        names = names or [f"x{index + 1}" for index in range(width)]
        if len(names) != width:
            raise InputError(f"data: the arrays have {width} columns, but the scenario names {len(names)}")
        table = list(zip(names, np.concatenate([part.T for part in parts], axis=1), strict=True))
    node_column, ids = _NODE, [str(node) for node in data]
    while node_column in dict(table):
        node_column += "_id"
    if len(set(ids)) < len(ids):
        raise InputError("data: two nodes have the same id when written as text")
    if not all(map(str.strip, ids)):
        raise InputError("data: a node's id is blank")
    owners = np.arange(len(ids), dtype=np.int32).repeat([len(part) or 1 for part in parts])
    return [*table, (node_column, Labels(owners, ids))], names


def arrays_of(data: Mapping[object, object]) -> list[Floats]:
    """Each node's (rows, columns)."""
    arrays = {}
    for node, rows in data.items():
        try:
            is_plain = type(rows) is np.ndarray  # and so has no mask
            array: Floats = np.asarray(rows if is_plain else np.ma.asarray(rows, float).filled(np.nan), float)
        except (TypeError, ValueError) as error:
            raise InputError(f"data[{node!r}]: is not an array of numbers ({error})") from None
        if array.ndim > 2:
            raise InputError(f"data[{node!r}]: has {array.ndim} dimensions; give (rows, columns)")
        arrays[node] = array if array.ndim == 2 else array.reshape(-1, 1)
    widths = {array.shape[1]: node for node, array in arrays.items() if array.size}
    if not widths:
        raise InputError("data: no node has any rows")
    if len(widths) > 1:
        found = ", ".join(f"{width} at node {node!r}" for width, node in widths.items())
        raise InputError(f"data: the nodes need the same number of columns, and have {found}")
    return [array if array.size else np.full((1, *widths), np.nan) for array in arrays.values()]
