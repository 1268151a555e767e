import networkx
import numpy as np
import pytest

import orchestrator
from node_agent.algorithms.mixture import describe
from node_agent.runtime.host import Host
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading
from tests.node_agent.algorithms.mixture import oracle
from tests.node_agent.algorithms.mixture.oracle import FAULTS, ONE_D, scenario, tables_of

TREES = {"tree-em": None, "tree-vb": 1.0}


def with_events(seed, nodes, *events, algorithms=TREES, **keys):
    return scenario(
        *algorithms, problem=ONE_D, nodes=nodes, seed=seed, faults=FAULTS | {"events": list(events)}, **keys
    )


def most_central(source, count):
    ranks = Experiment(loading.load(source, {})).first.topology.ranks
    return [int(ranks.argmin()), *np.argsort(ranks)[3 :: len(ranks) // count][: count - 1].tolist()]


def assert_exact(source, dead=()):
    """Every live node holds the fixed point for the rows of the nodes that it can reach."""
    run, tables = orchestrator.run(source), tables_of(source)
    graph = networkx.Graph(run.network.links)
    graph.remove_nodes_from(dead)
    for name, prior in TREES.items():
        assert run[name].status == "converged"
        assert run[name].metrics["reference_gap"] <= 1e-6
        for part in networkx.connected_components(graph):
            estimates = [run[name].node_estimates[str(node)] for node in part]
            assert (
                oracle.distance_to_fixed_point([tables[node] for node in part], estimates, True, prior)
                <= 1e-6
            )


SIZES = [(0, 12), *(pytest.param(seed, 100, marks=pytest.mark.slow) for seed in range(20))]


@pytest.mark.parametrize(("seed", "nodes"), SIZES)
def test_trees_are_exact_under_loss_and_sleep(seed, nodes):
    assert_exact(with_events(seed, nodes))


@pytest.mark.parametrize(("seed", "nodes"), SIZES)
def test_trees_reach_the_survivors_answer_when_the_root_dies(seed, nodes):
    dead = most_central(with_events(seed, nodes), max(2, nodes // 10))
    assert_exact(with_events(seed, nodes, {"round": nodes * (3 + seed % 7), "crash": dead}), dead)


@pytest.mark.parametrize(("seed", "nodes"), SIZES)
def test_trees_reach_the_whole_answer_after_a_partition_heals(seed, nodes):
    split = {"round": 3 * nodes, "partition": list(range(nodes // 2))}
    assert_exact(with_events(seed, nodes, split, {"round": 1500, "heal": True}))


def test_a_split_during_the_initialiser_leaves_no_second_set_of_units():
    events = {"round": 1, "partition": [0, 1, 2]}, {"round": 600, "heal": True}
    source = with_events(
        1, 8, *events, algorithms=["dem", {"name": "consensus-em", "exchanges": 20, "rounds": 2200}]
    )
    source["network"]["kind"] = "complete"
    ring, consensus = orchestrator.run(source)
    assert ring.metrics["reference_gap"] < 1e-6
    assert consensus.metrics["disagreement"] < 1e-3


def test_readings_that_arrive_during_a_fit_are_counted():
    experiment = Experiment(loading.load(scenario("tree-em", start=oracle.START, mixing="shared"), {}))
    task = experiment.first.task(experiment.scenario.entries[0])
    data = [task.data(node) for node in range(6)]
    host = Host(task.job, task.algorithm, np.arange(6), data)
    for round in range(1, 500):
        if round == 25:
            assert not host.snapshot().settled.any()
            data[4] = data[4] | {"rows": np.vstack([data[4]["rows"], data[0]["rows"] + 0.5])}
            host.update_data(4, data[4])
        host.emit(round)
        host.absorb()
    estimates = [describe(data[0], host.snapshot().report(row)) for row in range(6)]
    assert oracle.distance_to_fixed_point([one["rows"] for one in data], estimates, False) < 1e-6


def bytes_to_settle(result):
    msd = np.array(result.history["msd_db"], float)
    return result.history["bytes"][np.argmax(msd <= msd[-1] + 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_the_tree_needs_far_fewer_bytes(seed):
    others = {"name": "diffusion-em", "rounds": 3000}, {"name": "consensus-em", "rounds": 10_000}
    start = {"means": [3.0, 12.0], "covariances": [4.0, 4.0]}
    run = orchestrator.run(with_events(seed, 100, algorithms=["tree-em", *others], start=start))
    tree, diffusion, consensus = map(bytes_to_settle, run)
    print(f"ratios: {diffusion / tree:.1f} {consensus / tree:.1f}")
    assert diffusion >= 5 * tree
    assert consensus >= 20 * tree
