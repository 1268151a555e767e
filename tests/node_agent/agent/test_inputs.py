"""Each kind of source, from a provisioned kit to the estimate."""

import json
import os
import signal
import subprocess
import time
from datetime import UTC, datetime

import pytest

import node_agent
from node_agent.errors import InputError, RunError
from tests.node_agent.agent.rig import MemoryFleet, scenario
from tests.orchestrator.deploy.conftest import BIN, new_fleet, until  # noqa: F401
from tests.orchestrator.deploy.test_access import Client
from tests.orchestrator.runners.rig import bystander

ALONE = 'network = { nodes = 1 }\nproblem = { kind = "average", columns = ["temperature", "humidity"] }\n'


def local_estimate(fleet):
    path = fleet.kit("0") / "state/estimate.json"
    found = json.loads(path.read_text()) if path.exists() else {}
    return found.get("status") == "current" and (found["rows"], found["estimate"]["mean"])


def test_a_program_pushes_readings_and_gets_alerts_and_the_estimate(new_fleet, tmp_path, until):  # noqa: F811
    with new_fleet(tmp_path, ALONE, "--data=-") as fleet:
        agent = node_agent.Agent(fleet.kit("0") / "agent.toml")
        with agent:
            assert agent.push({"temperature": 21.0, "humidity": 55, "battery": 3}) == []
            assert agent.push([23, 57]) == agent.push({"temperature": None, "humidity": 1}) == []
            (alert,) = agent.push({"temperature": 1e308, "humidity": 55})
            assert (alert["kind"], alert["column"], alert["node"]) == ("invalid", "temperature", "0")
            with pytest.raises(InputError, match="no 'humidity'"):
                agent.push({"temperature": 21.0})
            with pytest.raises(InputError, match="not a Unix time in seconds"):
                agent.push([21, 55], time=1000 * time.time())
            until(lambda: agent.estimate and agent.estimate["rows"] == 2, "the estimate")
        assert (agent.estimate["status"], agent.estimate["estimate"]) == ("stale", {"mean": [22, 56]})
        with pytest.raises(RunError, match="inside a `with` block"):
            agent.push([1, 2])
        with agent:
            agent.push([25, 59], time=datetime.now(UTC))
            until(lambda: local_estimate(fleet) == (3, [23, 57]), "the readings of both lives")


def test_a_kits_sensor_program_is_restarted_and_nothing_it_prints_ends_the_agent(new_fleet, tmp_path, until):  # noqa: F811
    with new_fleet(tmp_path, ALONE, "--data=-") as fleet:
        lines = "nan,nan\n" * 100 + '{"temperature": 20, "humidity": 50}\n2027-01-02 10:00:00,22,52\n\\377\n'
        lines += "humidity,temperature\n54,24\ntemperature,humidity\n"
        sensor = fleet.kit("0") / "sensor"
        sensor.write_text(f"#!/bin/sh\necho $$ >pid\nprintf '{lines}'\nexec sleep 600\n")
        sensor.chmod(0o700)
        agent = fleet.start_agent("0", stdin=subprocess.DEVNULL)
        until(lambda: local_estimate(fleet) == (3, [22, 52]), "the first readings")
        os.kill(int((fleet.kit("0") / "pid").read_text()), signal.SIGKILL)
        until(lambda: local_estimate(fleet) == (5, [22, 52]), "those that fit the header again")
        agent.terminate()
        assert agent.wait(60) == 0 and "lines skipped" in fleet.log("agent-0")


@pytest.mark.slow
@pytest.mark.parametrize("own_broker", [False, True])
def test_tasmota_feeds_an_agent_as_it_is(new_fleet, tmp_path, until, broker, own_broker):  # noqa: F811
    options = ["--topic=tele/plug-{node}/SENSOR", *([f"--topic-broker={broker.url}"] if own_broker else [])]
    reading = b'{"Time":"1970-01-01T00:07:12","AM2301":{"Temperature":21.5,"Humidity":48.0},"TempUnit":"C"}'
    with new_fleet(tmp_path, ALONE, *options) as fleet:
        fleet.start_broker()
        agent = fleet.start_agent("0")
        if own_broker:
            sensor = fleet.enter_context(bystander(broker.url))
        else:
            password = json.loads((fleet.folder / "authority.json").read_text())["passwords"]["sensor-0"]
            sensor = fleet.enter_context(
                Client(fleet.ports[0], fleet.kit("0") / "ca.crt", "sensor-0", password)
            ).paho
        until(lambda: [sensor.publish("tele/plug-0/SENSOR", reading)] and local_estimate(fleet), "a reading")
        assert local_estimate(fleet)[1] == [21.5, 48]
        health = [BIN / "consensor-agent", "--config", "agent.toml", "--health"]
        until(lambda: subprocess.run(health, cwd=fleet.kit("0")).returncode == 0, "its health")
        assert "topic tele/plug-0/SENSOR" in fleet.consensor("fleet", "status", "fleet").stdout
        agent.terminate()
        agent.wait(60)


def rows_become(fleet, expected):
    """A file is read in a thread, by the real clock."""
    deadline = time.monotonic() + 60
    while fleet.loops["0"].sensor.feed.rows[:, 0].tolist() != expected:
        assert time.monotonic() < deadline, fleet.loops["0"].sensor.feed.rows
        fleet.run(0.25)
        time.sleep(0.02)


def test_a_log_is_read_once_through_growth_rotation_and_restarts(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("u,t\n0,1\n0,2\n")
    with MemoryFleet(tmp_path, scenario(1, more='stream = { window = "1h" }'), data=str(log)) as fleet:
        fleet.start()
        rows_become(fleet, [1, 2])
        fleet.kill("0")
        with log.open("a") as file:
            file.write("0,3\n")
        log.rename(tmp_path / "log.csv.1")
        log.write_text("0,4\n")
        fleet.start()
        rows_become(fleet, [1, 2, 3, 4])
        fleet.provision(scenario(1, more='stream = { window = "2h" }'), data=str(log))
        fleet.install()
        fleet.run(1)
        with log.open("a") as file:
            file.write("0,5\n")
        rows_become(fleet, [1, 2, 3, 4, 5])


def test_a_table_is_taken_whole_and_never_expires(tmp_path):
    values = [20.0 + index % 7 / 10 for index in range(300)] + [35.0]
    (tmp_path / "table.csv").write_text("t\n" + "".join(f"{value}\n" for value in values))
    with MemoryFleet(tmp_path, scenario(1), data=str(tmp_path / "table.csv")) as fleet:
        fleet.start(keep_rows=100)
        fleet.clock.now += 30 * 86_400
        fleet.run(10)
        assert fleet.retained("0")["estimate"]["mean"] == [pytest.approx(sum(values) / len(values))]
        assert not fleet.said("alert") and not fleet.loops["0"].sensor.problem
