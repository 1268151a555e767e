import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

import orchestrator
from orchestrator.studies import store
from orchestrator.studies.folder import reserved

STUDY = """
trials = 4
rounds = 60
network = { nodes = 8 }
problem = { kind = "mixture", samples_per_node = 30, start = { means = [4, 11], covariances = [2, 2] } }
algorithms = [{ name = "diffusion-em" }, { name = "tree-em" }]
sweep = { "faults.link_loss" = [0.0, 0.1, 0.3] }
compare = { baseline = "tree-em" }
"""
TABLES = ("trials.csv", "comparison.csv", "comparison.md", "comparison.tex", "curves.csv", "report.html")

#: It has no `__main__` guard, as users' scripts have none.
KILLED_HALF_WAY = """
import os, signal, orchestrator, psutil

def progress(done, total):
    if done >= total // 2:
        print(done, *(child.pid for child in psutil.Process().children()), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

orchestrator.study({study!r}, out="out", workers=2, progress=progress)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "loss.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def uninterrupted(study):
    return tables(orchestrator.study(study, out=study.parent / "out", workers=1).out)


def tables(folder):
    return {name: re.sub(rb"Run on [^<]*", b"", (folder / name).read_bytes(), count=1) for name in TABLES}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_study_killed_half_way_and_resumed_equals_the_uninterrupted_one(
    study, uninterrupted, tmp_path, consensor
):
    (tmp_path / "script.py").write_text(KILLED_HALF_WAY.format(study=str(study)))
    # This returns only when the workers, which hold its pipes, have gone too.
    killed = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, timeout=120)
    done, *children = map(int, killed.stdout.split())
    assert killed.returncode == -signal.SIGKILL
    assert 12 <= done < 24
    assert len(children) >= 2
    resumed = consensor("study", study, "--out", "out")
    assert f"{done} of 24 runs are already" in resumed.stderr
    assert tables(tmp_path / "out") == uninterrupted
    assert not any(map(is_running, children))


@pytest.mark.slow
def test_dask_gives_the_same_tables(study, uninterrupted, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        orchestrator.study(study, out=tmp_path, dask=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 12
    assert tables(tmp_path) == uninterrupted


def test_a_lost_worker_is_a_message_and_more_trials_reuse_the_first(study, uninterrupted, tmp_path):
    others = set(psutil.Process().children())
    seen = []

    def kill_the_worker(done, total):
        seen.append(done)
        if len(seen) == 2:
            for child in set(psutil.Process().children()) - others:
                if "popen_loky" in " ".join(child.cmdline()):
                    os.kill(child.pid, signal.SIGKILL)

    with pytest.raises(orchestrator.RunError, match="a worker was lost"):
        orchestrator.study(study, trials=3, out=tmp_path, workers=1, progress=kill_the_worker)
    kept, seen = seen[-1], []
    orchestrator.study(study, out=tmp_path, workers=1, progress=lambda done, total: seen.append(done))
    assert seen[0] == kept > 0
    assert tables(tmp_path) == uninterrupted


def test_runs_on_old_data_are_never_mixed_in(tmp_path):
    data, out = tmp_path / "readings.csv", tmp_path / "out"
    problem = {"kind": "average", "data": data, "node_column": "node", "columns": ["t"]}
    scenario = {"problem": problem, "algorithms": [{"name": "consensus"}], "trials": 1}
    data.write_text("node,t\na,1\nb,3\n")
    before = orchestrator.study(scenario, out=out, workers=1).rows[0].curve["mean"][0]
    data.write_text("node,t\na,1\nb,21\n")
    with pytest.raises(orchestrator.InputError, match="other settings, data or code"):
        orchestrator.study(scenario, out=out, workers=1)
    after = orchestrator.study(scenario, out=out, workers=1, force=True).rows[0].curve["mean"][0]
    assert (before, after) == pytest.approx((0, 20))  # decibels of an error of 1, then of 10


def refusal(folder):
    with (
        pytest.raises(orchestrator.InputError) as caught,
        reserved(folder, False, []),
        store.opened(folder, set(), False),
    ):
        pass
    return str(caught.value)


def test_folders_that_cannot_be_used(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not empty" in refusal(tmp_path)
    assert "cannot write" in refusal(tmp_path / "notes.txt" / "out")
    out = tmp_path / "out"
    out.mkdir()
    with store.opened(out, set(), False):
        assert "another study is running" in refusal(out)
    with closing(sqlite3.connect(out / store.FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal(out)
    (out / store.FILE).write_bytes(b"not a database" * 100)
    assert "damaged" in refusal(out)
