from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from node_agent.agent.recovery import Recovery
from node_agent.algorithm import Message
from node_agent.errors import InputError
from node_agent.runtime.host import Host
from node_agent.transport.frames import Received
from orchestrator.core.experiment import Experiment
from orchestrator.replay import replay
from orchestrator.scenario import loading
from tests.orchestrator.runners.rig import Rig, ring

FREE = {"mode": "free", "round_s": 0.005}


def test_the_tree_is_exact_through_a_planned_crash_a_kill_and_a_broker_restart():
    events = [{"round": 10, "crash": ["1"]}, {"round": 150, "restart": ["1"]}]
    faults = {"link_loss": 0.2, "duty_cycle": {"period": 4, "awake": 3}, "events": events}
    actions = {60: lambda rig: rig.process("2").kill(), 100: lambda rig: rig.broker.kill()}
    scenario = ring("tree-average", runtime=FREE, faults=faults, rounds=50_000)
    rig = Rig(scenario, actions)
    live = rig.run()[0]
    assert live.status == "converged" and all(live.details.nodes["alive"])
    assert live.estimate["mean"] == pytest.approx(orchestrator.run(scenario)[0].estimate["mean"], abs=1e-12)
    assert live.transport["planned_kills"] == 1 and len(live.notes) == 2
    assert [one.same for one in replay(rig.result, rig.scenario)] == [None]


def test_a_stream_runs_to_its_budget_and_leaves_a_lost_agent_out():
    rig = Rig(ring(runtime=FREE | {"revive": False}, rounds=400), {0: lambda rig: rig.process("1").kill()})
    live = rig.run()[0]
    assert (live.status, live.rounds) == ("budget", 400) and live.metrics["msd_db"] < -10
    assert live.details.nodes["alive"] == [True, False, True]


def test_an_algorithm_that_needs_a_common_clock_is_refused():
    with pytest.raises(InputError, match="free_running"):
        orchestrator.run(ring("gossip", runtime=FREE), "mqtt")


def guarded(algorithm):
    experiment = Experiment(loading.load(ring(algorithm, faults={}, runtime=FREE)), simulated=False)
    task = experiment.first.task(experiment.scenario.entries[0])

    def guard(node):
        def new_host():
            return Host(task.job, task.algorithm, np.array([node]), [task.data(node)])

        return Recovery(new_host(), new_host, counts)

    counts = Counter()
    return [guard(node) for node in range(3)], counts


def play(guards, rounds, nonsense):
    sent = [[] for _ in guards]
    for round in range(rounds):
        turns = []
        for node, guard in enumerate(guards):
            mail = [Received(other, 0, round, own) for other, own in enumerate(sent) if other != node]
            turns.append(guard.turn(mail + (nonsense(round) if node == 0 else [])))
        sent = [turn.outgoing for turn in turns]
    return [turn.snapshot for turn in turns]


def test_a_neighbour_that_always_sends_nonsense_does_not_starve_a_node():
    guards, counts = guarded("tree-average")
    found = play(guards, 30, lambda round: [Received(1, 0, round, [Message(sender=1, sent=round)])])
    clean = play(guarded("tree-average")[0], 30, lambda round: [])
    assert found[0].settled.all() and np.array_equal(found[0].estimates, clean[0].estimates)
    assert counts == {"ignored_unfit": 29}


LETTERS = st.tuples(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=4),
    st.lists(st.integers(-1, 5) | st.sampled_from([2**63 - 1, 2**64 - 1, -(2**63)]), max_size=8),
    st.booleans(),
)


@pytest.mark.parametrize("algorithm", ["tree-average", "incremental-lms", "push-sum", "tree-ls"])
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(letters=st.lists(LETTERS, min_size=1, max_size=12))
def test_no_well_formed_frame_stops_a_node(algorithm, letters):
    def nonsense(round):
        own = letters[round : round + 1]
        return [
            Received(1, 0, round, [Message(np.array(values), tuple(tags), -1, 1, round, initialiser)])
            for values, tags, initialiser in own
        ]

    assert play(guarded(algorithm)[0], 20, nonsense)[0].round >= 19
