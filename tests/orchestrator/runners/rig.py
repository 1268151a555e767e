"""Scenarios, a run whose processes a test can reach, and a bystander on the broker."""

import os
import time
from contextlib import closing, contextmanager

import pytest

from broker.local import find_mosquitto
from node_agent.processes import PYTHON
from node_agent.transport.access import Access
from node_agent.transport.mqtt import MqttTransport
from orchestrator import api
from orchestrator.core.experiment import Experiment
from orchestrator.core.observer import Listener
from orchestrator.replay import replay
from orchestrator.runners.base import Options
from orchestrator.runners.mqtt import MqttRunner, file_name
from orchestrator.scenario import loading

needs_mosquitto = pytest.mark.skipif(find_mosquitto() is None, reason="Mosquitto is not installed")
BROKERS = [pytest.param("mosquitto", marks=needs_mosquitto), "amqtt"]


def ring(algorithm="atc-lms", nodes=3, **more):
    kind = "linear" if algorithm.endswith(("lms", "-ls")) else "average"
    return {
        "network": {"kind": "ring", "nodes": nodes},
        "problem": {"kind": kind, "dimension": 2},
        "faults": {"link_loss": 0.2, "sleep": 0.1},
        "algorithms": [{"name": algorithm}],
        "rounds": 300,
        **more,
    }


class Rig(Listener):
    """Runs a scenario over MQTT. `actions` are by round: each is called with the rig once that is seen."""

    def __init__(self, scenario, actions=None, agents=None, broker=None):
        self.scenario = loading.load(scenario)
        self.runner = MqttRunner(Experiment(self.scenario, simulated=False), Options(broker, agents))
        self.actions, self.queued = dict(actions or {}), []

    def run(self):
        self.result = api.run_experiment(self.runner, "mqtt", self)
        assert not group_exists(self.children.group), "a process was left behind"
        assert not self.children.folder.exists()
        return self.result

    def update(self, snapshot, seen, score):
        for round in sorted(self.actions):
            if round <= snapshot.round:
                self.actions.pop(round)(self)

    def commands(self):
        queued, self.queued = self.queued, []
        return queued

    @property
    def children(self):
        return self.runner.processes.children

    @property
    def broker(self):
        return self.runner.processes.broker

    def process(self, name):
        return self.children.processes[file_name(name)]

    def assert_replays(self):
        comparisons = list(replay(self.result, self.scenario))
        assert comparisons and all(one.same for one in comparisons), comparisons


def assert_same_tables(expected, found):
    assert found.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        for column, cells in table.items():
            same = [
                pytest.approx(cell, abs=1e-9, nan_ok=True) if isinstance(cell, float) else cell
                for cell in cells
            ]
            assert list(found.tables[name][column]) == same, f"{found.label}: {name}.{column}"


def group_exists(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def agent_command(*flags):
    return [*PYTHON, "node_agent", *map(str, flags)]


@contextmanager
def bystander(url, *topics):
    with closing(MqttTransport(Access(url))) as link:
        link.subscribe(topics)
        while not link.ready:
            link.poll(0.1)
        yield link
