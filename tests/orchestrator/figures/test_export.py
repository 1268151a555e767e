"""Figures from a script, with no browser."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import orchestrator
from orchestrator.figures import convergence, names, page, paper
from orchestrator.figures.charts import Axis, Band, Bars, Chart, Line, Points, Spans, Squares
from orchestrator.figures.curves import Curve
from orchestrator.figures.export import Figures
from orchestrator.report import render

ODD = "_cost in $ <b>&</b> $x^{"
SCENARIO = {
    "rounds": 40,
    "network": {"kind": "ring", "nodes": 5},
    "problem": {"kind": "linear"},
    "algorithms": [{"name": "atc-lms", "label": ODD}, {"name": "tree-ls"}],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return orchestrator.run(SCENARIO, out=tmp_path_factory.mktemp("run"))


def words_in(path):
    return [text.strip() for text in ET.parse(path).getroot().itertext()]


def test_a_script_gets_the_figures_of_the_report_and_their_numbers(run):
    figures = run.figures()
    assert len(figures) == render(run).split("</main>")[0].count("<figure")
    line = figures["msd-against-rounds"].axes[0].lines[0]
    assert line.get_ydata() == pytest.approx(run[0].history["msd_db"])
    assert figures.plotly("msd-against-rounds").data[0].y == pytest.approx(run[0].history["msd_db"])
    with pytest.raises(KeyError, match="did you mean 'msd-against-rounds'"):
        figures["msd-against-round"]


def test_an_edit_is_saved_and_users_text_stays_text(run, tmp_path):
    figures = run.figures()
    figures["msd-against-rounds"].axes[0].set_ylabel("edited")
    (path,) = figures.save(tmp_path, only=["msd-against-rounds"])
    assert {"MSD against rounds", "edited", ODD} <= set(words_in(path))


def test_the_command_replaces_its_own_files_and_no_other(run, consensor):
    arguments = "figures", run.out, "--format", "PDF", "--only", "msd-against-bytes"
    path = run.out / "figures" / "msd-against-bytes.pdf"
    assert consensor(*arguments).stdout.strip() == str(path)
    assert path.read_bytes().startswith(b"%PDF")
    run.figures().save(path.parent, "pdf", [path.stem])
    path.write_text("touched up by hand")
    with pytest.raises(orchestrator.InputError, match=re.escape(path.name)):
        run.figures().save(path.parent, "pdf")
    assert path.read_text() == "touched up by hand"


@pytest.mark.parametrize(("format", "only", "cause"), [("doc", [], "--format"), ("svg", ["msd"], "--only")])
def test_a_bad_choice_writes_nothing(run, tmp_path, format, only, cause):
    with pytest.raises(orchestrator.InputError, match=cause):
        run.figures().save(tmp_path / "out", format, only)
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("error")
def test_both_libraries_draw_every_kind_of_series_and_axis(tmp_path):
    days = [1_388_534_400 + 86_400 * day for day in range(3)]
    series = [
        Line("line", days, [101_300, None, 101_323], y_errors=[1, 1, 1]),
        Band("band", days, [101_290] * 3, top=[101_330] * 3),
        Points("points", days, [101_310] * 3, labels=["a", "b", "c"], symbol="ring"),
    ]
    others = [Bars("bars", [1], [2], width=0.5), Spans("", [0], [1], end=[3], colours=["#123456"])]
    squares = Squares("", [0.5, 1.5], [0.5], powers=np.array([[-2, np.nan]]), side=1)
    charts = [
        Chart("Same", series, Axis(dates=True), Axis("Pa")),
        Chart("Same", others, Axis(), Axis(), marks=[(1, "cut")]),
        Chart("?", [squares], powers=(-4, 0)),
    ]
    figures = Figures([page.gallery(charts)])
    dated, *_ = figures.save(tmp_path)
    assert list(figures) == ["same", "same-2", "figure"]
    assert "101,320" in words_in(dated)
    assert any("2014" in text for text in words_in(dated))
    assert [len(figures.plotly(name).data) for name in figures] == [3, 2, 1]


@pytest.mark.parametrize(
    "pattern", ["greenhouse-sensor-{}", "{}-greenhouse-sensor", "greenhouse-{}-soil-moisture"]
)
def test_long_names_are_still_told_apart(pattern):
    ids = [pattern.format(number) for number in range(120)]
    assert len(set(names.shortened(ids))) == len(ids)


def test_notes_are_said_once():
    notes = [("a", "Off by 0.25."), ("a", "Off by 1e-05."), ("a", "Late."), ("b", "Late.")]
    assert names.merged(notes, alike=True) == ["a: Off by 0.25. (And 1 more like it.)", "a and b: Late."]
    assert len(names.merged(notes)) == 3


@pytest.mark.parametrize("least", [1e-2, 2e-13])
def test_rounding_noise_is_drawn_level_at_the_tick_called_exact(least):
    gaps = np.array([1, least, 9e-15, 2e-16, 0])
    track = convergence.Track("tree", 0, Curve(np.arange(5.0), gaps, gaps, gaps), None)
    chart = convergence.chart([track], "reference_gap")
    (foot, word), (lowest, _), *_ = chart.y.ticks
    assert (word, chart.series[-1].y.tolist()) == ("exact", [1, least, foot, foot, foot])
    assert foot < lowest <= least


def test_names_in_a_tight_cluster_do_not_overlap_on_paper():
    x, y = np.r_[np.random.default_rng(0).normal(50, 2, (10, 2)), [(0, 0), (100, 100)]].T
    points = Points("", x, y, size=16, labels=[f"station-{number}" for number in range(12)])
    figure = paper.draw(Chart("Map", [points]))
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts if text.get_text()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12


def test_a_key_in_a_note_is_set_as_code_and_other_text_is_not():
    html = page.render("blocks.html", blocks=[page.Bullets(["Raise `rounds`, not `<b>`."])])
    assert "Raise <code>rounds</code>, not `&lt;b&gt;`." in html
