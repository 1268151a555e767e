import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_weights import profiled_e_step
from node_agent.algorithms.mixture.maths.rows import Rows
from tests.node_agent.algorithms.mixture import oracle

SEEDS = st.integers(0, 2**32)


def random_gaussians(random, components, dimension):
    roots = random.normal(size=(components, dimension, dimension))
    return random.normal(size=(components, dimension)), roots @ roots.mT / dimension + np.eye(dimension)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    SEEDS,
    st.sampled_from([1, 2, 7, 20]),
    st.integers(1, 6),
    st.lists(st.sampled_from([0, 1, 2, 37, 40, 900, 4200]), min_size=1, max_size=5),
)
def test_statistics_and_likelihood_of_ragged_nodes(seed, dimension, components, sizes):
    random = np.random.default_rng(seed)
    tables = [random.normal(size=(size, dimension)) for size in sizes]
    means, covariances = random_gaussians(random, components, dimension)
    log_weights = np.log(random.dirichlet(np.ones(components), len(tables)))
    coefficients = moments.weighted(moments.density_coefficients(means, covariances), log_weights)
    statistics, likelihoods = Rows(tables, np.zeros(dimension), np.ones(dimension)).expect(coefficients)
    for node, table in enumerate(tables):
        joint = oracle.log_densities(table, means, covariances)[: len(table)] + log_weights[node]
        lifted = np.column_stack([np.ones(len(table)), table])
        expected = [lifted.T * share @ lifted for share in softmax(joint, axis=1).T]
        np.testing.assert_allclose(moments.unpack(statistics[node]), expected, atol=1e-8)
        assert likelihoods[node] == pytest.approx(logsumexp(joint, axis=1).sum())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS, st.integers(2, 6), st.integers(1, 300))
def test_own_weights_meet_the_conditions_for_a_maximum(seed, components, size):
    random = np.random.default_rng(seed)
    means, covariances = random_gaussians(random, components, 2)
    table = random.normal(size=(size, 2)) + means[0]
    rows, inference = Rows([table], np.zeros(2), np.ones(2)), Likelihood(ColumnSummary.of(table))
    coefficients, guess = (
        moments.density_coefficients(means, covariances),
        random.dirichlet([0.1] * components, 1),
    )
    weights = profiled_e_step(rows, inference, coefficients, guess * size, 1e-12)[2][0] / size
    densities = np.exp(oracle.log_densities(table, means, covariances))
    slopes = (densities.T / (densities @ weights)).mean(axis=1)
    assert slopes.max() < 1 + 1e-6
    np.testing.assert_allclose(weights * slopes, weights, atol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(SEEDS, st.lists(st.integers(0, 50), min_size=1, max_size=6))
def test_a_merged_column_summary_is_the_pooled_one_despite_a_large_offset(seed, sizes):
    random = np.random.default_rng(seed)
    tables = [1e8 + random.normal(size=(size, 3)) for size in [*sizes, 5]]
    columns, pooled = ColumnSummary.merged(map(ColumnSummary.of, tables)), np.concatenate(tables) - 1e8
    np.testing.assert_allclose(columns.mean - 1e8, pooled.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(columns.scale, pooled.std(axis=0), rtol=1e-6)


def test_the_floor_is_the_variance_of_rounding():
    columns = ColumnSummary.of(np.round(np.random.default_rng(0).normal(size=(500, 1)) * 5) / 5)
    assert (columns.floor * columns.scale**2).item() == pytest.approx(0.2**2 / 12)


def test_flooring_lifts_only_the_thin_direction():
    covariances = np.array([[[1.0, 1.0], [1.0, 1.0]], [[2.0, 0.3], [0.3, 1.0]]])
    lifted = moments.floored(moments.Gaussians(np.ones(2), np.zeros((2, 2)), covariances), np.full(2, 0.01))
    np.testing.assert_allclose(np.linalg.eigvalsh(lifted.covariances[0]), [0.01, 2.0])
    np.testing.assert_array_equal(lifted.covariances[1], covariances[1])


def test_wide_rows_are_never_expanded_all_at_once():
    random = np.random.default_rng(0)
    table = random.normal(size=(20_000, 64))
    coefficients = moments.density_coefficients(*random_gaussians(random, 20, 64))[None]
    tracemalloc.start()
    Rows([table], np.zeros(64), np.ones(64)).expect(coefficients)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * table.nbytes  # expanded, they would take 33 times
