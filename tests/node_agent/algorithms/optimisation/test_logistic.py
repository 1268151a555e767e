"""Logistic regression against scikit-learn."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import consensor

FAULTS = {"link_loss": 0.2, "sleep": 0.2}


def draw(seed, nodes=6, rows=40, scales=(1, 1, 1), offsets=0):
    random = np.random.default_rng(seed)
    shifts = random.normal(0, 0.5, (nodes, 1, len(scales)))
    features = random.standard_normal((nodes, rows, len(scales))) + shifts
    labels = random.logistic(size=(nodes, rows)) < features @ random.standard_normal(len(scales))
    return dict(enumerate(np.dstack([features * scales + offsets, labels])))


def fitted(data, penalty=1.0, intercept=True):
    rows = np.concatenate(list(data.values()))
    model = LogisticRegression(C=1 / penalty, fit_intercept=intercept, solver="newton-cholesky", tol=1e-14)
    model.fit(rows[:, :-1], rows[:, -1])
    return [*model.coef_[0], *model.intercept_[: int(intercept)]]


def solve(data, algorithm, faults=FAULTS, on="sim", network="ring", **keys):
    scenario = {
        "network": {"kind": network},
        "problem": {"kind": "logistic", "target": "y", **keys},
        "faults": faults,
    }
    return consensor.run(scenario, on, data=data, algorithms=[algorithm], agents=None if on == "sim" else 2)[
        0
    ]


def assert_every_node_has(result, coefficients):
    assert result.status == "converged"
    for estimate in (result.estimate, *result.node_estimates.values()):
        found = np.append(estimate["coefficients"], estimate.get("intercept", []))
        np.testing.assert_allclose(found, coefficients, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("on", ["sim", pytest.param("mqtt", marks=pytest.mark.slow)])
@pytest.mark.parametrize("algorithm", ["tree-newton", "gradient-tracking"])
def test_it_equals_scikit_learn_under_loss_and_sleep(algorithm, on):
    data = draw(0)
    assert_every_node_has(solve(data, algorithm, on=on), fitted(data))


@pytest.mark.parametrize("algorithm", ["tree-newton", "gradient-tracking"])
def test_units_delays_repeats_and_relays_do_not_matter(algorithm):
    data = draw(1, scales=(1e3, 0.01, 5), offsets=(1e5, 0, 280))
    faults = {"link_loss": 0.1, "delay": 2, "duplicate": 0.2, "idle": 0.2}
    result = solve(data | {"relay": np.empty((0, 4))}, algorithm, faults, network="star", penalty=0.1)
    assert_every_node_has(result, fitted(data, 0.1))


@pytest.mark.parametrize("algorithm", ["tree-newton", {"name": "gradient-tracking", "rounds": 3000}])
def test_badly_scaled_real_data(algorithm):
    rows = np.column_stack(load_breast_cancer(return_X_y=True))
    data = dict(enumerate(np.array_split(rows, 7)))
    assert_every_node_has(solve(data, algorithm, intercept=False), fitted(data, intercept=False))


@pytest.mark.slow
def test_tracking_on_a_long_ring():
    data = draw(4, nodes=40)
    assert_every_node_has(solve(data, {"name": "gradient-tracking", "rounds": 25_000}), fitted(data))


def test_tracking_with_tables_of_very_different_lengths_and_a_duty_cycle():
    data = draw(5, nodes=4, rows=200)
    data = {node: rows[: [200, 3, 30, 1][node]] for node, rows in data.items()}
    faults = {"duty_cycle": {"period": 3, "awake": 1}}
    assert_every_node_has(solve(data, "gradient-tracking", faults), fitted(data))


@pytest.mark.parametrize(("scale", "offset"), [(1e4, 1.7e9), (1, 1e6)])
def test_a_column_of_unix_times_misleads_neither_the_tree_nor_the_reference(scale, offset):
    *slopes, intercept = fitted(draw(6, scales=(scale, 1)))
    result = solve(draw(6, scales=(scale, 1), offsets=(offset, 0)), "tree-newton")
    assert_every_node_has(result, [*slopes, intercept - offset * slopes[0]])
    assert result.metrics["reference_gap"] < 1e-8 * abs(result.estimate["intercept"])


def test_after_a_crash_newton_fits_the_survivors_and_tracking_does_not_claim_to():
    data, faults = draw(2), {"events": [{"round": 30, "crash": [3]}]}
    survivors = {node: rows for node, rows in data.items() if node != 3}
    assert_every_node_has(solve(data, "tree-newton", faults), fitted(survivors, 5 / 6))
    assert solve(data, {"name": "gradient-tracking", "rounds": 3000}, faults).status == "stalled"


@pytest.mark.parametrize(
    "faults",
    [
        {"events": [{"round": 1500, "crash": [3]}]},  # after it has settled
        {"events": [{"round": 30, "cut": [[0, 1]]}]},
        {"links": [{"from": 0, "to": 1, "loss": 1.0}]},
    ],
)
def test_tracking_without_one_of_its_links_fails_and_says_why(faults):
    result = solve(draw(2), {"name": "gradient-tracking", "rounds": 2000}, faults)
    assert result.status == "stalled"
    assert result.metrics["reference_gap"] > 1e-3
    assert "a link does not work both ways" in result.notes[0]


def test_tracking_is_exact_again_once_its_link_is_back():
    faults = {"events": [{"round": 30, "cut": [[0, 1]]}, {"round": 300, "heal": True}]}
    assert_every_node_has(solve(draw(2), "gradient-tracking", faults), fitted(draw(2)))


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda rows: rows[:, 0] + rows[:, 1], "flat in some direction"),
        (lambda rows: 1.7e9 + 100 * rows[:, 2], "centre any with a large offset"),
        (lambda rows: rows[:, -1] + rows[:, 2] / 100, "separable"),
        (lambda rows: rows[:, -1] * (rows[:, 2] > 1), "separable"),  # in part
    ],
)
def test_data_that_determine_no_minimum_are_named(column, reason):
    data = {node: np.column_stack([rows[:, :2], column(rows), rows[:, -1]]) for node, rows in draw(7).items()}
    result = solve(data, "tree-newton", {}, penalty=0)
    assert result.status == "unobservable"
    assert reason in result.notes[0]


def test_labels_may_be_true_and_false(tmp_path):
    data = draw(0)
    lines = [f"{node},{a},{b},{c},{y == 1}" for node, rows in data.items() for a, b, c, y in rows.tolist()]
    (tmp_path / "t.csv").write_text("\n".join(["node,a,b,c,y", *lines]))
    table = {"data": str(tmp_path / "t.csv"), "node_column": "node", "columns": list("abc"), "target": "y"}
    assert_every_node_has(consensor.run({"problem": {"kind": "logistic", **table}})[0], fitted(data))


def test_dgd_equals_a_plain_loop():
    data, step = draw(3, nodes=4), 0.01
    result = solve(
        data, {"name": "dgd", "step_size": step, "decay_rounds": 20, "rounds": 50}, {}, intercept=False
    )
    points = np.zeros((4, 3))
    for round in range(50):
        gradients = [
            rows[:, :-1].T @ (1 / (1 + np.exp(-rows[:, :-1] @ x)) - rows[:, -1]) + x / 4
            for x, rows in zip(points, data.values(), strict=True)
        ]
        mixed = (points + np.roll(points, 1, 0) + np.roll(points, -1, 0)) / 3
        points = mixed - step / (1 + round / 20) * np.array(gradients)
    np.testing.assert_allclose(
        [one["coefficients"] for one in result.node_estimates.values()], points, atol=1e-12
    )


def test_other_labels_are_refused():
    with pytest.raises(consensor.InputError, match="labels 0 and 1, or -1 and 1, but found 1, 2"):
        solve({node: rows + np.array([0, 0, 0, 1]) for node, rows in draw(0).items()}, "tree-newton")
