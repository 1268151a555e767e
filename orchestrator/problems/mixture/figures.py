"""The fitted mixture over the readings, beside the centralised fit and the truth."""

from itertools import combinations, islice

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, page
from orchestrator.figures.choosing import Shown, estimates

_OPEN_PANELS, _MOST_COLUMNS = 4, 8
_GUIDES = (("reference", "centralised", charts.INK, "dash"), ("truth", "truth", charts.GREY, "dot"))


def section(run: RunResult) -> str:
    shown = [one for one in estimates(run) if one.picture]
    if not shown:
        return ""
    dimension, own_weights = len(shown[0].picture["columns"]), run.scenario["problem"]["mixing"] == "local"
    if dimension == 1:
        figures = [_densities(shown, own_weights), _node_means(shown)]
    else:
        more_pairs = islice(combinations(range(min(dimension, 3)), 2), 1, None)
        figures = [_plane(one, (0, 1)) for one in shown]
        figures[1:1] = [_plane(shown[0], pair) for pair in more_pairs]
    return page.section(
        "The fitted mixture",
        page.note("Ellipses lie two standard deviations out. Crosses are the nodes' own means.")
        * (dimension > 1),
        page.album(figures, _OPEN_PANELS),
        page.tag("h3", f"{shown[0].result.label}, as the first live node holds it"),
        _components(shown[0].picture),
    )


def _components(picture: Plain) -> str:
    fit, columns = picture["fit"], picture["columns"][:_MOST_COLUMNS]
    spreads = np.sqrt(np.diagonal(fit["covariances"], axis1=1, axis2=2))
    rows = [
        [str(at), f"{weight:.3f}", *(f"{mean[c]:.5g} ± {spread[c]:.3g}" for c in range(len(columns)))]
        for at, (weight, mean, spread) in enumerate(zip(fit["weights"], fit["means"], spreads, strict=True))
    ]
    return page.table(["component", "weight", *(f"{name}: mean ± s.d." for name in columns)], rows)


def _densities(shown: list[Shown], own_weights: bool) -> str:
    picture = shown[0].picture
    edges, heights = (np.array(picture["histogram"][key]) for key in ("edges", "density"))
    centres, x = (edges[1:] + edges[:-1]) / 2, np.linspace(edges[0], edges[-1], 300)

    def density(fit: Plain) -> Floats:
        weights, bells = np.array(fit["weights"]), _bells(fit, centres)
        for _ in range(50 * own_weights):  # EM on the weights alone
            shares = weights * bells / np.maximum(bells @ weights, 1e-300)[:, None]
            weights = heights @ shares / heights.sum()
        return _bells(fit, x) @ weights

    bars = {"type": "bar", "name": "readings", "x": centres, "y": heights, "marker": {"color": "#dde3ea"}}
    fits = [charts.line(one.result.label, x, density(one.picture["fit"]), one.colour) for one in shown]
    guides = [
        charts.line(name, x, density(picture[key]), *style) for key, name, *style in _GUIDES if picture[key]
    ]
    axes = charts.axis(picture["columns"][0]), charts.axis("density", range=[0, 1.25 * heights.max()])
    caption = "Each node has its own weights, so these curves weigh the components by all the readings."
    chart = charts.chart([bars, *fits, *guides], *axes, bargap=0.05)
    return page.figure("Density", chart, caption * own_weights)


def _bells(fit: Plain, x: Floats) -> Floats:
    """(points, components): each component's density."""
    means, variances = np.ravel(fit["means"]), np.ravel(fit["covariances"])
    return np.exp(-((x[:, None] - means) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)


def _node_means(shown: list[Shown]) -> str:
    traces = []
    for lane, one in enumerate(shown):
        means = np.array(one.picture["node_means"])[..., 0]
        offsets = np.linspace(-0.25, 0.25, len(means)) if len(means) > 1 else np.zeros(1)
        marker = {"color": one.colour, "size": 6, "opacity": 0.7}
        places = lane + offsets.repeat(means.shape[1])
        traces.append(charts.points(one.result.label, means.ravel(), places, marker, hoverinfo="x+name"))
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    guides = [
        upright | {"x0": mean, "x1": mean, "line": {"color": charts.INK, "width": 1, "dash": "dash"}}
        for (mean,) in shown[0].picture["reference"]["means"]
    ]
    y = charts.named_axis("", [one.result.label for one in shown]) | {"range": [len(shown) - 0.5, -0.5]}
    x = charts.axis(shown[0].picture["columns"][0])
    chart = charts.chart(traces, x, y, showlegend=False, shapes=guides)
    return page.figure(
        "The nodes' means", chart, "A dot for each node and component. Dashes are centralised."
    )


def _plane(one: Shown, pair: tuple[int, ...]) -> str:
    picture, columns = one.picture, list(pair)
    points, labels = np.array(picture["points"])[:, columns], np.array(picture["labels"])
    traces = []
    for at, ellipse in enumerate(_ellipses(picture["fit"], columns)):
        name, colour = f"component {at}", charts.colour(at)
        marker = {"color": colour, "size": 4, "opacity": 0.35}
        traces.append(
            charts.points(name, *charts.xy(points[labels == at]), marker, hoverinfo="skip", showlegend=False)
        )
        traces.append(
            charts.line(
                name, *charts.xy(ellipse), colour, line={"color": colour, "width": 3}, showlegend=False
            )
        )
    for key, name, colour, dash in _GUIDES:
        if picture[key]:
            traces.append(
                charts.line(name, *charts.xy(np.concatenate(_ellipses(picture[key], columns))), colour, dash)
            )
    means = np.array(picture["node_means"])[..., columns].reshape(-1, 2)
    cross = {"symbol": "cross-thin-open", "color": charts.INK, "size": 8}
    traces.append(charts.points("nodes' means", *charts.xy(means), cross))
    x, y = (picture["columns"][column] for column in columns)
    title = f"{one.result.label}: {y} against {x}"
    return page.figure(title, charts.chart(traces, charts.axis(x), charts.axis(y), 400))


def _ellipses(fit: Plain, columns: list[int]) -> list[Floats]:
    """Each ends in a gap, so that they can be joined into one trace."""
    angles = np.append(np.linspace(0, 2 * np.pi, 61), np.nan)
    circle = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    variances, axes = np.linalg.eigh(np.array(fit["covariances"])[:, columns][:, :, columns])
    return [
        mean + (circle * np.sqrt(variance.clip(0))) @ axis.T
        for mean, variance, axis in zip(np.array(fit["means"])[:, columns], variances, axes, strict=True)
    ]
