"""What the live view remembers of each algorithm's run, and the charts that it makes of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from node_agent.status import Status
from orchestrator.figures import charts, convergence, names, rounding
from orchestrator.figures.charts import Chart
from orchestrator.figures.choosing import SAME_ANSWER
from orchestrator.figures.convergence import Level, Track
from orchestrator.figures.curves import Curve

MOST_POINTS = 600
_METRICS = ("reference_gap", "msd_db")


@dataclass
class Trail:
    """Values by name, at each x so far. Older points thin out, so that it stays small."""

    label: str
    level: bool = False  # it is central, or settled without a message
    status: Status | None = None
    points: list[tuple[float, dict[str, float]]] = field(default_factory=list)

    def add(self, x: float, values: dict[str, float]) -> None:
        if len(self.points) >= MOST_POINTS:
            self.points = self.points[::2]
        self.points.append((x, values))

    def curve(self, name: str) -> Curve | None:
        known = [(x, own[name]) for x, own in self.points[:] if name in own]
        x, y = np.array(known, float).reshape(-1, 2).T
        return Curve(x, y, y, y) if known else None


def error_charts(trails: Sequence[Trail]) -> Iterator[Chart]:
    """A title has the latest figure of the algorithm that is running."""
    for metric in _METRICS:
        curves = {at: own for at, trail in enumerate(trails) if (own := trail.curve(metric))}
        tracks = [
            Track(trails[at].label, at, own, trails[at].status)
            for at, own in curves.items()
            if not trails[at].level
        ]
        levels = [
            Level(trails[at].label, own.mean[-1], charts.colour(at))
            for at, own in curves.items()
            if trails[at].level and (metric != "reference_gap" or own.mean[-1] > SAME_ANSWER)
        ]
        if any(len(track.curve.x) > 1 for track in tracks):
            chart = convergence.chart(tracks, metric, levels=levels)
            last, chart.height, chart.title = tracks[-1], 230, names.heading(metric)
            if last.status is None:
                chart.title += f" of {last.label}: {rounding.shown(metric, last.curve.mean[-1])}"
            yield chart
