"""The self-healing tree, through the simplest algorithm on it. The reference is NumPy's mean."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from node_agent.runtime.host import Host
from orchestrator.conformance import check_conformance
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading


def scenario(size=30, seed=1, kind="geometric", **faults):
    return {
        "seed": seed,
        "network": {"nodes": size, "kind": kind},
        "problem": {"kind": "average", "dimension": 2},
        "faults": {"link_loss": 0.2, "sleep": 0.2, **faults},
    }


def task_of(table):
    experiment = Experiment(loading.load(table))
    return experiment.first.task(experiment.scenario.entries[0])


def mean_of(task, nodes):
    return np.concatenate([task.data(node)["rows"] for node in nodes]).mean(axis=0)


def assert_all_hold(result, task, nodes):
    assert result.status == "converged"
    for node in nodes:
        np.testing.assert_allclose(result.node_estimates[str(node)]["mean"], mean_of(task, nodes), atol=1e-12)


def new_host(task):
    nodes = np.arange(task.job.topology.size)
    return Host(task.job, task.algorithm, nodes, [task.data(node) for node in nodes])


def advance(hosts, rounds):
    for _ in range(rounds):
        round = max(host.round for host in hosts) + 1
        sent = [message for host in hosts for message in host.emit(round)]
        for host in hosts:
            host.absorb([message for message in sent if message.sender in host.remote_neighbours])


def test_conformance():
    check_conformance(scenario(9, delay=1), on=())


@pytest.mark.parametrize("kind", ["geometric", "ring", "lattice", "complete"])
@pytest.mark.parametrize("nodes", [1, 2, 17])
def test_every_node_gets_the_mean(kind, nodes):
    table = scenario(nodes, kind=kind)
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(nodes))


@pytest.mark.parametrize(
    "faults",
    [
        {"link_loss": 0.6},
        {"delay": 4, "duplicate": 0.3},
        {"burst_length": 10},
        {"idle": 0.5, "clock_skew": 0.4},
        {"duty_cycle": {"period": 20, "awake": 12, "aligned": False}},
        {"movement": {"radius": 0.5, "period": 40}},
        {"distance_loss": 0.95},
        {"nodes": [{"ids": ["3", "4"], "joins": 400}]},
        {"events": [{"round": 5, "sleep": ["3"], "rounds": 500}]},
    ],
    ids=lambda faults: next(iter(faults)),
)
def test_no_fault_changes_the_answer(faults):
    table = scenario(**faults)
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(30))


def test_survivors_take_over_from_a_dead_root():
    task = task_of(scenario(25, kind="lattice"))
    root = int(task.job.topology.ranks.argmin())
    result = orchestrator.run(scenario(25, kind="lattice", events=[{"round": 200, "crash": [root]}]))[0]
    assert_all_hold(result, task, [node for node in range(25) if node != root])


def test_each_side_of_a_partition_solves_its_own_data_until_it_heals():
    events = [{"round": 10, "partition": list(range(10))}]
    table = scenario(25, kind="lattice", events=events)
    result = orchestrator.run(table)[0]
    assert_all_hold(result, task_of(table), range(10))
    assert_all_hold(result, task_of(table), range(10, 25))
    events.append({"round": 900, "heal": True})
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(25))


def test_a_link_that_works_one_way_is_not_used():
    table = scenario(9, kind="lattice", links=[{"from": node, "to": 4, "loss": 1.0} for node in (1, 3, 5)])
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(9))


def test_new_data_start_a_new_wave():
    task = task_of(scenario(20))
    host = new_host(task)
    advance([host], 200)
    host.update_data(7, {"rows": task.data(7)["rows"] + 20.0})
    advance([host], 200)
    np.testing.assert_allclose(host.snapshot().estimates, [mean_of(task, range(20)) + 1.0] * 20)


@pytest.mark.parametrize(("rate", "most"), [(0.0, 1), (0.2, 3.5)])
def test_a_settled_tree_sends_little_more_than_its_beacons(rate, most):
    host = new_host(task_of(scenario(30, link_loss=rate, sleep=rate)))
    advance([host], 300)
    before = host.snapshot().meter.messages.sum()
    advance([host], 20 * host.job.topology.beacon_interval)
    assert host.snapshot().meter.messages.sum() - before <= most * 30 * 20


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 8), st.integers(0, 40), st.integers(1, 40), st.integers(1, 1000))
def test_a_node_that_restarts_from_an_old_checkpoint_is_counted_once(victim, saved_at, lost, seed):
    task = task_of(scenario(9, seed, "lattice"))

    def host_of(nodes):
        return Host(task.job, task.algorithm, np.array(nodes), [task.data(node) for node in nodes])

    hosts = [host_of([victim]), host_of([node for node in range(9) if node != victim])]
    advance(hosts, saved_at)
    saved = hosts[0].save()
    advance(hosts, lost)
    hosts[0] = host_of([victim])
    hosts[0].restore(saved)
    advance(hosts, 200)
    for host in hosts:
        assert host.snapshot().settled.all()
        np.testing.assert_allclose(host.snapshot().estimates, [mean_of(task, range(9))] * len(host.nodes))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.integers(1, 1000),
    st.lists(
        st.tuples(
            st.integers(1, 300),
            st.sampled_from(["crash", "restart", "partition", "heal"]),
            st.lists(st.integers(1, 15), min_size=1, max_size=5),
        ),
        max_size=6,
    ),
)
def test_any_history_of_failures_ends_in_the_exact_answer(seed, history):
    events = [{"round": round, kind: nodes} for round, kind, nodes in history]
    events.append({"round": 301, "heal": True, "restart": list(range(16))})
    table = scenario(16, seed, delay=1, events=events)
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(16))
