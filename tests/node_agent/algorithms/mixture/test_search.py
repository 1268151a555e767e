"""The search on a summary: what it costs, how good an optimum it finds, and what it survives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

import orchestrator
from node_agent.algorithms.mixture import Mixture, e_step, m_step
from node_agent.algorithms.mixture.bases.tree_messages import packed_point, unpacked_point
from node_agent.algorithms.mixture.bases.tree_root import FitProgress
from node_agent.algorithms.mixture.maths import moments, packing
from node_agent.algorithms.mixture.maths.cells import Cells, least_rows
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.curvature import Curvature
from node_agent.algorithms.mixture.maths.local_data import LocalData, Settings
from node_agent.algorithms.mixture.maths.solver import Centre
from node_agent.runtime import keyed
from node_agent.runtime.host import Host
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading
from orchestrator.studies.thesis.mixtures import PLANE, field
from tests.node_agent.algorithms.mixture import oracle
from tests.node_agent.algorithms.mixture.oracle import FAULTS, ONE_D, scenario

SEEDS = st.integers(0, 2**32)


class Network:
    """`tree-em` on these nodes' rows, with no faults and no scorer."""

    def __init__(self, tables, components):
        self.dimension = tables[0].shape[1]
        problem = {
            "kind": "mixture",
            "mixing": "shared",
            "means": [[0.0] * self.dimension],
            "components": components,
        }
        experiment = Experiment(loading.load(scenario("tree-em", problem=problem, nodes=len(tables)), {}))
        self.task = experiment.first.task(experiment.scenario.entries[0])
        data = [self.task.data(node) | {"rows": table} for node, table in enumerate(tables)]
        self.host = Host(self.task.job, self.task.algorithm, np.arange(len(tables)), data)

    def refill(self, tables):
        for node, table in enumerate(tables):
            self.host.update_data(node, self.task.data(node) | {"rows": table})

    def fit(self):
        for round in range(self.host.round + 1, self.host.round + 20_000):
            self.host.emit(round)
            self.host.absorb()
            if round % 8 == 0 and (snapshot := self.host.snapshot()).settled.all():
                return Mixture.of_estimate(snapshot.estimates[0], list(map(str, range(self.dimension))))
        raise AssertionError("it never settled")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS, st.integers(1, 6), st.integers(1, 20))
def test_a_packed_table_is_within_half_a_step(seed, rows, columns):
    random = np.random.default_rng(seed)
    sizes = 10.0 ** random.integers(-12, 12, rows)
    table, steps = (
        random.normal(size=(rows, columns)) * sizes[:, None],
        sizes * 10 ** random.uniform(-9, 2, rows),
    )
    raw = packing.packed_to(table, steps)
    assert (np.abs(packing.unpacked_from(raw, rows, columns) - table) <= steps[:, None] / 2).all()
    bits = np.maximum(np.log2(np.abs(table).max(axis=1) / steps) + 4, 0)
    assert len(raw) <= 2 * rows + columns * bits.sum() / 8 + 1


@settings(derandomize=True, deadline=None, max_examples=25)
@given(SEEDS, st.sampled_from([1, 2, 7]), st.sampled_from([3, 4, 11, 500]), st.integers(1, 40))
def test_cells_are_bounded_and_add_up_to_the_rows(seed, dimension, size, most):
    rows = np.random.default_rng(seed).standard_t(2, size=(size, dimension)).round(1)
    statistics = Cells.of(rows, most).merged(most, least_rows(size)).statistics
    lifted = np.column_stack([np.ones(size), rows])
    assert len(statistics) <= most
    assert statistics[:, 0].min() >= 3
    np.testing.assert_allclose(moments.unpack(statistics.sum(axis=0)), lifted.T @ lifted, atol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(SEEDS, st.integers(1, 6), st.sampled_from([0.02, 1e-4, 1e-8]))
def test_a_mixture_arrives_to_the_precision_asked_however_narrow_it_is(seed, dimension, precision):
    random, held = np.random.default_rng(seed), None
    for _ in range(3):
        roots = random.normal(size=(3, dimension, 2 * dimension)) * 10 ** random.uniform(-4, 0, (3, 1, 1))
        shapes = moments.Whitening.of(random.normal(size=(3, dimension)), roots @ roots.mT)
        sent = moments.Components(10 ** random.uniform(-9, 5, 3), shapes)
        raw = packed_point(sent, held, np.full(3, precision))
        held = unpacked_point(raw, held, 3, moments.feature_count(dimension))
        np.testing.assert_allclose(held.counts, sent.counts, rtol=precision)
        errors = shapes.forward @ held.whitening.back - np.eye(1 + dimension)
        assert np.abs(errors).max() < precision * (1 + dimension) ** 0.5


def test_the_kit_takes_a_textbook_step():
    rows = np.concatenate(oracle.tables_of(scenario())) * [1e-3, 50] + [273, 1e6]
    start = Mixture(np.array([0.3, 0.7]), rows[:2], np.array([np.cov(rows.T)] * 2))
    columns = ColumnSummary.of(rows).values
    found = m_step(e_step(rows[:99], start, columns) + e_step(rows[99:], start, columns), columns)
    expected = oracle.step([rows], start.weights[None], start.means, start.covariances, False)
    for ours, theirs in zip((found.weights[None], found.means, found.covariances), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


@pytest.mark.parametrize(("dimension", "components"), [(2, 3), (16, 6)])
def test_a_fit_costs_less_than_collecting_the_rows(dimension, components):
    means = (4 * np.random.default_rng(dimension).normal(size=(components, dimension))).tolist()
    source = scenario(
        problem={"kind": "mixture", "means": means, "samples_per_node": 500}, nodes=12, faults=FAULTS
    )
    result = orchestrator.run(source)[0]
    assert result.bytes < result.collect_bytes
    tables, estimates = oracle.tables_of(source), result.node_estimates.values()
    assert oracle.distance_to_fixed_point(tables, estimates, True, steps=10) < 1e-6
    assert None not in result.history["reference_gap"][-20:]


def test_components_that_empty_out_under_vb_do_not_hold_up_the_rest():
    start = {"means": keyed.generator(1, "start").uniform(0.2, 0.8, (6, 2)), "covariances": [0.02] * 6}
    problem = PLANE.problem(1) | {"mixing": "shared", "start": start}
    result = orchestrator.run({"network": field(100), "problem": problem}, algorithms=["tree-vb"])[0]
    assert result.status == "converged" and result.metrics["reference_gap"] < 1e-6


@pytest.mark.parametrize("share", [1.0, 0.25])
def test_a_full_window_that_drifts_is_searched_again(share):
    random = np.random.default_rng(0)
    old, new = (random.normal(size=(3, 240, 1)) + at + 10 * (np.arange(240) % 3)[:, None] for at in (0, 30))
    network = Network(list(old), 3)
    np.testing.assert_allclose(network.fit().means.ravel(), [0, 10, 20], atol=0.3)
    for done in range(step := int(240 * share), 241, step):
        network.refill(np.concatenate([old[:, done:], new[:, :done]], axis=1))
        model = network.fit()
    np.testing.assert_allclose(model.means.ravel(), [30, 40, 50], atol=0.3)


@pytest.mark.parametrize("who", ["root", "another"])
def test_a_fit_outlasts_a_node_that_keeps_rebooting(monkeypatch, who):
    searches, take_cells = [], FitProgress.take_cells
    monkeypatch.setattr(FitProgress, "take_cells", lambda *given: searches.append(1) or take_cells(*given))
    source = scenario("tree-em", {"name": "diffusion-em"}, problem=ONE_D, nodes=10, rounds=600)
    ranks = Experiment(loading.load(source, {})).first.topology.ranks
    node = [int(ranks.argmin() if who == "root" else ranks.argmax())]
    events = [
        {"round": at + late, kind: node}
        for at in range(5, 590, 40)
        for late, kind in ((0, "crash"), (2, "restart"))
    ]
    tree, diffusion = orchestrator.run(source | {"faults": {"link_loss": 0.3, "events": events}})
    assert len(tree.node_estimates) == len(diffusion.node_estimates) == 10
    assert tree.metrics["reference_gap"] < 1e-6
    assert diffusion.metrics["reference_gap"] < 0.5
    assert len(searches) == 1


def varied(seed):
    """Nodes' rows and a number of components: 1 to 16 columns, apart or overlapping, round or skewed."""
    random = np.random.default_rng([11, seed])
    dimension, size = random.choice([1, 2, 2, 3, 4, 6, 8, 16]), int(random.integers(2, 7))
    nodes, rows = random.integers(3, 9), random.choice([60, 150, 300, 600]) * (2 if dimension > 6 else 1)
    spacing = random.choice([2.5, 4, 6, 10]) * size ** (1 / dimension) / np.sqrt(2 * dimension)
    means, skews = (
        spacing * random.normal(size=(size, dimension)),
        random.normal(size=(size, dimension, dimension)),
    )
    roots = np.linalg.cholesky(0.3 * np.eye(dimension) + random.choice([0, 1]) * skews @ skews.mT / dimension)
    weights, unlike, tables = random.dirichlet(np.full(size, 5)), random.random() < 0.3, []
    for _ in range(nodes):
        labels = random.choice(size, rows, p=random.dirichlet(size * weights) if unlike else weights)
        tables.append(means[labels] + (roots[labels] @ random.normal(size=(rows, dimension, 1)))[..., 0])
    return tables, max(2, size + int(random.choice([-1, 0, 0, 0, 0, 0, 1])))


def lead_over_scikit_learn(seed):
    tables, components = varied(seed)
    rows = np.concatenate(tables)
    peer = GaussianMixture(components, n_init=10, random_state=0).fit(rows)
    model = Network(tables, components).fit()
    return oracle.log_likelihood(rows, model.weights, model.means, model.covariances) - peer.score(rows)


@pytest.mark.parametrize("seed", [288, 619])
def test_a_stray_row_in_a_small_node_does_not_mislead_the_search(seed):
    assert lead_over_scikit_learn(seed) > -0.001


@pytest.mark.slow
def test_varied_fits_are_as_likely_as_ten_starts_of_scikit_learn():
    leads = np.array([lead_over_scikit_learn(seed) for seed in range(2000, 2200)])
    assert leads.min() > -0.02
    assert (leads < -0.001).mean() <= 0.02


def test_the_summary_foresees_how_local_weights_follow_a_step():
    random = np.random.default_rng(0)
    tables = [random.normal(size=(900, 2)) + 2.0 * (random.random((900, 1)) < share) for share in (0.3, 0.6)]
    fit = Settings(columns=["x", "y"], components=2, mixing="local", n_init=2, start=None)
    centre = Centre(LocalData(tables, fit).alone())
    statistics, fitting = centre.refined(centre.search(), 1e-8), centre.fitting
    model = Curvature(fitting.inference, True, centre.surrogate)
    metric, step = model.metric(statistics), np.zeros((2, 6))
    step[:, 1:3] = 0.2
    moved = fitting.evaluate(fitting.inference.point(statistics + metric.statistics(step))).counts.sum(axis=0)
    np.testing.assert_allclose(model.hessian(metric).following(step), moved - statistics[:, 0], rtol=0.1)


def fitted(tables, components, name="tree-em", **more):
    problem = {"kind": "mixture", "components": components, "mixing": "shared"}
    return orchestrator.run({"problem": problem, **more}, data=dict(enumerate(tables)), algorithms=[name])[0]


def test_a_small_node_that_joins_late_gets_its_own_cluster():
    random = np.random.default_rng(0)
    tables = [random.normal(size=(800, 2)) + 6 * (random.random((800, 1)) < 0.4) for _ in range(9)]
    tables.append(random.normal([3, -3], 0.2, (150, 2)))
    faults = {"nodes": [{"ids": ["9"], "joins": 2000}]}
    result, rows = fitted(tables, 3, faults=faults, network={"kind": "ring"}), np.concatenate(tables)
    assert (
        result.model.score(rows) > GaussianMixture(3, n_init=10, random_state=0).fit(rows).score(rows) - 1e-3
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_component_of_gross_outliers_is_exact_in_the_columns_units(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(8000, 2)) + 9 * (random.random((8000, 1)) < 0.5)
    rows[::1600] += random.normal(0, 300, (5, 2))
    assert fitted(np.split(rows, 8), 2).metrics["reference_gap"] < 1e-6


def separate_clusters(seed, spacing):
    random = np.random.default_rng(seed)
    return random.normal(size=(9000, 3)) + spacing * np.eye(3)[random.integers(3, size=9000)]


@pytest.mark.parametrize("seed", range(3))
def test_the_levels_of_coarse_columns_are_not_taken_for_components(seed):
    rows = np.round(separate_clusters(seed, 12.6) / 2)
    assert fitted(np.split(rows, 12), "auto").metrics["components"] == 3


@pytest.mark.parametrize("seed", range(3))
def test_vb_chooses_no_empty_components_for_clusters_far_apart(seed):
    assert fitted(np.split(separate_clusters(seed, 200), 12), "auto", "tree-vb").metrics["components"] == 3
