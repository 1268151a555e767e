"""Each kind of report at a phone's width, in a real browser."""

import networkx
import pytest

import consensor
from tests.orchestrator.report.test_verdicts import STREAM

pytestmark = pytest.mark.slow

NAMES = [f"greenhouse-{side}-sensor-{at}" for side in ("north", "south") for at in range(20)]


class Squares(consensor.SumOfCosts, frozen=True, kw_only=True):
    name = "squares"

    dimension: int = 1

    def generate(self, nodes, random):
        return random.normal(size=(nodes, 5, 1))

    def loss(self, x, data):
        return ((x - data["rows"]) ** 2).sum()

    def gradient(self, x, data):
        return 2 * (x - data["rows"]).sum(axis=0)


SCENARIOS = {
    **{kind: {"problem": {"kind": kind}} for kind in ("average", "mixture", "logistic")},
    "linear": {"problem": {"kind": "linear", "samples_per_node": 20}, "device": {"profile": "mote"}},
    "grid": {"problem": {"kind": "grid", "areas": 4, "gross_errors": 1}},
    "custom": {"problem": Squares()},
    "stream": STREAM,
}


@pytest.mark.parametrize("kind", SCENARIOS)
def test_a_report_fits(kind, on_a_phone, open_report, tmp_path):
    run = consensor.run({"network": {"kind": "ring", "nodes": 4}} | SCENARIOS[kind], out=tmp_path)
    open_report(tmp_path)
    assert run.passed and set(on_a_phone()) >= set(run.network.ids)


def test_a_study_fits(on_a_phone, open_report, tmp_path):
    sweep = {"faults.link_loss": [0, 0.3]}
    consensor.study(SCENARIOS["average"], sweep=sweep, trials=2, workers=1, out=tmp_path)
    assert "2 points measured" in open_report(tmp_path).inner_text(".headline")
    on_a_phone()


def test_names_that_have_no_room_appear_on_zooming(on_a_phone, open_report, tmp_path):
    graph = networkx.path_graph(NAMES)
    networkx.set_node_attributes(graph, {name: (at % 10, at // 10) for at, name in enumerate(NAMES)}, "pos")
    consensor.run(SCENARIOS["average"], network=graph, out=tmp_path)
    figure = open_report(tmp_path).locator("figure.crowded")
    before = set(on_a_phone())
    assert 10 < len(before) < len(NAMES)
    ranges = {"xaxis.range": [3.5, 5.5], "yaxis.range": [0.5, 2.5]}
    figure.locator(".chart").evaluate("async (chart, to) => void (await Plotly.relayout(chart, to))", ranges)
    assert {"…north…14", "…north…15", "…south…4", "…south…5"} <= set(on_a_phone())
    assert figure.count() == 0
