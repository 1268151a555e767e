"""Runs that end oddly must not look like successes."""

import signal
import subprocess
import sys
import time

import pytest

import orchestrator
from orchestrator.core.dry_run import dry_run
from orchestrator.core.experiment import Experiment
from orchestrator.core.observer import Listener
from orchestrator.scenario import loading

RING = {"network": {"kind": "ring", "nodes": 6}, "problem": {"kind": "average"}}


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        ({"kind": "average"}, "tree-average"),
        ({"kind": "average"}, "push-sum"),
        ({"kind": "linear", "samples_per_node": 20}, "tree-ls"),
        ({"kind": "mixture", "components": 2}, "tree-em"),
    ],
)
def test_total_loss_is_no_success(problem, name):
    scenario = {**RING, "problem": problem, "faults": {"link_loss": 1.0}, "algorithms": [{"name": name}]}
    result = orchestrator.run(scenario)[0]
    assert result.status == "stalled"
    assert result.metrics["reference_gap"] > 1e-3
    assert "links that never work both ways, as between 0 and 1" in result.notes[0]
    asked = orchestrator.run(scenario, overrides={"network.allow_disconnected": True})[0]
    assert asked.status == "converged"


def test_a_crash_that_splits_the_network_is_reported():
    def notes(*dead):
        return orchestrator.run({**RING, "faults": {"events": [{"round": 10, "crash": dead}]}})[0].notes

    assert notes(0) == []
    assert "in 2 parts" in notes(0, 3)[0]


def test_a_bound_does_not_hold_while_nodes_have_no_estimate():
    scenario = {**RING, "rounds": 22, "expect": {"reference_gap": {"max": 1e-9}}}
    result = orchestrator.run(scenario, overrides={"network.nodes": 20})[0]
    assert 0 < len(result.node_estimates) == 20 - result.unscored < 20
    assert "had no estimate" in result.failures[0]


def test_an_event_past_the_budget_is_reported():
    result = orchestrator.run({**RING, "rounds": 100, "faults": {"events": [{"round": 300, "crash": [1]}]}})[
        0
    ]
    assert result.notes == ["The budget ends before the events of round 300."]


def test_a_relay_that_is_cut_off_is_not_held_to_a_mean_of_zero(tmp_path):
    (tmp_path / "rows.csv").write_text("id,t\na,280\nb,290\nrelay,\n")
    problem = {"kind": "average", "data": tmp_path / "rows.csv", "node_column": "id", "columns": ["t"]}
    faults = {"events": [{"round": 100, "partition": ["relay"]}]}
    scenario = {"rounds": 200, "problem": problem, "faults": faults, "algorithms": [{"name": "consensus"}]}
    result = orchestrator.run({**scenario, "network": {"kind": "complete"}})[0]
    assert result.metrics["reference_gap"] < 1e-9


def test_nodes_exactly_a_range_apart_are_linked(tmp_path):
    (tmp_path / "row.txt").write_text("".join(f"n{index} 0.{index} 0\n" for index in range(10)))
    network = {"kind": "positions", "file": tmp_path / "row.txt", "radio_range": 0.1}
    assert len(orchestrator.run({**RING, "network": network}).network.links) == 9


def test_check_waits_for_a_crash_to_be_noticed():
    scenario = {**RING, "faults": {"events": [{"round": 20, "crash": [1]}]}}
    said = "\n".join(dry_run(Experiment(loading.load(scenario))))
    assert f"settles in {orchestrator.run(scenario)[0].rounds} rounds" in said


def test_results_survive_a_closed_terminal(tmp_path):
    (tmp_path / "long.toml").write_text('rounds = 100_000_000\n[problem]\nkind = "linear"\n')
    command = [sys.executable, "-m", "orchestrator", "run", "long.toml", "--out", "out"]
    run = subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    try:
        while not (tmp_path / "out").exists() and run.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        run.send_signal(signal.SIGHUP)
        assert run.wait(60) == 1
    finally:
        run.kill()
    assert orchestrator.load_results(tmp_path / "out").interrupted


def test_a_relay_that_is_cut_off_does_not_spoil_a_least_squares_fit(tmp_path):
    (tmp_path / "rows.csv").write_text("node,x,y\na,1,2\nb,2,4\nrelay,,\n")
    table = {"data": tmp_path / "rows.csv", "node_column": "node", "columns": ["x"], "target": "y"}
    scenario = {
        "network": {"kind": "complete"},
        "problem": {"kind": "linear", **table},
        "faults": {"events": [{"round": 30, "partition": ["relay"]}]},
    }
    result = orchestrator.run(scenario)[0]
    assert (result.status, list(result.node_estimates)) == ("converged", ["a", "b"])
    assert result.estimate["coefficients"] == pytest.approx([2.0])


def test_losing_all_the_data_is_no_success(tmp_path):
    (tmp_path / "rows.csv").write_text("node,t\na,1\nrelay,\n")
    table = {"data": tmp_path / "rows.csv", "node_column": "node", "columns": ["t"]}
    faults = {"events": [{"round": 30, "crash": ["a"]}]}
    run = orchestrator.run({"problem": {"kind": "average", **table}, "faults": faults})
    assert (run[0].status, run.passed) == ("unobservable", False)


def test_beating_the_centralised_msd_on_one_draw_is_put_down_to_luck():
    run = orchestrator.run("demo")
    for result in run:
        lucky = result.metrics["msd_db"] < run["central-em"].metrics["msd_db"] - 0.5
        assert any("luck" in note for note in result.notes) == lucky


def test_a_listener_that_wants_no_history_gets_the_same_result():
    listener, scenario = Listener(), {"problem": {"kind": "average"}, "algorithms": [{"name": "push-sum"}]}
    listener.wants_history, scenario["rounds"] = False, 20
    full, brief = orchestrator.run(scenario)[0], orchestrator.run(scenario, listener=listener)[0]
    assert (brief.metrics, brief.estimate, brief.bytes) == (full.metrics, full.estimate, full.bytes)
    assert brief.history["msd_db"] == [None] * 20 + full.history["msd_db"][-1:]
