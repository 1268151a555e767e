"""The fitted mixture over the readings, its anomalies, and how each station's readings fit it."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths.model import ANOMALY_LEVEL
from node_agent.arrays import Floats
from orchestrator.common.formatting import number
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.charts import Axis, Bars, Chart, Line, Points, Series
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.tables import Cell, TextTable, listing

_OPEN_PANELS, _MOST_COLUMNS, _MOST_ANOMALIES, _OPEN_STATIONS = 4, 8, 10, 24


class Fit(msgspec.Struct):
    weights: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]]


class Histogram(msgspec.Struct):
    edges: list[float]
    density: list[float]


class MixturePicture(msgspec.Struct):
    """What `MixtureScorer` leaves. Results of format 1 may lack those with defaults."""

    columns: list[str]
    fit: Fit
    reference: Fit
    truth: Fit | None
    node_means: list[list[list[float]]]
    histogram: Histogram
    points: list[list[float]]
    labels: list[int]
    anomalous: list[bool] = []
    point_nodes: list[str] = []
    point_readings: list[int] = []
    far: list[bool] = []
    far_count: int = 0

    def axis(self, column: int) -> Axis:
        """It leaves out far readings, which would shrink the rest to a speck."""
        if not any(self.far):
            return Axis(self.columns[column])
        near = np.array(self.points)[np.logical_not(self.far), column]
        margin = 0.1 * np.ptp(near) or 1.0
        return Axis(self.columns[column], range=(near.min() - margin, near.max() + margin))

    def guides(self) -> Iterator[tuple[str, Fit, str, charts.Dash]]:
        yield "centralised", self.reference, charts.INK, "dash"
        if self.truth:
            yield "truth", self.truth, charts.GREY, "dot"


Drawn = tuple[Shown, MixturePicture]


def section(run: RunResult) -> page.Block:
    shown = [
        (one, msgspec.convert(one.picture, MixturePicture))
        for one in estimates(run)
        if "points" in one.picture
    ]
    if not shown:
        return None
    (first, picture), dimension = shown[0], len(shown[0][1].columns)
    if dimension == 1:
        drawn, note = [_densities(shown), _node_means(shown)], None
    else:
        more_pairs = islice(combinations(range(min(dimension, 3)), 2), 1, None)
        drawn = [_plane(one, (0, 1)) for one in shown]
        drawn[1:1] = [_plane(shown[0], pair) for pair in more_pairs]
        note = page.Note(
            "Each reading has the colour of the component that its node gives it. Ellipses lie two standard "
            "deviations out, and crosses are the nodes' own means."
        )
    return page.section(
        "The fitted mixture",
        note,
        page.Note(f"The charts leave out {_far(picture.far_count)}.") if picture.far_count else None,
        *page.album(drawn, _OPEN_PANELS),
        page.Heading(f"The components, as {first.result.label} fits them"),
        page.Note("The network is split, so this is one part's fit.") if first.result.parts > 1 else None,
        _components(picture),
        *_stations(first.result),
        *_anomalies(first.result),
    )


def findings(run: RunResult) -> list[page.Finding]:
    lesser = [
        page.Finding(
            f"{one.result.label} fits {shortfall:.2g} a row worse in log-likelihood than a centre does.",
            "fair",
        )
        for one in estimates(run)
        if (shortfall := one.picture.get("shortfall"))
    ]
    return [*lesser, *_anomaly_findings(run)]


def _far(count: int) -> str:
    return f"{names.counted(count, 'reading')} far outside the rest"


def _anomaly_findings(run: RunResult) -> list[page.Finding]:
    """Each component leaves a share of sound readings outside, so some anomalies are to be expected."""
    first = next((one for one in estimates(run) if "points" in one.picture), None)
    if not (first and (counts := Counter(first.result.tables.get("anomalies", {}).get("node", [])))):
        return []
    (node, most), total = counts.most_common(1)[0], names.counted(counts.total(), "anomaly", "anomalies")
    stations = first.result.tables["stations"]
    shares = np.array([column for name, column in stations.items() if name.startswith("share_")], float)
    chances = np.nansum(np.minimum(shares, ANOMALY_LEVEL), axis=0) * stations["rows"]
    expected = np.append(chances, chances.sum())  # Poisson counts, for each node and in all
    is_usual = ([*stations["anomalies"], counts.total()] <= expected + 3 * np.sqrt(expected) + 1).all()
    where = f"node {node} has the most, {most:,}" if len(counts) > 1 else f"all at node {node}"
    far = first.picture.get("far_count")
    usual = "" if far else ", no more than chance gives"
    against = usual if is_usual else f", where chance gives about {chances.sum():,.0f}"
    extreme = f" There {'is' if far == 1 else 'are'} {_far(far)}." if far else ""
    return [page.Finding(f"The readings hold {total}{against}; {where}.{extreme}")]


def _components(picture: MixturePicture) -> TextTable:
    fit, columns = picture.fit, picture.columns[:_MOST_COLUMNS]
    spreads = np.sqrt(np.diagonal(fit.covariances, axis1=1, axis2=2))
    rows: list[list[str | Cell]] = [
        [
            Cell(str(at), swatch=charts.colour(at) if len(columns) > 1 else ""),
            f"{weight:.3f}",
            *(f"{number(mean[c], 5)} ± {number(spread[c])}" for c in range(len(columns))),
        ]
        for at, (weight, mean, spread) in enumerate(zip(fit.weights, fit.means, spreads, strict=True))
    ]
    return TextTable(["component", "weight", *(f"{name}: mean ± s.d." for name in columns)], rows)


def _stations(result: AlgorithmResult) -> list[page.Block]:
    if not (table := result.tables.get("stations")):
        return []
    shares = {
        name: [None if share is None else f"{share:.1%}" for share in table[name]]
        for name in table
        if name.startswith("share_")
    }
    headings = {name: names.title(name) for name in ("node", "rows", "anomalies", "log_likelihood")}
    headings |= {name: name.replace("share_", "in component ") for name in shares}
    counts = {name: [f"{count:,}" for count in table[name]] for name in ("rows", "anomalies")}
    shown, count = listing(table | shares | counts, headings, most=500), len(table["node"])
    return [
        page.Heading("Stations"),
        shown if count <= _OPEN_STATIONS else page.Folded(names.counted(count, "station"), [shown]),
    ]


def _anomalies(result: AlgorithmResult) -> list[page.Block]:
    table = result.tables.get("anomalies", {})
    if not table.get("node"):
        return []
    order = np.argsort(np.nan_to_num(np.array(table["log_density"], float), nan=-np.inf))
    values = [name for name in table if name.startswith("value_")][:_MOST_COLUMNS]
    headings = {name: name.removeprefix("value_") for name in ("node", "reading", *values)}
    headings |= {"component": "nearest component", "log_density": "log-density"}
    ranked = {name: [table[name][row] for row in order] for name in headings}
    return [
        page.Heading("Anomalies, the least likely first"),
        listing(ranked, headings, most=_MOST_ANOMALIES),
    ]


def _anomaly_marks(picture: MixturePicture, x: Floats, y: Floats) -> list[Series]:
    if not len(rows := np.flatnonzero(picture.anomalous)):
        return []
    hover = [f"node {picture.point_nodes[row]}, reading {picture.point_readings[row]:,}" for row in rows]
    return [Points("anomaly", x[rows], y[rows], charts.RED, hover=hover, symbol="ring", size=9)]


def _densities(shown: list[Drawn]) -> Chart:
    picture = shown[0][1]
    edges, heights = np.array(picture.histogram.edges), np.array(picture.histogram.density)
    x, points = np.linspace(edges[0], edges[-1], 300), np.ravel(picture.points)

    def density(fit: Fit) -> Floats:
        means, variances = np.ravel(fit.means), np.ravel(fit.covariances)
        bells = np.exp(-((x[:, None] - means) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
        return bells @ fit.weights

    series: list[Series] = [
        Bars("readings", (edges[1:] + edges[:-1]) / 2, heights, "#dde3ea", width=0.95 * (edges[1] - edges[0]))
    ]
    series += [Line(one.result.label, x, density(own.fit), one.colour) for one, own in shown]
    series += [
        Line(name, x, density(fit), colour, dash=dash, width=1.4)
        for name, fit, colour, dash in picture.guides()
    ]
    series += _anomaly_marks(picture, points, np.full(len(points), 0.03 * heights.max()))
    return Chart("Density", series, picture.axis(0), Axis("density", range=(0, 1.25 * heights.max())))


def _node_means(shown: list[Drawn]) -> Chart:
    series: list[Series] = []
    for lane, (one, picture) in enumerate(shown):
        means = np.array(picture.node_means)[..., 0]
        offsets = np.linspace(-0.25, 0.25, len(means)) if len(means) > 1 else np.zeros(1)
        places = lane + offsets.repeat(means.shape[1])
        series.append(Points(one.result.label, means.ravel(), places, one.colour, legend=False, opacity=0.7))
    picture, lanes = shown[0][1], charts.lanes([one.result.label for one, _ in shown])
    caption = "A dot for each node and component. The upright lines are the centralised means."
    marks = [(mean, "") for (mean,) in picture.reference.means]
    return Chart("The nodes' means", series, Axis(picture.columns[0]), lanes, caption, marks=marks)


def _plane(drawn: Drawn, pair: tuple[int, ...]) -> Chart:
    (one, picture), columns = drawn, list(pair)
    (x, y), labels = np.array(picture.points)[:, columns].T, np.array(picture.labels)
    series: list[Series] = []
    for at, ellipse in enumerate(_ellipses(picture.fit, columns)):
        name, colour = f"component {at}", charts.colour(at)
        series.append(Points(name, x[labels == at], y[labels == at], colour, False, opacity=0.35, size=4))
        series.append(Line(name, ellipse[:, 0], ellipse[:, 1], colour, False, width=3))
    for name, fit, colour, dash in picture.guides():
        outlines = np.concatenate(_ellipses(fit, columns))
        series.append(Line(name, outlines[:, 0], outlines[:, 1], colour, dash=dash, width=1.4))
    means = np.array(picture.node_means)[..., columns].reshape(-1, 2)
    series += [
        Points("nodes' means", means[:, 0], means[:, 1], symbol="plus", size=8),
        *_anomaly_marks(picture, x, y),
    ]
    across, up = map(picture.axis, columns)
    return Chart(f"{one.result.label}: {up.title} against {across.title}", series, across, up, height=400)


def _ellipses(fit: Fit, columns: list[int]) -> list[Floats]:
    """Each ends in a gap, so that they can be joined into one line."""
    angles = np.append(np.linspace(0, 2 * np.pi, 61), np.nan)
    circle = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    variances, axes = np.linalg.eigh(np.array(fit.covariances)[:, columns][:, :, columns])
    return [
        mean + (circle * np.sqrt(variance.clip(0))) @ axis.T
        for mean, variance, axis in zip(np.array(fit.means)[:, columns], variances, axes, strict=True)
    ]
