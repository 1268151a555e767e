"""The kinds of figure that several experiments share."""

from collections.abc import Mapping

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.figures import charts
from orchestrator.figures.curves import Curve
from orchestrator.studies.runs import Outcome
from orchestrator.studies.thesis.claims import Figure
from orchestrator.studies.thesis.mixtures import Truth


def logarithmic(title: str) -> Plain:
    return charts.axis(title, log=True, dtick=1)


def curves(named: Mapping[str, Curve], x: Plain, y: Plain) -> Plain:
    """Our tree methods are in black throughout, and centralised ones are dotted."""
    traces = []
    for at, (label, one) in enumerate(named.items()):
        colour = charts.INK if label.startswith("tree") else charts.colour(at)
        dash = (
            "dot"
            if label.startswith("central")
            else "dash"
            if label.startswith("tree") and " " in label
            else "solid"
        )
        shown = one.x > 0 if x.get("type") == "log" else np.isfinite(one.x)
        mode = "lines" if shown.sum() > 1 else "markers"
        traces.append(
            charts.band(label, one.x[shown], one.low[shown], one.high[shown], colour) | {"opacity": 0.08}
        )
        traces.append(charts.line(label, one.x[shown], one.mean[shown], colour, dash, mode=mode))
    return charts.chart(traces, x, y)


def readings(title: str, outcome: Outcome) -> Figure:
    assert outcome.result.details
    picture = outcome.result.details.picture
    points, labels = np.array(picture["points"]).round(4), np.array(picture["labels"])
    x, y = points.T
    traces = [
        charts.points(
            f"component {at + 1}", x[labels == at], y[labels == at], {"size": 3.5, "color": charts.colour(at)}
        )
        for at in np.unique(labels).tolist()
    ]
    chart = charts.chart(traces, charts.axis("x"), charts.axis("y", scaleanchor="x"))
    return Figure(title, chart, f"{len(points):,} of the first trial's readings.")


def by_node(series: Mapping[str, Floats], truth: Floats, axis: str) -> Plain:
    """Each series is (nodes, quantities), and `truth` has one value for each quantity."""
    traces = []
    for at, (label, values) in enumerate(series.items()):
        nodes, colour = (
            np.arange(1, len(values) + 1),
            charts.INK if label.startswith("tree") else charts.colour(at),
        )
        for place, own in enumerate(values.T):
            style = {"color": colour, "width": 1.2}
            traces.append(charts.line(label, nodes, own.round(5), colour, line=style, showlegend=not place))
    traces += [
        charts.line("truth", [1, len(nodes)], [value, value], charts.RED, "dot", showlegend=not place)
        for place, value in enumerate(truth.tolist())
    ]
    return charts.chart(traces, charts.axis("node"), charts.axis(axis))


def means_by_node(truth: Truth, outcomes: Mapping[str, Outcome]) -> Plain:
    """Every coordinate of every mean."""
    series = {label: truth.by_node(outcome)[0] for label, outcome in outcomes.items()}
    flat = {label: means.reshape(len(means), -1) for label, means in series.items()}
    return by_node(flat, np.unique(truth.means), "estimated means")
