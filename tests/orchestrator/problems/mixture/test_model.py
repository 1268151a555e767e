"""What a user is handed of a fit: the model, the tables and the picture."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orchestrator
from node_agent.algorithms.mixture import Mixture
from node_agent.errors import InputError
from tests.node_agent.algorithms.mixture.oracle import from_tables

CASES = Path(__file__).with_name("cases")


def case(name, **overrides):
    result = orchestrator.run(CASES / name / "scenario.toml", overrides=overrides)[0]
    return result, pd.read_csv(CASES / name / "readings.csv")


@pytest.mark.parametrize("name", ["tree-em", "central-em", "dem"])
def test_the_model_has_the_whole_networks_weights(name):
    result, frame = case("model-first-node", algorithms=[{"name": name}])
    np.testing.assert_allclose(result.model.weights, 1 / 3, atol=0.01)
    np.testing.assert_allclose(np.bincount(result.model.predict(frame)), 60, atol=1)
    assert not result.model.anomalies(frame).any()
    assert result.model.score(frame) == pytest.approx(-2.376, abs=2e-3)
    assert result.details.picture["fit"] == result.estimate


def test_weights_are_pooled_by_rows_and_each_node_keeps_its_own(tmp_path):
    random = np.random.default_rng(0)
    tables = [random.normal(at, size=(size, 2)) for at, size in ((0, 30), (20, 270), (0, 0))]
    result = orchestrator.run(from_tables(tmp_path, tables, components=2))[0]
    np.testing.assert_allclose(result.model.weights, [0.1, 0.9], atol=1e-6)
    np.testing.assert_allclose(Mixture.from_dict(result.node_estimates["0"]).weights, [1, 0], atol=1e-6)
    stations = result.tables["stations"]
    assert (stations["rows"], stations["share_1"]) == ([30, 270, 0], [0.0, 1.0, None])


def test_nodes_that_fit_alone_give_a_model_of_all_their_rows(tmp_path):
    random = np.random.default_rng(0)
    tables = [random.normal(at, size=(size, 2)) for at, size in ((0, 50), (20, 150))]
    model = orchestrator.run(from_tables(tmp_path, tables, "local-em", components=1))[0].model
    np.testing.assert_allclose(model.means[0], np.concatenate(tables).mean(axis=0))
    np.testing.assert_allclose(model.covariances[0], np.cov(np.concatenate(tables).T, ddof=0))


def test_columns_are_matched_by_name():
    result, frame = case("column-order")
    model, swapped = result.model, frame[["h", "t"]]
    expected = model.score_samples(frame[["t", "h"]].to_numpy())
    unnamed = pd.DataFrame(frame[["t", "h"]].to_numpy())
    for readings in (swapped, frame, swapped.to_dict("list"), swapped.to_records(), unnamed):
        np.testing.assert_allclose(model.score_samples(readings), expected)
    for reading in (swapped.iloc[0], swapped.iloc[0].to_dict()):
        np.testing.assert_allclose(model.score_samples(reading), expected[:1])
    assert np.bincount(model.predict(swapped)).tolist() == [40, 40]
    with pytest.raises(InputError, match="one column named 'h', got t, rh"):
        model.predict(frame[["t", "h"]].rename(columns={"h": "rh"}))
    with pytest.raises(InputError, match="expected numbers"):
        model.predict([["warm", "dry"]])


def test_the_picture_shows_what_the_tables_list(tmp_path):
    random = np.random.default_rng(0)
    tables = [random.normal(at, size=(1200, 2)) for at in (0, 2, 4)]
    tables[1][7] = 2, -4
    result = orchestrator.run(from_tables(tmp_path, tables, components=3))[0]
    picture, labels = result.details.picture, pd.DataFrame(result.tables["labels"])
    places = list(zip(picture["point_nodes"], picture["point_readings"], strict=True))
    listed = labels.set_index(["node", "reading"]).loc[places]
    assert (picture["labels"], picture["anomalous"]) == (list(listed.component), list(listed.anomaly))
    assert sum(picture["anomalous"]) == sum(result.tables["stations"]["anomalies"]) == labels.anomaly.sum()
    assert picture["points"][places.index(("1", 8))] == [2, -4]


@pytest.mark.parametrize("node_column", ["station", "site"])
def test_one_row_at_each_node_gives_the_fit_of_the_pooled_rows(node_column):
    overrides = {"problem.node_column": node_column} | (
        {"problem.mixing": "shared"} if node_column == "site" else {}
    )
    model = case("one-row-per-node", **overrides)[0].model
    np.testing.assert_allclose(model.means.ravel(), [15.35, 24.65], atol=0.01)
    np.testing.assert_allclose(model.covariances.ravel(), [1.127, 2.728], atol=0.01)


def test_variational_bayes_finds_twelve_clear_blobs():
    result, frame = case("vb-auto")
    assert result.metrics["components"] == 12
    assert result.model.score(frame) > -5.35


def test_nodes_that_differ_only_in_their_weights_do_not_disagree():
    groups = [{"nodes": 2, "weights": weights} for weights in ([0.9, 0, 0.1], [0, 0.9, 0.1])]
    problem = {"kind": "mixture", "means": [0.0, 6.0, 100.0], "samples_per_node": 100, "groups": groups}
    metrics = orchestrator.run({"problem": problem})[0].metrics
    assert metrics["disagreement"] < 1e-9
    assert metrics["log_likelihood"] > -2
