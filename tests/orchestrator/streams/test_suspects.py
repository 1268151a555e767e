"""Nodes that do not fit are named, and can be left out. Sound ones are not named."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from node_agent.errors import InputError
from orchestrator.core.experiment import Experiment
from orchestrator.problem import Evaluation
from orchestrator.scenario import loading

MIXTURE = {"kind": "mixture", "means": [5, 10], "components": 2}
MOSTLY_ONE = [
    {"weights": (1 + 17 * row).tolist(), "nodes": nodes}
    for row, nodes in zip(np.eye(3), (10, 3, 2), strict=True)
]
LINEAR = {"kind": "linear", "samples_per_node": 50}


def faulty(problem, ids=("3",), **fault):
    return {"network": {"nodes": 10}, "problem": problem, "faults": {"nodes": [{"ids": list(ids), **fault}]}}


def suspects(table):
    evaluation = Evaluation({})
    Experiment(loading.load(table)).first.inspection.add_to(evaluation)
    return evaluation.tables.get("suspects", {}).get("node", [])


def test_one_biased_node_in_ten_is_named_and_can_be_left_out():
    table = faulty(MIXTURE, bias=50)
    (counted,) = orchestrator.run(table)
    assert counted.tables["suspects"]["node"] == ["3"]
    assert any("node 3" in note for note in counted.notes)
    for leave_out in (True, ["3"]):
        (result,) = orchestrator.run(table | {"suspects": {"leave_out": leave_out}})
        assert sorted(np.ravel(result.estimate["means"])) == pytest.approx([5, 10], abs=0.3)
        assert result.tables["suspects"]["left_out"] == [True]


@pytest.mark.parametrize("ids", [["3"], ["1", "4", "8"]])
@pytest.mark.parametrize(
    ("problem", "fault"),
    [
        (MIXTURE, {"bias": -8}),
        (MIXTURE, {"stuck": 7.5}),
        (MIXTURE, {"drift": 0.3}),
        (MIXTURE, {"spikes": 0.2, "spike_size": 500}),
        (LINEAR, {"bias": 0.5}),
        (LINEAR, {"stuck": 0, "onset": 10}),
        ({"kind": "linear"}, {"bias": 1}),
        ({"kind": "average"}, {"bias": 40}),
    ],
)
def test_each_kind_of_fault_is_named(problem, fault, ids):
    assert suspects(faulty(problem, ids, **fault)) == ids


@pytest.mark.parametrize(
    "problem",
    [
        MIXTURE,
        MIXTURE | {"groups": [{"weights": [1, 0], "share": 0.8}, {"weights": [0, 1], "share": 0.2}]},
        MIXTURE | {"groups": [{"weights": [9, 1], "share": 0.9}, {"weights": [1, 9], "share": 0.1}]},
        {"kind": "mixture", "means": [[0, 0], [4, 0], [0, 4]], "groups": MOSTLY_ONE},
        LINEAR | {"noise_spread_db": 15},
        LINEAR | {"noise_variance": 0},
        {"kind": "average"},
    ],
)
def test_sound_nodes_are_not(problem):
    for seed in range(1, 6):
        assert suspects({"seed": seed, "problem": problem}) == []


@pytest.mark.parametrize("kind", ["average", "linear"])
def test_on_a_stream_a_node_finds_that_it_is_suspect_and_leaves_itself_out(kind):
    table = faulty({"kind": kind}, bias=30, onset=30) | {"network": {"nodes": 5}, "record_every": 203}
    table |= {"stream": {"window": 40, "readings": 90}, "suspects": {"leave_out": True}}
    (result,) = orchestrator.run(table)
    alerts = result.tables["alerts"]
    assert [node for node, kind in zip(alerts["node"], alerts["kind"], strict=True) if kind == "suspect"] == [
        "3"
    ]
    assert result.tables["timeline"]["rows"][-1] == 4 * 40
    assert result.metrics["reference_gap"] < 1e-9
    assert result.tables["suspects"]["node"] == ["3"]


@pytest.mark.parametrize(("nodes", "ids"), [(6, ["1", "4"]), (12, ["3", "4"]), (12, ["0", "2", "7", "9"])])
def test_on_a_stream_faulty_nodes_do_not_hide_each_other(nodes, ids):
    table = faulty({"kind": "average"}, ids, bias=300) | {"network": {"nodes": nodes}, "record_every": 203}
    table |= {"stream": {"window": 40, "readings": 60}, "suspects": {"leave_out": True}}
    (result,) = orchestrator.run(table)
    assert sorted(result.tables["alerts"]["node"]) == ids
    assert result.tables["timeline"]["rows"][-1] == 40 * (nodes - len(ids))
    assert result.metrics["reference_gap"] < 1e-9


def test_a_constant_is_no_fault_where_the_others_move_by_less_than_their_resolution(tmp_path):
    true = 21.5 + 0.3 * np.sin(np.arange(200) / 20) + np.linspace(-0.4, 0.4, 6)[:, None]
    frame = pd.DataFrame({"node": np.repeat(list("abcdef"), 200), "t": true.round().ravel()})
    assert frame.groupby("node").t.nunique().tolist() == [1, 2, 2, 2, 2, 1]
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert (
        suspects(
            {
                "problem": {
                    "kind": "average",
                    "data": str(tmp_path / "log.csv"),
                    "node_column": "node",
                    "columns": ["t"],
                }
            }
        )
        == []
    )


def test_a_sensors_faults_begin_at_their_onset():
    def rows(**fault):
        return Experiment(loading.load(faulty(MIXTURE, **fault))).first.instance.node_data(3)["rows"][:, 0]

    true = rows()
    np.testing.assert_allclose(rows(bias=2, drift=0.5, onset=98) - true, [0] * 97 + [2.5, 3, 3.5], atol=1e-12)
    assert rows(stuck=1, onset=51).tolist() == [*true[:50], *[1] * 50]
    spikes = (rows(spikes=0.3, spike_size=-7) - true).round(9)
    assert set(spikes) == {0, -7}
    assert 15 < np.count_nonzero(spikes) < 45


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"problem": MIXTURE, "suspects": {"leave_out": ["north"]}}, "suspects.leave_out"),
        ({"problem": MIXTURE, "suspects": {"leave_out": list(range(20))}}, "leaves no node"),
        ({"problem": {"kind": "grid", "case": "ieee14"}, "suspects": {"leave_out": True}}, "not compared"),
        (faulty({"kind": "linear"}, drift=1), "give `samples_per_node`, or add"),
    ],
)
def test_bad_settings(table, message):
    with pytest.raises(InputError, match=message):
        Experiment(loading.load(table))
