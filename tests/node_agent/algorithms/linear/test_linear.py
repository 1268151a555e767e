"""The linear family. References are the textbook's loops, and NumPy's least squares."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from node_agent.algorithms.linear.samples import TrueCoefficients, samples_of
from node_agent.errors import InputError
from orchestrator.conformance import check_conformance
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

LMS = ["local-lms", "incremental-lms", "consensus-lms", "cta-lms", "atc-lms"]
HARSH = {"link_loss": 0.3, "sleep": 0.2, "delay": 2}


def named(*names, **parameters):
    return [{"name": name, **parameters} for name in names]


def coefficients(result):
    return np.array([estimate["coefficients"] for estimate in result.node_estimates.values()])


def samples(scenario, rounds):
    """Regressors (rounds, nodes, dimension) and targets (rounds, nodes)."""
    trial = Experiment(loading.load(scenario)).first
    nodes = np.arange(trial.network.size)
    source = samples_of([trial.instance.node_data(node) for node in nodes], nodes, trial.seed)
    return map(np.array, zip(*(source.draw(round) for round in range(1, rounds + 1)), strict=True))


def table(folder, tables, **problem):
    """A scenario on these nodes' rows, each with its target last. An empty table makes a relay."""
    columns = [f"x{index}" for index in range(tables[0].shape[1] - 1)]
    lines = [
        ",".join([str(node), *map(str, row)])
        for node, rows in enumerate(tables)
        for row in rows.tolist() or [["NA"] * rows.shape[1]]
    ]
    (folder / "rows.csv").write_text("\n".join([",".join(["node", *columns, "y"]), *lines]))
    keys = {"data": str(folder / "rows.csv"), "node_column": "node", "columns": columns, "target": "y"}
    return {"network": {"kind": "ring"}, "problem": {"kind": "linear", **keys, **problem}}


def unequal_tables(scales=(1.0, 1.0), counts=(40, 3, 0, 25, 1, 60)):
    random = np.random.default_rng(3)
    regressors = [random.standard_normal((count, 2)) for count in counts]
    return [np.c_[x * scales, x @ [2.0, -1.0] + 0.1 * random.standard_normal(len(x))] for x in regressors]


def pooled_fit(tables):
    rows = np.concatenate(tables)
    return np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]


STREAM = {"rounds": 40, "network": {"kind": "ring", "nodes": 5}, "problem": {"kind": "linear", "drift": 0.01}}


@pytest.mark.parametrize("name", ["local-lms", "consensus-lms", "cta-lms", "atc-lms"])
def test_updates_follow_the_textbook(name):
    def gradient(w):
        return np.array([0.1 * x[k] * (d[k] - x[k] @ w[k]) for k in range(5)])

    def mix(w):
        return (np.roll(w, 1, axis=0) + w + np.roll(w, -1, axis=0)) / 3

    w = np.zeros((5, 4))
    for x, d in zip(*samples(STREAM, 40), strict=True):  # noqa: B007
        w = {
            "local-lms": w + gradient(w),
            "consensus-lms": mix(w) + gradient(w),
            "cta-lms": mix(w) + gradient(mix(w)),
            "atc-lms": mix(w + gradient(w)),
        }[name]
    result = orchestrator.run(STREAM | {"algorithms": named(name, step_size=0.1)})[0]
    np.testing.assert_allclose(coefficients(result), w, atol=1e-12)
    assert result.bytes == (0 if name == "local-lms" else 40 * 5 * (8 + 32))


def test_the_token_is_adapted_by_each_node_in_turn():
    scenario = STREAM | {"algorithms": named("incremental-lms", step_size=0.1)}
    experiment = Experiment(loading.load(scenario))
    walk = experiment.first.task(experiment.scenario.entries[0]).job.topology.walk
    token, held = np.zeros(4), np.zeros((5, 4))
    for node, x, d in zip(np.resize(walk, 40), *samples(STREAM, 40), strict=True):
        held[node] = token = token + 0.1 * x[node] * (d[node] - x[node] @ token)
    np.testing.assert_allclose(coefficients(orchestrator.run(scenario)[0]), held, atol=1e-12)


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_least_squares_on_a_stream(forgetting):
    x, d = samples(STREAM, 40)
    ages = np.sqrt(forgetting ** np.arange(40)[::-1])[:, None]
    expected = np.linalg.lstsq((x * ages[..., None]).reshape(-1, 4), (d * ages).ravel())[0]
    algorithms = named("central-ls", "tree-ls", forgetting=forgetting)
    central, tree = orchestrator.run(STREAM | {"algorithms": algorithms, "faults": {"link_loss": 0.2}})
    np.testing.assert_allclose(central.estimate["coefficients"], expected, atol=1e-12)
    assert tree.metrics["reference_gap"] < 1e-12
    assert 0 < np.abs(coefficients(tree) - expected).max() < 0.2


def test_streams_have_the_noise_and_drift_asked_for():
    variances = [0.01, 0.04, 1.0, 0.25, 0.0]
    x, d = samples(STREAM | {"problem": {"kind": "linear", "noise_variance": variances}}, 2000)
    truth = np.linalg.lstsq(x[:, 4], d[:, 4])[0]
    np.testing.assert_allclose((d - x @ truth).var(axis=0), variances, rtol=0.12, atol=1e-20)
    path = TrueCoefficients(1, 3, 0.5).over(np.arange(5000))
    assert np.diff(path, axis=0).std() == pytest.approx(0.5, rel=0.03)
    np.testing.assert_array_equal(TrueCoefficients(1, 3, 0.5).at(4321), path[4321])


def test_conformance(tmp_path):
    more = {"faults": HARSH | {"idle": 0.1}, "algorithms": named(*LMS, "tree-ls", "central-ls")}
    check_conformance(STREAM | more, rounds=50)
    check_conformance(table(tmp_path, unequal_tables(), intercept=True) | more, rounds=50, on=())


@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=8), st.integers(-6, 6), st.integers(0, 99))
def test_the_tree_gives_the_pooled_fit(tmp_path_factory, counts, exponent, seed):
    scales = np.array([10.0**exponent, 1.0])
    scenario = table(tmp_path_factory.mktemp("fit"), unequal_tables(scales, [4, *counts]))
    result = orchestrator.run(scenario | {"faults": HARSH, "seed": seed})[0]
    assert result.status == "converged"
    expected = pooled_fit(unequal_tables(counts=[4, *counts]))
    assert np.abs(coefficients(result) * scales - expected).max() < 1e-10


def test_each_side_of_a_partition_fits_its_own_rows(tmp_path):
    tables = unequal_tables()
    faults = {"link_loss": 0.2, "events": [{"round": 30, "partition": [0, 1, 2], "crash": [5]}]}
    result = orchestrator.run(table(tmp_path, tables) | {"faults": faults})[0]
    expected = [pooled_fit(tables[:3])] * 3 + [pooled_fit(tables[3:5])] * 2
    np.testing.assert_allclose(coefficients(result), expected, atol=1e-12)
    assert result.metrics["reference_gap"] < 1e-12


@pytest.mark.parametrize("intercept", [False, True])
def test_molene(shared, intercept):
    import pandas as pd

    files = sorted((shared / "data/molene/stations").iterdir())
    keys = ["u", "ff", "t"]
    rows = pd.concat(
        pd.read_csv(file, na_values="mq", usecols=keys, index_col=False) for file in files
    ).dropna()
    regressors = np.column_stack([rows.u, rows.ff, *[np.ones(len(rows))] * intercept])
    problem = {"kind": "linear", "data": str(files[0].parent / "*"), "node_column": "numer_sta"}
    problem |= {"columns": keys[:2], "target": "t", "missing": ["mq"], "intercept": intercept}
    run = orchestrator.run({"problem": problem, "faults": HARSH})
    assert (run.rows_used, run[0].status, len(run[0].node_estimates)) == (len(rows), "converged", 55)
    expected = np.linalg.lstsq(regressors, rows.t)[0]
    for estimate in run[0].node_estimates.values():
        np.testing.assert_allclose(np.hstack(list(estimate.values())), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_default_steps_suit_any_scale(tmp_path, scale):
    scenario = table(tmp_path, unequal_tables(scale, (40, 30, 0, 25))) | {"rounds": 500}
    for result in orchestrator.run(scenario | {"algorithms": named(*LMS)}):
        assert result.status == "budget"
        assert np.abs(coefficients(result)[[0, 1, 3]] * scale - [2, -1]).max() < 0.15


def test_the_default_step_of_consensus_is_stable_where_the_mixing_oscillates(tmp_path):
    (tmp_path / "edges.csv").write_text("".join(f"{a},{b}\n" for a in range(70) for b in range(70, 140)))
    network = {"kind": "edges", "file": str(tmp_path / "edges.csv")}
    algorithms = [{"name": "consensus-lms"}, {"name": "consensus-lms", "label": "lone", "step_size": 0.1 / 3}]
    scenario = {"network": network, "problem": {"kind": "linear", "dimension": 1}, "algorithms": algorithms}
    default, lone = orchestrator.run(scenario | {"rounds": 1500})
    assert default.metrics["msd_db"] < -35
    assert lone.metrics["msd_db"] > -10


@pytest.mark.parametrize("rounds", [8, 300])
def test_divergence_is_a_status(tmp_path, rounds):
    scenario = table(tmp_path, unequal_tables(1e3)) | {
        "algorithms": named(*LMS, step_size=0.5),
        "rounds": rounds,
    }
    run = orchestrator.run(scenario, out=tmp_path / "out")
    assert [result.status for result in run] == ["diverged"] * 5
    json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    history = (tmp_path / "out/history.csv").read_text().lower()
    assert "nan" not in history
    assert "inf" not in history


def test_dependent_columns_are_unobservable(tmp_path):
    tables = [np.c_[rows[:, 0], 3 * rows[:, 0], rows[:, 2]] for rows in unequal_tables()]
    for result in orchestrator.run(table(tmp_path, tables) | {"algorithms": named("tree-ls", "central-ls")}):
        assert result.status == "unobservable"
        assert "combination of the others" in result.notes[-1]


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"target": "y"}, "problem.target: needs `data`"),
        ({"data": "x.csv", "columns": ["a"]}, "problem.target: missing"),
        ({"data": "x.csv", "columns": ["a"], "target": "a"}, "would predict itself"),
        ({"data": "x.csv", "columns": ["a"], "target": "y", "drift": 1}, "problem.drift: is for generated"),
        ({"noise_variance": [1, 2]}, "2 values for 5 nodes"),
        ({"noise_variance": -1}, "problem.noise_variance"),
        ({"dimension": 0}, "problem.dimension"),
        ({"samples_per_node": 10**9}, "the limit is 50,000,000"),
        ({"samples_per_node": 5, "drift": 1}, "needs endless samples"),
    ],
)
def test_bad_problems(problem, message):
    with pytest.raises(InputError, match=message):
        orchestrator.run(STREAM | {"problem": {"kind": "linear", **problem}})


@pytest.mark.slow
def test_100_000_nodes_fit_in_two_gigabytes():
    scenario = {"rounds": 300, "network": {"nodes": 100_000}, "problem": {"kind": "linear", "dimension": 10}}
    scenario |= {"faults": {"link_loss": 0.2}, "algorithms": named("atc-lms", step_size=0.05)}
    code = f"""
import orchestrator, resource
print(orchestrator.run({scenario})[0].metrics["msd_db"])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""
    msd_db, peak_kb = map(float, subprocess.check_output([sys.executable, "-c", code], timeout=300).split())
    assert msd_db < -35
    assert peak_kb < 2e6
