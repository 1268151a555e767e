"""A study's report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np
import tomli_w

from node_agent.arrays import Plain
from orchestrator.figures import charts, names, page
from orchestrator.studies.comparison import Row, StudyResult, comparison_grid
from orchestrator.studies.definition import caption, shown

MOST_PANELS = 12
MOST_ROWS = 2000
MOST_REMARKS = 30


def render(result: StudyResult) -> str:
    points = [list(rows) for _, rows in groupby(result.rows, lambda row: caption(row.point))]
    labels = list(dict.fromkeys(row.label for row in result.rows))
    runs = sum(sum(row.statuses.values()) for row in result.rows)
    lead = f"{runs:,} runs" + f" over {', '.join(result.axes)}" * bool(result.axes) + "."
    notes = dict.fromkeys(f"{row.label}: {note}" for row in result.rows for note in row.notes)
    curves = [_curves(result, rows, labels) for rows in points[:MOST_PANELS]]
    more = f"These are the first {MOST_PANELS} of {len(points):,} points; curves.csv has them all."
    description = result.study.get("description", "").rstrip(".")
    parts = [
        _verdict(result, points),
        page.section("Comparison", comparison_grid(result).head(MOST_ROWS).html()),
        page.section("Across the sweep", page.gallery(_sweeps(result, labels))),
        page.section("Round by round", page.gallery(curves), page.note(more) if points[MOST_PANELS:] else ""),
        page.section("Notes", page.bullets(islice(notes, MOST_REMARKS))),
        page.section(
            "To repeat it",
            page.note(f"Save this as a file in {result.folder} and give it to `consensor study`."),
            page.code(tomli_w.dumps(result.study)),
            page.note(", ".join(f"{name} {version}" for name, version in result.versions.items())),
        ),
    ]
    return page.document(result.name, f"{description}. {lead}" if description else lead, parts)


def _verdict(result: StudyResult, points: Sequence[Sequence[Row]]) -> str:
    if failures := result.failures:
        return page.banner(
            f"{names.counted(len(failures), 'check')} failed", "bad", page.bullets(failures[:MOST_REMARKS])
        )
    metric = result.columns[0]
    leaders = Counter(next((row.label for row in rows if row.leads), "") for rows in points)
    lines = [
        f"{label or 'No algorithm'} is clearly best in {names.title(metric)}"
        + f" at {count} of {len(points)} points" * (len(points) > 1)
        for label, count in leaders.most_common()
    ]
    if all(len(rows) == 1 for rows in points):
        lines = [f"{names.counted(len(points), 'point')} measured"]
    bad = Counter(
        (row.label, status)
        for row in result.rows
        for status in Counter(row.statuses).elements()
        if status not in ("converged", "budget")
    )
    lines += [f"{label}: {count:,} runs ended as {status}" for (label, status), count in bad.items()]
    return page.banner(lines[0], "fair" if bad else "good", page.bullets(lines[1:]))


def _sweeps(result: StudyResult, labels: list[str]) -> Iterator[str]:
    """Each figure against the longest axis, with a panel for each combination of the others."""
    if not result.axes:
        return
    across = max(result.axes, key=lambda axis: len(result.study["sweep"][axis]))
    panels: dict[str, list[Row]] = {}
    for row in result.rows:
        panels.setdefault(caption({key: row.point[key] for key in row.point if key != across}), []).append(
            row
        )
    for metric in result.columns:
        for rest, rows in islice(panels.items(), MOST_PANELS):
            title = names.title(metric) + f" at {rest}" * bool(rest)
            yield page.figure(title, _sweep_chart(rows, across, metric, labels))


def _sweep_chart(rows: Sequence[Row], across: str, metric: str, labels: list[str]) -> Plain:
    values = [row.point[across] for row in rows]
    numeric = all(type(value) in (int, float) for value in values)
    if numeric:
        rows = sorted(rows, key=lambda row: row.point[across])
    traces = []
    for at, label in enumerate(labels):
        own = [row for row in rows if row.label == label and metric in row.figures]
        x = [row.point[across] if numeric else charts.text(shown(row.point[across])) for row in own]
        bars = {"array": [row.figures[metric].margin or 0 for row in own], "thickness": 1.2, "width": 3}
        means = [row.figures[metric].mean for row in own]
        mode = "lines+markers" if numeric else "markers"
        traces.append(
            charts.line(label, x, means, charts.colour(at), charts.dash(at), mode=mode, error_y=bars)
        )
    spread = numeric and 0 < 30 * min(values) <= max(values)
    ticks = {"tickvals": values, "ticktext": list(map(shown, values))} if spread else {}
    x_axis = charts.axis(across, spread, **ticks) if numeric else charts.axis(across, type="category")
    means = [row.figures[metric].mean for row in rows if metric in row.figures]
    wide = bool(means) and 0 < 30 * min(means) <= max(means)
    return charts.chart(traces, x_axis, charts.axis(names.title(metric), wide), showlegend=True)


def _curves(result: StudyResult, rows: Sequence[Row], labels: list[str]) -> str:
    traces = []
    for row in rows:
        if row.curve:
            at = labels.index(row.label)
            x, mean, low, high = (np.array(column, float) for column in row.curve.values())
            traces += [charts.band(row.label, x, low, high, charts.colour(at))]
            traces += [charts.line(row.label, x, mean, charts.colour(at), charts.dash(at))]
    metric = result.curve_metric
    y_axis = charts.axis(names.title(metric), names.is_logarithmic(metric))
    chart = charts.chart(traces, charts.axis("round"), y_axis, showlegend=True)
    title = caption(rows[0].point) or names.title(metric)
    return page.figure(title, chart, "Means; a band holds nine trials in ten.") if traces else ""
