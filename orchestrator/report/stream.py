"""A stream's estimate through time and its alerts, and the nodes whose readings do not fit the others'."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from orchestrator.common.formatting import number
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page, through_time
from orchestrator.figures.charts import Line, Series
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.page import Finding
from orchestrator.figures.tables import listing
from orchestrator.figures.through_time import Alerts

_OPEN_CHARTS, _MOST_QUANTITIES, _MOST_SUSPECTS = 4, 24, 5
_MUCH_LEFT_OUT = 0.05
_ALERTS = {
    "anomaly": ("anomaly", "anomalies"),
    "invalid": ("invalid reading", "invalid readings"),
    "stuck": ("stuck sensor", "stuck sensors"),
    "silent": ("silence", "silences"),
    "suspect": ("suspect", "suspects"),
}


class Stream(msgspec.Struct):
    """What a stream's scorer leaves in the picture."""

    quantities: list[str]
    dated: bool
    tolerance: float
    left_out: float = 0.0  # the share of all readings


def section(run: RunResult) -> page.Block:
    if not (shown := _streamed(run)):
        return None
    stream, first = msgspec.convert(shown[0].picture["stream"], Stream), shown[0].result
    table = first.tables.get("alerts", {})
    alerts = Alerts(
        np.array(table.get("clock", []), float), *(table.get(name, []) for name in ("node", "kind", "column"))
    )
    drawn = [
        through_time.estimate(name, _lines(shown, name), alerts, stream.dated)
        for name in stream.quantities[:_MOST_QUANTITIES]
    ]
    drawn[1:1] = filter(None, [through_time.alerts_by_node(alerts, drawn[0])])
    listed = listing(table, {name: name for name in through_time.ALERT_COLUMNS}, 4)
    folded = page.Folded(f"{first.label}: {names.counted(len(alerts.times), 'alert')}", [listed])
    return page.section("Through time", *page.album(drawn, _OPEN_CHARTS), folded if listed.rows else None)


def findings(run: RunResult) -> Iterator[Finding]:
    if not (shown := _streamed(run)):
        return
    one, stream = shown[0].result, msgspec.convert(shown[0].picture["stream"], Stream)
    if stream.left_out > _MUCH_LEFT_OUT:
        yield Finding(
            f"Screening left out {stream.left_out:.0%} of the readings, which no figure here counts. If the "
            "table of alerts shows that they are sound, set stream.screen = false.",
            "fair",
        )
    if (gap := one.metrics.get("tracking_gap")) is not None:
        words = f"{one.label} follows the window to {number(gap, 2)} standard deviations, 95% of the time"
        if gap <= stream.tolerance:
            yield Finding(f"{words}.")
        else:
            yield Finding(f"{words}, which misses the tolerance of {stream.tolerance:g}.", "fair")
    alerts = one.tables.get("alerts", {})
    if kinds := Counter(alerts.get("kind", [])):
        tally = names.listed([names.counted(count, *_ALERTS[kind]) for kind, count in kinds.most_common()], 6)
        nodes = names.counted(len(set(alerts["node"])), "node")
        yield Finding(f"{nodes} raised {names.counted(kinds.total(), 'alert')}: {tally}.")
    else:
        yield Finding("No node raised an alert.")


def suspects(run: RunResult) -> Iterator[Finding]:
    tables = (one.tables.get("suspects", {}) for one in run)
    table = next((own for own in tables if own.get("node")), {})
    reasons: dict[str, list[str]] = {}
    for node, column, reason in zip(
        *(table.get(name, []) for name in ("node", "column", "reason")), strict=True
    ):
        reasons.setdefault(node, []).append(f"{reason} in {column}" if column else reason)
    for node, left_out in zip(table.get("node", []), table.get("left_out", []), strict=False):
        if left_out:
            reasons[node] = [*reasons[node][:1], "is left out"]
    named = [f"node {node} {names.listed(own, 3)}" for node, own in reasons.items()]
    if named:
        subject = f"{len(named):,} nodes do" if named[1:] else "One node does"
        yield Finding(f"{subject} not fit the others: {names.listed(named, _MOST_SUSPECTS)}.", "fair")


def _streamed(run: RunResult) -> list[Shown]:
    return [one for one in estimates(run) if "stream" in one.picture and one.result.tables.get("timeline")]


def _lines(shown: list[Shown], quantity: str) -> list[Series]:
    timelines = [one.result.tables["timeline"] for one in shown]
    lines: list[Series] = [
        Line(one.result.label, own["clock"], own[quantity], one.colour)
        for one, own in zip(shown, timelines, strict=True)
        if quantity in own
    ]
    exact = timelines[0]["clock"], timelines[0][f"exact {quantity}"]
    return [*lines, Line("the window's exact answer", *exact, charts.INK, dash="dot", width=1.2)]
