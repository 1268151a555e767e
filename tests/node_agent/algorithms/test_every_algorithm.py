"""One conformance suite for every registered algorithm, under faults, on both brokers."""

import functools

import pytest

import orchestrator
from broker.local import find_mosquitto
from node_agent import registry
from orchestrator.conformance import assert_same_result, check_conformance

ALGORITHMS = registry.installed()
TRUTH = {"means": [[0.0, 0.0], [4.0, 3.0]], "covariances": [1.0, 2.0], "samples_per_node": 40}
START = {"means": [[1.0, 0.0], [3.0, 2.0]], "covariances": [2.0, 2.0]}
PROBLEMS = {
    "mixture": {"components": 2, "start": START, **TRUTH},
    "grid": {"case": "ieee14", "areas": 4},
    "linear": {"dimension": 3},
    "average": {"dimension": 2},
    "optimisation": {"kind": "logistic", "dimension": 2, "samples_per_node": 10},
}
ROUNDS = 120


def scenario(kind, names):
    return {
        "rounds": ROUNDS,
        "network": {} if kind == "grid" else {"kind": "lattice", "nodes": 6},
        "problem": {"kind": kind, **PROBLEMS[kind]},
        "faults": {"link_loss": 0.2, "sleep": 0.2},
        "algorithms": [{"name": name} for name in names],
    }


def family(kind):
    return scenario(kind, [name for name, algorithm in ALGORITHMS.items() if algorithm.problem == kind])


@functools.cache
def simulated(kind):
    return orchestrator.run(family(kind))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_grouping_order_and_restarts_change_nothing(name):
    check_conformance(scenario(ALGORITHMS[name].problem, [name]), on=(), rounds=ROUNDS)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("broker", ["mosquitto", "amqtt"])
def test_mqtt_equals_the_simulator(broker, kind, monkeypatch):
    if broker == "mosquitto" and not find_mosquitto():
        pytest.skip("Mosquitto is not installed")
    monkeypatch.setenv("CONSENSOR_LOCAL_BROKER", broker)
    for expected, found in zip(
        simulated(kind), orchestrator.run(family(kind), "mqtt", agents=2), strict=True
    ):
        assert expected.metrics
        assert_same_result(expected, found)
