"""Agents whose clocks are faster than their broker."""

from collections import deque

import pytest

from node_agent.agent.actions import Conditions
from node_agent.agent.pacing import FREE_S, LOST_S, WINDOW, Pacing
from node_agent.transport.memory import MemoryBroker
from tests.node_agent.agent.rig import ROUND_S, MemoryFleet, scenario

TICK_S = 0.01


class SlowBroker(MemoryBroker):
    """Like a real one, it accepts everything and delivers when it can."""

    def __init__(self):
        super().__init__()
        self.queue, self.longest = deque(), 0

    def route(self, publication):
        self.queue.append(publication)
        self.longest = max(self.longest, len(self.queue))

    def serve(self):
        with self.changed:
            if self.queue:
                super().route(self.queue.popleft())


def play(fleet, seconds, ticks_a_message):
    for tick in range(round(seconds / TICK_S)):
        fleet.clock.now += TICK_S
        if ticks_a_message and tick % ticks_a_message == 0:
            fleet.broker.serve()
        for loop in fleet.loops.values():
            loop.step(0)


def test_a_tree_forms_on_a_slow_broker_and_is_stale_on_a_frozen_one(tmp_path):
    with MemoryFleet(tmp_path, scenario(4).replace(str(ROUND_S), str(TICK_S))) as fleet:
        fleet.broker = SlowBroker()
        fleet.start()
        for node in "0123":
            fleet.push(node, [float(node)])
        play(fleet, 20, ticks_a_message=3)
        assert fleet.broker.longest <= 4 * (2 * WINDOW + 6)
        for node in "0123":
            assert (fleet.retained(node)["status"], fleet.retained(node)["estimate"]) == (
                "current",
                {"mean": [pytest.approx(1.5)]},
            )
        fleet.push("0", [8.0])
        play(fleet, 4, ticks_a_message=0)
        assert fleet.loops["0"].controller.estimate.status == "stale"


def at(now, connection="1"):
    return Conditions(now, now, connection, True, False)


def test_a_quiet_agent_sends_no_marker():
    pacing = Pacing("echo")
    assert not any(pacing.after_round(True, at(second * FREE_S)) for second in range(100))


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_lost_marker_does_not_hold_an_agent_for_ever(reconnects):
    pacing = Pacing("echo")
    (lost,) = [one for _ in range(2 * WINDOW) for one in pacing.after_round(True, at(0))]
    assert pacing.held_until == FREE_S
    (again,) = pacing.after_round(True, at(0, "2")) if reconnects else pacing.after_round(False, at(LOST_S))
    pacing.hear(again.payload)
    assert again.payload != lost.payload and pacing.held_until < 0 and not pacing.is_late(100)
