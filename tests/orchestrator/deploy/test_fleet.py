"""Provisioned fleets at work: real brokers with TLS, and an agent process from each kit."""

import json
import os
import re
import secrets
import subprocess
import sys
import tomllib
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from broker.local import LocalBroker
from node_agent.processes import Children
from orchestrator.conformance import assert_same_result
from orchestrator.deploy import engine as docker_engine

CONSENSOR = Path(sys.executable).with_name("consensor")
SCENARIO = """
network = { kind = "ring", nodes = 4 }
problem = { kind = "average", dimension = 2 }
algorithms = [{ name = "tree-average" }, { name = "push-sum", rounds = 60 }]
runtime = { round_s = 0.02 }
[faults]
link_loss = 0.2
events = [{ round = 10, crash = ["2"] }, { round = 30, restart = ["2"] }]
"""
NODES = "0123"


def run_and_compare(fleet):
    done = fleet.consensor("run", "scenario.toml", "--on", "fleet", "--fleet", "fleet", "--out", "out")
    assert done.returncode == 0, done.stdout + done.stderr
    result = orchestrator.load_results(fleet.home / "out")
    for expected, found in zip(orchestrator.run(fleet.home / "scenario.toml"), result, strict=True):
        assert_same_result(expected, found)
    return done


def estimates(fleet, count):
    """Each node's estimate, as mosquitto_sub shows it."""
    done = subprocess.run(
        ["mosquitto_sub", "-t", "+/+/node/+/estimate", "-C", str(count), "-W", "5"],
        cwd=fleet.folder / "viewer",
        env=os.environ | {"XDG_CONFIG_HOME": "."},
        capture_output=True,
    )
    return {one["node"]: one["estimate"] for one in map(json.loads, done.stdout.splitlines())}


def all_hold(fleet, mean, nodes=NODES):
    found = estimates(fleet, len(NODES))
    return all(node in found and np.allclose(found[node]["mean"], mean, 0, 1e-9) for node in nodes)


def test_a_fleet_on_two_bridged_brokers_runs_a_scenario_then_goes_back_to_its_own(new_fleet, tmp_path, until):
    with new_fleet(tmp_path, SCENARIO, brokers=2) as fleet:
        fleet.start_broker(1)
        fleet.start_broker(2)
        for node in NODES:
            fleet.start_agent(node)
        done = run_and_compare(fleet)
        mean = orchestrator.load_results(tmp_path / "out")[0].estimate["mean"]
        until(lambda: all_hold(fleet, mean), "estimates with the orchestrator off")
        processes = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    written = [*tmp_path.glob("*.log"), *(path for path in (tmp_path / "out").rglob("*") if path.is_file())]
    public = done.stdout + done.stderr + processes + "".join(path.read_text() for path in written)
    passwords = json.loads((fleet.folder / "authority.json").read_text())["passwords"].values()
    assert len(passwords) == 9 and not any(password in public for password in passwords)


@pytest.mark.slow
def test_devices_estimate_from_their_own_files_and_streams_with_no_orchestrator(new_fleet, tmp_path, until):
    rows = np.random.default_rng(1).normal(20, 5, (4, 6, 2)).round(3)
    lines = [["time,t,u", *(f"12:00,{t},{u}" for t, u in own)] for own in rows]
    with new_fleet(tmp_path, SCENARIO, "--data", "log.csv", "--columns", "t,u") as fleet:
        broker = fleet.start_broker()
        for node in range(3):
            (fleet.kit(str(node)) / "log.csv").write_text("\n".join(lines[node]))
        config = fleet.kit("3") / "agent.toml"
        config.write_text(config.read_text().replace('"log.csv"', '"-"'))
        agents = [fleet.start_agent(node, stdin=subprocess.PIPE, text=True) for node in NODES]
        print(*lines[3][:3], sep="\n", file=agents[3].stdin, flush=True)
        until(lambda: all_hold(fleet, rows.reshape(-1, 2)[:20].mean(0)), "the mean of the first readings")
        broker.kill()
        broker.wait()
        print(*lines[3][3:], sep="\n", file=agents[3].stdin, flush=True)
        fleet.start_broker()
        until(lambda: all_hold(fleet, rows.mean((0, 1))), "the mean of all readings")
        agents[0].kill()
        until(lambda: all_hold(fleet, rows[1:].mean((0, 1)), "123"), "the survivors' mean")


@pytest.mark.slow
def test_missing_agents_are_named(new_fleet, tmp_path, until):
    with new_fleet(tmp_path, SCENARIO) as fleet:
        fleet.start_broker()
        fleet.start_agent("1")
        until(lambda: "connected" in fleet.log("agent-1"), "the agent")
        done = fleet.consensor(
            "run", "scenario.toml", "--on=fleet", "--fleet=fleet", "--set=runtime.wait_s=3"
        )
    assert done.returncode == 1
    assert re.search(r"3 of 4 agents are missing.*: 0, 2, 3$", done.stderr.strip())


def test_a_scenario_that_the_fleet_was_not_provisioned_for_is_refused(new_fleet, tmp_path):
    with new_fleet(tmp_path, SCENARIO) as fleet:
        changes = {"network.nodes": (5, "these nodes: 4;"), "network.kind": ("complete", "links: 0–2, 1–3;")}
        for key, (value, expected) in changes.items():
            with pytest.raises(orchestrator.InputError, match=expected):
                orchestrator.run(
                    tmp_path / "scenario.toml", "fleet", overrides={key: value}, fleet=fleet.folder
                )
    with pytest.raises(orchestrator.InputError, match=r"fleet\.json: No such file"):
        orchestrator.run("testbed", "fleet", fleet=tmp_path)
    with pytest.raises(orchestrator.InputError, match="needs --fleet DIR"):
        orchestrator.run("testbed", "fleet")


def test_agents_started_by_hand_need_no_provisioning():
    scenario = {"network": {"kind": "ring", "nodes": 2}, "problem": {"kind": "average"}}
    with Children() as children:
        url = LocalBroker(children).url
        for node in "01":
            command = [sys.executable, "-m", "node_agent", "--broker", url, "--node", node]
            children.start(node, command, {"XDG_STATE_HOME": str(children.folder)})
        assert_same_result(orchestrator.run(scenario)[0], orchestrator.run(scenario, "fleet", broker=url)[0])


@pytest.mark.slow
def test_the_live_view_shows_a_running_fleet_without_interrupting_it(new_fleet, tmp_path, until):
    with new_fleet(tmp_path, SCENARIO) as fleet:
        fleet.start_broker()
        for node in NODES:
            fleet.start_agent(node)
        until(lambda: len(estimates(fleet, 4)) == 4, "estimates")
        command = [CONSENSOR, "run", "fleet/standing.toml", "--on=fleet", "--fleet=fleet", "--watch"]
        fleet.start("watch", command, tmp_path)
        url = until(lambda: re.search(r"http://\S+", fleet.log("watch")), "the view's address")[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{url}state", headers={"X-Consensor": "1"})

        def round_shown():
            frames = json.load(direct.open(request, timeout=30)).get("frames", [])
            return max((frame["round"] for frame in frames), default=0)

        until(lambda: round_shown() > 100, "a settled fleet to stay in view")
        assert all(fleet.log(f"agent-{node}").count("running") == 1 for node in NODES)


@pytest.mark.slow
def test_three_brokers_in_a_chain_carry_a_run_for_nodes_with_awkward_names(new_fleet, tmp_path):
    names = ["roof/1", "a b", "no. #2", "+", "Müller", "user x"]
    (tmp_path / "data.csv").write_text("site,t\n" + "".join(f'"{name}",{len(name)}\n' for name in names))
    scenario = 'problem = { kind = "average", data = "data.csv", node_column = "site", columns = ["t"] }'
    with new_fleet(tmp_path, scenario, brokers=3) as fleet:
        one, two, three = (f"127.0.0.1:{port}" for port in fleet.ports)
        (tmp_path / "layout.toml").write_text(
            f'brokers = [{{ address = "{one}" }}, {{ address = "{two}", nodes = ["no. #2"] }},'
            f'{{ address = "{three}", parent = "{two}", nodes = ["a b", "roof/1", "Müller"] }}]'
        )
        done = fleet.consensor("provision", "scenario.toml", "--out=fleet", "--force", "--layout=layout.toml")
        assert done.returncode == 0, done.stderr
        for number in (3, 2, 1):
            fleet.start_broker(number)
        for kit in (fleet.folder / "devices").iterdir():
            fleet.start_agent(kit.name)
        run_and_compare(fleet)
        assert "u'bridge-" in fleet.log("broker-2")


@pytest.mark.slow
def test_a_tls_fleet_runs_from_the_agent_only_package(new_fleet, project, tmp_path):
    scenario = (project / "orchestrator/scenario/bundled/testbed.toml").read_text()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "device"], check=True)
    pip = tmp_path / "device/bin/pip"
    subprocess.run([pip, "install", "--quiet", "./node_agent"], cwd=project, check=True, timeout=900)
    installed = {one["name"] for one in json.loads(subprocess.check_output([pip, "list", "--format=json"]))}
    assert installed - {"pip", "setuptools"} == {"consensor-agent", "msgspec", "numpy", "paho-mqtt", "scipy"}
    with new_fleet(tmp_path, scenario, brokers=2) as fleet:
        fleet.start_broker(1)
        fleet.start_broker(2)
        for kit in (fleet.folder / "devices").iterdir():
            assert tomllib.loads((kit / "agent.toml").read_text())["broker"].startswith("mqtts://")
            fleet.start_agent(kit.name, pip.with_name("consensor-agent"))
        run_and_compare(fleet)


@pytest.mark.slow
def test_a_fleet_on_separate_hosts_finds_and_verifies_its_brokers_by_name(engine, consensor, tmp_path, until):
    """Each kit is alone in a container. A broker keeps its own half going when the other is gone."""
    (tmp_path / "data.csv").write_text("site,t\n0,1\n1,2\n2,10\n3,20\n")
    (tmp_path / "layout.toml").write_text('brokers = [{address = "hub"}, {address = "shed", nodes = [2, 3]}]')
    (tmp_path / "hosts.toml").write_text(
        'network = { kind = "ring" }\n'
        'problem = { kind = "average", data = "data.csv", node_column = "site", columns = ["t"] }'
    )
    assert consensor("provision", "hosts.toml", "--out=fleet", "--layout=layout.toml").returncode == 0
    images = docker_engine.broker_image(engine), docker_engine.agent_image(engine)
    with ExitStack() as stack:
        network = engine.networks.create(f"consensor-test-{secrets.token_hex(4)}", internal=True)
        stack.callback(network.remove)

        def host(name, image, user, home, *kits):
            paths = [path for kit in kits for path in (tmp_path / "fleet" / kit).iterdir()]
            container = engine.containers.create(image, hostname=name, user=str(user), working_dir=home)
            stack.callback(container.remove, force=True, v=True)
            container.put_archive(
                home, docker_engine.archive({one.name: one.read_bytes() for one in paths}, user)
            )
            engine.networks.get("bridge").disconnect(container)
            network.connect(container, aliases=[name])
            container.start()
            return container

        def mean_at(broker, node):
            command = ["mosquitto_sub", "-h", broker.attrs["Config"]["Hostname"], "-C", "1", "-W", "5", "-t"]
            command.append(f"consensor/hosts/node/{node}/estimate")
            done = broker.exec_run(command, environment={"XDG_CONFIG_HOME": "."})
            return done.exit_code == 0 and json.loads(done.output)["estimate"]["mean"]

        hub = host("hub", images[0], 1883, "/mosquitto/config", "brokers/1", "viewer")
        shed = host("shed", images[0], 1883, "/mosquitto/config", "brokers/2", "viewer")
        for node in NODES:
            host(f"pi{node}", images[1], 10001, "/kit", f"devices/{node}")
        until(lambda: mean_at(hub, 3) == [8.25], "the far node's estimate at the hub")
        hub.kill()
        until(lambda: mean_at(shed, 3) == [15.0], "the estimate of the half that is left")
        hub.start()
        until(lambda: mean_at(hub, 3) == [8.25], "the healed estimate")
