"""`--on docker`, on a real engine."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import orchestrator
from orchestrator.conformance import assert_same_result

CONSENSOR = Path(sys.executable).with_name("consensor")

PLUGIN = """
import numpy as np

from node_agent.algorithms.average.tree_average import TreeAverage


class Doubled(TreeAverage, frozen=True):
    name = "doubled"

    def prepare(self, data, view):
        return super().prepare({**data, "rows": np.multiply(data["rows"], 2)}, view)
"""
CRASH = """
network = { kind = "ring", nodes = 3 }
problem = { kind = "average", dimension = 2 }
algorithms = [{ name = "tree-average" }, { name = "doubled", file = "my plugin.py" }]
[faults]
link_loss = 0.2
events = [{ round = 5, crash = ["1"] }, { round = 40, restart = ["1"] }]
"""
ENDLESS = """
rounds = 100_000_000
network = { kind = "ring", nodes = 2 }
problem = { kind = "linear" }
algorithms = [{ name = "atc-lms" }]
"""
GRID = """
problem = { kind = "grid", case = "ieee14", areas = 4 }
faults = { link_loss = 0.2, sleep = 0.2 }
algorithms = [{ name = "tree-wls" }]
expect = { status = "converged", reference_gap = { max = 1e-6 } }
"""


class Run:
    """`consensor run --on docker`, and what the engine holds for it."""

    def __init__(self, engine, prefix, folder, scenario, command, environment):
        self.engine, self.folder = engine, folder
        (folder / "scenario.toml").write_text(scenario)
        self.began = time.time()
        self.process = subprocess.Popen(
            [*prefix, *command, "run", "scenario.toml", "--on", "docker", "--out", "out"],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def find(self):
        """Other tests may have runs too. This one's is what its reaper was told."""
        assert self.process.poll() is None, self.process.stdout.read()
        listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "ppid=,args="], text=True)
        for parent, *words in map(str.split, listing.splitlines()):
            if int(parent) == self.process.pid and "reaper.py" in " ".join(words):
                self.name, self.label = words[-1], f"consensor.run={words[-1]}"
                return True
        return False

    def containers(self):
        found = self.engine.containers.list(all=True, filters={"label": self.label}, ignore_removed=True)
        return {one.name.removeprefix(f"consensor-{self.name}-"): one for one in found}

    def is_under_way(self):
        agents = [one for name, one in self.containers().items() if name != "broker"]
        return len(agents) == 2 and all(b"running" in one.logs() for one in agents)

    def leftovers(self):
        return [*self.containers(), *self.engine.api.networks(filters={"label": self.label})]

    def finish(self, status=0):
        output = self.process.communicate(timeout=400)[0]
        assert self.process.returncode == status, output
        assert not self.leftovers()
        return orchestrator.load_results(self.folder / "out")

    def assert_equals_the_simulator(self):
        result = self.finish()
        for expected, found in zip(orchestrator.run(self.folder / "scenario.toml"), result, strict=True):
            assert_same_result(expected, found)
        return result


@pytest.fixture
def start(engine, beside_engine, tmp_path, until):
    runs = []

    def start(scenario, command=(CONSENSOR,), **environment):
        runs.append(Run(engine, beside_engine, tmp_path, scenario, command, environment))
        until(runs[-1].find, "the run's containers", 900)
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.communicate(timeout=120)


def test_containers_are_really_killed_and_restarted_and_give_the_simulators_result(start, engine, tmp_path):
    (tmp_path / "my plugin.py").write_text(PLUGIN)
    run = start(CRASH)
    result = run.assert_equals_the_simulator()
    assert result["doubled"].estimate["mean"] == pytest.approx([2 * x for x in result[0].estimate["mean"]])
    wanted = {"container": f"consensor-{run.name}-agent-1", "event": ["start", "die"]}
    events = list(
        engine.events(since=int(run.began), until=int(time.time()) + 1, filters=wanted, decode=True)
    )
    assert [event["Action"] for event in events] == ["start", "die"] * 3
    assert {event["Actor"]["Attributes"]["exitCode"] for event in events[1::2]} == {"137"}


def test_containers_are_confined_and_go_even_if_the_orchestrator_is_killed(start, until):
    run = start(ENDLESS)
    until(run.is_under_way, "the agents")
    containers = run.containers()
    broker, agent = containers["broker"], containers["agent-0"]
    assert [one["HostIp"] for bound in broker.ports.values() for one in bound or ()] == ["127.0.0.1"]
    assert agent.exec_run(["id", "-u"]).output == b"10001\n"
    assert b"NoNewPrivs:\t1" in agent.exec_run(["cat", "/proc/1/status"]).output
    assert agent.exec_run(agent.attrs["Config"]["Healthcheck"]["Test"][1:]).exit_code == 0
    assert agent.attrs["HostConfig"]["Memory"] == 512 * 2**20
    credentials = agent.exec_run(["cat", "credentials.toml"]).output.decode()
    password = credentials.split('"')[-2]
    assert len(password) == 48
    assert password not in containers["agent-1"].exec_run(["cat", "credentials.toml"]).output.decode()
    assert all(password not in f"{one.attrs}{one.logs()}" for one in containers.values())
    assert broker.exec_run(["mosquitto_pub", "-t", "any", "-m", "anonymous"]).exit_code == 5
    run.process.kill()
    until(lambda: not run.leftovers(), "the clean-up")


@pytest.mark.slow
def test_a_run_survives_its_broker_and_an_agent_being_killed_and_keeps_its_results_on_ctrl_c(start, until):
    run = start(ENDLESS)
    until(run.is_under_way, "the agents")
    run.containers()["broker"].kill()
    until(lambda: run.containers()["agent-0"].logs().count(b"connected to") > 1, "the broker's return")
    run.containers()["agent-1"].kill()
    until(lambda: run.containers()["agent-1"].logs().count(b"running") > 1, "the agent's return")
    run.process.send_signal(signal.SIGINT)
    result = run.finish(status=1)
    notes = " ".join(result[0].notes)
    assert result.interrupted and "broker was lost" in notes and "Agent 1 died" in notes


@pytest.mark.slow
def test_ieee_14_reaches_the_central_estimate_in_containers(start):
    result = start(GRID).assert_equals_the_simulator()
    assert result[0].transport["agents"] == 4
    assert result[0].metrics["reference_gap"] <= 1e-6


@pytest.mark.slow
def test_it_works_from_a_wheel(start, project, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=project, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    check = "import orchestrator.cli as cli; assert '/site/' in cli.__file__; cli.main()"
    (tmp_path / "my plugin.py").write_text(PLUGIN)
    start(
        CRASH, [sys.executable, "-c", check], PYTHONPATH=str(tmp_path / "site")
    ).assert_equals_the_simulator()


@pytest.mark.slow
def test_an_algorithm_from_an_installed_package_runs_free_in_containers(start, tmp_path):
    files = {
        "mine/__init__.py": "",
        "mine/base.py": PLUGIN,
        "mine/doubled.py": "from .base import Doubled as Base\nclass Mine(Base, frozen=True): name = 'mine'",
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1",
        "mine-1.dist-info/entry_points.txt": "[consensor.algorithms]\nmine = mine.doubled:Mine",
        "../data.csv": "site,t\nroof/1,1\nshed,2\nshed,6",
    }
    for name, content in files.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(content)
    scenario = """
    problem = { kind = "average", data = "data.csv", node_column = "site", columns = ["t"] }
    algorithms = [{ name = "mine" }]
    runtime = { mode = "free" }
    """
    result = start(scenario, PYTHONPATH=str(tmp_path / "site")).finish()
    assert result[0].estimate["mean"] == pytest.approx([6.0])


def test_without_an_engine_it_says_so(consensor, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    done = consensor("run", "testbed", "--on", "docker")
    assert done.returncode == 1
    assert "no Docker engine answers" in done.stderr and "Traceback" not in done.stderr
