"""However a study ends, what finished is saved, and the user's files stay."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import orchestrator
from orchestrator.studies.folder import load_study
from orchestrator.studies.report import render, verdict

PLUGIN = """
import numpy as np
from node_agent.algorithm import NodeAlgorithm, Report

class Mine(NodeAlgorithm, frozen=True, kw_only=True):
    name = "mine"
    problem = "average"
    fault: str = ""

    def init(self, local):
        return 0

    def absorb(self, local, state, inbox, tick):
        return 1 / 0 if self.fault == "raises" else state

    def report(self, local, state):
        return Report(np.array([] if self.fault == "silent" else [222.0]), False)
"""
STUDY = """
trials = 2
rounds = 20
problem = { kind = "average", node_column = "node", columns = ["t"] }
algorithms = [{ name = "tree-average" }, { name = "mine", file = "mine.py" }]
sweep = { "problem.data" = ["june.csv"], "algorithms.mine.fault" = ["none", "raises", "silent"] }
"""
STORED = Path(__file__).parents[2] / "stored" / "format-1" / "study"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("mine.py").write_text(PLUGIN)
    Path("june.csv").write_text("node,t\na,1\nb,3\nc,8\n")
    Path("study.toml").write_text(STUDY)


def test_runs_that_raise_or_give_no_answer_fail_and_the_saved_study_runs_again_elsewhere(
    project, monkeypatch
):
    first = orchestrator.study("study.toml", out="a", workers=1)
    assert [row.statuses for row in first.rows[1::2]] == [{"budget": 2}, {"failed": 2}, {"failed": 2}]
    assert [row.statuses for row in first.rows[::2]] == [{"converged": 2}] * 3
    assert "division by zero" in first.failures[0]
    assert "3 live nodes had no estimate" in first.failures[1]
    assert verdict(first).headline == "mine failed in 4 of 6 runs."
    assert (
        load_study("a").to_dataframe(trials=True).equals(first.to_dataframe(trials=True).pipe(seconds_last))
    )

    monkeypatch.chdir(Path.cwd().rename("../moved").resolve())
    before, seen = Path("a/trials.csv").read_text(), []
    orchestrator.study("a/study.toml", out="a", workers=1, progress=lambda *at: seen.append(at))
    assert seen[0] == (6, 8)  # only those that raised are tried again
    assert Path("a/trials.csv").read_text() == before


def seconds_last(frame):
    return frame[[*frame.columns.drop("seconds"), "seconds"]]


def test_ctrl_c_leaves_the_report_of_the_finished_runs_and_the_users_files(project):
    def interrupt(done, total):
        if done >= 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        orchestrator.study("study.toml", out=".", force=True, workers=1, progress=interrupt)
    saved = load_study(".")
    assert (len(saved.trials["status"]), saved.unfinished) == (4, 8)  # three points share tree-average's
    assert "cut short with 8 runs to go" in Path("report.html").read_text()
    assert Path("study.toml").read_text() == STUDY


@pytest.mark.parametrize("name", ["trials.csv", "runs.sqlite"])
def test_force_replaces_nothing_of_the_users(name, tmp_path):
    with closing(sqlite3.connect(tmp_path / name)) as database:
        database.execute("CREATE TABLE marathons (year)")
    before = (tmp_path / name).read_bytes()
    with pytest.raises(orchestrator.InputError, match=name):
        orchestrator.study({"problem": {"kind": "average"}}, out=tmp_path, force=True, workers=1)
    assert (tmp_path / name).read_bytes() == before


def test_a_study_of_format_1_is_ranked_and_drawn(tmp_path):
    old = load_study(shutil.copytree(STORED, tmp_path / "old"))
    assert old.trials["bytes"][:2] == [246, 6240]
    assert verdict(old).headline == "tree-average is best at all 2 points."
    assert old.figures()["bytes"].axes[0].lines[0].get_ydata().tolist() == [246, 341]


def test_a_split_network_is_in_the_verdict_and_long_values_are_numbered():
    crash = {"events": [{"round": 3, "crash": ["1", "4"]}]}
    scenario = {"trials": 2, "network": {"kind": "ring", "nodes": 6}, "problem": {"kind": "average"}}
    result = orchestrator.study(scenario | {"sweep": {"faults": [{}, crash]}})
    assert verdict(result).tone == "fair"
    assert verdict(result).headline.startswith("The network ended split at faults = events=")
    assert "(1) none; (2) events=" in render(result)
