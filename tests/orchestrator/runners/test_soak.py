"""Fifty seeded runs, in each of which agents and the broker are killed at moments that nobody waits for."""

import random
import threading

import numpy as np
import pytest

import orchestrator
from broker.local import find_mosquitto
from orchestrator.conformance import assert_same_result
from tests.orchestrator.runners.rig import Rig, ring

LAST_EVENT = 400


def draw_scenario(draw, seed):
    free = seed % 5 == 4
    algorithm = "tree-average" if free else draw.choice(["tree-average", "tree-ls", "atc-lms", "push-sum"])
    # It changes nothing, but no run can end before it, and in lockstep a new batch begins there.
    events = [{"round": LAST_EVENT, "restart": ["0"]}]
    if draw.random() < 0.4:
        crash = draw.randint(1, 200)
        events += [
            {"round": crash, "crash": ["0"]},
            {"round": crash + draw.randint(1, 150), "restart": ["0"]},
        ]
    scenario = ring(
        algorithm,
        seed=seed,
        network={"kind": "complete", "nodes": 4} if seed % 2 else {"kind": "ring", "nodes": 4},
        faults={"link_loss": 0.2, "sleep": 0.1, "delay": draw.choice([0, 0, 2]), "events": events},
        runtime={"mode": "free" if free else "lockstep", "round_s": 0.005, "revive": draw.random() < 0.6},
        rounds=100_000 if algorithm.startswith("tree") else 600,
    )
    if algorithm == "tree-ls":
        scenario["problem"]["samples_per_node"] = 10
    return scenario


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(50))
def test_soak(seed, monkeypatch):
    draw, timers = random.Random(seed), []
    monkeypatch.setenv("CONSENSOR_LOCAL_BROKER", "mosquitto" if seed % 4 and find_mosquitto() else "amqtt")
    scenario, agents = draw_scenario(draw, seed), draw.choice([4, 4, 4, 2])
    names = ["1", "2", "3"] if agents == 4 else ["group-2"]

    def strike(victims, within_s):
        def arm(rig):
            for victim in victims:
                kill = rig.process(victim).kill if victim else rig.broker.kill
                timers.append(threading.Timer(draw.uniform(0, within_s), kill))
                timers[-1].start()

        return arm

    victims = [draw.choice(names), None, draw.choice([None, *names])]  # None is the broker
    if scenario["runtime"]["mode"] == "free":  # its agents do not wait for the observer, so go by the clock
        actions = {0: strike(victims, 1.0)}
    else:
        actions = {
            round: strike([one], 0.05) for round, one in zip(draw.sample(range(150), 3), victims, strict=True)
        }
        actions[LAST_EVENT - 100] = lambda rig: [timer.join() for timer in timers]  # or a quick run escapes
    rig = Rig(scenario, actions, agents)
    live = rig.run()[0]
    for timer in timers:
        timer.join()
    assert live.status in ("converged", "budget"), live.notes
    assert any("Agent" in note for note in live.notes) and any("broker" in note for note in live.notes)
    alive = np.array(live.details.nodes["alive"])
    assert alive.all() or any("crashed" in note for note in live.notes)
    if live.algorithm.startswith("tree"):
        assert live.status == "converged" and live.metrics["reference_gap"] < 1e-9
    if scenario["runtime"]["mode"] == "lockstep":
        rig.assert_replays()
        if scenario["runtime"]["revive"]:
            assert_same_result(orchestrator.run(scenario)[0], live)
