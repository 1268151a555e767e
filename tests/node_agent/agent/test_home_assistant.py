import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from node_agent.transport.protocol import Retire
from tests.node_agent.agent.rig import MemoryFleet, scenario

COLUMNS = ["t °C", "{{ u }}"]


@pytest.fixture
def fleet(tmp_path):
    with MemoryFleet(
        tmp_path, scenario(1, 'kind = "average"'), columns=COLUMNS, home_assistant=True
    ) as fleet:
        fleet.start()
        fleet.push("0", [20, 50], [21, 54], [1e308, 50])
        fleet.run(10)
        yield fleet


def test_a_device_is_announced_once_and_withdrawn_when_it_retires(fleet):
    fleet.run(200)
    since, topic = len(fleet.broker.log), fleet.topics.discovery("0")
    fleet.push("0", [22, 52])
    fleet.run(70)
    components = json.loads(fleet.broker.retained[topic])["components"].values()
    assert {one["name"] for one in components} >= {"Mean t °C", "Mean {{ u }}", "Status", "Alert"}
    assert not fleet.said("config", since)
    fleet.order("0", Retire(2**40))
    fleet.run(1)
    assert topic not in fleet.broker.retained


@pytest.fixture
def home_assistant_python(tmp_path):
    """CONSENSOR_HOME_ASSISTANT names one. Otherwise it is installed, in an environment of its own."""
    if python := os.environ.get("CONSENSOR_HOME_ASSISTANT"):
        return python
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")
    home = tmp_path / "home-assistant"
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", "python=3.13", "pip"], check=True
    )
    subprocess.run(
        [home / "bin/pip", "install", "-q", "--no-compile", "homeassistant", "paho-mqtt"], check=True
    )
    return home / "bin/python"


@pytest.mark.slow
def test_home_assistants_own_schemas_accept_it_and_its_templates_give_the_values(
    fleet, home_assistant_python
):
    def entities():
        kinds = ("config", "estimate", "alert", "availability")
        messages = {one.topic: one.payload.decode() for kind in kinds for one in fleet.said(kind)}
        command = [home_assistant_python, "-I", Path(__file__).with_name("home_assistant_check.py")]
        done = subprocess.run(
            command, input=json.dumps(messages), capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    found = entities()
    assert json.loads(found.pop("Alert"))["event_type"] == "invalid"
    values = {"Mean t °C": "20.5", "Mean {{ u }}": "52.0"}
    assert found == values | {"Status": "current", "Contributors": "1", "Readings": "2"}
    fleet.clock.now += 2 * 86_400  # the window empties
    fleet.run(10)
    found = entities()
    assert (found["Status"], found["Mean t °C"]) == ("stale", None)
