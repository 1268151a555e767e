"""A sweep's charts: each figure across the sweep, and the first metric round by round."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from orchestrator.figures import charts, convergence, names, page, rounding
from orchestrator.figures.charts import Axis, Chart, Line, Points, Series
from orchestrator.figures.convergence import Track
from orchestrator.figures.curves import Curve
from orchestrator.studies.definition import caption, shown
from orchestrator.studies.intervals import plus_minus
from orchestrator.studies.rows import Row, by_point

MOST_PANELS = 12
#: Values that span this ratio get a logarithmic axis.
WIDE = 30
#: Longer swept values would squash a chart, so its caption lists them.
LONGEST_TICK = 20


def sections(rows: Sequence[Row], columns: Sequence[str], curve_metric: str) -> list[page.Block]:
    points, labels = by_point(rows), list(dict.fromkeys(row.label for row in rows))
    curves = page.gallery(_curves(own, curve_metric, labels) for own in points[:MOST_PANELS])
    more = page.Note(f"These are the first {MOST_PANELS} of {len(points):,} points; curves.csv has them all.")
    return [
        page.section("Across the sweep", page.gallery(_sweeps(rows, columns, labels))),
        page.section("Round by round", curves, more if points[MOST_PANELS:] else None),
    ]


def _sweeps(rows: Sequence[Row], columns: Sequence[str], labels: list[str]) -> Iterator[Chart | None]:
    """Each figure against the longest axis, with a panel for each combination of the others."""
    if not rows[0].point:
        return
    across = max(rows[0].point, key=lambda axis: len({shown(row.point[axis]) for row in rows}))
    panels: dict[str, list[Row]] = {}
    for row in rows:
        others = {key: value for key, value in row.point.items() if key != across}
        panels.setdefault(caption(others), []).append(row)
    for metric in columns:
        for rest, own in islice(panels.items(), MOST_PANELS):
            title = f"{names.heading(metric)} at {rest}" if rest else names.heading(metric)
            yield _sweep(title, [row for row in own if metric in row.figures], across, metric, labels)


def _sweep(title: str, measured: Sequence[Row], across: str, metric: str, labels: list[str]) -> Chart | None:
    """Where an algorithm broke, its figure would stretch the axis and mean nothing, so it is left out."""
    if not (rows := [row for row in measured if row.status.sound]):
        return None
    values = [row.point[across] for row in measured]
    numeric = all(type(value) in (int, float) for value in values)
    places = {shown(value): value if numeric else 0 for value in values}
    places = places if numeric else {name: at for at, name in enumerate(places)}
    x = Axis(across, log=numeric and 0 < WIDE * min(values) <= max(values))
    numbered = not numeric and max(map(len, places)) > LONGEST_TICK
    if x.log or not numeric:
        x.ticks = [(at, f"({at + 1})" if numbered else name) for name, at in places.items()]
    floor = rounding.floor(metric)
    means = np.maximum([row.figures[metric].mean for row in rows], floor)
    unit = "B" if metric.endswith("bytes") else None
    y = Axis(names.title(metric), log=0 < WIDE * means.min() <= means.max(), unit=unit)
    if means.max() <= floor:
        y.ticks = [(floor, "exact")]
    series: list[Series] = []
    for at, label in enumerate(labels):
        own = sorted(
            (row for row in rows if row.label == label), key=lambda row: places[shown(row.point[across])]
        )
        figures = [row.figures[metric] for row in own]
        xs, ys = [places[shown(row.point[across])] for row in own], [max(one.mean, floor) for one in figures]
        # An interval that reaches zero has no place on a logarithmic axis.
        bars = [
            0 if one.mean <= floor or (y.log and (one.low or 0) <= 0) else one.margin or 0 for one in figures
        ]
        hover = [f"{label}: {plus_minus(metric, one)}" for one in figures]
        colour, dash = charts.colour(at), charts.dash(at)
        if own and numeric:
            series.append(Line(label, xs, ys, colour, hover=hover, y_errors=bars, dash=dash, dots=True))
        elif own:
            dodged = np.add(xs, 0.3 * ((at + 0.5) / len(labels) - 0.5))
            series.append(Points(label, dodged, ys, colour, hover=hover, y_errors=bars, size=8))
    notes = [f"Bars are confidence intervals{', where the axis can hold them' if y.log else ''}."]
    if numbered:
        notes.insert(0, "; ".join(f"({at + 1}) {name}" for name, at in places.items()) + ".")
    if means.min() <= floor:
        notes.append("The lowest points are exact to rounding.")
    if len(rows) < len(measured):
        notes.append("An algorithm is left out where it broke.")
    return Chart(title, series, x, y, " ".join(notes))


def _curves(rows: Sequence[Row], metric: str, labels: list[str]) -> Chart | None:
    tracks = [
        Track(
            row.label, labels.index(row.label), Curve(*np.array(list(row.curve.values()), float)), row.status
        )
        for row in rows
        if row.curve
    ]
    if not tracks:
        return None
    chart = convergence.chart(tracks, metric)
    if rows[0].point:
        chart.title += f" at {caption(rows[0].point)}"
    chart.caption = f"Means; a band holds nine trials in ten. {chart.caption}".strip()
    return chart
