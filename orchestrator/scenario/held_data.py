"""The `[problem]` keys that read a DataFrame, or arrays by node, where the scenario is silent."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from node_agent.arrays import Plain
from node_agent.data.tables.header import listing, name_key
from node_agent.errors import InputError
from orchestrator.data import memory
from orchestrator.data.columns import Columns

if TYPE_CHECKING:
    import pandas

#: A column that was chosen by default is named if it is empty in this share of the rows.
GAPPY = 0.05


class HeldData(NamedTuple):
    columns: Columns
    notes: list[str]


def take(problem: Plain, data: Any, path: str) -> HeldData:
    """Make `problem` read these data from `path`."""
    if str(problem.get("kind")).lower() == "grid":
        problem.pop("data", None)
        problem["measurements"] = path
        return HeldData(memory.table_of(data)[0], [])
    notes: list[str] = []
    if hasattr(data, "get_group"):
        data, notes = _groups_of(data)
    _spell_as_text(problem)
    columns, keys = memory.table_of(data, _array_names(problem, data))
    given = problem.get("columns") or problem.get("pivot") or problem.get("wide")
    problem |= {"data": path, **keys}
    if memory.is_frame(data) and not problem.get("wide"):
        problem.setdefault("node_column", _node_column(problem, columns))
    notes += [] if given else _choose_columns(problem, data)
    if problem.get("target") and not isinstance(problem.get("columns"), str):
        problem["columns"] = [name for name in problem.get("columns", ()) if name != problem["target"]]
    return HeldData(columns, notes)


def _groups_of(grouped: Any) -> tuple[dict[Hashable, Any], list[str]]:
    """A DataFrame's `groupby`, and a note on any rows that are in no group."""
    groups = {key[0] if isinstance(key, tuple) and len(key) == 1 else key: rows for key, rows in grouped}
    total = len(grouped.obj)
    lost = total - sum(map(len, groups.values()))
    return groups, [f"`groupby` left out {lost:,} of {total:,} rows, which have no key."] if lost else []


def _spell_as_text(problem: Plain) -> None:
    """A DataFrame's columns may be labelled 0, 1, 2."""
    for key in ("target", "node_column", "time_column"):
        if type(problem.get(key)) is int:
            problem[key] = str(problem[key])
    if isinstance(problem.get("columns"), list):
        problem["columns"] = [str(name) if type(name) is int else name for name in problem["columns"]]


def _array_names(problem: Plain, data: Any) -> list[str]:
    """The target is each array's last column."""
    target = [problem["target"]] if problem.get("target") else []
    if columns := problem.get("columns"):
        return [*([columns] if isinstance(columns, str) else columns), *target]
    if target and isinstance(data, Mapping) and not any(map(memory.is_frame, data.values())):
        width = memory.arrays_of(data)[0].shape[1]
        return [*(f"x{index}" for index in range(1, width)), *target]
    return []


def _node_column(problem: Plain, columns: Columns) -> str:
    if "node_column" not in problem and "node" not in (name_key(name) for name, _ in columns):
        raise InputError(
            "problem.node_column: missing; name the DataFrame's column that says whose each row is"
        )
    return "node"


def _choose_columns(problem: Plain, data: Any) -> list[str]:
    """A frame's readings are its columns of numbers that have no other role. Returns notes on the rest."""
    if memory.is_frame(data):
        frame, repeats = data, list[str]()
    elif any(map(memory.is_frame, data.values())):
        frame, repeats = _joined(data)
    else:
        return []
    times = problem.get("time_column", ())
    roles = [problem["node_column"], problem.get("target", ""), *problem.get("where", ()), *repeats]
    taken = {name_key(str(name)) for name in (*roles, *([times] if isinstance(times, str) else times))}
    kinds = [(str(name), dtype.kind) for name, dtype in frame.infer_objects().dtypes.items()]
    free = [(name, kind) for name, kind in kinds if name_key(name) not in taken]
    numeric = "fiub" if problem.get("target") else "fiu"  # a regressor may be a dummy variable
    problem["columns"] = [name for name, kind in free if kind in numeric]
    reasons = {
        "do not hold numbers": [name for name, kind in free if kind not in numeric],
        "only repeat each node's id": repeats,
    }
    notes = [
        f"These columns {why}, so they were left out: {listing(own)}." for why, own in reasons.items() if own
    ]
    gaps = frame.isna().mean().rename(str)
    if gappy := [name for name, share in gaps.items() if share > GAPPY and name in problem["columns"]]:
        notes.append(f"Many rows were skipped for gaps in {listing(gappy)}, which `columns` can leave out.")
    return notes


def _joined(data: Mapping[Hashable, Any]) -> "tuple[pandas.DataFrame, list[str]]":
    """The nodes' frames as one, and its columns that only repeat the ids, as `groupby` leaves them."""
    import pandas

    frames = [pandas.DataFrame(rows) for rows in data.values()]
    whole = pandas.concat([frame for frame in frames if len(frame)] or frames)
    if len(whole) <= len(frames):
        return whole, []
    keys, sizes = [key if isinstance(key, tuple) else (key,) for key in data], list(map(len, frames))
    ids = [np.fromiter(part, object).repeat(sizes) for part in zip(*keys, strict=False)]
    cells = whole.astype(object)
    return whole, [str(name) for name, column in cells.items() if any(column.eq(one).all() for one in ids)]
