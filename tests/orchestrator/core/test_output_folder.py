"""Nothing of the user's is replaced or removed, and finished work is saved whatever ends the run."""

import csv
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import orchestrator
from orchestrator.core import storage
from orchestrator.core.observer import Listener

RING = {"network": {"kind": "ring", "nodes": 4}, "problem": {"kind": "average"}}
TABLE = '[problem]\nkind = "average"\ndata = "tables/readings.csv"\nnode_column = "node"\ncolumns = ["t"]\n'
STORED = Path(__file__).parents[2] / "stored/format-1/results"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/readings.csv").write_text("node,t\na,1\nb,2\nc,6\n")
    (tmp_path / "mine.toml").write_text(TABLE)
    return tmp_path


@pytest.mark.parametrize(
    "name", ["scenario.toml", "history.csv", "report.html", "tables/1-tree-average-nodes.csv"]
)
def test_a_file_of_the_users_is_not_replaced(project, name):
    (project / name).write_text("# my notes")
    before = contents(project)
    with pytest.raises(orchestrator.InputError, match=f"holds {name}, which no earlier run left"):
        orchestrator.run(project / "mine.toml", out=project, force=True)
    assert contents(project) == before


def test_force_replaces_only_what_the_earlier_run_wrote(project):
    before = contents(project)
    orchestrator.run(project / "mine.toml", out=project, force=True)
    orchestrator.run(project / "mine.toml", out=project, force=True, algorithms=["push-sum"])
    assert before.items() <= contents(project).items()
    assert names_in(project / "tables") == ["1-push-sum-nodes.csv", "readings.csv"]


def test_a_result_that_the_user_edited_is_theirs(tmp_path):
    orchestrator.run(RING, out=tmp_path)
    table = tmp_path / "tables/1-tree-average-nodes.csv"
    table.write_text(table.read_text() + "checked,\n")
    orchestrator.run(RING, out=tmp_path, force=True, algorithms=["push-sum"])
    assert table.read_text().endswith("checked,\n")
    with pytest.raises(orchestrator.InputError, match=table.name):
        orchestrator.run(RING, out=tmp_path, force=True)


def test_a_result_that_the_scenario_reads_is_kept(tmp_path):
    orchestrator.run(RING, out=tmp_path)
    table = tmp_path / "tables/1-tree-average-nodes.csv"
    problem = {"kind": "average", "data": table, "node_column": "node", "columns": ["bytes"]}
    orchestrator.run({"problem": problem}, out=tmp_path, force=True, algorithms=["push-sum"])
    assert table.exists()


def test_force_on_results_of_format_1_spares_the_users_tables(tmp_path):
    old = shutil.copytree(STORED, tmp_path / "old", copy_function=shutil.copyfile)
    (old / "tables/mine.csv").write_text("a,b\n")
    orchestrator.run(RING, out=old, force=True, algorithms=["push-sum"])
    assert names_in(old / "tables") == ["1-push-sum-nodes.csv", "mine.csv"]


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    orchestrator.run(RING, out=tmp_path / "out")
    shutil.copy(tmp_path / "out/history.csv", tmp_path)
    manifest = tmp_path / "out/.consensor-files.json"
    manifest.write_text(manifest.read_text().replace('{"', '{"../history.csv":"x","', 1))
    orchestrator.run(RING, out=tmp_path / "out", force=True)
    assert (tmp_path / "history.csv").exists()


@pytest.mark.parametrize("force", [False, True])
def test_a_second_run_into_the_same_folder_is_refused(tmp_path, force):
    refusals = []

    class Rival(Listener):
        def begin(self, task):
            with pytest.raises(orchestrator.InputError, match="another run is writing") as refusal:
                orchestrator.run(RING, out=tmp_path / "out", force=force)
            refusals.append(refusal)

    assert orchestrator.run(RING, out=tmp_path / "out", listener=Rival()).passed
    assert len(refusals) == len(orchestrator.load_results(tmp_path / "out")) == 1


def test_a_file_that_appears_during_the_run_stays_and_so_do_the_results(tmp_path):
    class Writer(Listener):
        def begin(self, task):
            (tmp_path / "history.csv").write_text("mine")

    with pytest.raises(orchestrator.RunError, match="the results are in") as failure:
        orchestrator.run(RING, out=tmp_path, listener=Writer())
    rescue = str(failure.value).split()[-2]
    assert orchestrator.load_results(rescue)[0].status == "converged"
    assert (tmp_path / "history.csv").read_text() == "mine"
    shutil.rmtree(rescue)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_save_outlasts_a_signal(tmp_path, monkeypatch, ending):
    write_csv, before = storage.write_csv, signal.signal(ending, signal.default_int_handler)
    monkeypatch.setattr(storage, "write_csv", lambda *given: (signal.raise_signal(ending), write_csv(*given)))
    try:
        assert orchestrator.run(RING, out=tmp_path).interrupted
    finally:
        signal.signal(ending, before)
    assert orchestrator.load_results(tmp_path).passed
    assert (tmp_path / "report.html").exists()


def test_junit_replaces_no_other_kind_of_file(consensor, project):
    done = consensor("run", "mine.toml", "--junit", "mine.toml")
    assert (done.returncode, (project / "mine.toml").read_text()) == (2, TABLE)


def test_junit_fails_a_scenario_that_never_ran(consensor, project):
    (project / "bad.toml").write_text(TABLE.replace("readings", "absent"))
    assert consensor("run", "mine.toml", "bad.toml", "--junit", "junit.xml").returncode == 2
    suites = ElementTree.parse(project / "junit.xml").getroot()
    assert [(suite.get("name"), suite.get("failures")) for suite in suites] == [("mine", "0"), ("bad", "1")]
    assert len(names_in(project / "results")) == 1


def test_a_table_is_written_as_the_csv_module_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "ROWS_AT_ONCE", 2)
    table = {
        "numbers": [0.1 + 0.2, None, 7, 1.0, float("-inf")],
        'a "name"': ["a,b", "=1+1", None, "two\nlines", "-3.5"],
        "mixed": [True, 1, "null", None, [1, 2]],
    }
    storage.write_csv(tmp_path / "table.csv", table)
    with (tmp_path / "table.csv").open(newline="") as file:
        assert list(zip(*csv.reader(file), strict=True)) == [
            ("numbers", "0.30000000000000004", "", "7", "1.0", "-inf"),
            ('a "name"', "a,b", "'=1+1", "", "two\nlines", "-3.5"),
            ("mixed", "True", "1", "null", "", "[1, 2]"),
        ]
