"""Networks and their weights, against networkx and dense linear algebra."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.core.experiment import Experiment
from orchestrator.network.mixing import mixing_rate
from orchestrator.network.walk import closed_walk
from orchestrator.scenario import loading


def trial_of(seed=1, problem=None, **network):
    table = {"seed": seed, "network": network, "problem": {"kind": "average", **(problem or {})}}
    return Experiment(loading.load(table)).first


def graph_of(trial):
    graph = nx.Graph(trial.network.links.tolist())
    graph.add_nodes_from(range(trial.network.size))
    return graph


def mixing_matrix(trial):
    matrix = np.zeros((trial.network.size,) * 2)
    matrix[trial.network.receivers, trial.network.senders] = trial.topology.weights
    return matrix + np.diag(1 - matrix.sum(axis=1))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("ring", nx.cycle_graph(12)), ("lattice", nx.grid_2d_graph(3, 4)), ("complete", nx.complete_graph(12))],
)
def test_regular_networks(kind, expected):
    assert nx.is_isomorphic(graph_of(trial_of(kind=kind, nodes=12)), expected)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(2, 80), st.integers(0, 999))
def test_the_default_range_connects_the_network_with_a_margin(nodes, seed):
    trial = trial_of(seed, nodes=nodes)
    positions, reach = dict(enumerate(trial.network.positions)), trial.network.radio_range
    assert nx.utils.graphs_equal(graph_of(trial), nx.Graph(nx.geometric_edges(_at(positions), reach)))
    assert nx.is_connected(nx.random_geometric_graph(nodes, reach / 1.099, pos=positions))
    assert not nx.is_connected(nx.random_geometric_graph(nodes, reach / 1.101, pos=positions))


def _at(positions):
    graph = nx.empty_graph(len(positions))
    nx.set_node_attributes(graph, positions, "pos")
    return graph


def test_weight_rules():
    trial = trial_of(nodes=30, weights="laplacian")
    graph = graph_of(trial)
    degrees = np.array([graph.degree[node] for node in range(30)])
    adjacent = nx.to_numpy_array(graph, range(30))
    laplacian = np.diag(degrees) - adjacent
    np.testing.assert_allclose(mixing_matrix(trial), np.eye(30) - laplacian / (degrees.max() + 1))
    uniform = mixing_matrix(trial_of(nodes=30, weights="uniform"))
    np.testing.assert_allclose(uniform, (adjacent + np.eye(30)) / (degrees[:, None] + 1))
    metropolis = mixing_matrix(trial_of(nodes=30))
    np.testing.assert_allclose(metropolis * adjacent, adjacent / (1 + np.maximum.outer(degrees, degrees)))


@pytest.mark.parametrize(("nodes", "rule"), [(40, "metropolis"), (40, "uniform"), (1001, "metropolis")])
def test_mixing_rate_is_the_second_eigenvalue(nodes, rule):
    trial = trial_of(nodes=nodes, weights=rule)
    eigenvalues = np.linalg.eigvals if rule == "uniform" else np.linalg.eigvalsh
    expected = np.sort(np.abs(eigenvalues(mixing_matrix(trial))))[-2]
    assert mixing_rate(trial.network, trial.topology.weights) == pytest.approx(expected, abs=1e-8)


def test_a_disconnected_network_is_reported_with_its_parts(tmp_path):
    (tmp_path / "links.csv").write_text("from,to\na,b\nb,c\nx,y\n")
    network = {"kind": "edges", "file": tmp_path / "links.csv"}
    with pytest.raises(InputError, match=r"2 parts: \{a, b, c\}, \{x, y\}.*allow_disconnected"):
        trial_of(**network)
    assert len(trial_of(**network, allow_disconnected=True).network.parts) == 2


def test_positions_meet_the_data_by_id_and_others_are_relays(tmp_path):
    (tmp_path / "readings.csv").write_text("mote,t\n007,1\n008,3\n")
    (tmp_path / "places.txt").write_text("8 2 0\n9 1 0\n7 0 0\n")
    problem = {"data": tmp_path / "readings.csv", "node_column": "mote", "columns": ["t"]}
    network = trial_of(problem=problem, kind="positions", file=tmp_path / "places.txt").network
    assert network.ids == ["007", "008", "9"]
    assert network.links.tolist() == [[0, 2], [1, 2]]


@pytest.mark.parametrize(
    "network", [{"kind": "complete", "nodes": 100_000}, {"nodes": 100_000, "radio_range": 9.0}]
)
def test_too_many_links_are_refused(network):
    with pytest.raises(InputError, match="past the limit"):
        trial_of(**network)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_rank_is_near_the_centre(seed):
    trial = trial_of(seed, nodes=120)
    eccentricity = nx.eccentricity(graph_of(trial))
    assert eccentricity[trial.topology.ranks.argmin()] <= min(eccentricity.values()) + 1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(2, 120), st.integers(0, 999))
def test_a_walk_is_closed_and_visits_every_node_over_real_links(nodes, seed):
    trial = trial_of(seed, nodes=nodes)
    walk = closed_walk(trial.network.links, nodes).tolist()
    assert set(walk) == set(range(nodes))
    assert nx.is_path(graph_of(trial), [*walk, walk[0]])
    assert len(walk) <= 2 * nodes


@pytest.mark.parametrize(
    "network", [{"kind": "ring"}, {"kind": "complete"}, {"kind": "lattice"}, {"radio_range": 4.5}], ids=str
)
def test_a_walk_is_hamiltonian_where_that_is_easy(network):
    assert len(closed_walk(trial_of(nodes=36, **network).network.links, 36)) == 36
