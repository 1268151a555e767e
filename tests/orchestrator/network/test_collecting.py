"""`collect_bytes` against networkx's shortest paths."""

import networkx as nx
import numpy as np
import pytest

import orchestrator
from node_agent.runtime.plan import FaultPlan
from orchestrator.network import collecting
from orchestrator.network.graph import Network


def cheapest(graph, values):
    """`graph` is directed, and its edges have `tries`."""
    lengths = dict(nx.all_pairs_dijkstra_path_length(graph, weight="tries"))
    return 4 * min(sum(values[node] * lengths[node][sink] for node in graph) for sink in graph)


@pytest.mark.parametrize("seed", range(6))
def test_it_is_the_cheapest_sink_and_paths(seed):
    random = np.random.default_rng(seed)
    links = np.array(nx.connected_watts_strogatz_graph(25, 4, 0.2, seed=seed).edges)
    network, values = Network.of(list(map(str, range(25))), links), random.integers(0, 90, 25)
    plan = FaultPlan(link_loss=random.uniform(0, 0.8, len(network.senders)), sleep=random.uniform(0, 0.5, 25))
    graph = nx.DiGraph()
    for sender, receiver, loss in zip(network.senders, network.receivers, plan.link_loss, strict=True):
        graph.add_edge(sender, receiver, tries=1 / ((1 - loss) * (1 - plan.sleep[receiver])))
    assert collecting.collect_bytes(network, plan, 0, values) == pytest.approx(cheapest(graph, values), abs=1)


def test_a_large_network_tries_only_likely_sinks_and_finds_a_good_one(monkeypatch):
    links = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(20, 20)).edges)
    network, values = Network.of(list(map(str, range(400))), links), np.arange(400) % 7
    exact = collecting.collect_bytes(network, FaultPlan(), 0, values)
    monkeypatch.setattr(collecting, "SEARCH_WORK", 20_000)
    assert exact <= collecting.collect_bytes(network, FaultPlan(), 0, values) < 1.05 * exact


@pytest.mark.parametrize(
    ("problem", "values"),
    [
        ({"kind": "average", "dimension": 3}, 3),
        ({"kind": "linear", "dimension": 2, "samples_per_node": 10}, 30),
        ({"kind": "linear", "dimension": 2}, 3 * 40),
        ({"kind": "mixture", "means": [0.0, 5.0], "samples_per_node": 20}, 20),
        ({"kind": "logistic", "dimension": 2, "samples_per_node": 10}, 30),
    ],
)
def test_every_result_has_it(problem, values):
    scenario = {"rounds": 40, "network": {"kind": "star", "nodes": 5}, "faults": {"link_loss": 0.2}}
    assert orchestrator.run({**scenario, "problem": problem})[0].collect_bytes == 4 * values * 4 / 0.8


def test_a_central_algorithm_pays_for_collecting():
    result = orchestrator.run(
        {"problem": {"kind": "linear", "samples_per_node": 9}}, algorithms=["central-ls"]
    )[0]
    assert result.bytes == result.collect_bytes == result.history["bytes"][-1] > 0
