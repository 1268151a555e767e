import csv
import json
import re

import msgspec
import numpy as np
import pytest

from orchestrator.core.results import AlgorithmResult
from orchestrator.figures.charts import Chart
from orchestrator.scenario import loading
from orchestrator.studies import api, folder, format_1
from orchestrator.studies.runs import Outcome
from orchestrator.studies.thesis import claims, reproduction
from orchestrator.studies.thesis.claims import FAILS, HOLDS, IN_PART, UNDECIDED, below
from orchestrator.studies.thesis.trial_results import Scale, Trials

TINY = Scale(
    quick=True,
    nodes=10,
    many_nodes=20,
    ring_nodes=4,
    ring_rows=200,
    rounds=60,
    large_grid=("ieee14", "ieee30"),
    grid_iterations=3,
)
FIGURES = {
    f"{chapter}.{number}" for chapter, last in ((3, 7), (4, 10), (5, 4)) for number in range(2, last + 1)
}


def figure_numbers(summary):
    titles = [figure["title"] for part in summary["findings"] for figure in part["figures"]]
    return set(re.findall(r"Figure (\d\.\d+)", " ".join(titles)))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    out = tmp_path_factory.mktemp("thesis")
    return api.carry_out(api.thesis_plan(TINY, 1), out, workers=1)


def test_every_figure_claim_and_table_is_made(tiny):
    assert figure_numbers(json.loads((tiny.out / "summary.json").read_text())) == FIGURES
    assert "| iterations " in (tiny.out / "table-5.1.md").read_text()
    assert not tiny.failures
    assert all(bool(claim.why) == (claim.verdict != HOLDS) for claim in tiny.claims)
    assert not re.search(r"\bnan\b", (tiny.out / "claims.md").read_text())
    report = (tiny.out / "report.html").read_text()
    assert folder.rebuild_report(tiny.out).read_text() == report


@pytest.mark.slow
def test_the_report_fits_a_phone(tiny, on_a_phone, open_report):
    page = open_report(tiny.out)
    on_a_phone()
    assert page.inner_text(".headline").startswith("Of the sources' 32 claims")
    assert page.locator(".badge").all_inner_texts() == [claim.verdict for claim in tiny.claims]
    assert page.locator("td[data-heading=ours]").first.bounding_box()["width"] > 300


def test_verdicts_follow_the_runs(tiny, monkeypatch):
    """With the two methods' runs exchanged, the verdict on which needs fewer iterations turns round."""
    conclude = reproduction.small_grid.conclude

    def exchanged(results):
        runs = results["case A, gossip"]
        return conclude(results | {"case A, gossip": {"ggn": runs["dqn"], "dqn": runs["ggn"]}})

    def verdict(result):
        return next(one.verdict for one in result.claims if one.claim.startswith("GGN needs fewer"))

    monkeypatch.setattr(reproduction.small_grid, "conclude", exchanged)
    assert (verdict(tiny), verdict(api.carry_out(api.thesis_plan(TINY, 1), tiny.out))) == (HOLDS, FAILS)


def test_the_charts_of_format_1_are_read():
    band = {"name": "a&amp;b", "x": [1, 2, 2, 1], "y": [5, 6, 4, 3], "fill": "toself", "fillcolor": "#123456"}
    line = {"type": "scatter", "name": "a", "x": [1, 2], "y": [4, 5], "mode": "lines"}
    traces = [band | {"opacity": 0.1}, line | {"line": {"color": "#123456", "dash": "dot", "width": 2}}]
    layout = {"xaxis": {"title": {"text": "round"}, "type": "log"}, "yaxis": {"title": {"text": "gap"}}}
    old = {"title": "Figure 4.4", "caption": "", "chart": {"data": traces, "layout": layout}}
    (figure,) = format_1.with_charts({"findings": [{"figures": [old]}]})["findings"][0]["figures"]
    chart = msgspec.convert(figure, Chart)
    assert (chart.series[0].name, chart.series[0].y, chart.series[0].top) == ("a&b", [3, 4], [5, 6])
    assert (chart.series[1].dash, chart.x.log, chart.y.log) == ("dot", True, False)


def test_the_full_study_has_the_thesis_sizes():
    cases = {name: case for one in reproduction.EXPERIMENTS for name, case in one.cases(Scale()).items()}
    loaded = {name: loading.load(case.scenario(1)) for name, case in cases.items()}
    sizes = {
        name: (one.spec.network.nodes, one.problem.samples_per_node)
        for name, one in loaded.items()
        if one.kind == "mixture"
    }
    assert sizes["separated"] == sizes["overlapping"] == (100, 1000)
    assert sizes["1-D, small, synchronous"] == sizes["2-D, range 1.5 m"] == (100, 100)
    assert sizes["1-D, large, synchronous"] == (1000, 100)
    assert loaded["case C, dqn"].problem.case == "ieee4200"


def test_a_verdict_needs_the_whole_interval():
    values = np.array([0.9, 1.0, 1.1])  # 1 ± 0.25
    yes, unsure, no = (below(values, limit) for limit in (1.3, 1.2, 0.7))
    checks = ([yes, yes], [yes, unsure], [yes, no], [unsure, no])
    assert [claims.verdict_of(own) for own in checks] == [HOLDS, UNDECIDED, IN_PART, FAILS]


def test_converging_means_staying_below_the_level():
    def trial(gaps):
        costs = dict.fromkeys(("rounds", "iterations", "messages", "bytes", "seconds"), 0)
        names = dict.fromkeys(("algorithm", "label", "problem", "status"), "")
        history = {"round": [0, 10, 20, 30, 40], "gap": gaps}
        return Outcome(
            AlgorithmResult(**costs, **names, metrics={}, estimate={}, history=history), [], [], []
        )

    trials = Trials({}, [trial([None, 0.1, 2, 0.5, 0.1]), trial([3, 3, 3, 3, 3]), trial([0, 0, 0, 0, 0])])
    assert trials.until("gap", 1, "round").tolist() == [30, 40, 0]


@pytest.mark.slow
def test_the_quick_study(consensor, tmp_path):
    done = consensor("study", "thesis", "--quick", "--out", "out", timeout=3000)
    assert (done.returncode, done.stderr) == (0, "")
    assert figure_numbers(json.loads((tmp_path / "out" / "summary.json").read_text())) == FIGURES
    with (tmp_path / "out" / "claims.csv").open(encoding="utf-8") as file:
        assert [row["verdict"] for row in csv.DictReader(file) if row["where"] == "ours"] == [HOLDS] * 2
