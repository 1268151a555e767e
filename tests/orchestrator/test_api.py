"""A run passes only with an answer, and a failure costs no finished work."""

import pytest

import orchestrator
from orchestrator.conformance import check_conformance
from orchestrator.core.observer import Listener

RING = {"network": {"kind": "ring", "nodes": 6}, "problem": {"kind": "average"}}
PLUGIN = """
import numpy as np
from consensor import NodeAlgorithm, Report

class Mine(NodeAlgorithm, frozen=True, kw_only=True):
    name = "mine"
    problem = "average"

    def init(self, local):
        return 0

    def absorb(self, local, state, inbox, tick):
        {step}
        return state + 1

    def report(self, local, state):
        return {report}
"""


@pytest.fixture
def plugin(tmp_path):
    def write(step="pass", report="Report(np.ones(1), state > 9)"):
        (tmp_path / "mine.py").write_text(PLUGIN.format(step=step, report=report))
        return {"name": "mine", "file": tmp_path / "mine.py"}

    return write


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (
            "if state == 5: raise ValueError('my bug <here>')",
            "ValueError: my bug <here> (at mine.py, line 13)",
        ),
        ("np.empty(2**50)", "MemoryError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_plugin_that_raises_fails_alone(plugin, tmp_path, step, said):
    orchestrator.run(RING, algorithms=["tree-average", plugin(step), "push-sum"], out=tmp_path / "out")
    run = orchestrator.load_results(tmp_path / "out")
    assert [result.status for result in run] == ["converged", "failed", "converged"]
    assert said in " ".join(run["mine"].notes)
    assert not run.passed


def test_an_estimate_that_cannot_be_scored_fails_alone(plugin, tmp_path):
    wrong = plugin(report="Report(np.ones(local.view.node + 1), True)")
    run = orchestrator.run(RING, algorithms=[wrong, "tree-average"], out=tmp_path / "out")
    assert [result.status for result in run] == ["failed", "converged"]


def test_the_trials_before_one_that_cannot_be_drawn_are_kept(tmp_path):
    faults = {"events": [{"round": 5, "cut": [["0", "1"]]}]}
    scenario = {"trials": 200, "seed": 3, "network": {"nodes": 8, "radio_range": 9}, "faults": faults}
    orchestrator.run({**RING, **scenario}, out=tmp_path)
    result = orchestrator.load_results(tmp_path)[0]
    assert (result.status, result.trials, max(result.history["trial"])) == ("failed", 34, 33)
    assert result.metrics["reference_gap"] < 1e-12
    assert "Trial 35 could not be run" in result.notes[1]


def test_a_trial_that_ctrl_c_cuts_short_is_left_out_of_the_means():
    class Impatient(Listener):
        def begin(self, task):
            self.trial = task.trial.index

        def update(self, snapshot, seen, score):
            if self.trial == 3 and snapshot.round == 2:
                raise KeyboardInterrupt

    cut = orchestrator.run({**RING, "trials": 9}, algorithms=["consensus"], listener=Impatient())
    whole = orchestrator.run({**RING, "trials": 3}, algorithms=["consensus"])
    assert (cut.interrupted, cut[0].trials, cut[0].status) == (True, 3, "converged")
    assert (cut[0].metrics, cut[0].bytes) == (whole[0].metrics, whole[0].bytes)


@pytest.mark.parametrize("expect", [{}, {"status": "budget"}])
@pytest.mark.parametrize("kind", ["mixture", "average"])
def test_a_run_with_no_estimate_fails(kind, expect):
    run = orchestrator.run({**RING, "rounds": 3, "problem": {"kind": kind}, "expect": expect})
    assert run[0].failures == ["6 live nodes had no estimate; raise `rounds`"]


def test_a_node_with_data_that_settles_on_no_estimate_fails(plugin):
    run = orchestrator.run(RING, algorithms=[plugin(report="Report(np.ones(min(local.view.node, 1)), True)")])
    assert (run[0].unscored, run.passed) == (1, False)


@pytest.mark.parametrize("event", [{"crash": ["3"]}, {"partition": ["2", "3"]}])
def test_an_estimate_that_still_counts_a_lost_node_fails(event):
    scenario = {**RING, "faults": {"events": [{"round": 200, **event}]}}
    run = orchestrator.run({**scenario, "rounds": 202})
    assert (run[0].status, run.passed) == ("budget", False)
    assert "other nodes than those they can reach" in run[0].failures[0]
    assert orchestrator.run(scenario).passed


def test_an_edited_plugin_runs_its_new_code(plugin):
    for value in (1.0, 2.0):
        run = orchestrator.run(RING, algorithms=[plugin(report=f"Report(np.array([{value}]), True)")])
        assert run[0].estimate["mean"] == [value]


@pytest.mark.parametrize("on", ["sim", "mqtt"])
def test_a_plugin_imports_the_current_file_beside_it(plugin, tmp_path, on):
    entry = plugin(report="Report(np.array([VALUE]), True)")
    entry["file"].write_text("from beside import VALUE\n" + entry["file"].read_text())
    for value in (1.0, 2.0) if on == "sim" else (3.0,):
        (tmp_path / "beside.py").write_text(f"VALUE = {value}")
        run = orchestrator.run(RING, on, algorithms=[entry], agents=None if on == "sim" else 1)
        assert run[0].estimate["mean"] == [value]


def test_a_plugin_reports_its_own_metrics(plugin):
    entry = plugin(report="Report(np.ones(1), state > 2, metrics={'spent': state * local.view.node})")
    run = orchestrator.run({**RING, "expect": {"spent": {"max": 7}}}, algorithms=[entry])
    assert run[0].history["spent"] == [0, 2.5, 5, 7.5]
    assert run[0].failures == ["spent is 7.5, above 7"]
    assert run.metric_names[-1] == "spent"


def test_conformance_needs_an_estimate(plugin):
    with pytest.raises(AssertionError, match="no node has an estimate"):
        check_conformance({**RING, "algorithms": [plugin(report="Report(np.empty(0))")]}, on=(), rounds=20)
