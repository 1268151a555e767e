"""Frames, graphs and objects give what their files would, on any runner, and are saved with the results."""

import importlib
import shutil
import subprocess
import sys
import xml.dom.minidom

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import consensor
from consensor import Message, NodeAlgorithm, Report, SumOfCosts
from node_agent.plugins import load_plugin

AVERAGE = {"problem": {"kind": "average"}}
FRAME = pd.DataFrame({"node": ["north", "south", "north", "east"], "t": [0.1, 1 / 3, 2.0, 7.0], "note": "ok"})
SHIFT = np.array([0.0])


def blend(own, heard, share):
    return (1 - share) * own + share * np.mean(heard, axis=0) + SHIFT


class Mine(NodeAlgorithm, frozen=True, kw_only=True):
    name = "mine"
    problem = "average"
    share: float = 0.5

    def init(self, local):
        return local.data["rows"].mean(axis=0)

    def emit(self, local, state, tick):
        return state, [Message(state)]

    def absorb(self, local, state, inbox, tick):
        return blend(state, [message.values for message in inbox], self.share)

    def report(self, local, state):
        return Report(state)


class Centre(SumOfCosts, frozen=True, kw_only=True):
    name = "centre"
    power: int = 2

    def loss(self, x, data):
        return np.sum((x - data["rows"]) ** self.power)

    def gradient(self, x, data):
        return self.power * np.sum((x - data["rows"]) ** (self.power - 1), axis=0)


@pytest.mark.parametrize(
    "data", [FRAME, FRAME.set_index("node"), {"north": [0.1, 2.0], "south": np.array([[1 / 3]]), "east": [7]}]
)
def test_data_in_memory_give_their_mean(data):
    for run in (
        consensor.run(AVERAGE, data=data),
        consensor.run({"problem": {"kind": "average", "data": data}}),
    ):
        assert run[0].estimate["mean"] == pytest.approx([FRAME.t.mean()], rel=1e-15)
        assert (sorted(run.network.ids), list(run.ranges.values())) == (
            ["east", "north", "south"],
            [(0.1, 7)],
        )


def test_a_regression_takes_its_target_by_name():
    frame = pd.DataFrame({"y": [3.0, 5, 7, 9], "site": [1, 1, 2, 2], "x": [1, 2, 3, 4]})
    problem = {"kind": "linear", "target": "y", "node_column": "site", "intercept": True}
    estimate = consensor.run({"problem": problem}, data=frame)[0].estimate
    assert [*estimate["coefficients"], estimate["intercept"]] == pytest.approx([2, 1])


def test_a_graph_gives_its_links_places_and_deliveries():
    graph = nx.Graph([("north", "relay"), ("relay", "south", {"delivery": 0.25}), ("relay", "east")])
    nx.set_node_attributes(graph, {node: (at, at % 2) for at, node in enumerate(graph)}, "pos")
    run = consensor.run(AVERAGE, data=FRAME, network=graph)
    ids = run.network.ids
    assert {frozenset((ids[one], ids[two])) for one, two in run.network.links} == set(
        map(frozenset, graph.edges)
    )
    assert dict(zip(ids, map(tuple, run.network.positions), strict=True)) == dict(graph.nodes(data="pos"))
    assert run[0].estimate["mean"] == pytest.approx([FRAME.t.mean()])
    assert run[0].collect_bytes == 4 * (2 + 4 + 1)


def test_a_frame_s_readings_are_its_numbers_and_the_rest_is_named():
    frame = FRAME.rename(columns={"node": "Node"})
    frame = frame.assign(u=np.array([1, 2, 3, 6], object), wait=pd.to_timedelta(range(4), "s"))
    run = consensor.run(AVERAGE, data=frame, network="ring")
    assert run[0].estimate["mean"] == pytest.approx([FRAME.t.mean(), 3])
    assert run.notes == ["These columns do not hold numbers, so they were left out: 'note', 'wait'."]


def test_a_group_s_own_number_is_no_reading():
    groups = FRAME.assign(node=[1, 2, 1, 3]).rename_axis("row").groupby("node")
    for data in (groups, dict(list(groups))):
        assert consensor.run(AVERAGE, data=data)[0].estimate["mean"] == pytest.approx([FRAME.t.mean()])


@pytest.mark.parametrize("keys", [["site"], ["site", "mast"]])
def test_no_key_of_a_groupby_is_a_reading_and_rows_without_one_are_counted(keys):
    frame = pd.DataFrame({"site": [1, 1, 2, 2, np.nan], "mast": 7, "t": [1.0, 2, 3, 6, 50]})[[*keys, "t"]]
    run = consensor.run(AVERAGE, data=frame.dropna().groupby(keys))
    assert run[0].estimate["mean"] == pytest.approx([3])
    assert consensor.run(AVERAGE, data=frame.groupby("site")).notes[0].startswith("`groupby` left out 1 of 5")


def test_a_column_that_costs_many_rows_is_named():
    run = consensor.run(AVERAGE, data=FRAME.assign(u=[1, np.nan, np.nan, 2]))
    assert "gaps in 'u'" in " ".join(run.notes)
    assert "2 rows skipped" in repr(run)


def test_arrays_take_one_column_s_name_and_refuse_pairs():
    scenario = {"problem": {"kind": "average", "columns": "temp"}}
    assert consensor.run(scenario, data={0: [1.0], 1: [3.0]})[0].estimate["mean"] == [2]
    with pytest.raises(consensor.InputError, match=r"data\[0\]: is not an array of numbers"):
        consensor.run({"problem": {"kind": "linear", "target": "y"}}, data={0: (np.ones((3, 2)), np.ones(3))})


class Parsing(SumOfCosts, frozen=True, kw_only=True):
    name = "parsing"

    def loss(self, x, data):
        return len(xml.dom.minidom.parseString("<a/>").childNodes) * ((x - data["rows"]) ** 2).sum()

    def gradient(self, x, data):
        return 2 * (x - data["rows"]).sum(axis=0)


def test_agents_get_a_submodule_and_a_numpy_parameter():
    run = consensor.run({"problem": Parsing(dimension=np.int64(1))}, "mqtt", data={0: [1.0], 1: [3.0]})
    assert run[0].estimate["solution"] == pytest.approx([2])


def test_dummies_are_regressors_and_columns_may_be_numbered():
    x, dummy = np.arange(12.0), np.arange(12) % 3 == 0
    frame = pd.DataFrame({0: x, 1: dummy, 2: 2 * x + 5 * dummy, 3: np.arange(12) % 4})
    run = consensor.run({"problem": {"kind": "linear", "target": 2, "node_column": 3}}, data=frame)
    assert run[0].estimate["coefficients"] == pytest.approx([2, 5])


def test_a_graph_keeps_its_order_and_its_lone_nodes():
    graph = nx.grid_2d_graph(2, 3)
    graph.add_node("alone")
    with pytest.raises(consensor.InputError, match="disconnected"):
        consensor.run(AVERAGE, network=graph)
    run = consensor.run(AVERAGE, network=graph, overrides={"network.allow_disconnected": True})
    assert run.network.ids == list(map(str, graph))


@pytest.mark.parametrize("name", ["NA", "None", "-", "//a", "#1"])
def test_a_node_s_name_in_a_graph_is_only_text(name):
    graph = nx.path_graph([name, "b", "c"])
    nx.set_node_attributes(graph, {node: (at, 0) for at, node in enumerate(graph)}, "pos")
    run = consensor.run(AVERAGE, network=graph)
    assert (run.network.ids, len(run.network.links)) == ([name, "b", "c"], 2)


def test_objects_of_one_class_are_told_apart():
    run = consensor.run(
        {**AVERAGE, "rounds": 5}, algorithms=[Mine(share=0.1), Mine(share=0.9), "tree-average"]
    )
    assert [result.label for result in run] == ["mine(share=0.1)", "mine(share=0.9)", "tree-average"]
    assert run[0].metrics["disagreement"] > run[1].metrics["disagreement"]


@pytest.mark.parametrize(
    ("problem", "algorithm"), [({"kind": "average"}, Mine(share=0.3)), (Centre(power=4), "tree-newton")]
)
def test_agents_and_the_saved_scenario_give_the_same(tmp_path, problem, algorithm):
    given = {"data": FRAME, "network": nx.path_graph(["east", "north", "south"]), "algorithms": [algorithm]}
    scenario = {"rounds": 120, "problem": problem}
    simulated = consensor.run(scenario, **given, out=tmp_path / "first")[0]
    live = consensor.run(scenario, "mqtt", **given, agents=2)[0]
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    command = [sys.executable, "-m", "orchestrator", "run", "scenario.toml", "--out", "../again"]
    subprocess.run(command, cwd=moved, check=True, capture_output=True)
    again = consensor.load_results(tmp_path / "again")[0]
    assert len(simulated.node_estimates) == 3
    assert simulated.node_estimates == live.node_estimates == again.node_estimates


def test_a_class_that_cannot_be_written_runs_in_the_simulator_alone(tmp_path):
    random = np.random.default_rng(0)

    class Noisy(Mine, frozen=True):
        name = "noisy"

        def init(self, local):
            return random.random(1)

    run = consensor.run({**AVERAGE, "rounds": 3}, algorithms=[Noisy], out=tmp_path)
    assert run.passed
    assert "cannot run by itself: `random` holds a Generator" in run.notes[0]
    with pytest.raises(consensor.InputError, match="agents need the code as a file"):
        consensor.run(AVERAGE, "mqtt", algorithms=[Noisy])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"data": FRAME.drop(columns="node")}, "problem.node_column: missing"),
        ({"data": FRAME.assign(t=[1, 2, 3, -9999])}, r"data\b.*-9999"),
        ({"data": {"a": [1.0], " ": [2.0]}}, "id is blank"),
        ({"data": {}}, "no node has any rows"),
        ({"data": np.ones((4, 2))}, "dict of each node's rows, got ndarray"),
        ({"network": [(0, 1)]}, "expected a networkx graph"),
        ({"network": nx.Graph([(0, 1, {"delivery": 7})])}, r"network\b.*not from 0 to 1"),
        ({"algorithms": [Mine(share="half")]}, "share: expected a number"),
    ],
)
def test_bad_input_is_named(given, said):
    with pytest.raises(consensor.InputError, match=said) as refusal:
        consensor.run(AVERAGE, **given)
    assert "consensor-" not in str(refusal.value)


def test_a_study_takes_them_too_and_resumes_and_moves(tmp_path):
    given = {"data": FRAME, "network": nx.path_graph(["east", "north", "south"]), "algorithms": [Mine()]}
    settings = {"sweep": {"algorithms.mine.share": [0.1, 0.5]}, "trials": 2, "workers": 1}
    first = consensor.study({**AVERAGE, "rounds": 20}, **given, **settings, out=tmp_path / "first")
    resumed = consensor.study({**AVERAGE, "rounds": 20}, **given, **settings, out=tmp_path / "first")
    assert resumed.trials["seconds"] == first.trials["seconds"]
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    again = consensor.study(moved / "study.toml", workers=1)
    assert again.trials["disagreement"] == first.trials["disagreement"]
    assert len(set(first.trials["disagreement"])) == 2


class Centre(consensor.SumOfCosts, frozen=True, kw_only=True):
    name = "centre"

    def generate(self, nodes, random):
        return [np.full((5, 3), node) for node in range(nodes)]

    def loss(self, x, data):
        return ((x - data["rows"]) ** 2).sum() / 2

    def gradient(self, x, data):
        return (x - data["rows"]).sum(axis=0)


def test_generated_rows_give_an_unknown_for_each_column():
    result = consensor.run({"problem": Centre(), "network": {"nodes": 4}})[0]
    assert result.estimate["solution"] == pytest.approx([1.5] * 3)


def test_a_problem_object_takes_a_tables_keys_as_overrides():
    frame = pd.DataFrame({"site": [1, 2], "y": [1.0, 3.0], "u": [5.0, 7.0]})
    keys = {"problem.node_column": "site", "problem.target": "y", "problem.dimension": 2}
    result = consensor.run({"problem": Centre()}, data=frame, overrides=keys)[0]
    assert result.estimate["solution"] == pytest.approx([6, 2])


SHIFTED = """
import consensor, numpy, own_tools

class Shifted(consensor.SumOfCosts, frozen=True, kw_only=True):
    name = "shifted"
    def generate(self, nodes, random): return numpy.zeros((nodes, 1, 1))
    def loss(self, x, data): return (x - own_tools.SHIFT) @ (x - own_tools.SHIFT) / 2
    def gradient(self, x, data): return x - own_tools.SHIFT
"""


def test_modules_that_a_notebook_has_imported_already_go_with_its_code(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    (work / "own_constants.py").write_text("SHIFT = 4.0")
    (work / "own_tools.py").write_text("from own_constants import SHIFT")
    (work / "own_problem.py").write_text(SHIFTED)
    with monkeypatch.context() as notebook:
        notebook.syspath_prepend(work)
        module = importlib.import_module("own_problem")
        names = {file.name for file in load_plugin(work / "own_problem.py").sources}
        consensor.run({"problem": module.Shifted(), "network": {"nodes": 2}}, out=tmp_path / "out")
        saved = {file.name for file in load_plugin(tmp_path / "out/inputs/plugin.py").sources}
        assert saved == {"plugin.py", "own_tools.py", "own_constants.py"}
        assert sys.modules["own_tools"] is module.own_tools
    for name in names:
        del sys.modules[name.removesuffix(".py")]
    assert names == {"own_problem.py", "own_tools.py", "own_constants.py"}
    shutil.rmtree(work)
    assert consensor.run(tmp_path / "out/scenario.toml")[0].estimate["solution"] == pytest.approx([4])


def test_a_gradient_that_is_not_the_loss_s_is_named():
    class Slip(Centre, frozen=True):
        name = "slip"

        def gradient(self, x, data):
            return super().gradient(x, data) / len(data["rows"])

    assert consensor.run({"problem": Centre}, data=FRAME)[0].notes == []
    assert "is not the derivative of `loss`" in consensor.run({"problem": Slip}, data=FRAME)[0].notes[0]


def test_an_estimate_that_is_too_short_is_not_broadcast():
    class Short(Mine, frozen=True):
        name = "short"

        def report(self, local, state):
            return Report(state[:1])

    result = consensor.run({**AVERAGE, "rounds": 2}, data=FRAME.assign(u=1.0), algorithms=[Short])[0]
    assert (result.status, "has 1 values, and the reference 2" in result.notes[0]) == ("failed", True)
