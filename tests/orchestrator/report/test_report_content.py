"""What a report says and draws, without a browser."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import orchestrator
from node_agent.algorithms.mixture.bases.tree_root import FitProgress
from orchestrator.core.observer import Listener
from orchestrator.figures.curves import MOST_POINTS, curve
from orchestrator.figures.placement import place
from orchestrator.report import render
from orchestrator.report.verdict import banner

AVERAGE = {"rounds": 60, "network": {"kind": "ring", "nodes": 6}, "problem": {"kind": "average"}}
OWN_PROBLEM = """
from consensor import SumOfCosts

class Centre(SumOfCosts, frozen=True, kw_only=True):
    name = "centre"
    dimension: int = 2

    def generate(self, nodes, random):
        return random.normal(size=(nodes, 5, 2))

    def loss(self, x, data):
        return ((x - data["rows"]) ** 2).sum() / 2

    def gradient(self, x, data):
        return (x - data["rows"]).sum(axis=0)
"""


def body(result):
    return render(result).split("<main>")[1].split("</main>")[0]


def charts(result):
    found = re.findall(r'<h3>([^<]*)</h3><button.*?application/json">(.*?)</script>', body(result), re.S)
    return {title: json.loads(chart) for title, chart in found}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.lists(st.floats(-90, 20), min_size=1, max_size=6), min_size=1, max_size=4))
def test_a_curve_is_the_mean_power_of_trials_that_hold_their_last_value(trials):
    rows = [(trial, round, value) for trial, own in enumerate(trials) for round, value in enumerate(own)]
    frame = pd.DataFrame(rows, columns=["trial", "round", "msd_db"])
    held = frame.pivot(index="round", columns="trial", values="msd_db").ffill()
    own = curve(frame.to_dict("list"), "msd_db")
    assert own.x.tolist() == held.index.tolist()
    np.testing.assert_allclose(own.mean, 10 * np.log10((10 ** (held / 10)).mean(axis=1)), atol=1e-9)
    np.testing.assert_allclose([own.low, own.high], held.quantile([0.05, 0.95], axis=1), atol=1e-9)


def test_a_long_curve_is_thinned_without_losing_a_spike_or_its_end():
    values = np.linspace(1, 0.5, 50_000)
    values[31_337] = 9
    own = curve({"trial": [0] * 50_000, "round": list(range(50_000)), "cost": values.tolist()}, "cost")
    assert len(own.x) <= MOST_POINTS
    assert (own.x[own.mean.argmax()], own.mean.max(), own.x[-1]) == (31_337, 9, 49_999)


@pytest.mark.parametrize("side", [6, 30])
def test_a_lattice_with_no_positions_is_drawn_as_a_lattice(side):
    cells = np.arange(side * side).reshape(side, side)
    links = np.concatenate(
        [np.stack([rows[:, :-1], rows[:, 1:]], -1).reshape(-1, 2) for rows in (cells, cells.T)]
    )
    true = np.column_stack(np.divmod(cells.ravel(), side))
    assert np.corrcoef(pdist(place(side * side, links)), pdist(true))[0, 1] > 0.97


@pytest.mark.parametrize(("size", "links"), [(1, []), (2, []), (5, []), (6, [[0, 1], [2, 3], [3, 4]])])
def test_loose_nodes_get_places_of_their_own(size, links):
    positions = place(size, np.array(links, np.int64).reshape(-1, 2))
    assert np.isfinite(positions).all()
    assert (pdist(positions) > 0.1).all()


def test_the_verdict_names_the_cheapest_exact_algorithm():
    names = ["push-sum", "tree-average", "consensus"]
    scenario = AVERAGE | {"rounds": 600, "algorithms": [{"name": name} for name in names]}
    result = orchestrator.run(scenario | {"faults": {"link_loss": 0.2}})
    text = re.sub("<[^>]*>", "", body(result))
    assert f"tree-average reaches the centralised answer in {result[1].rounds} rounds" in text
    assert f"push-sum ({round(result[0].bytes / result[1].bytes, 1):g}× the bytes)" in text
    assert "consensus ends with" in text  # it agrees, on the wrong mean
    assert "6 nodes in the simulator, with 20% link loss." in text


def test_the_timeline_pairs_each_fault_with_its_end():
    events = [
        {"round": 5, "crash": ["1", "2"]},
        {"round": 9, "restart": ["1"]},
        {"round": 12, "cut": [["3", "4"]]},
        {"round": 20, "heal": True},
        {"round": 25, "sleep": ["0"], "rounds": 7},
    ]
    result = orchestrator.run(AVERAGE | {"faults": {"events": events}, "algorithms": [{"name": "gossip"}]})
    assert set(charts(result)["Timeline"]["data"][0]["hovertext"]) == {
        "node 1 down: rounds 5 to 9",
        f"node 2 down: rounds 5 to {result[0].rounds}",
        "link 3–4 cut: rounds 12 to 20",
        "node 0 asleep: rounds 25 to 32",
    }


def test_a_saved_run_gives_the_same_report(tmp_path):
    result = orchestrator.run(AVERAGE | {"trials": 2}, out=tmp_path)
    loaded = orchestrator.load_results(tmp_path)
    assert (
        body(loaded).split("<details><summary>scenario")[0]
        == body(result).split("<details><summary>scenario")[0]
    )


@pytest.mark.parametrize("step", ["begin", "update"])
def test_an_interrupted_run_says_so(step, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    listener = type("Interrupting", (Listener,), {step: interrupt})()
    orchestrator.run(AVERAGE, out=tmp_path, listener=listener)
    assert "The run was interrupted" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"network": {"nodes": 1}}, "1 node in the simulator"),
        ({"faults": {"events": [{"round": 1, "crash": list("012345")}]}}, "Every node is dead"),
        ({"problem": {"kind": "linear"}, "algorithms": [{"name": "central-ls"}]}, "central-ls ends with"),
        ({"problem": {"kind": "linear", "dimension": 40}}, "the first 8 of 40"),
        ({"device": {"profile": "mote", "battery_j": 0.002}}, "Live nodes"),
        (
            {"algorithms": [{"name": "gossip"}, {"name": "gossip", "label": "twin"}]},
            "twin does about as well",
        ),
        ({"expect": {"rounds": {"max": 1}}}, "tree-average did not do what was expected"),
    ],
)
def test_odd_runs_get_a_report(change, words):
    assert words in body(orchestrator.run(AVERAGE | change))


@pytest.mark.filterwarnings("error")
def test_an_unobservable_grid_marks_its_buses(tmp_path):
    (tmp_path / "few.csv").write_text("kind,bus,to_bus,value,sigma\nvm,1,,1.06,0.01\npf,1,2,1.5,0.01\n")
    problem = {"kind": "grid", "case": "ieee14", "areas": 2, "measurements": tmp_path / "few.csv"}
    result = orchestrator.run({"problem": problem})
    traces = {trace["name"]: trace for trace in charts(result)["The grid by area"]["data"]}
    assert "tree-wls ended as unobservable." in body(result)
    assert len(traces["not fully determined"]["x"]) == len(result[0].estimate["unobservable"]) == 13


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 11))])
def test_the_demos_pictures_bear_out_its_verdict(seed):
    result = orchestrator.run("demo", overrides={"seed": seed})
    tree, diffusion = ([one for one in result[at].history["msd_db"] if one is not None] for at in (0, 1))
    assert 'verdict good"><p class="headline">tree-em reaches the centralised answer' in body(result)
    assert tree[-1] < min(diffusion) - 1
    assert result[0].bytes < result[0].collect_bytes / 2


def test_a_users_own_problem_gets_a_report_even_once_its_file_is_gone(tmp_path):
    (plugin := tmp_path / "own.py").write_text(OWN_PROBLEM)
    scenario = {"rounds": 30, "network": {"nodes": 4}, "problem": {"kind": "centre", "file": plugin}}
    orchestrator.run(scenario, out=tmp_path / "out")
    plugin.unlink()
    assert "Gap to centralised against bytes" in charts(orchestrator.load_results(tmp_path / "out"))


def test_results_convert_to_dataframes():
    result = orchestrator.run(
        AVERAGE | {"algorithms": [{"name": "tree-average"}, {"name": "gossip", "label": "g"}]}
    )
    summary, history = result.to_dataframe(), result.to_dataframe(history=True)
    assert summary.loc["g", ["algorithm", "bytes"]].tolist() == ["gossip", result["g"].bytes]
    assert summary.loc["g", "msd_db"] == result["g"].metrics["msd_db"]
    assert history.groupby("algorithm")["bytes"].max().to_dict() == summary["bytes"].to_dict()


def test_no_saving_is_claimed_for_a_run_that_stopped_short_of_the_answer():
    problem = {"kind": "linear", "samples_per_node": 500}
    html = render(orchestrator.run({"rounds": 5, "problem": problem, "algorithms": [{"name": "atc-lms"}]}))
    assert "would give the centralised answer for" in html and "and a gap of" in html
    assert "times as much" not in html


def mixture_of(rows, **problem):
    scenario = {"problem": {"kind": "mixture", "components": 2, **problem}}
    return orchestrator.run(scenario, data=dict(enumerate(np.split(rows, 4))))


def test_gross_outliers_are_not_called_chance_and_do_not_shrink_the_picture():
    rows = np.random.default_rng(0).normal(size=(4000, 2))
    rows[:3] = [[400, 9], [-300, 250], [90, -700]]
    result = mixture_of(rows)
    assert "There are 3 readings far outside the rest." in body(result)
    assert "no more than chance" not in body(result)
    layout = charts(result)["tree-em: x2 against x1"]["layout"]
    assert 3 < np.abs([layout["xaxis"]["range"], layout["yaxis"]["range"]]).max() < 6


def test_a_lesser_optimum_is_not_called_the_centralised_answer(monkeypatch):
    """The tree is made to settle on joining the two clusters that lie furthest apart."""

    def misled(progress, solver):
        start = np.array([[0.67, 15.0, 226.0], [0.33, 5.0, 1.0]])
        progress.cells, progress.selection = (
            solver.cells,
            solver.follow(solver.fitting.statistics_behind(start)),
        )

    monkeypatch.setattr(FitProgress, "take_cells", misled)
    text = body(mixture_of(np.random.default_rng(0).normal(np.tile([0.0, 5, 30], 400)), mixing="shared"))
    assert "a row worse in log-likelihood than a centre does" in text
    assert "reaches a lesser optimum" in text


def test_a_repeated_column_is_named_as_the_cause_of_a_floor():
    rows = np.random.default_rng(0).normal(size=(400, 2))
    assert "x1 and x3 determine each other" in body(mixture_of(rows[:, [0, 1, 0]], components=1))


def test_a_stall_is_given_with_its_cause():
    faults = {"events": [{"round": 3, "crash": ["2"]}]}
    result = orchestrator.run(
        AVERAGE | {"problem": {"kind": "mixture"}, "faults": faults, "rounds": 400}, algorithms=["dem"]
    )
    assert banner(result).items[0] == "dem: A dead or unreachable node stopped it."
