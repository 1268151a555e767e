"""The charts of a stream, for the report and the live view."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints
from orchestrator.figures import charts, maps, names
from orchestrator.figures.charts import Axis, Chart, Points, Series

ALERT_COLUMNS = ("time", "node", "kind", "column", "score")
_LOOKS: dict[str, tuple[str, charts.Symbol]] = {
    "anomaly": (charts.RED, "ring"),
    "invalid": ("#6a4fc2", "cross"),
    "stuck": (charts.AMBER, "square"),
    "silent": (charts.GREY, "triangle"),
    "suspect": (charts.INK, "plus"),
}
#: Alerts of one kind that are nearer than this share of the chart's width would hide each other.
_RESOLUTION = 1 / 500


class Alerts(NamedTuple):
    times: Floats
    nodes: Sequence[str]
    kinds: Sequence[str]
    columns: Sequence[str]


def estimate(quantity: str, lines: Sequence[Series], alerts: Alerts, dated: bool) -> Chart:
    """The alerts are marked on the first line."""
    times, values = np.array([lines[0].x, lines[0].y], float)
    known = np.isfinite(times + values)
    marks: list[Series] = []
    if known.any():
        heights = np.interp(alerts.times, times[known], values[known])
        marks = _marks(alerts, heights, np.zeros(len(heights), np.int64), float(np.ptp(times[known])))
    x = Axis("" if dated else "time", dates=dated)
    return Chart(f"{quantity} through time", [*lines, *marks], x, Axis(quantity), height=300, wide=True)


def alerts_by_node(alerts: Alerts, beside: Chart) -> Chart | None:
    """A lane for each node that raised any, over the same times as the chart `beside`."""
    if not (counts := Counter(alerts.nodes)):
        return None
    lanes = {node: at for at, (node, _) in enumerate(counts.most_common(maps.MOST_LABELS))}
    rows = np.array([lanes.get(node, len(lanes)) for node in alerts.nodes])
    labels = names.shortened(list(lanes), 24)
    if len(counts) > len(lanes):
        labels.append(names.counted(len(counts) - len(lanes), "other"))
    times = np.concatenate([np.array(beside.series[0].x, float), alerts.times])
    first, last = np.nanmin(times), np.nanmax(times)
    margin = (last - first) / 100 or 1.0
    assert beside.x
    x = msgspec.structs.replace(beside.x, range=(float(first - margin), float(last + margin)))
    marks, height = _marks(alerts, rows.astype(float), rows, last - first), charts.lanes_height(len(labels))
    return Chart("Alerts by node", marks, x, charts.lanes(labels), height=height, wide=True)


def _marks(alerts: Alerts, heights: Floats, lanes: Ints, span: float) -> list[Series]:
    """Of the alerts that would fall on one spot, the first stands for all."""
    marks: list[Series] = []
    spots = np.column_stack([alerts.times // (span * _RESOLUTION or 1.0), lanes])
    kinds = np.array(alerts.kinds)
    for kind, (colour, symbol) in _LOOKS.items():
        if len(rows := (kinds == kind).nonzero()[0]):
            _, firsts, counts = np.unique(spots[rows], axis=0, return_index=True, return_counts=True)
            hover = [_words(alerts, row, count) for row, count in zip(rows[firsts], counts, strict=True)]
            x, y = alerts.times[rows[firsts]], heights[rows[firsts]]
            marks.append(Points(kind, x, y, colour, hover=hover, symbol=symbol, size=8))
    return marks


def _words(alerts: Alerts, row: int, count: int) -> str:
    column = f" in {alerts.columns[row]}" if alerts.columns[row] else ""
    more = f", and {count - 1:,} more" if count > 1 else ""
    return f"node {alerts.nodes[row]}: {alerts.kinds[row]}{column}{more}"
