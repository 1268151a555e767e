"""Each kind of fault changes a run, and changes it alike in the simulator and over a real broker.

One set of agents serves every case. `atc-lms` is batched and `incremental-lms` is written for one node.
"""

import numpy as np
import pytest

import orchestrator
from orchestrator import api, runners
from orchestrator.conformance import assert_same_result
from orchestrator.core.experiment import Experiment
from orchestrator.core.observer import Listener
from orchestrator.runners.base import Options
from orchestrator.scenario import loading

BASE = {
    "rounds": 30,
    "network": {"kind": "geometric", "nodes": 8, "radio_range": 6.0},
    "problem": {"kind": "linear", "dimension": 3, "drift": 0.01},
    "algorithms": [{"name": "atc-lms"}, {"name": "incremental-lms"}],
}
FAULTS = {
    "link_loss": {"link_loss": 0.3},
    "sleep": {"sleep": 0.3},
    "idle": {"idle": 0.3},
    "node rates": {"nodes": [{"ids": [1, 5], "sleep": 0.5, "idle": 0.5, "link_loss": 0.5}]},
    "link rates": lambda links, folder: {"links": [{"from": a, "to": b, "loss": 0.4} for a, b in links]},
    "distance_loss": {"distance_loss": 0.8},
    "link_table": lambda links, folder: {"link_table": table_of(links, folder)},
    "bursts": {"link_loss": 0.3, "burst_length": 4},
    "delay": {"delay": 2},
    "duplicate": {"duplicate": 0.5, "link_loss": 0.3},
    "duty_cycle": {"duty_cycle": {"period": 4, "awake": 3, "aligned": False}},
    "clock_skew": {"clock_skew": 0.4},
    "noise": {"noise": 0.01},
    "bits": {"bits": 6},
    "joins": {"nodes": [{"ids": [2, 6], "joins": 12}]},
    "movement": {"movement": {"radius": 1.0, "period": 10}},
    "stuck": {"nodes": [{"ids": [3], "stuck": 5.0}]},
    "bias": {"nodes": [{"ids": [4], "bias": 2.0}]},
    "crash": {"events": [{"round": 5, "crash": [1]}, {"round": 20, "restart": [1]}]},
    "partition": {"events": [{"round": 5, "partition": [0, 1, 2]}, {"round": 20, "heal": True}]},
    "cut": lambda links, folder: {"events": [{"round": 5, "cut": links[::2]}, {"round": 20, "heal": True}]},
    "long sleep": {"events": [{"round": 5, "sleep": [0, 7], "rounds": 9}]},
}


def table_of(links, folder):
    path = folder / "links.csv"
    path.write_text("from,to,delivery\n" + "".join(f"{one},{two},0.6\n" for one, two in links))
    return str(path)


@pytest.fixture(scope="module")
def sound():
    return orchestrator.run(BASE)


@pytest.fixture(scope="module")
def over_mqtt():
    def run(scenario):
        experiment, results = Experiment(loading.load(scenario), simulated=False), []
        for entry in experiment.scenario.entries:
            api.run_task(runner, experiment.first.task(entry), Listener(), results, detailed=True)
        return results

    with runners.find("mqtt")(Experiment(loading.load(BASE), simulated=False), Options(agents=2)) as runner:
        yield run


@pytest.mark.parametrize("kind", FAULTS)
def test_parity(kind, sound, over_mqtt, tmp_path):
    faults = FAULTS[kind](sound.network.links, tmp_path) if callable(FAULTS[kind]) else FAULTS[kind]
    simulated = orchestrator.run(BASE | {"faults": faults})
    assert simulated[0].node_estimates != sound[0].node_estimates
    for expected, found in zip(simulated, over_mqtt(BASE | {"faults": faults}), strict=True):
        assert found.transport
        assert_same_result(expected, found)


def test_batteries_drain_alike(over_mqtt):
    scenario = BASE | {
        "algorithms": [{"name": "atc-lms"}, {"name": "tree-ls"}],
        "device": {"profile": "mote"},
        "faults": {"link_loss": 0.2, "nodes": [{"ids": [2, 5], "battery_j": 0.012}]},
    }
    for expected, found in zip(orchestrator.run(scenario), over_mqtt(scenario), strict=True):
        assert_same_result(expected, found)
        assert found.lifetime_s == expected.lifetime_s < 30
        np.testing.assert_allclose(
            found.details.nodes["joules"], expected.details.nodes["joules"], rtol=1e-12
        )
