"""Reports, in a real browser."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import orchestrator
from orchestrator.report import render

HOSTILE = '</script><img src="http://rebound.test/x" onerror="alert(1)"><b>&amp;%{x}'


@pytest.fixture
def show(open_report, tmp_path):
    def run(scenario):
        result = orchestrator.run(scenario, out=tmp_path / "out")
        return result, open_report(result.out)

    return run


def chart(page, title):
    return page.locator("figure", has=page.locator(f"h3:text-is({json.dumps(title)})")).first


def lines(page, title):
    """What Plotly holds for each trace that the legend names."""
    traces = chart(page, title).locator(".chart").evaluate("chart => chart.data")
    return {trace["name"]: trace for trace in traces if "name" in trace and trace.get("showlegend", True)}


def test_a_linear_run_with_trials_theory_energy_and_faults(show):
    result, page = show(
        {
            "rounds": 120,
            "trials": 3,
            "network": {"kind": "ring", "nodes": 8},
            "problem": {"kind": "linear"},
            "device": {"profile": "mote"},
            "faults": {"link_loss": 0.1},
            "algorithms": [
                {"name": "atc-lms"},
                {"name": "central-ls"},
                {"name": "cta-lms", "label": "wild", "step_size": 3.0},
            ],
        }
    )
    atc, drawn = result["atc-lms"], lines(page, "MSD against rounds")
    assert page.inner_text(".headline") == "wild ended as diverged."
    assert "wild: status is diverged" in page.inner_text(".verdict")
    assert drawn["atc-lms"]["y"][-1] == pytest.approx(atc.metrics["msd_db"])
    traces = chart(page, "MSD against rounds").locator(".chart").evaluate("chart => chart.data")
    dotted = {one["name"]: one["y"] for one in traces if one.get("line", {}).get("dash") == "dot"}
    assert (dotted["atc-lms"], "theory" in drawn) == ([atc.metrics["msd_theory_db"]] * 2, True)
    assert drawn["central-ls"]["y"] == [result["central-ls"].metrics["msd_db"]] * 2
    assert lines(page, "MSD against bytes")["atc-lms"]["x"][-1] == pytest.approx(atc.bytes)
    assert lines(page, "MSD against energy")["atc-lms"]["x"][-1] == pytest.approx(atc.joules)
    assert lines(page, "Energy of each node")["atc-lms"]["x"] == atc.details.nodes["joules"]
    figure = chart(page, "MSD against rounds")
    assert figure.locator(".js-fill").count() == 2
    assert figure.locator(".chart").evaluate("chart => chart.layout.yaxis.range[1]") < 60
    figure.get_by_role("button", name="log x").click()
    figure.get_by_role("button", name="linear x").wait_for()
    assert figure.locator(".chart").evaluate("chart => chart.layout.xaxis.type") == "log"


def test_a_mixture_whose_names_are_hostile_shows_them_as_text_and_saves_svg(show, tmp_path):
    random, quoted = np.random.default_rng(0), '"' + HOSTILE.replace('"', '""') + '"'
    rows = [
        f"{node},{x + 6 * (row % 2)},{y}"
        for node in (quoted, "b", "c")
        for row, (x, y) in enumerate(random.normal(size=(40, 2)))
    ]
    (tmp_path / "rows.csv").write_text("\n".join([f"node,{quoted},y", *rows]))
    problem = {"data": tmp_path / "rows.csv", "node_column": "node", "columns": [HOSTILE, "y"]}
    _, page = show(
        {
            "description": HOSTILE,
            "problem": {"kind": "mixture", "components": 2, **problem},
            "faults": {"events": [{"round": 5, "sleep": [HOSTILE], "rounds": 3}]},
            "algorithms": [{"name": "tree-em", "label": HOSTILE}],
        }
    )
    assert page.inner_text(".headline").startswith(f"{HOSTILE} reaches the centralised answer")
    assert page.locator("main img, main a, main b").count() == 0
    assert chart(page, f"{HOSTILE}: y against {HOSTILE}").locator(".xtitle").text_content() == HOSTILE
    with page.expect_download() as download:
        chart(page, "Gap to centralised against rounds").get_by_role("button", name="SVG").click()
    assert download.value.suggested_filename == "gap-to-centralised-against-rounds.svg"
    drawing = ET.parse(download.value.path()).getroot()
    assert {HOSTILE, "Gap to centralised against rounds"} <= set(drawing.itertext())
    assert not [element for element in drawing.iter() if element.tag.endswith(("script", "img", "image"))]


def test_a_grid_shows_its_buses_and_the_rejected_rows(show):
    result, page = show(
        {
            "problem": {"kind": "grid", "case": "ieee14", "areas": 3, "gross_errors": 1},
            "algorithms": [{"name": "tree-wls"}, {"name": "central-wls"}],
        }
    )
    estimate, profile = result[0].estimate, lines(page, "Voltage magnitude")["estimate"]
    assert lines(page, "Residuals")["rejected"]["x"] == estimate["rejected"] == estimate["gross_errors"]
    assert profile["y"] == pytest.approx(estimate["vm"])
    assert profile["error_y"]["array"] == [2 * error for error in result[0].tables["buses"]["vm_error"]]
    assert chart(page, "The grid by area").locator(".textpoint").count() == 14
    folded = page.locator("details", has=page.locator("summary:text-is('central-wls')"))
    assert folded.locator(".plot-container").count() == 0
    folded.locator("summary").first.click()
    folded.locator(".plot-container").nth(2).wait_for()


@pytest.mark.slow
def test_ten_thousand_nodes_make_a_small_page(show):
    result, page = show(
        {
            "rounds": 10,
            "network": {"kind": "lattice", "nodes": 10_000},
            "problem": {"kind": "average"},
            "faults": {"events": [{"round": 3, "crash": ["5", "6"]}]},
            "algorithms": [{"name": "consensus"}],
        }
    )
    errors = np.array(result[0].details.nodes["error"], float)
    drawn = lines(page, "Each node's error under consensus")
    assert drawn["worst"]["hovertext"][0].startswith(f"node {np.nanargmax(errors)}:")
    assert drawn["dead"]["hovertext"] == ["node 5: dead", "node 6: dead"]
    assert "nodes 5 and 6 down" in chart(page, "Timeline").inner_text()
    assert page.locator("main *").count() < 3000
    assert len(render(result).split("</main>")[0]) < 200_000


def test_a_notebook_gets_a_table_and_charts(visit, tmp_path):
    result = orchestrator.run(
        {
            "network": {"nodes": 4},
            "problem": {"kind": "mixture", "components": 2, "means": [[0], [6]], "covariances": [[[1]]] * 2},
        }
    )
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{result._repr_html_()}', encoding="utf-8")
    page = visit((tmp_path / "cell.html").as_uri())
    assert page.locator("tbody td").all_inner_texts()[:2] == ["tree-em", "converged"]
    frame = page.frame_locator("iframe")
    frame.locator("body[data-drawn]").wait_for()
    assert "readings" in frame.locator("figure", has_text="Density").inner_text()
    assert page.evaluate("typeof Plotly") == "undefined"


@pytest.mark.slow
def test_a_study_report_draws_and_keeps_labels_as_text(visit, tmp_path):
    algorithms = [{"name": "consensus", "label": HOSTILE}, {"name": "tree-average"}]
    scenario = {
        "rounds": 50,
        "network": {"nodes": 5},
        "problem": {"kind": "average"},
        "algorithms": algorithms,
    }
    orchestrator.study(scenario, sweep={"faults.link_loss": [0, 0.2]}, trials=2, workers=1, out=tmp_path)
    page = visit((tmp_path / "report.html").as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert HOSTILE in page.locator(".legendtext").all_text_contents()
    assert page.locator("main img").count() == 0
