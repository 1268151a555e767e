"""The kinds of figure that several experiments share."""

from collections.abc import Mapping

import numpy as np

from node_agent.arrays import Floats
from orchestrator.figures import charts, rounding
from orchestrator.figures.charts import Axis, Band, Chart, Line, Points, Series
from orchestrator.figures.curves import Curve
from orchestrator.studies.runs import Outcome
from orchestrator.studies.thesis.mixtures import TrueMixture


def colour(label: str, place: int) -> str:
    """Our tree methods are in black throughout."""
    return charts.INK if label.startswith("tree") else charts.colour(place)


def curves(title: str, named: Mapping[str, Curve], x: Axis, y: Axis, caption: str = "") -> Chart:
    """Centralised methods are dotted, and the variants of a tree method dashed."""
    series: list[Series] = []
    for at, (label, one) in enumerate(named.items()):
        dash: charts.Dash = "dash" if label.startswith("tree") and " " in label else "solid"
        shown = one.x > 0 if x.log else np.isfinite(one.x)
        floor = rounding.EXACT if y.log else -np.inf
        mean, low, high = (np.maximum(own[shown], floor) for own in (one.mean, one.low, one.high))
        line = Line(label, one.x[shown], mean, colour(label, at), dots=bool(shown.sum() == 1))
        line.dash = "dot" if label.startswith("central") else dash
        series += [Band(label, line.x, low, line.colour, opacity=0.08, top=high), line]
    return Chart(title, series, x, y, caption)


def readings(title: str, outcome: Outcome) -> Chart:
    assert outcome.result.details
    picture = outcome.result.details.picture
    (x, y), labels = np.array(picture["points"]).round(4).T, np.array(picture["labels"])
    series: list[Series] = [
        Points(f"component {at + 1}", x[labels == at], y[labels == at], charts.colour(at), size=3.5)
        for at in np.unique(labels).tolist()
    ]
    return Chart(
        title, series, Axis("x"), Axis("y"), f"{len(x):,} of the first trial's readings.", same_scale=True
    )


def by_node(title: str, values: Mapping[str, Floats], truth: Floats, axis: str, caption: str = "") -> Chart:
    """Each of `values` is (nodes, quantities), and `truth` has one value for each quantity."""
    nodes = 1 + np.arange(len(next(iter(values.values()))))
    series: list[Series] = [
        Line(label, nodes[: len(own)], own.round(5), colour(label, at), not place, width=1.2)
        for at, (label, table) in enumerate(values.items())
        for place, own in enumerate(table.T)
    ]
    series += [
        Line("truth", nodes[[0, -1]], [value, value], charts.RED, not place, dash="dot")
        for place, value in enumerate(truth.tolist())
    ]
    return Chart(title, series, Axis("node"), Axis(axis), caption)


def means_by_node(
    title: str, truth: TrueMixture, outcomes: Mapping[str, Outcome], caption: str = ""
) -> Chart:
    """Every coordinate of every mean."""
    means = {label: truth.by_node(outcome)[0] for label, outcome in outcomes.items()}
    flat = {label: own.reshape(len(own), -1) for label, own in means.items()}
    return by_node(title, flat, np.unique(truth.means), "estimated means", caption)
