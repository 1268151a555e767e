"""Awkward readings, and real ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.mixture import GaussianMixture

import orchestrator
from node_agent.algorithms.mixture.bases import initialiser, tree_fit
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.errors import InputError
from tests.node_agent.algorithms.mixture import oracle
from tests.node_agent.algorithms.mixture.oracle import FAULTS, from_tables, parts, scenario, tables_of

OTHERS = ["central-cem", "central-em-gradient", "local-em", "dcem", "diffusion-em", "ddem", "consensus-vb"]


def blobs(seed=0, rows=300):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, 2)) + np.array([[0, 0], [7, 1], [14, 0]])[random.integers(3, size=rows)]


def spoiled(rows, flaw):
    rows = rows.copy()
    match flaw:
        case "stuck":
            rows[: len(rows) // 3] = 122.153
        case "constant":
            rows[:, 1] = 0.1
        case "quantised":
            rows = np.round(rows / 6)
        case "duplicates":
            rows = rows[np.arange(len(rows)) % 4]
        case "collinear":
            rows[:, 1] = 1.8 * rows[:, 0] + 32
        case "outlier":
            rows[0, 0] = 4_200_000_123
        case "identical":
            rows[:] = 7.0
    return rows


FLAWS = ["stuck", "constant", "quantised", "duplicates", "collinear", "outlier", "identical"]


@pytest.mark.parametrize("flaw", FLAWS)
def test_flawed_readings_give_a_proper_fit_and_a_remark(tmp_path, flaw):
    tables = np.split(spoiled(blobs(), flaw), [0, 1, 3, 150])
    result = orchestrator.run(
        from_tables(tmp_path, tables, "tree-em", components=4, mixing="shared", starts=3)
    )[0]
    assert result.status == "converged"
    assert result.metrics["reference_gap"] < 1e-5
    assert np.isfinite(result.model.score_samples(np.concatenate(tables))).all()
    named = [int(note.split()[1]) for note in result.notes if "variance floor" in note]
    assert named == result.node_estimates["0"]["on_floor"]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.sampled_from(FLAWS), max_size=2),
    st.lists(st.integers(0, 40), min_size=1, max_size=3).map(sorted),
    st.sampled_from([*OTHERS, "tree-vb", "consensus-dcem"]),
    st.sampled_from([1, 2, 5, "auto"]),
    st.sampled_from(["local", "shared"]),
)
def test_no_algorithm_gives_nan(tmp_path_factory, flaws, cuts, name, components, mixing):
    rows = blobs(rows=40)
    for flaw in flaws:
        rows = spoiled(rows, flaw)
    keys = {"components": components, "mixing": mixing, "starts": 1, "rounds": 120}
    result = orchestrator.run(
        from_tables(tmp_path_factory.mktemp("rows"), np.split(rows, cuts), name, **keys)
    )[0]
    assert result.status in ("converged", "budget")
    assert np.isfinite(result.model.score(rows))
    assert {"reference_gap", "log_likelihood"} <= result.metrics.keys()


def test_a_huge_outlier_does_not_blur_its_column(tmp_path):
    tables = np.split(spoiled(blobs(), "outlier"), 3)
    result = orchestrator.run(from_tables(tmp_path, tables, "tree-em", components=4, starts=3))[0]
    np.testing.assert_allclose(parts(result.estimate)[1][:3, 0], [0, 7, 14], atol=0.4)


def test_a_component_that_starts_far_from_every_row_does_no_harm(tmp_path):
    start = {"means": [[0, 0], [10, 0], [900, 900]], "covariances": [4, 9, 1]}
    source = from_tables(
        tmp_path, np.split(blobs(), 3), "tree-em", "dem", "central-em", start=start, mixing="shared"
    )
    two = GaussianMixture(2, means_init=start["means"][:2], random_state=0).fit(blobs())
    for result in orchestrator.run(source):
        assert result.status == "converged"
        assert result.model.score(blobs()) >= two.score(blobs()) - 1e-6


@pytest.mark.parametrize("name", ["tree-em", "tree-vb", "diffusion-em"])
def test_units_and_offsets_change_nothing(tmp_path, name):
    scale, offset, rows = np.array([1e-3, 250.0]), np.array([273.15, 1e7]), blobs()
    fits = [
        orchestrator.run(from_tables(tmp_path, np.split(own, 3), name, components=3, starts=3, rounds=200))[0]
        for own in (rows, rows * scale + offset)
    ]
    (weights, means, covariances), other = parts(fits[0].estimate), parts(fits[1].estimate)
    np.testing.assert_allclose(other[0], weights, atol=1e-6)
    np.testing.assert_allclose((other[1] - offset) / scale, means, atol=1e-6)
    np.testing.assert_allclose(other[2] / np.outer(scale, scale), covariances, atol=1e-6)


@pytest.mark.parametrize("name", ["tree-em", "tree-vb", "diffusion-em", "dem"])
def test_auto_finds_the_number_of_components(name):
    result = orchestrator.run(
        scenario(name, components="auto", starts=4, rounds=400, nodes=4, samples_per_node=200)
    )
    assert len(result[0].estimate["weights"]) == result[0].metrics["components"] == 3


def test_surplus_components_empty_out_under_vb():
    result = orchestrator.run(scenario("tree-vb", components=6, mixing="shared", starts=3, nodes=4))[0]
    assert (np.array(result.estimate["weights"]) > 0.01).sum() == 3
    assert sum("is empty" in note for note in result.notes) == 3


@pytest.mark.parametrize("name", ["tree-em", "diffusion-em"])
def test_no_cell_of_one_or_two_rows_leaves_a_node_that_has_more(tmp_path, monkeypatch, name):
    rows, sent = blobs(rows=400), []
    rows[::37] *= 50
    for module in (tree_fit, initialiser):

        def watched(local, *others, send=module.summed_cells, **keys):
            sent.append((len(local.tables[0]), payload := send(local, *others, **keys)))
            return payload

        monkeypatch.setattr(module, "summed_cells", watched)
    tables = np.split(rows, np.cumsum([1, 2, 3, 4, 5, 7, 30, 100]))
    orchestrator.run(from_tables(tmp_path, tables, name, components=3, rounds=100))
    least = {own: Cells.decoded(payload.packed, 2).statistics[:, 0].min() for own, payload in sent}
    assert len(least) == len(tables)
    assert all(count > 2.8 for own, count in least.items() if own >= 3)


def test_the_model_agrees_with_scikit_learn_and_flags_a_stray_reading(tmp_path):
    rows = blobs(rows=3000)
    rows[1007] = [3.5, 7.0]
    result = orchestrator.run(
        from_tables(tmp_path, np.split(rows, 3), components=3, mixing="shared", starts=2)
    )[0]
    peer, model = GaussianMixture(3), result.model
    peer.weights_, peer.means_, peer.covariances_ = parts(result.estimate)
    peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(peer.covariances_)).mT
    for method in ("predict", "predict_proba", "score_samples"):
        np.testing.assert_allclose(getattr(model, method)(rows), getattr(peer, method)(rows), atol=1e-9)
    assert result.tables["labels"]["component"] == peer.predict(rows).tolist()
    flagged = list(
        zip(result.tables["anomalies"]["node"], result.tables["anomalies"]["reading"], strict=True)
    )
    assert ("1", 8) in flagged
    assert len(flagged) < 25
    with pytest.raises(InputError, match="rows of 2 columns"):
        model.predict([[1.0, 2.0, 3.0]])
    with pytest.raises(InputError, match="row 1"):
        model.predict([[1.0, 2.0], [np.nan, 0.0]])


REAL = {
    "molene": {
        "data": "molene/stations/*.txt",
        "node_column": "numer_sta",
        "columns": ["t", "u", "ff"],
        "missing": ["mq"],
    },
    "intel": {"data": "intel-lab/subsfin.txt.gz", "wide": True, "every": 30},
    "telosb": {
        "data": "telosb/singlehop.csv",
        "node_column": "mote_id",
        "columns": ["humidity", "temperature"],
        "components": 4,
    },
    "mote": {"data": "intel-lab/sensor1.csv", "columns": ["temp", "humidity"]},
}


def real(shared, name, *algorithms, **keys):
    problem = {"kind": "mixture", "mixing": "shared", "components": 3} | REAL[name] | keys
    source = scenario(
        *algorithms, problem=problem, faults=FAULTS, data=str(shared / "data" / problem["data"])
    )
    return source | {"network": {}}


@pytest.mark.parametrize(
    ("name", "published"), [("molene", -8.1213), ("intel", -2.5988), ("telosb", -4.1819)]
)
def test_real_data_reach_the_best_known_fit(shared, name, published):
    source = real(shared, name)
    result = orchestrator.run(source)[0]
    score = oracle.log_likelihood(np.concatenate(tables_of(source)), *parts(result.estimate))
    assert score == pytest.approx(result.metrics["log_likelihood"], abs=1e-9)
    assert score > published - 1e-4
    assert result.bytes < 0.5 * result.collect_bytes


@pytest.mark.slow
@pytest.mark.parametrize("components", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("name", REAL)
def test_real_data_fit_as_well_as_ten_starts_of_scikit_learn(shared, name, components):
    source = real(shared, name, components=components)
    rows = np.concatenate(tables_of(source))
    peer = GaussianMixture(components, n_init=10, random_state=0).fit(rows)
    collapsed = np.linalg.eigvalsh(peer.covariances_).min() < 2 * peer.reg_covar
    result = orchestrator.run(source)[0]
    assert result.status == "converged"
    assert collapsed or result.model.score(rows) > peer.score(rows) - 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("mixing", ["shared", "local"])
@pytest.mark.parametrize(("components", "share"), [(3, 0.5), ("auto", 3)])
def test_molene_against_collecting(shared, components, share, mixing):
    result = orchestrator.run(real(shared, "molene", components=components, mixing=mixing))[0]
    assert result.metrics["reference_gap"] < 1e-6
    assert result.bytes < share * result.collect_bytes


@pytest.mark.slow
def test_the_thesis_algorithms_on_molene(shared):
    ring, diffusion = orchestrator.run(real(shared, "molene", "dem", "diffusion-em"))
    assert ring.metrics["log_likelihood"] > -8.127
    assert diffusion.metrics["log_likelihood"] > -8.27


@pytest.mark.parametrize(
    ("name", "columns", "named", "step"),
    [("molene", ["t", "rr1"], "rr1 near", 0.1), ("mote", ["humidity", "temp"], "temp near 122.153", 0.0098)],
)
def test_dry_hours_and_a_failing_mote_sit_on_the_floor_and_are_named(shared, name, columns, named, step):
    result = orchestrator.run(real(shared, name, columns=columns, starts=3))[0]
    assert any(named in note for note in result.notes)
    assert parts(result.estimate)[2][:, 1, 1].min() == pytest.approx(step**2 / 12, rel=0.01)


def test_from_a_poor_start_the_tree_ends_where_plain_em_does(tmp_path):
    rows = load_breast_cancer().data[:, :4]
    means = rows[np.random.default_rng(3).choice(len(rows), 3, replace=False)]
    start = {"means": means.tolist(), "covariances": [np.cov(rows.T).tolist()] * 3}
    tree, centre = (
        orchestrator.run(from_tables(tmp_path, np.array_split(rows, 4), name, mixing="shared", start=start))[
            0
        ]
        for name in ("tree-em", "central-em")
    )
    np.testing.assert_allclose(tree.estimate["means"], centre.estimate["means"], rtol=1e-6)


def test_a_component_stuck_at_zero_is_said_to_be_near_zero(tmp_path):
    rows = np.c_[load_iris().data, load_iris().target > 0]
    result = orchestrator.run(from_tables(tmp_path, np.array_split(rows, 4), "tree-em", components=3))[0]
    assert sum(" near 0:" in note for note in result.notes) == 1
