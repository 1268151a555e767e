"""Readings that a program holds, and the file that keeps them exactly.

The file is a NumPy archive with no pickles. `consensor_columns` lists the columns' names. Column i is
`values_i`; for text these are places in `labels_i`, or -1 where the cell is empty.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from node_agent.data.tables.files import check_size
from node_agent.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_NAMES, _NODE = "consensor_columns", "node"


def save_in_memory(data: object, path: Path | str, columns: Sequence[str] = ()) -> dict[str, Any]:
    """Write a DataFrame or a `{node: array}` mapping, and give the `[problem]` keys that read it back.

    `columns` names the columns of arrays. A DataFrame's own keys, such as `node_column`, are the caller's.
    """
    import pandas as pd

    frame, keys = as_frame(data, columns)
    arrays = {_NAMES: np.array([str(name) for name in frame.columns], str)}
    for at, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "fiub" and (isinstance(column.dtype, np.dtype) or not column.hasnans):
            arrays[f"values_{at}"] = column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
        else:
            try:
                codes, distinct = pd.factorize(column)
            except TypeError:  # some cells are lists
                codes, distinct = pd.factorize(column.astype(str).where(column.notna()))
            arrays[f"values_{at}"], arrays[f"labels_{at}"] = codes, np.array(list(map(str, distinct)), str)
    with Path(path).open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return {"data": str(path), **keys}


def as_frame(data: object, columns: Sequence[str] = ()) -> "tuple[pd.DataFrame, dict[str, Any]]":
    """The data as one DataFrame, and the keys that say where a mapping's nodes and columns went."""
    import pandas as pd

    if isinstance(data, pd.DataFrame):
        return with_index(data), {}
    if not isinstance(data, Mapping) or not data:
        raise InputError(f"data: give a DataFrame, or a mapping from nodes to arrays, not {data!r:.40}")
    if any(isinstance(rows, pd.DataFrame) for rows in data.values()):
        parts = [with_index(pd.DataFrame(rows)) for rows in data.values()]
        parts = [part if len(part) else part.reindex([0]) for part in parts]
        frame = pd.concat(parts, ignore_index=True)
        names = [str(name) for name, kind in frame.dtypes.items() if kind.kind in "fiu"]
    else:
        parts = _arrays(data)
        width = parts[0].shape[1]
        names = list(columns) or [f"x{index + 1}" for index in range(width)]
        if len(names) != width:
            raise InputError(f"data: the arrays have {width} columns, but the scenario names {len(names)}")
        frame = pd.DataFrame(np.concatenate(parts), columns=names)
    node_column = _NODE
    while node_column in frame:
        node_column += "_id"
    ids = [str(node) for node in data]
    if len(set(ids)) < len(ids):
        raise InputError("data: two nodes have the same id when written as text")
    frame[node_column] = pd.Categorical.from_codes(np.repeat(range(len(ids)), list(map(len, parts))), ids)
    return frame, {"node_column": node_column, "columns": list(columns) or names}


def with_index(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The frame with a named index, or one of times, as ordinary columns."""
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def is_saved_frame(content: bytes) -> bool:
    return content.startswith(b"PK") and content[30:60].startswith(_NAMES.encode())


def load_frame(file: str, content: bytes) -> "pd.DataFrame":
    import pandas as pd

    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            check_size(Path(file), sum(member.file_size for member in archive.zip.infolist()))
            names = archive[_NAMES].tolist()
            columns = {at: archive[f"values_{at}"] for at in range(len(names))}
            for at in range(len(names)):
                if f"labels_{at}" in archive:
                    columns[at] = _categories(columns[at], archive[f"labels_{at}"])
        return pd.DataFrame(columns).set_axis(names, axis=1)
    except (ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(f"{file}: the saved table is damaged ({error})") from None


def _categories(codes: np.ndarray, labels: np.ndarray) -> "pd.Categorical":
    import pandas as pd

    distinct, places = np.unique(labels, return_inverse=True)
    return pd.Categorical.from_codes(np.append(places, -1)[codes], distinct)


def _arrays(data: Mapping[object, object]) -> list[np.ndarray]:
    """Each node's (rows, columns). A node with no rows gets one of NaN, which keeps it as a relay."""
    arrays = {}
    for node, rows in data.items():
        try:
            array: np.ndarray = np.ma.filled(np.ma.asarray(rows, float), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"data[{node!r}]: is not an array of numbers ({error})") from None
        if array.ndim > 2:
            raise InputError(f"data[{node!r}]: has {array.ndim} dimensions; give (rows, columns)")
        arrays[node] = array if array.ndim == 2 else array.reshape(-1, 1)
    widths = {array.shape[1]: node for node, array in arrays.items() if array.size}
    if len(widths) != 1:
        found = ", ".join(f"{width} at node {node!r}" for width, node in widths.items()) or "none"
        raise InputError(f"data: the nodes need the same number of columns, and have {found}")
    return [array if array.size else np.full((1, *widths), np.nan) for array in arrays.values()]
