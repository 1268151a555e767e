import networkx as nx
import pytest

import orchestrator
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading


def graph_of(seed=1, **network):
    built = Experiment(
        loading.load({"seed": seed, "network": network, "problem": {"kind": "average"}})
    ).first.network
    return nx.Graph(built.links.tolist())


def test_a_star():
    assert nx.is_isomorphic(graph_of(kind="star", nodes=7), nx.star_graph(6))


def test_erdos_renyi_is_connected_seeded_and_as_dense_as_asked():
    graphs = [graph_of(seed, kind="erdos-renyi", nodes=200, link_probability=0.05) for seed in (1, 1, 2)]
    assert graphs[0].edges == graphs[1].edges != graphs[2].edges
    assert all(len(graph) == 200 and nx.is_connected(graph) for graph in graphs)
    assert nx.density(graphs[0]) == pytest.approx(0.05, rel=0.12)


def test_rewiring_makes_a_ring_lattice_a_small_world():
    regular, rewired = (
        graph_of(kind="small-world", nodes=200, neighbours=6, rewiring=share) for share in (0, 0.1)
    )
    assert regular.size() == rewired.size() == 600
    assert nx.average_shortest_path_length(rewired) < nx.average_shortest_path_length(regular) / 3
    assert nx.average_clustering(rewired) > 0.35


@pytest.mark.parametrize("nodes", [1, 2, 3, 30])
@pytest.mark.parametrize("kind", ["star", "erdos-renyi", "small-world"])
def test_the_defaults_give_the_mean(kind, nodes):
    result = orchestrator.run({"network": {"kind": kind, "nodes": nodes}, "problem": {"kind": "average"}})[0]
    assert result.metrics["reference_gap"] < 1e-12


def test_a_key_of_another_kind_is_refused():
    with pytest.raises(orchestrator.InputError, match='rewiring: needs kind = "small-world"'):
        graph_of(kind="ring", rewiring=0.2)
