"""A killed agent skips the rounds in which its node is dead, which the simulator plays. It must not show."""

import pytest

import orchestrator
from orchestrator.conformance import assert_same_result
from tests.node_agent.algorithms.test_every_algorithm import ALGORITHMS, PROBLEMS, scenario


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("kind", PROBLEMS)
def test_every_algorithm_comes_back_from_its_checkpoint_as_in_the_simulator(kind, delay):
    faults = {"crash", "restart", "delay"} if delay else {"crash", "restart"}
    names = [
        name for name, one in ALGORITHMS.items() if one.problem == kind and not faults & set(one.refuses)
    ]
    table = scenario(kind, names)
    if kind != "grid":
        table["network"] = {"kind": "ring", "nodes": 4}
    events = [{"round": 15, "crash": ["2"]}, {"round": 58, "restart": ["2"]}]
    table["faults"] = {"link_loss": 0.1, "delay": delay, "events": events}
    for simulated, live in zip(orchestrator.run(table), orchestrator.run(table, "mqtt"), strict=True):
        assert_same_result(simulated, live)
        assert live.details.central or live.transport["planned_kills"] == 1
