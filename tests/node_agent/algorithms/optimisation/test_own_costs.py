"""Sums of costs that are hard to start on, against answers from elsewhere."""

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.linear_model import PoissonRegressor

import consensor

FAULTS = {"link_loss": 0.2, "sleep": 0.2}


class Poisson(consensor.SumOfCosts, frozen=True, kw_only=True):
    """Its curvature at the minimum is some twenty times that at the start."""

    name = "poisson"

    def loss(self, x, data):
        logs = data["rows"][:, :-1] @ x
        return (np.exp(logs) - logs * data["rows"][:, -1]).sum()

    def gradient(self, x, data):
        features, counts = data["rows"][:, :-1], data["rows"][:, -1]
        return (np.exp(features @ x) - counts) @ features


class RobustMean(consensor.SumOfCosts, frozen=True, kw_only=True):
    """Far from the readings it has almost no curvature."""

    name = "flat-start"

    def loss(self, x, data):
        return np.hypot(1, x - data["rows"]).sum()

    def gradient(self, x, data):
        return ((x - data["rows"]) / np.hypot(1, x - data["rows"])).sum(axis=0)


class RankOne(consensor.SumOfCosts, frozen=True, kw_only=True):
    """Its start is a maximum."""

    name = "rank-one"

    def loss(self, x, data):
        return ((np.outer(x, x) - np.cov(data["rows"].T)) ** 2).sum()

    def gradient(self, x, data):
        return 4 * (np.outer(x, x) - np.cov(data["rows"].T)) @ x


@pytest.mark.parametrize(
    ("algorithm", "intercept", "on"),
    [("gradient-tracking", 3, "sim"), ("tree-newton", 7, "sim"), ("tree-newton", 7, "mqtt")],
)
def test_a_curvature_that_grows_or_overflows(algorithm, intercept, on):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 1))
    rows = np.column_stack([np.ones(200), x, random.poisson(np.exp(intercept + 0.8 * x))])
    scenario = {"problem": Poisson(), "faults": FAULTS, "rounds": 5000}
    data, keys = dict(enumerate(np.split(rows, 5))), {"problem.target": "x3", "problem.columns": ["x1", "x2"]}
    agents = 2 if on == "mqtt" else None
    result = consensor.run(scenario, on, data=data, algorithms=[algorithm], overrides=keys, agents=agents)[0]
    model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, rows[:, -1])
    np.testing.assert_allclose(result.estimate["solution"], [model.intercept_, *model.coef_], atol=1e-7)
    assert result.metrics["reference_gap"] < 1e-7


@pytest.mark.parametrize(
    ("algorithm", "centre", "error"),
    [("tree-newton", 1e6, 1e-4), ("gradient-tracking", 1013, 1e-6), ("dgd", 1013, 0.5)],
)
def test_a_flat_start_throws_no_step(algorithm, centre, error):
    rows = np.random.default_rng(0).normal(centre, 1, (120, 1))
    data = dict(enumerate(np.split(rows, 4)))
    result = consensor.run({"problem": RobustMean(), "rounds": 2000}, data=data, algorithms=[algorithm])[0]
    answer = brentq(lambda x: ((x - rows) / np.hypot(1, x - rows)).sum(), centre - 5, centre + 5)
    assert result.estimate["solution"] == pytest.approx([answer], abs=error, rel=0)
    assert result.metrics["reference_gap"] < error


def test_a_start_at_a_maximum_is_left():
    data = dict(enumerate(np.random.default_rng(0).normal(size=(4, 50, 2)) * [3, 1]))
    result = consensor.run({"problem": RankOne()}, data=data)[0]
    values, axes = np.linalg.eigh(np.mean([np.cov(rows.T) for rows in data.values()], axis=0))
    assert np.abs(result.estimate["solution"]) == pytest.approx(np.abs(axes[:, 1]) * values[1] ** 0.5)
    assert result.metrics["reference_gap"] < 1e-7


class Slip(consensor.SumOfCosts, frozen=True, kw_only=True):
    name = "slip"

    kind_of_slip: str

    def loss(self, x, data):
        squares = (data["rows"][:, 0] * x - 1) ** 2
        return squares if self.kind_of_slip == "no sum" else squares.mean()

    def gradient(self, x, data):
        slopes = 2 * (data["rows"] * x - 1) * data["rows"]
        return slopes.mean(axis=0) * (-1 if self.kind_of_slip == "sign" else 1)


def test_common_slips_in_a_cost_are_named():
    data = dict(enumerate(np.random.default_rng(0).normal(4e3, 1e3, (3, 20, 1))))
    with pytest.raises(consensor.InputError, match="`loss` must give one number"):
        consensor.run({"problem": Slip(kind_of_slip="no sum")}, data=data)
    with pytest.raises(
        consensor.InputError, match="not finite at the start, at node relay, which has 0 rows"
    ):
        consensor.run({"problem": Slip(kind_of_slip="mean")}, data=data | {"relay": np.empty((0, 1))})
    (result,) = consensor.run({"problem": Slip(kind_of_slip="sign")}, data=data)
    assert "not the derivative" in result.notes[0]
