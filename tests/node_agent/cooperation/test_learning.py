"""What the tree must find out for itself: weak and one-way links, time-outs, and who has come and gone."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from node_agent.runtime import wire
from node_agent.runtime.host import Host
from tests.node_agent.cooperation.test_tree import advance, assert_all_hold, mean_of, task_of
from tests.node_agent.cooperation.witness import Witness


def averaging(size, kind="geometric", seed=1, **faults):
    network = {"nodes": size, "kind": kind}
    return {"seed": seed, "network": network, "problem": {"kind": "average"}, "faults": faults}


def host_of(task, nodes=None, algorithm=None):
    nodes = np.arange(task.job.topology.size) if nodes is None else np.array(nodes)
    return Host(task.job, algorithm or task.algorithm, nodes, [task.data(node) for node in nodes])


@pytest.mark.parametrize("delivery", [0.3, 0.02])
def test_survivors_that_share_only_a_weak_link_agree(delivery, tmp_path):
    (tmp_path / "d.csv").write_text("node,t\na,10\nb,20\nc,30\nd,40\n")
    (tmp_path / "links.csv").write_text(f"from,to,delivery\na,b,1\nb,c,1\nc,d,1\nd,a,{delivery}\n")
    table = {
        "network": {"kind": "edges", "file": str(tmp_path / "links.csv")},
        "problem": {
            "kind": "average",
            "data": str(tmp_path / "d.csv"),
            "node_column": "node",
            "columns": ["t"],
        },
        "faults": {"events": [{"round": 30, "crash": ["b"]}]},
    }
    result = orchestrator.run(table)[0]
    assert result.status == "converged"
    assert [result.node_estimates[node]["mean"][0] for node in "acd"] == pytest.approx([80 / 3] * 3)


@pytest.mark.parametrize("sender", range(6))
@pytest.mark.parametrize("step", [-1, 1])
def test_a_ring_routes_round_any_one_way_link(sender, step):
    table = averaging(6, "ring", links=[{"from": sender, "to": (sender + step) % 6, "loss": 1.0}])
    assert_all_hold(orchestrator.run(table)[0], task_of(table), range(6))


def test_duty_cycles_that_share_one_round_are_enough():
    table = averaging(8, "ring", duty_cycle={"period": 9, "awake": 5, "aligned": False}, link_loss=0.2)
    for result in orchestrator.run(table, algorithms=["tree-average", Witness()]):
        assert_all_hold(result, task_of(table), range(8))


@pytest.mark.parametrize("name", ["tree-average", "push-sum", "gossip", "incremental-lms"])
def test_nodes_are_told_the_same_whatever_the_faults(name):
    def told(**faults):
        table = averaging(12, **faults) | {"algorithms": [{"name": name}]}
        if name.endswith("lms"):
            table["problem"] = {"kind": "linear"}
        job = task_of(table).job
        return wire.encode([job.topology, job.parameters, job.seed])

    events = [{"round": 9, "sleep": [2], "rounds": 5000}]
    cycle = {"period": 5, "awake": 2}
    assert told() == told(link_loss=0.9, burst_length=50, delay=7, duty_cycle=cycle, events=events)


@pytest.mark.parametrize("name", ["tree-average", "tree-em", "dem"])
def test_a_future_event_changes_nothing_before_its_round(name):
    def state_before(*events):
        table = averaging(8, link_loss=0.2, events=[{"round": 15, "sleep": [1], "rounds": 5}, *events])
        table |= {
            "algorithms": [{"name": name}],
            "problem": {"kind": "average" if "average" in name else "mixture"},
        }
        host = host_of(task_of(table))
        advance([host], 149)
        return host.save()

    plain = state_before()
    assert state_before({"round": 150, "sleep": [3], "rounds": 5000}) == plain
    assert state_before({"round": 150, "crash": [3]}, {"round": 9000, "partition": [1, 2]}) == plain


def test_each_side_of_a_partition_says_how_much_it_covers():
    task = task_of(averaging(9, "lattice", events=[{"round": 20, "partition": [0, 1, 2]}]))
    host = host_of(task, algorithm=Witness())
    rows = [len(task.data(node)["rows"]) for node in range(9)]
    for _ in range(250):
        advance([host], 1)
        snapshot = host.snapshot()
        for node in snapshot.ready.nonzero()[0]:
            members = {9: range(9), 3: range(3), 6: range(3, 9)}[snapshot.contributors[node]]
            assert snapshot.rows[node] == sum(rows[member] for member in members)
            np.testing.assert_allclose(snapshot.estimates[node], mean_of(task, members))
    assert snapshot.contributors.tolist() == [3] * 3 + [6] * 6


def reboots(node, every, down, until):
    return [
        {"round": round + later, kind: [node]}
        for round in range(30, until, every)
        for kind, later in (("crash", 0), ("restart", down))
    ]


@pytest.mark.parametrize("node", [0, 1, 4])
def test_short_reboots_cost_no_work(node):
    host = host_of(
        task_of(averaging(9, "lattice", events=reboots(node, 20, 3, 300))), algorithm=Witness(waves=30)
    )
    advance([host], 320)
    assert host.snapshot().settled.all()
    assert [details["first_waves"] for details in host.snapshot().details.values()] == [1] * 9


def test_long_work_ends_while_a_node_keeps_going_away():
    task = task_of(averaging(9, "lattice", link_loss=0.1, events=reboots(1, 150, 110, 3000)))
    host = host_of(task, algorithm=Witness(waves=30))
    while not host.snapshot().settled[4]:
        advance([host], 10)
    assert host.round < 3000


def test_a_mixture_is_fitted_while_a_node_keeps_rebooting():
    table = averaging(30, link_loss=0.3, events=reboots(7, 40, 2, 600)) | {"problem": {"kind": "mixture"}}
    result = orchestrator.run(table | {"rounds": 600})[0]
    assert len(result.node_estimates) == 30
    assert result.metrics["reference_gap"] < 1e-6


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 8), st.integers(0, 60), st.integers(0, 30), st.integers(1, 30), st.integers(1, 1000))
def test_the_promises_hold_when_a_node_restarts_from_an_old_checkpoint(victim, saved_at, lost, down, seed):
    task = task_of(averaging(9, "lattice", seed, link_loss=0.2, delay=seed % 3))
    hosts = [host_of(task, nodes, Witness()) for nodes in ([victim], sorted(set(range(9)) - {victim}))]
    advance(hosts, saved_at)
    saved = hosts[0].save()
    advance(hosts, lost)
    advance(hosts[1:], down)
    hosts[0] = host_of(task, [victim], Witness())
    hosts[0].restore(saved)
    advance(hosts, 40)
    while not all(
        host.snapshot().settled.all() and (host.snapshot().contributors == 9).all() for host in hosts
    ):
        advance(hosts, 10)
        assert hosts[0].round < 1000
    for host in hosts:
        np.testing.assert_allclose(host.snapshot().estimates, [mean_of(task, range(9))] * len(host.nodes))


def test_a_checkpoint_for_other_neighbours_keeps_its_estimate_and_regrows():
    before, after = task_of(averaging(6, "ring")), task_of(averaging(6, "complete"))
    host = host_of(before)
    advance([host], 50)
    saved, host = host.save(), host_of(after)
    host.restore(saved)
    assert host.snapshot().ready.all()
    assert not host.snapshot().settled.any()
    advance([host], 30)
    assert host.snapshot().settled.all()
    np.testing.assert_allclose(host.snapshot().estimates, [mean_of(after, range(6))] * 6)


def test_a_wave_finds_a_dead_child_without_waiting_for_its_beacon():
    task = task_of(averaging(9, "lattice", events=[{"round": 100, "crash": [0]}]))
    topology = msgspec.structs.replace(task.job.topology, beacon_interval=5000)
    job = msgspec.structs.replace(task.job, topology=topology)
    host = Host(job, task.algorithm, np.arange(9), [task.data(node) for node in range(9)])
    advance([host], 200)
    host.update_data(8, task.data(8))
    advance([host], 100)
    np.testing.assert_allclose(host.snapshot().estimates[1:], [mean_of(task, range(1, 9))] * 8)


@pytest.mark.parametrize(
    ("faults", "most"),
    [
        ({"link_loss": 0.3}, 100),
        ({"link_loss": 0.3, "burst_length": 10}, 250),
        ({"link_loss": 0.3, "sleep": 0.3, "delay": 3}, 500),
        ({"movement": {"radius": 1}}, 800),
        ({"link_loss": 0.1, "duty_cycle": {"period": 10, "awake": 1}}, 500),
        pytest.param({"events": [{"round": 5, "sleep": [10], "rounds": 5000}]}, 150, marks=pytest.mark.slow),
    ],
)
def test_what_a_crash_costs(faults, most):
    round = 5200 if "events" in faults else 600
    events = [*faults.get("events", ()), {"round": round, "crash": [10]}]
    result = orchestrator.run(averaging(20, **faults | {"events": events}))[0]
    assert result.status == "converged"
    assert result.rounds - round <= most


@pytest.mark.parametrize("kind", ["ring", "geometric"])
def test_messages_grow_with_the_nodes_and_no_faster(kind):
    small, large = (orchestrator.run(averaging(size, kind))[0].messages for size in (60, 600))
    assert large < 12 * small


def test_a_token_is_flooded_round_a_link_that_never_works():
    table = averaging(5, "ring", links=[{"from": 0, "to": 1, "loss": 1}, {"from": 2, "to": 1, "loss": 0.5}])
    table |= {"problem": {"kind": "mixture"}, "algorithms": [{"name": "dem"}]}
    result = orchestrator.run(table)[0]
    assert result.status == "converged"
    assert result.metrics["reference_gap"] < 1e-6


def test_free_running_agents_route_round_a_one_way_link():
    table = averaging(6, "ring", links=[{"from": 2, "to": 1, "loss": 1.0}])
    table["runtime"] = {"mode": "free", "round_s": 0.02}
    assert_all_hold(orchestrator.run(table, "mqtt", agents=3)[0], task_of(table), range(6))
