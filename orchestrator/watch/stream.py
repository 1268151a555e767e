"""A stream in the live view: the estimate so far, and the alerts."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from node_agent.data.alerts import Alert
from node_agent.runtime.snapshot import Snapshot
from orchestrator.common.formatting import number
from orchestrator.figures import charts, names, page, through_time
from orchestrator.figures.charts import Chart, Line, Series
from orchestrator.figures.tables import TextTable
from orchestrator.problem import Tracked
from orchestrator.watch.trails import Trail

MOST_QUANTITIES, MOST_MARKED, MOST_LISTED = 3, 5000, 10


class StreamTrail:
    """One algorithm's. Every alert is counted, and the latest are kept."""

    def __init__(self, label: str, place: int, ids: Sequence[str]) -> None:
        self._place, self._ids = place, ids
        self._estimate, self._exact = Trail(label), Trail("the window's exact answer")
        self._latest: Tracked | None = None
        self._alerts: deque[tuple[str, Alert]] = deque(maxlen=MOST_MARKED)
        self._counts: dict[int, int] = {}  # by node

    def add(self, snapshot: Snapshot, tracked: Tracked | None) -> None:
        for node, log in snapshot.logs.items():
            seen = self._counts.get(node, 0)  # a snapshot may repeat some
            self._alerts.extend((self._ids[node], alert) for alert in log.alerts[max(seen - log.first, 0) :])
            self._counts[node] = max(seen, log.first + len(log.alerts))
        if tracked:
            self._latest = tracked
            self._estimate.add(tracked.time, tracked.estimate)
            self._exact.add(tracked.time, tracked.exact)

    def charts(self) -> Iterator[Chart]:
        if (latest := self._latest) is None:
            return
        kept = list(self._alerts)
        alerts = through_time.Alerts(
            np.array([alert.time for _, alert in kept]),
            [node for node, _ in kept],
            [alert.kind for _, alert in kept],
            [alert.column for _, alert in kept],
        )
        looks: list[tuple[Trail, str, charts.Dash]] = [
            (self._estimate, charts.colour(self._place), "solid"),
            (self._exact, charts.INK, "dot"),
        ]
        for name, value in islice(latest.estimate.items(), MOST_QUANTITIES):
            lines: list[Series] = [
                Line(trail.label, own.x, own.mean, colour, dash=dash)
                for trail, colour, dash in looks
                if (own := trail.curve(name))
            ]
            chart = through_time.estimate(name, lines, alerts, latest.dated)
            chart.title, chart.height = f"{name}: {number(value, 5)}", 250
            yield chart

    def blocks(self) -> list[page.Block]:
        if self._latest is None:
            return []
        dated, total = self._latest.dated, sum(dict(self._counts).values())
        newest = sorted(self._alerts.copy(), key=lambda pair: -pair[1].time)[:MOST_LISTED]
        rows = [
            [moment(one.time, dated), node, one.kind, one.column, number(one.score)] for node, one in newest
        ]
        table = TextTable(through_time.ALERT_COLUMNS, rows, 4)
        heading = f"{names.counted(total, 'alert')} up to time {moment(self._latest.time, dated)}"
        return [page.Heading(heading), table if rows else None]


def moment(time: float, dated: bool = True) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}" if dated else number(time, 6)
