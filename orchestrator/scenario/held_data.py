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


class HeldData(NamedTuple):
    columns: Columns
    notes: list[str]


def take(problem: Plain, data: Any, path: str) -> HeldData:
    """Make `problem` read these data from `path`."""
    if str(problem.get("kind")).lower() == "grid":
        problem.pop("data", None)
        problem["measurements"] = path
        return HeldData(memory.table_of(data)[0], [])
    if hasattr(data, "get_group"):  # a DataFrame's `groupby`
        data = dict(iter(data))
    _spell_as_text(problem)
    columns, keys = memory.table_of(data, _array_names(problem, data))
    given = problem.get("columns") or problem.get("pivot") or problem.get("wide")
    problem |= {"data": path, **keys}
    if memory.is_frame(data) and not problem.get("wide"):
        problem.setdefault("node_column", _node_column(problem, columns))
    notes = [] if given else _choose_columns(problem, data)
    if problem.get("target") and not isinstance(problem.get("columns"), str):
        problem["columns"] = [name for name in problem.get("columns", ()) if name != problem["target"]]
    return HeldData(columns, notes)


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
    if problem.get("columns"):
        return [*problem["columns"], *target]
    if target and isinstance(data, Mapping) and not any(map(memory.is_frame, data.values())):
        width = max((np.shape(rows) or (1,))[-1] for rows in [(), *data.values()])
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
    return [
        f"These columns {why}, so they were left out: {listing(own)}." for why, own in reasons.items() if own
    ]


def _joined(data: Mapping[Hashable, Any]) -> "tuple[pandas.DataFrame, list[str]]":
    """The nodes' frames as one, and its columns that only repeat the ids, as `groupby` leaves them."""
    import pandas

    frames = [pandas.DataFrame(rows) for rows in data.values()]
    whole = pandas.concat([frame for frame in frames if len(frame)] or frames)
    if len(whole) <= len(frames):
        return whole, []
    ids = np.fromiter(data, object).repeat([len(frame) for frame in frames])
    return whole, [str(name) for name, column in whole.items() if column.astype(object).eq(ids).all()]
