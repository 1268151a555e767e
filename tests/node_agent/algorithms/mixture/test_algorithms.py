import numpy as np
import pytest
from scipy.special import gammaln, multigammaln
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

import orchestrator
from orchestrator.conformance import check_conformance
from tests.node_agent.algorithms.mixture import oracle
from tests.node_agent.algorithms.mixture.oracle import FAULTS, ONE_D, START, parts, scenario, tables_of

CENTRAL = ["central-em", "central-cem", "central-em-gradient", "central-vb"]
EXACT = ["tree-em", "tree-vb", "dem", "demm", "dcem"]
MESH = ["diffusion-em", "ddem", "consensus-em", "consensus-dcem", "consensus-vb"]
MIXINGS = ["local", "shared"]


def brisk(name):
    return {"name": name, "exchanges": 10} if name in ("consensus-em", "consensus-dcem") else name


@pytest.mark.parametrize("name", [*CENTRAL, "local-em", *EXACT, *MESH])
def test_conformance(name):
    small = scenario(brisk(name), problem=ONE_D, nodes=4, faults=FAULTS | {"idle": 0.1}, starts=2)
    check_conformance(small, on=(), rounds=110)


def test_mqtt_equals_the_simulator():
    small = scenario("tree-em", "dem", "diffusion-em", nodes=4, faults=FAULTS, mixing="shared", starts=2)
    check_conformance(small, rounds=130)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("iterations", [1, 7, 60])
def test_central_em_is_scikit_learn_step_for_step(iterations):
    source = scenario(
        {"name": "central-em", "tolerance": 1e-15}, mixing="shared", start=START, rounds=iterations
    )
    peer = GaussianMixture(3, reg_covar=0, tol=0, max_iter=iterations, weights_init=np.full(3, 1 / 3))
    peer.set_params(means_init=START["means"], precisions_init=[np.eye(2) / 2] * 3)
    rows = np.concatenate(tables_of(source))
    peer.fit(rows)
    result = orchestrator.run(source)[0]
    for ours, theirs in zip(
        parts(result.estimate), (peer.weights_, peer.means_, peer.covariances_), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert result.metrics["log_likelihood"] == pytest.approx(peer.score(rows), abs=1e-10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("iterations", [1, 7, 60])
def test_central_vb_is_scikit_learn_step_for_step(iterations):
    source = scenario(
        {"name": "central-vb", "tolerance": 1e-15}, mixing="shared", start=START, rounds=iterations
    )
    rows = np.concatenate(tables_of(source))

    class FromStart(BayesianGaussianMixture):
        def _initialize_parameters(self, *_, **__):
            counts = np.full(3, len(rows) / 3)
            self.weight_concentration_, self.mean_precision_ = counts + 1 / 3, counts + 1
            self.degrees_of_freedom_, self.means_ = counts + 2, np.array(START["means"])
            self.precisions_cholesky_ = np.array([np.eye(2) / np.sqrt(2)] * 3)

    peer = FromStart(n_components=3, weight_concentration_prior_type="dirichlet_distribution", reg_covar=0)
    peer.set_params(tol=0, max_iter=iterations).fit(rows)
    estimate = orchestrator.run(source)[0].estimate
    for ours, theirs in zip(parts(estimate), (peer.weights_, peer.means_, peer.covariances_), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_free_energy_is_the_exact_evidence_of_separate_clusters(tmp_path):
    random = np.random.default_rng(0)
    clusters = [random.normal(size=(400, 2)), 60 + random.normal(size=(600, 2))]
    rows, evidence = (
        np.concatenate(clusters),
        gammaln([400.5, 600.5]).sum() - gammaln(1001) - 2 * gammaln(0.5),
    )
    for cluster in clusters:
        size, offset = len(cluster), cluster.mean(axis=0) - rows.mean(axis=0)
        scatter = (
            np.cov(rows.T) + (size - 1) * np.cov(cluster.T) + size / (size + 1) * np.outer(offset, offset)
        )
        evidence += (
            multigammaln(1 + size / 2, 2) - multigammaln(1, 2) - size * np.log(np.pi) - np.log(size + 1)
        )
        evidence += np.linalg.slogdet(np.cov(rows.T))[1] - (1 + size / 2) * np.linalg.slogdet(scatter)[1]
    result = orchestrator.run(
        oracle.from_tables(tmp_path, clusters, "central-vb", components=2, mixing="shared")
    )
    assert result[0].metrics["free_energy"] == pytest.approx(evidence / 1000, abs=1e-9)


@pytest.mark.parametrize("mixing", MIXINGS)
def test_central_em_never_lowers_the_likelihood(mixing):
    result = orchestrator.run(scenario("central-em", mixing=mixing, start=START))[0]
    gains = np.diff(result.history["log_likelihood"])
    assert gains.min() > -1e-12
    assert gains.sum() > 0.1


@pytest.mark.parametrize("mixing", MIXINGS)
def test_exact_algorithms_reach_the_fixed_point_under_faults(mixing):
    source = scenario(*EXACT, *CENTRAL, faults=FAULTS, mixing=mixing, starts=3)
    run, tables = orchestrator.run(source), tables_of(source)
    for name in EXACT:
        prior = None if name != "tree-vb" else 1.0 if mixing == "local" else 1 / 3
        estimates = run[name].node_estimates.values()
        assert oracle.distance_to_fixed_point(tables, estimates, mixing == "local", prior, 40) < 1e-6
    for result in run:
        assert (result.status, result.metrics["reference_gap"] < 1e-6) == ("converged", True)
        twin = run["tree-vb" if result.algorithm.endswith("vb") else "tree-em"]
        np.testing.assert_allclose(result.estimate["means"], twin.estimate["means"], atol=1e-6)


@pytest.mark.parametrize("mixing", MIXINGS)
def test_on_a_complete_graph_one_exchange_is_centralised_em(mixing):
    algorithms = [{"name": name, "exchanges": 1} for name in ("consensus-em", "consensus-dcem")]
    source = scenario(*algorithms, "ddem", mixing=mixing, start=START, rounds=500)
    source["network"]["kind"] = "complete"
    for result in orchestrator.run(source):
        estimates = result.node_estimates.values()
        assert (
            oracle.distance_to_fixed_point(tables_of(source), estimates, mixing == "local", steps=40) < 1e-6
        )


def test_consensus_vb_closes_in_on_the_centralised_posterior():
    source = scenario("consensus-vb", faults=FAULTS, mixing="shared", rounds=1500)
    estimates = orchestrator.run(source)[0].node_estimates.values()
    assert oracle.distance_to_fixed_point(tables_of(source), estimates, False, 1 / 3, 40) < 0.03


def test_diffusion_is_the_thesis_recursion():
    source = scenario({"name": "diffusion-em", "step_size": 0.3}, start=START, rounds=5, nodes=5)
    source["network"]["kind"] = "ring"
    means, covariances = np.array([START["means"]] * 5), np.tile(2 * np.eye(2), (5, 3, 1, 1))
    weights = np.full((5, 3), 1 / 3)
    for _ in range(5):
        for node, table in enumerate(tables_of(source)):
            own, centres, spreads = oracle.step(
                [table], weights[[node]], means[node], covariances[node], True
            )
            shifts = centres - means[node]
            weights[node] += 0.3 * (own[0] - weights[node])
            means[node] += 0.3 * shifts
            covariances[node] += 0.3 * (spreads + shifts[:, :, None] * shifts[:, None] - covariances[node])
        means, covariances = (
            (own + np.roll(own, 1, 0) + np.roll(own, -1, 0)) / 3 for own in (means, covariances)
        )
    for node, estimate in enumerate(orchestrator.run(source)[0].node_estimates.values()):
        for ours, theirs in zip(parts(estimate), (weights, means, covariances), strict=True):
            np.testing.assert_allclose(ours, theirs[node], atol=1e-10)


def test_local_em_fits_each_node_alone_and_sends_nothing():
    source = scenario("local-em", start=START, nodes=3)
    result = orchestrator.run(source)[0]
    assert result.bytes == 0
    for table, estimate in zip(tables_of(source), result.node_estimates.values(), strict=True):
        assert oracle.distance_to_fixed_point([table], [estimate], False, steps=40) < 1e-6


def test_diffusion_from_a_given_start_works_with_few_bits():
    result = orchestrator.run(scenario("diffusion-em", start=START, faults={"bits": 12}, rounds=300))[0]
    assert result.metrics["reference_gap"] < 0.3
