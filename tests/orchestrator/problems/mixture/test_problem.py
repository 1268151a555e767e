from itertools import permutations

import numpy as np
import pytest

import orchestrator
from node_agent.algorithms.mixture.bases.tree_fit import FitMemory, TreeFit
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.errors import InputError
from tests.node_agent.algorithms.mixture.oracle import (
    ONE_D,
    START,
    TWO_D,
    from_tables,
    parts,
    scenario,
    tables_of,
)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"components": 0}, "problem.components"),
        ({"components": "many"}, "problem.components"),
        ({"components": 50, "samples_per_node": 2}, "50 cannot be fitted to 12 rows"),
        ({"mixing": "share"}, "did you mean 'shared'"),
        ({"means": []}, "problem.means"),
        ({"means": [[0.0], [1.0, 2.0], [3.0]]}, "same number of columns"),
        ({"covariances": [1.0]}, "1 given for 3 means"),
        ({"covariances": [1.0, 1.0, -1.0]}, r"covariances\[3\]: variances must be above 0"),
        ({"covariances": [1.0, 1.0, [[1.0, 2.0], [2.0, 1.0]]]}, "not positive definite"),
        ({"covariances": [1.0, 1.0, [[1.0, 0.5], [0.0, 1.0]]]}, "not symmetric"),
        ({"covariances": [1.0, 1.0, [[1.0, 0.5], 1.0]]}, "2 by 2 matrix"),
        ({"groups": [{"nodes": 4, "weights": [1, 1, 1]}]}, "4 nodes but the network has 6"),
        ({"groups": [{"share": 0.5, "weights": [1, 1, 1]}]}, "add up to 0.5"),
        ({"groups": [{"nodes": 6, "weights": [0, 0, 0]}]}, "sum must be positive"),
        ({"groups": [{"weights": [1, 1, 1]}]}, "give every group"),
        ({"samples_per_node": 10**8}, "the limit is"),
        ({"start": START, "components": 2}, "3 given for 2 components"),
        ({"start": START, "components": "auto"}, "cannot go with"),
        ({"start": {"means": [1.0, 2.0], "covariances": [1.0, 1.0]}}, "the data have 2 columns"),
        ({"columns": ["t"]}, "problem.data: missing"),
        ({"data": "absent.csv"}, r"(?s)problem.means: this key generates data.*absent.csv"),
    ],
)
def test_bad_input_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        orchestrator.run(scenario(**keys))


def test_readings_too_large_to_square_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"column 'c0' reaches 9e\+15.*missing"):
        orchestrator.run(from_tables(tmp_path, [np.array([[5e15], [7e15], [9e15]])], components=1))


def test_an_initialiser_refuses_noise_and_names_the_way_out():
    with pytest.raises(InputError, match=r"diffusion-em: .*noise.*give problem\.start"):
        orchestrator.run(scenario("diffusion-em", faults={"noise": 0.01}))


def test_generated_rows_follow_their_group():
    tables = tables_of(scenario(problem=ONE_D, nodes=4, samples_per_node=20_000))
    np.testing.assert_allclose([table.mean() for table in tables], [7, 7, 8.5, 8.5], atol=0.08)
    np.testing.assert_allclose([table.var() for table in tables], [8.2, 8.2, 8.35, 8.35], atol=0.3)


def test_msd_matches_components_to_the_truth_in_any_order():
    start = {"means": START["means"][::-1], "covariances": START["covariances"]}
    result = orchestrator.run(scenario("local-em", start=start, nodes=4))[0]
    covariances = np.array([np.eye(2), np.diag([1.5, 0.5]), TWO_D["covariances"][2]])
    errors = []
    for node, estimate in enumerate(result.node_estimates.values()):
        truth = TWO_D["groups"][node // 2]["weights"], TWO_D["means"], covariances
        pairs = list(zip(parts(estimate), truth, strict=True))
        orders = map(list, permutations(range(3)))
        errors.append(min(sum(((ours[order] - true) ** 2).sum() for ours, true in pairs) for order in orders))
    assert result.metrics["msd_db"] == pytest.approx(10 * np.log10(np.mean(errors)))


def test_the_gap_is_to_the_centralised_fit_in_standard_deviations():
    source = scenario("central-em", {"name": "diffusion-em", "rounds": 30}, start=START, mixing="shared")
    central, diffusion = orchestrator.run(source)
    scale = np.concatenate(tables_of(source)).std(axis=0)
    units, target = (1, scale, np.outer(scale, scale)), parts(central.estimate)
    gaps = [
        np.abs((ours - theirs) / unit).max()
        for estimate in diffusion.node_estimates.values()
        for ours, theirs, unit in zip(parts(estimate), target, units, strict=True)
    ]
    assert diffusion.metrics["reference_gap"] == pytest.approx(max(gaps), abs=1e-7)


def test_nodes_out_of_range_are_scored_against_their_own_rows():
    source = scenario("tree-em", "diffusion-em", problem=ONE_D, nodes=3, rounds=900, starts=2)
    source["network"] |= {"radio_range": 0.0, "allow_disconnected": True}
    tree, diffusion = orchestrator.run(source)
    assert tree.metrics["reference_gap"] < 1e-6
    assert diffusion.metrics["disagreement"] == 0


def test_a_worse_optimum_than_the_centre_found_is_remarked(monkeypatch):
    poor = {"means": [[2.0, 0.5], [0.5, 39.5], [1.5, 40.5]], "covariances": [4.0, 1.0, 1.0]}
    means = {"means": [[0.0, 0.0], [9.0, 1.0], [1.0, 40.0]], "mixing": "shared"}
    stuck = orchestrator.run(scenario("tree-em", start=poor, **means))[0]
    start = moments.to_table(Gaussians(*parts(stuck.estimate)))
    columns = ColumnSummary.of(np.concatenate(tables_of(scenario(**means)))).values
    monkeypatch.setattr(TreeFit, "remember", lambda *_: FitMemory(columns, start, chosen=True))
    result = orchestrator.run(scenario("tree-em", **means))[0]
    assert result.metrics["reference_gap"] < 1e-6
    assert "less likely than one that a centre found" in result.notes[-1]
