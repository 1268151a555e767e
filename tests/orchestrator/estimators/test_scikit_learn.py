import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_regression
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from consensor import DistributedGaussianMixture, DistributedLinearRegression, InputError

BLOBS = make_blobs(600, centers=[(0, 0), (6, 0), (0, 7)], random_state=0)[0]
IDS = np.array(["north", "south", "east", "west", "hub"])[np.arange(600) % 5]
FAULTS = {"link_loss": 0.2, "sleep": 0.2}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [DistributedGaussianMixture(), DistributedLinearRegression()], ids=str)
def test_it_follows_the_conventions(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 35
    assert {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"} == {}


def test_the_mixture_equals_scikit_learns():
    ours = DistributedGaussianMixture(3, faults=FAULTS, random_state=0).fit(BLOBS, nodes=IDS)
    theirs = GaussianMixture(3, means_init=ours.means_ + 0.5, reg_covar=0, tol=1e-13, max_iter=999).fit(BLOBS)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bound_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)
    assert ours.bic(BLOBS) == pytest.approx(theirs.bic(BLOBS))
    assert ours.sample(4000)[0].mean(axis=0) == pytest.approx(BLOBS.mean(axis=0), abs=0.2)
    assert sorted(ours.result_.node_estimates) == sorted(set(IDS))
    assert min(ours.bytes_, ours.messages_, ours.rounds_, ours.collect_bytes_) > 0


def test_a_grid_search_over_a_pipeline_finds_the_blobs():
    pipeline = make_pipeline(StandardScaler(), DistributedGaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"distributedgaussianmixture__n_components": [1, 2, 3]}, cv=KFold(2))
    search.fit(pd.DataFrame(BLOBS, columns=["t", "u"]), distributedgaussianmixture__nodes=pd.Series(IDS))
    assert search.best_estimator_[-1].means_.shape == (3, 2)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("weights", [None, np.arange(600) % 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_regression_equals_scikit_learns(fit_intercept, weights, targets):
    X, y = make_regression(600, 4, n_targets=targets, bias=30, noise=5, random_state=0)
    X[0, 0] = -9999
    ours = DistributedLinearRegression(
        fit_intercept=fit_intercept, network=nx.cycle_graph(sorted(set(IDS))), faults=FAULTS
    )
    ours.fit(X, y, weights, nodes=IDS)
    theirs = LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)


def test_a_grid_search_over_a_regression():
    X, y = make_regression(600, 3, bias=50, random_state=0)
    pipeline = make_pipeline(StandardScaler(), DistributedLinearRegression())
    search = GridSearchCV(pipeline, {"distributedlinearregression__fit_intercept": [False, True]}, cv=2)
    assert search.fit(X, y, distributedlinearregression__nodes=IDS).best_score_ == pytest.approx(1)


def test_nodes_must_follow_the_rows():
    with pytest.raises(InputError, match="one id for each of 600 rows"):
        DistributedGaussianMixture().fit(BLOBS, nodes=IDS[:7])
