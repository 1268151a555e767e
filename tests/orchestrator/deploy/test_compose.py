"""`docker compose up`, in a copy of the project that holds nothing but its source."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys

import pytest

import orchestrator
from broker.local import free_port
from orchestrator.conformance import assert_same_result

SOURCE = ("compose.yaml", "Dockerfile", ".dockerignore", "pyproject.toml", "consensor.py")
OWNER = os.getuid() or 4321  # never root, so that the results' owner proves something


class Clone:
    def __init__(self, folder, project):
        self.folder = folder
        folder.mkdir()
        for name in SOURCE:
            shutil.copy(project / name, folder)
        for name in ("broker", "node_agent", "orchestrator"):
            shutil.copytree(project / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        os.chown(folder, OWNER, -1)
        self.port = free_port()

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            ["docker", "compose", *arguments],
            cwd=self.folder,
            env=os.environ | {"WATCH_PORT": str(self.port), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def compose(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        return process.communicate(timeout=1200)[0], process.returncode

    def results(self):
        return [orchestrator.load_results(folder) for folder in sorted(self.folder.glob("results/*"))]

    def containers(self, engine, service=None):
        labels = [f"com.docker.compose.project={self.folder.name}"]
        labels += [f"com.docker.compose.service={service}"] * bool(service)
        return engine.containers.list(all=True, filters={"label": labels})


@pytest.fixture
def clone(engine, project, tmp_path):
    clone = Clone(tmp_path / f"consensor-{secrets.token_hex(4)}", project)
    yield clone
    clone.compose("down", "--volumes", "--timeout", "1")
    for image in engine.images.list(f"{clone.folder.name}-*"):
        for tag in image.tags:
            if tag.startswith(clone.folder.name):
                engine.images.remove(tag, noprune=True)  # its layers make the next build quick


def test_compose_up_twice_gives_the_simulators_estimates_from_eight_containers(clone, engine):
    for _ in range(2):
        output, status = clone.compose("up")
        assert status == 0, output
        assert "reference_gap" in output and "The agent was killed." in output, output
        assert {one.attrs["State"]["ExitCode"] for one in clone.containers(engine)} == {0}
    simulated, results = orchestrator.run("testbed"), clone.results()
    assert len(results) == 2
    for result in results:
        assert result.passed and result[0].transport["agents"] == 8
        assert (result.out / "report.html").stat().st_uid == result.out.parent.stat().st_uid == OWNER
        for expected, found in zip(simulated, result, strict=True):
            assert_same_result(expected, found)
    agents = clone.containers(engine, "agent")
    assert len(agents) == 8
    assert all(one.attrs["Config"]["User"] == "10001:10001" for one in agents)
    assert all(one.attrs["HostConfig"]["Memory"] and "Health" in one.attrs["State"] for one in agents)
    (radio,) = {name for one in agents for name in one.attrs["NetworkSettings"]["Networks"]}
    assert engine.networks.get(radio).attrs["Internal"]
    assert radio not in clone.containers(engine, "orchestrator")[0].attrs["NetworkSettings"]["Networks"]
    published = [one.attrs["HostConfig"]["PortBindings"] or {} for one in clone.containers(engine)]
    assert [to["HostIp"] for ports in published for bound in ports.values() for to in bound] == ["127.0.0.1"]


@pytest.mark.slow
@pytest.mark.parametrize("agents", [2, 5])
def test_variables_choose_the_scenario_the_folder_and_the_number_of_agents(
    clone, engine, consensor, tmp_path, agents
):
    home = tmp_path / "my work"
    home.mkdir()
    (home / "readings.csv").write_text("site,t\nroof,1\nroof,2\ncellar,6\nshed,3\nyard,8\n")
    (home / "mine.toml").write_text(
        'problem = { kind = "average", data = "readings.csv", node_column = "site", columns = ["t"] }'
    )
    variables = {"FOLDER": str(home), "SCENARIO": "mine.toml", "AGENTS": str(agents)}
    options = "--out 'my results' --set faults.link_loss=0.3"
    output, status = clone.compose("up", "--exit-code-from", "orchestrator", OPTIONS=options, **variables)
    assert status == 0, output
    result = orchestrator.load_results(home / "my results")
    assert result[0].estimate["mean"] == pytest.approx([4.0])
    assert result[0].transport["agents"] == min(agents, 4) and result.scenario["faults"]["link_loss"] == 0.3
    assert len(clone.containers(engine, "agent")) == agents
    assert consensor("replay", home / "my results").returncode == 0


@pytest.mark.slow
def test_a_bad_scenario_or_a_failed_expectation_ends_it_with_an_error(clone, engine):
    output, status = clone.compose("up", SCENARIO="testbde")
    assert status == 1 and "did you mean 'testbed'" in output, output
    output, status = clone.compose("up", SCENARIO="/somewhere/else.toml")
    assert status == 1 and "FOLDER=/somewhere SCENARIO=else.toml" in output, output
    options = "--set expect.bytes.max=1"
    output, status = clone.compose("up", "--exit-code-from", "orchestrator", AGENTS="2", OPTIONS=options)
    assert status == 1 and "FAILED tree-em" in output, output
    assert all(one.status != "running" for one in clone.containers(engine))


@pytest.mark.slow
def test_the_live_view_is_served_and_everything_stops_if_the_orchestrator_is_killed(
    clone, engine, beside_engine, until
):
    fetch = (
        "import sys, urllib.request as web; direct = web.build_opener(web.ProxyHandler({}));"
        "print(direct.open(web.Request(sys.argv[1], headers={'X-Consensor': '1'}), None, 9).read().decode())"
    )

    def shown():
        command = [*beside_engine, sys.executable, "-c", fetch, f"http://127.0.0.1:{clone.port}/state"]
        return json.loads(subprocess.run(command, capture_output=True).stdout or "{}").get("frames")

    clone.compose("build")
    process = clone.start("up", AGENTS="2", WATCH="true")
    assert until(shown, "the live view", 300)[0]["label"] == "tree-em"
    clone.containers(engine, "orchestrator")[0].kill()
    output = process.communicate(timeout=90)[0]
    assert f"Live view: http://127.0.0.1:{clone.port}/ (the run starts when it opens" in output
    assert all(one.status == "exited" for one in clone.containers(engine))


@pytest.mark.slow
def test_a_stopped_container_rejoins_and_ctrl_c_keeps_the_results(clone, engine, until):
    (clone.folder / "endless.toml").write_text(
        'rounds = 100_000_000\nnetwork = { kind = "ring", nodes = 3 }\n'
        'problem = { kind = "linear" }\nalgorithms = [{ name = "atc-lms" }]'
    )
    clone.compose("build")
    process = clone.start("up", SCENARIO="endless.toml", AGENTS="3")

    def agents():
        return sorted(clone.containers(engine, "agent"), key=lambda one: one.name)

    def await_checkpoints(agent):
        def newest():
            return agent.exec_run(["sh", "-c", "cat state/*.checkpoint | cksum"]).output

        for _ in range(3):
            before = newest()
            until(lambda before=before: newest() != before, "a checkpoint")

    until(lambda: sum(b"running" in one.logs() for one in agents()) == 3, "the agents")
    victim, survivor, _ = agents()
    await_checkpoints(victim)
    victim.kill()
    await_checkpoints(survivor)
    victim.start()
    await_checkpoints(victim)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    (result,) = clone.results()
    notes = " ".join(result[0].notes)
    assert result.interrupted and "its container stopped" in notes and "rejoined" in notes
