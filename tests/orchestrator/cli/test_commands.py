"""The installed command and the results that it leaves."""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import pytest

import orchestrator
from node_agent import registry
from orchestrator import InputError
from orchestrator.cli import console
from orchestrator.core import output_folder
from orchestrator.core.observer import Listener

SCENARIO = """
[network]
nodes = 8
[problem]
kind = "average"
[faults]
link_loss = 0.2
[[algorithms]]
name = "tree-average"
expect = { reference_gap = { max = 1e-9 } }
[[algorithms]]
name = "consensus"
label = "=1+1 [bold]<b>"
rounds = 100
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "mean.toml").write_text(SCENARIO)
    return tmp_path / "mean.toml"


def test_run_prints_a_table_and_writes_its_results(consensor, scenario, tmp_path):
    done = consensor("run", scenario, "--out", "out", "--set", "faults.link_loss=0.3")
    assert done.returncode == 0, done.stderr
    assert "=1+1 [bold]<b>" in done.stdout
    assert "out/report.html" in done.stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["format"], summary["on"], summary["nodes"]) == (1, "sim", 8)
    assert summary["results"][0].keys() >= {
        "algorithm",
        "label",
        "status",
        "rounds",
        "iterations",
        "messages",
    }
    assert summary["results"][0].keys() >= {"bytes", "seconds", "metrics", "estimate"}
    rows = list(csv.DictReader((tmp_path / "out/history.csv").open()))
    assert list(rows[0])[:3] == ["algorithm", "trial", "round"]
    assert (rows[-1]["algorithm"], int(rows[-1]["bytes"])) == (
        "'=1+1 [bold]<b>",
        summary["results"][1]["bytes"],
    )
    again = orchestrator.run(tmp_path / "out/scenario.toml")
    assert [result.metrics for result in again] == [result["metrics"] for result in summary["results"]]
    (tmp_path / "out/report.html").unlink()
    assert consensor("report", "out").returncode == 0
    assert "tree-average" in (tmp_path / "out/report.html").read_text()


def test_several_scenarios_are_a_test_suite(consensor, scenario, tmp_path):
    (tmp_path / "strict.toml").write_text(SCENARIO + "[expect]\nreference_gap = { max = 1e-9 }\n")
    done = consensor("run", scenario, "strict.toml", "--junit", "junit.xml")
    assert done.returncode == 1
    assert "reference_gap is" in done.stdout
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [(suite.get("name"), suite.get("failures")) for suite in suites] == [
        ("mean", "0"),
        ("strict", "1"),
    ]
    assert len(list(tmp_path.glob("results/*/summary.json"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], "did you mean 'demo'"),
        (["run", "demo", "--on", "mars"], "--on: unknown value 'mars'"),
        (["run", "demo", "--set", "faults"], "expected KEY=VALUE"),
        (["run", "mean.toml", "--out", "mean.toml/out"], "cannot write results there"),
        (["report", "."], "is this the --out folder"),
        (["new", "mean"], "File exists"),
    ],
    ids=str,
)
def test_bad_input_exits_with_2_and_no_traceback(consensor, scenario, arguments, message):
    done = consensor(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_a_new_scenario_is_valid_and_passes(consensor, tmp_path):
    assert consensor("new", "mine").returncode == 0
    checked = consensor("check", "mine.toml")
    assert "Mixing rate" in checked.stdout
    assert "tree-em: " in checked.stdout
    assert orchestrator.run(tmp_path / "mine.toml").passed


def test_list_names_everything(consensor):
    assert set(consensor("list").stdout.split()) >= {"demo", "thesis", *registry.installed()}


def test_version(consensor):
    assert consensor("--version").stdout == f"{orchestrator.__version__}\n"


def test_help_loads_nothing_heavy():
    code = "import sys, orchestrator.cli as cli; cli.build(); print({'numpy', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_terminal_gets_a_progress_bar(scenario, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "orchestrator", "run", scenario]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(terminal)
    assert b"=1+1 [bold]<b>" in os.read(screen, 1 << 16)
    os.close(screen)


def test_results_are_replaced_only_when_asked(scenario, tmp_path):
    first = orchestrator.run(scenario, out=tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        orchestrator.run(scenario, out=tmp_path / "out", overrides={"seed": 2})
    saved = orchestrator.load_results(tmp_path / "out")
    assert len({msgspec.json.encode(run, enc_hook=str, order="sorted") for run in (saved, first)}) == 1
    orchestrator.run(scenario, out=tmp_path / "out", overrides={"seed": 2}, force=True)
    assert orchestrator.load_results(tmp_path / "out").seed == 2
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_results_move_with_their_project(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "here/readings.csv").write_text("node,t\na,1\nb,3\n")
    problem = {"kind": "average", "data": "readings.csv", "node_column": "node", "columns": ["t"]}
    orchestrator.run({"problem": problem}, out="results/first")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert orchestrator.run(moved / "results/first/scenario.toml")[0].estimate == {"mean": [2.0]}


def test_a_full_disk_is_reported_before_the_run(scenario, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2**20)
    monkeypatch.setattr(output_folder.shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match="only 1 MB free"):
        orchestrator.run(scenario, out=tmp_path / "out")


def test_results_so_far_survive_an_interrupt(scenario, tmp_path):
    class Interrupter(Listener):
        def update(self, snapshot, seen, score):
            if snapshot.round == 80:
                raise KeyboardInterrupt

    orchestrator.run(scenario, out=tmp_path / "out", listener=Interrupter())
    saved = orchestrator.load_results(tmp_path / "out")
    assert (saved.interrupted, saved.passed) == (True, False)
    assert [(result.status, result.rounds == 80) for result in saved] == [
        ("converged", False),
        ("failed", True),
    ]


def test_trials_average_msd_before_taking_decibels(scenario):
    result = orchestrator.run(scenario, overrides={"trials": 3})[1]
    finals = [
        msd
        for round, msd in zip(result.history["round"], result.history["msd_db"], strict=True)
        if round == 100
    ]
    assert len(set(finals)) == 3
    assert 10 ** (result.metrics["msd_db"] / 10) == pytest.approx(sum(10 ** (msd / 10) for msd in finals) / 3)


def test_a_narrow_terminal_keeps_how_far_a_stream_lagged(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    scenario = {"network": {"nodes": 3}, "problem": {"kind": "mixture"}, "stream": {"readings": 30}}
    console.show_result(orchestrator.run(scenario))
    assert "tracking_gap" in capsys.readouterr().out
