"""Per-edge messages, tokens and initialisers, through plug-ins."""

from pathlib import Path

import numpy as np
import pytest

import orchestrator
from node_agent.algorithm import Message
from orchestrator.conformance import check_conformance
from tests.node_agent.runtime.plugins import Ragged

FAULTS = {"link_loss": 0.2, "sleep": 0.2}


def scenario(*names, size=9, kind="lattice", rounds=None, **faults):
    return {
        "rounds": rounds,
        "network": {"kind": kind, "nodes": size},
        "problem": {"kind": "average"},
        "faults": faults,
        "algorithms": [{"name": name, "file": Path(__file__).with_name("plugins.py")} for name in names],
    }


def test_each_shape_conforms():
    check_conformance(scenario("ragged", "token-mean", "opened", **FAULTS), rounds=120)


def test_conformance_catches_a_mean_over_the_batch():
    with pytest.raises(AssertionError, match="cheat: estimates with three hosts"):
        check_conformance(scenario("cheat"), on=(), rounds=30)


def test_each_edge_carries_its_own_payload_and_is_counted():
    result = orchestrator.run(scenario("ragged", size=5, kind="ring", rounds=3))[0]
    assert [result.node_estimates[str(node)]["mean"] for node in range(5)] == [[0], [1], [2], [3], [4]]
    assert result.messages == 3 * 10
    assert result.bytes == 3 * (10 * 8 + 2 * (0 + 1 + 2 + 3 + 4) * 8)


@pytest.mark.parametrize("size", [1, 2, 9, 40])
@pytest.mark.parametrize("faults", [{}, {**FAULTS, "delay": 3, "duplicate": 0.3, "idle": 0.3}], ids=len)
def test_a_token_visits_each_node_once_a_lap(size, faults):
    result = orchestrator.run(scenario("token-mean", size=size, kind="geometric", **faults))[0]
    assert (result.status, len(result.node_estimates)) == ("converged", size)
    assert result.metrics["reference_gap"] < 1e-14


def test_a_dead_node_stalls_a_token_until_it_restarts():
    events = [{"round": 3, "crash": ["4"]}]
    assert orchestrator.run(scenario("token-mean", events=events))[0].status == "stalled"
    events.append({"round": 500, "restart": ["4"]})
    assert orchestrator.run(scenario("token-mean", events=events))[0].status == "converged"


def test_a_late_joiner_gets_the_same_initialiser_as_the_rest():
    late = [{"ids": ["8"], "joins": 300}]
    result = orchestrator.run(scenario("opened", rounds=500, nodes=late, **FAULTS))[0]
    assert len(result.node_estimates) == 9
    assert result.metrics["disagreement"] < 1e-14


def test_divergence_is_a_status_with_finite_figures():
    run = orchestrator.run(scenario("explodes"))
    assert (run[0].status, run.passed) == ("diverged", False)
    assert np.isfinite(list(run[0].metrics.values())).all()


@pytest.mark.parametrize(
    ("step", "slip", "wanted"),
    [
        ("emit", lambda self, local, state, tick: [Message()], "the state and a list of messages"),
        ("emit", lambda self, local, state, tick: (state, Message()), "the state and a list of messages"),
        ("absorb", lambda self, local, state, inbox, tick: None, "the state"),
        ("report", lambda self, local, state: state, "a Report"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_named(step, slip, wanted):
    slipped = type(Ragged)("Slipped", (Ragged,), {"name": "slipped", step: slip})
    result = orchestrator.run(scenario(rounds=3) | {"algorithms": [slipped()]})[0]
    assert (result.status, result.notes[0]) == ("failed", f"Slipped.{step} must return {wanted}")
