"""A report's headline and pictures agree with its tables, in a real browser."""

import re

import numpy as np

import orchestrator
from orchestrator.core.observer import Listener
from orchestrator.figures import charts

AVERAGE = {"network": {"kind": "ring", "nodes": 8}, "problem": {"kind": "average"}}
LINEAR = {"rounds": 200, "network": {"nodes": 6}, "problem": {"kind": "linear"}}
STREAM = {
    "network": {"kind": "ring", "nodes": 6},
    "problem": {"kind": "average", "dimension": 1},
    "stream": {"readings": 120, "window": 40, "round": 0.5},
    "faults": {"nodes": [{"ids": ["2"], "spikes": 0.05, "onset": 60}, {"ids": ["4"], "bias": 50}]},
}


def traces(page, title):
    return page.locator("figure", has_text=title).first.locator(".chart").evaluate("chart => chart.data")


def test_a_split_leads_the_verdict_and_pressures_are_written_in_full(open_report, tmp_path):
    rows = [
        f"station-of-the-north-{node},{101_300 + 7 * node + row}" for node in range(8) for row in range(3)
    ]
    (tmp_path / "p.csv").write_text("\n".join(["node,p", *rows]))
    problem = {"kind": "average", "data": tmp_path / "p.csv", "node_column": "node"}
    problem["columns"] = ["p"]
    crash = {"round": 3, "crash": ["station-of-the-north-0", "station-of-the-north-4"]}
    scenario = AVERAGE | {"problem": problem, "faults": {"events": [crash]}, "device": {"profile": "mote"}}
    page = open_report(orchestrator.run(scenario, out=tmp_path / "out").out)
    assert page.inner_text(".verdict.fair .headline").startswith("The network ended split into 2 parts")
    assert "reaches each part's own answer" in page.inner_text(".verdict")
    assert "Collecting the readings would be cheaper" in page.inner_text(".verdict")
    assert re.search(r"Run on \d+ \w+ 20\d\d", page.inner_text(".lead"))
    assert "101,329 ± 14" in page.inner_text("main")
    assert not re.search(r"e\+0|[-−]400", page.inner_text("main"))
    assert [len(one["x"]) for one in traces(page, "Each node's error") if one["name"] == "cut off"] == [3]
    page.set_viewport_size({"width": 390, "height": 800})
    for title, labels in (("Each node's error", ".textpoint"), ("Energy of each node", ".ytick text")):
        assert len(set(page.locator("figure", has_text=title).locator(labels).all_text_contents())) == 8
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")


def test_after_ctrl_c_the_finished_trials_are_counted_and_failures_still_lead(open_report, tmp_path):
    class Impatient(Listener):
        def begin(self, task):
            self.late = task.trial.index == 3

        def update(self, snapshot, seen, score):
            if self.late and snapshot.round == 2:
                raise KeyboardInterrupt

    algorithms = [{"name": "atc-lms"}, {"name": "consensus-lms", "step_size": 1.5}]
    scenario = LINEAR | {"trials": 200, "algorithms": algorithms}
    page = open_report(orchestrator.run(scenario, out=tmp_path, listener=Impatient()).out)
    assert page.inner_text(".headline") == "consensus-lms ended as diverged."
    assert "interrupted. These results cover 3 finished trials of 200" in page.inner_text(".verdict")
    assert f"{orchestrator.run(scenario | {'trials': 3})[0].metrics['msd_db']:.2f}" in page.inner_text(
        "tbody"
    )


def test_a_mixtures_colours_anomalies_and_stations_are_those_of_its_tables(open_report, tmp_path):
    random = np.random.default_rng(1)
    rows = {
        name: random.normal(size=(150, 2)) + 3 * (random.random((150, 1)) < share)
        for name, share in (("north", 0.02), ("south", 0.98), ("east", 0.5))
    }
    rows["south"][6] = 9, -4
    lines = [f"{name},{x},{y}" for name, own in rows.items() for x, y in own]
    (tmp_path / "rows.csv").write_text("\n".join(["node,x,y", *lines]))
    problem = {"kind": "mixture", "components": 2, "data": tmp_path / "rows.csv", "node_column": "node"}
    result = orchestrator.run({"problem": problem | {"columns": ["x", "y"]}}, out=tmp_path / "out")
    page, labels = open_report(result.out), result[0].tables["labels"]
    dots = [trace for trace in traces(page, "y against x") if trace["mode"] == "markers"]
    colours = {round(x, 6): trace["marker"]["color"] for trace in dots[:2] for x in trace["x"]}
    for node, reading, component in zip(labels["node"], labels["reading"], labels["component"], strict=True):
        assert colours[round(rows[node][reading - 1, 0], 6)] == charts.colour(component)
    assert "node south, reading 7" in dots[-1]["hovertext"]
    assert page.locator("h3:text('Anomalies') + .scroll td").all_inner_texts()[:4] == [
        "south",
        "7",
        "9",
        "-4",
    ]
    assert set(page.locator("h3:text('Stations') + .scroll td:first-child").all_inner_texts()) == set(rows)
    assert set(
        page.locator("figure", has_text="node's error").locator(".textpoint").all_text_contents()
    ) == set(rows)


def test_planted_errors_that_were_missed_lead_the_verdict_with_their_areas(open_report, tmp_path):
    problem = {"kind": "grid", "case": "ieee14", "areas": 3, "gross_errors": 3, "gross_error_size": 1}
    result = orchestrator.run({"problem": problem}, out=tmp_path)
    page, planted = open_report(tmp_path), result[0].tables["gross_errors"]
    headline = page.inner_text(".verdict.fair .headline")
    assert headline.startswith("Of 3 planted errors, 3 were missed (area")
    assert set(re.findall(r"\d+", headline.partition("(")[2])) == set(planted["area"])
    assert [one["x"] for one in traces(page, "Residuals") if one["name"] == "missed error"] == [
        planted["row"]
    ]


def test_a_stream_is_drawn_through_time_with_its_alerts_and_its_suspect_is_named(open_report, tmp_path):
    result = orchestrator.run(STREAM, out=tmp_path)
    page, tables = open_report(tmp_path), result[0].tables
    estimate, _, *marks = traces(page, "x1 through time")
    assert "node 4 reads" in page.inner_text(".verdict.fair .headline")
    assert estimate["y"] == tables["timeline"]["x1"]
    assert {x for trace in marks for x in trace["x"]} == set(tables["alerts"]["clock"]) != set()
    lanes = page.locator("figure", has_text="Alerts by node").locator(".ytick text").all_text_contents()
    assert set(lanes) == set(tables["alerts"]["node"])


def test_a_study_puts_what_broke_first_and_shows_its_winner(open_report, tmp_path):
    algorithms = [{"name": "consensus-lms", "step_size": 1.5}, {"name": "atc-lms"}, {"name": "tree-ls"}]
    study = LINEAR | {"algorithms": algorithms, "compare": {"metrics": ["reference_gap", "bytes"]}}
    page = open_report(orchestrator.study(study, trials=3, workers=1, out=tmp_path).out)
    assert page.inner_text(".headline") == "consensus-lms diverged in 3 of 3 runs."
    assert "tree-ls is clearly best in gap to centralised." in page.inner_text(".verdict")
    assert page.locator(".ytick text").first.text_content() == "exact"
    assert len({y for trace in traces(page, "against rounds") for y in trace["y"] if y < 1e-14}) <= 1


def test_a_plug_in_that_raises_gets_a_report_beside_the_others(tmp_path):
    (tmp_path / "bad.py").write_text(
        "from node_agent.algorithms.average.consensus import Consensus\n"
        "class Bad(Consensus, frozen=True):\n    name = 'bad'\n    def init(self, *_): raise OSError('no')\n"
    )
    algorithms = [{"name": "bad", "file": tmp_path / "bad.py"}, {"name": "tree-average"}]
    result = orchestrator.run(AVERAGE | {"algorithms": algorithms}, out=tmp_path / "out")
    assert '"headline">bad failed.' in (result.out / "report.html").read_text(encoding="utf-8")
