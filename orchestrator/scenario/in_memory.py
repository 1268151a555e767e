"""Frames, graphs and objects in the place of a scenario's files.

Each is written to a file in a folder of inputs, which is saved with the results. So every runner takes them,
and a saved scenario runs again. Only data that never leave this process are read where they are.
"""

import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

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

    from orchestrator.data.columns import Columns

    #: A table, each node's rows, or a file.
    Data: TypeAlias = pandas.DataFrame | Mapping[Hashable, ArrayLike] | str | Path
    #: A graph, a kind of network, or a `[network]` table.
    NetworkChoice: TypeAlias = networkx.Graph | str | Mapping[str, object]

#: Where the inputs go in a results folder, and their names there.
FOLDER = "inputs"
DATA, LINKS, POSITIONS, CODE = "data.npz", "links.npz", "positions.npz", "plugin.py"

AlgorithmChoice = Algorithm | type[Algorithm] | str | Mapping[str, object]


@dataclass
class Inputs:
    """A scenario's table, in which what was given in memory has become paths."""

    table: Plain
    folder: Path
    classes: list[type] = field(default_factory=list)  # the user's own algorithms and problem
    own_tables: list[Plain] = field(default_factory=list)  # the tables that name those
    notes: list[str] = field(default_factory=list)  # for the result
    unwritten: str = ""  # why they could not be written as a plug-in

    def new_file(self, name: str | Path) -> Path:
        """The folder is made only when it is needed, or a run that is killed would leave it behind."""
        self.folder.mkdir(0o700, exist_ok=True)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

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
    problem = table.get("problem")
    kind = problem if isinstance(problem, type) else type(problem)
    if not issubclass(kind, CustomProblem):
        return table
    return {**table, "problem": {"kind": _name_of(kind), "file": kind, **_parameters_of(problem)}}


def _parameters_of(choice: object) -> Plain:
    """Of an object, which may hold NumPy's numbers and arrays. A class has its defaults."""
    if isinstance(choice, type):
        return {}
    return dict(msgspec.to_builtins(choice, enc_hook=lambda array: array.tolist()))


@contextmanager
def written(
    table: Mapping[str, Any],
    data: object = None,
    network: object = None,
    algorithms: Sequence[AlgorithmChoice] | None = None,
    hold_data: bool = False,
) -> Iterator[Inputs]:
    """The three may also stand in the table itself. With `hold_data`, the data get a path but no file."""
    inputs = Inputs(dict(table), Path(tempfile.gettempdir(), f"consensor-{secrets.token_hex(8)}").resolve())
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, inputs.folder, ignore_errors=True)
        try:
            if (columns := _take_problem(inputs, data)) is not None:
                from orchestrator.data import memory

                if hold_data:
                    stack.enter_context(memory.holding(columns, inputs.folder / DATA))
                else:
                    memory.save(columns, inputs.new_file(DATA))
            if network is not None or "network" in table:
                _take_network(inputs, network)
            _take_algorithms(inputs, table.get("algorithms") if algorithms is None else algorithms)
            yield inputs
        except InputError as error:
            names = {DATA: "data", LINKS: "network", POSITIONS: "network"}
            text = str(error)
            for file, name in names.items():
                text = text.replace(str(inputs.folder / file), name)
            if text == str(error):
                raise
            raise InputError(*text.splitlines()) from error


def _take_problem(inputs: Inputs, data: object) -> "Columns | None":
    """Returns the data's columns, if they were given in memory."""
    if not isinstance(inputs.table.get("problem"), dict):
        return None
    inputs.table["problem"] = problem = dict(inputs.table["problem"])
    if isinstance(problem.get("file"), type):
        inputs.classes.append(problem.pop("file"))
        inputs.own_tables.append(problem)
    if isinstance(data, str | Path):
        problem["data"] = str(Path(data).resolve())
        return None
    data = problem.get("data") if data is None else data
    if data is None or isinstance(data, str | Path):
        return None
    from orchestrator.scenario import held_data

    columns, inputs.notes = held_data.take(problem, data, str(inputs.folder / DATA))
    return columns


def _take_network(inputs: Inputs, network: object) -> None:
    given = inputs.table.get("network", {})
    network = given if network is None else network
    if isinstance(network, str):
        inputs.table["network"] = {"kind": network}
    elif isinstance(network, Mapping):
        inputs.table["network"] = dict(network)
    else:
        inputs.table["network"] = _with_graph(given, network, inputs)


def _take_algorithms(inputs: Inputs, algorithms: object) -> None:
    if isinstance(algorithms, Algorithm | type | str):
        algorithms = [algorithms]
    if isinstance(algorithms, list | tuple):
        inputs.table["algorithms"] = _labelled([_algorithm_table(one, inputs) for one in algorithms])
    if inputs.classes:
        _write_code(inputs)


def _with_graph(network: object, graph: "networkx.Graph", inputs: Inputs) -> Plain:
    """A row from each node to itself keeps the nodes' order, and those with no link."""
    if not hasattr(graph, "is_directed"):
        raise InputError(f"network: expected a networkx graph, a kind or a table, got {type(graph).__name__}")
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
    table = {
        **kept,
        "kind": "edges",
        "file": _saved(inputs.new_file(LINKS), ("from", "to", "delivery"), rows),
    }
    places = dict(graph.nodes(data="pos"))
    if all(hasattr(place, "__len__") and len(place) == 2 for place in places.values()):
        rows = [(node, *map(float, place)) for node, place in places.items()]
        table["positions"] = _saved(inputs.new_file(POSITIONS), ("id", "x", "y"), rows)
    return table


def _saved(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Not as CSV, where a node named `NA` or `//a` would be a gap or a comment."""
    from orchestrator.data import memory

    memory.save(memory.text_columns(header, rows), path)
    return str(path)


def _algorithm_table(choice: object, inputs: Inputs) -> object:
    if isinstance(choice, str):
        return {"name": choice}
    kind = choice if isinstance(choice, type) else type(choice)
    if not issubclass(kind, Algorithm):
        return choice
    table = _Given({"name": _name_of(kind), **_parameters_of(choice)})
    if registry.find(kind.name) is not kind:
        inputs.own_tables.append(table)
        if kind not in inputs.classes:
            inputs.classes.append(kind)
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


def _write_code(inputs: Inputs) -> None:
    try:
        for path, code in plugin_of(inputs.classes, CODE).items():
            inputs.new_file(path).write_bytes(code)
        load_plugin(inputs.folder / CODE)  # a module of the user's may need more than code beside it
    except InputError as error:
        inputs.unwritten = f"{error}; put the class in a file, and name that as its `file`"
        return
    for table in inputs.own_tables:
        table["file"] = str(inputs.folder / CODE)
