"""Frames, graphs and objects in the place of a scenario's files.

Each is written to a file in a folder of inputs, which is saved with the results. So every runner takes them,
and a saved scenario runs again.
"""

import csv
import shutil
import tempfile
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
import numpy as np

from node_agent import registry
from node_agent.algorithm import Algorithm
from node_agent.arrays import Plain
from node_agent.custom_problem import CustomProblem
from node_agent.errors import InputError
from node_agent.plugins import load_plugin
from orchestrator.scenario.exporting import plugin_of

if TYPE_CHECKING:
    import networkx
    import pandas
    from numpy.typing import ArrayLike

    #: A table, each node's rows, or a file.
    Data: TypeAlias = pandas.DataFrame | Mapping[Hashable, ArrayLike] | str | Path

#: Where the inputs go in a results folder, and their names there.
FOLDER = "inputs"
DATA, LINKS, POSITIONS, CODE = "data.npz", "links.csv", "positions.csv", "plugin.py"

AlgorithmChoice = Algorithm | type[Algorithm] | str | Mapping[str, object]


@dataclass
class Inputs:
    """A scenario's table, in which what was given in memory has become paths."""

    table: Plain
    folder: Path
    classes: list[type] = field(default_factory=list)  # the user's own algorithms and problem
    unwritten: str = ""  # why they could not be written as a plug-in

    def copy_into(self, results: Path) -> None:
        if self.patterns():
            shutil.copytree(self.folder, results / FOLDER, dirs_exist_ok=True)

    def saved_in(self, results: Path, value: Any) -> Any:
        """A table, or a part of one, with the paths of these files as they are after `copy_into`."""
        if isinstance(value, dict):
            return {key: self.saved_in(results, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.saved_in(results, item) for item in value]
        held = isinstance(value, str) and Path(value).parent == self.folder
        return (results / FOLDER / Path(value).name).as_posix() if held else value

    def patterns(self) -> list[str]:
        files = (file.relative_to(self.folder) for file in self.folder.rglob("*") if file.is_file())
        return [(FOLDER / file).as_posix() for file in files]


def with_problem_table(table: Mapping[str, object]) -> Mapping[str, object]:
    """A `CustomProblem` becomes a table, whose `file` is its class until that is written."""
    if not isinstance(problem := table.get("problem"), CustomProblem):
        return table
    keys = {"kind": _name_of(type(problem)), "file": type(problem), **msgspec.to_builtins(problem)}
    return {**table, "problem": keys}


@contextmanager
def written(
    table: Mapping[str, Any],
    data: object = None,
    network: object = None,
    algorithms: Sequence[AlgorithmChoice] | None = None,
) -> Iterator[Inputs]:
    """The three may also stand in the table itself."""
    with tempfile.TemporaryDirectory(prefix="consensor-") as temporary:
        inputs = Inputs(dict(table), Path(temporary).resolve())
        try:
            _write(inputs, data, network, table.get("algorithms") if algorithms is None else algorithms)
            if not inputs.patterns():
                inputs.folder.rmdir()  # or a run that is killed would leave it behind
            yield inputs
        except InputError as error:
            names = {DATA: "data", LINKS: "network", POSITIONS: "network"}
            text = str(error)
            for file, name in names.items():
                text = text.replace(str(inputs.folder / file), name)
            if text == str(error):
                raise
            raise InputError(*text.splitlines()) from error


def _write(inputs: Inputs, data: object, network: object, algorithms: object) -> None:
    table, own_tables = inputs.table, list[Plain]()
    if isinstance(problem := table.get("problem"), dict):
        table["problem"] = problem = dict(problem)
        if isinstance(problem.get("file"), type):
            inputs.classes.append(problem.pop("file"))
            own_tables.append(problem)
        if data is None and not isinstance(problem.get("data"), str | Path):
            data = problem.get("data")
        if data is not None:
            _add_data(problem, data, inputs.folder)
    if network is None and not isinstance(table.get("network", {}), Mapping):
        network = table.pop("network")
    if network is not None:
        table["network"] = _with_graph(table.get("network", {}), network, inputs.folder)
    if isinstance(algorithms, Algorithm | type | str):
        algorithms = [algorithms]
    if isinstance(algorithms, list | tuple):
        table["algorithms"] = _labelled(
            [_algorithm_table(one, inputs.classes, own_tables) for one in algorithms]
        )
    if inputs.classes:
        _write_code(inputs, own_tables)


def _add_data(problem: Plain, data: "Data", folder: Path) -> None:
    from orchestrator.data.memory import save_in_memory

    if isinstance(data, str | Path):
        problem["data"] = str(Path(data).resolve())
        return
    if str(problem.get("kind")).lower() == "grid":
        problem.pop("data", None)
        problem["measurements"] = save_in_memory(data, folder / DATA)["data"]
        return
    target = [problem["target"]] if problem.get("target") else []
    names = [*problem.get("columns", ()), *target] if problem.get("columns") else []
    if (
        target
        and not names
        and isinstance(data, Mapping)
        and not any(hasattr(rows, "columns") for rows in data.values())
    ):  # the target is each array's last column
        width = max(np.shape(rows)[-1] for rows in data.values())
        names = [*(f"x{index}" for index in range(1, width)), *target]
    problem |= save_in_memory(data, folder / DATA, names)
    if hasattr(data, "select_dtypes") and not problem.get("wide"):
        problem |= _frame_keys(problem, data)
    if target and not isinstance(problem.get("columns"), str):
        problem["columns"] = [name for name in problem.get("columns", ()) if name not in target]


def _frame_keys(problem: Plain, frame: "pandas.DataFrame") -> Plain:
    """By default the nodes are in the column `node`, and every other column of numbers is a reading."""
    node_column = problem.get("node_column", "node")
    if "node_column" not in problem and node_column not in (*frame.columns, *frame.index.names):
        raise InputError(
            "problem.node_column: missing; name the DataFrame's column that says whose each row is"
        )
    if problem.get("columns") or problem.get("pivot"):
        return {"node_column": node_column}
    times = problem.get("time_column", ())
    taken = {node_column, *([times] if isinstance(times, str) else times), *problem.get("where", ())}
    columns = [str(name) for name in frame.select_dtypes("number") if name not in taken]
    return {"node_column": node_column, "columns": columns}


def _with_graph(network: object, graph: "networkx.Graph", folder: Path) -> Plain:
    """A row from each node to itself keeps the nodes' order, and those with no link."""
    if not hasattr(graph, "is_directed"):
        raise InputError(f"network: expected a networkx graph, got {type(graph).__name__}")
    if len({str(node) for node in graph}) < len(graph):
        raise InputError("network: two nodes have the same id when written as text")
    rows = [(node, node, 1) for node in graph] + list(graph.edges(data="delivery", default=1))
    if graph.is_directed():
        rows += [(two, one, 0) for one, two in graph.edges() if not graph.has_edge(two, one)]
    kept = {
        key: network[key]
        for key in ("weights", "allow_disconnected")
        if isinstance(network, Mapping) and key in network
    }
    table = {**kept, "kind": "edges", "file": _write_csv(folder / LINKS, ("from", "to", "delivery"), rows)}
    places = dict(graph.nodes(data="pos"))
    if all(hasattr(place, "__len__") and len(place) == 2 for place in places.values()):
        rows = [(node, *map(float, place)) for node, place in places.items()]
        table["positions"] = _write_csv(folder / POSITIONS, ("id", "x", "y"), rows)
    return table


def _write_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def _algorithm_table(choice: object, classes: list[type], own_tables: list[Plain]) -> object:
    if isinstance(choice, str):
        return {"name": choice}
    kind = choice if isinstance(choice, type) else type(choice)
    if not issubclass(kind, Algorithm):
        return choice
    parameters = {} if choice is kind else msgspec.to_builtins(choice, enc_hook=lambda array: array.tolist())
    table = _Given({"name": _name_of(kind), **parameters})
    if registry.find(kind.name) is not kind:
        own_tables.append(table)
        if kind not in classes:
            classes.append(kind)
    return table


class _Given(dict[str, Any]):
    """The table of an algorithm that was given as an object, and so could have no label."""


def _labelled(tables: list[object]) -> list[object]:
    """Objects of one class are told apart by the parameters in which they differ."""
    given = [table for table in tables if isinstance(table, _Given)]
    for name in [name for name, count in Counter(table["name"] for table in given).items() if count > 1]:
        alike = [table for table in given if table["name"] == name]
        keys = [key for key in alike[0] if any(table.get(key) != alike[0][key] for table in alike)]
        for table in alike:
            table["label"] = f"{name}({', '.join(f'{key}={table.get(key)}' for key in keys)})"[:100]
    return tables


def _name_of(kind: type) -> str:
    if "name" not in vars(kind):
        raise InputError(
            f'{kind.__name__}: needs a name of its own, such as name = "{kind.__name__.lower()}"'
        )
    return str(vars(kind)["name"])


def _write_code(inputs: Inputs, own_tables: list[Plain]) -> None:
    try:
        for path, code in plugin_of(inputs.classes, CODE).items():
            (inputs.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (inputs.folder / path).write_bytes(code)
        load_plugin(inputs.folder / CODE)  # a module of the user's may need more than code beside it
    except InputError as error:
        inputs.unwritten = f"{error}; put the class in a file, and name that as its `file`"
        return
    for table in own_tables:
        table["file"] = str(inputs.folder / CODE)
