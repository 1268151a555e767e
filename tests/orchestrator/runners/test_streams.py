"""Streams on live agents: no alert is lost or repeated, whatever is killed."""

import pytest

import orchestrator
from orchestrator.conformance import assert_same_result
from tests.orchestrator.runners.rig import Rig, assert_same_tables

OUTAGE = [{"round": 300, "crash": ["2"]}, {"round": 600, "restart": ["2"]}]
SLOW = pytest.mark.slow


def stream(kind="average", **more):
    sensors = [{"ids": ["1", "2"], "spikes": 0.05}]
    return {
        "network": {"kind": "ring", "nodes": 3},
        "problem": {"kind": kind, "dimension": 2},
        "stream": {"readings": 90, "window": "40s", "round": "0.1s", "drift": 0.01},
        "faults": {"link_loss": 0.1, "nodes": sensors, "events": OUTAGE},
        **more,
    }


def kill(rig):
    rig.process("1").kill()


@pytest.mark.parametrize("kind", ["average", pytest.param("linear", marks=SLOW)])
def test_planned_and_unplanned_kills_leave_the_simulators_alerts_and_timeline(kind):
    live = Rig(stream(kind), {400: kill, 650: lambda rig: rig.broker.kill()}).run()
    assert "Agent 1 died" in live[0].notes[0] and "anomaly" in live[0].tables["alerts"]["kind"]
    for simulated, found in zip(orchestrator.run(stream(kind)), live, strict=True):
        assert_same_result(simulated, found)
        assert_same_tables(simulated, found)


@SLOW
def test_a_stream_that_loses_an_agent_for_good_replays():
    rig = Rig(stream(runtime={"revive": False}), {400: kill})
    live = rig.run()[0]
    assert live.status == "converged" and live.details.nodes["alive"] == [True, False, True]
    rig.assert_replays()


@SLOW
def test_running_free_ends_on_the_exact_answer_with_each_alert_once():
    scenario = stream(runtime={"mode": "free", "round_s": 0.01})
    scenario["stream"]["screen"] = False
    scenario["faults"]["events"] = []
    live, simulated = Rig(scenario).run()[0], orchestrator.run(scenario)[0]
    assert live.status == "converged" and live.estimate["mean"] == pytest.approx(simulated.estimate["mean"])
    alerts, expected = (
        sorted(zip(one["node"], one["time"], one["kind"], strict=True))
        for one in (live.tables["alerts"], simulated.tables["alerts"])
    )
    assert alerts == expected
