"""The chart of an error against rounds, bytes or energy, for runs, studies and the live view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from node_agent.status import Status
from orchestrator.common.formatting import figure
from orchestrator.figures import charts, names, rounding
from orchestrator.figures.charts import Axis, Band, Chart, Line, Points, Series
from orchestrator.figures.curves import Curve

COSTS = {"round": "rounds", "bytes": "bytes sent", "joules": "energy (J)"}


class Track(NamedTuple):
    """One algorithm's curve."""

    label: str
    place: int  # among the algorithms, which decides its colour
    curve: Curve
    status: Status | None  # None while it runs


class Level(NamedTuple):
    """A value to judge the curves by."""

    label: str
    value: float
    colour: str
    predicted: bool = False  # by theory, for the curve of that label


def chart(
    tracks: Sequence[Track], metric: str, cost: str = "round", levels: Sequence[Level] = (), size: float = 1.0
) -> Chart:
    """`size` is that of the estimate, and decides what counts as rounding."""
    floor = rounding.floor(metric, size)
    levels = [level for level in levels if level.value > floor]
    x, span = _cost_axis(tracks, cost)
    y, foot, caption = _error_axis(tracks, levels, metric, floor)
    series = [one for track in tracks for one in _series(track, metric, floor, foot, x.log, span[1])]
    if y.ticks and y.range:  # a shaded strip sets what is exact apart from the scale
        top = foot**2 / y.range[0] if y.log else 2 * foot - y.range[0]
        series.insert(0, Band("exact", span, [y.range[0]] * 2, charts.GREY, top=[top] * 2))
    for label, value, colour, predicted in levels:
        dash: charts.Dash = "dot" if predicted else "dash"
        series.append(Line(label, span, [value] * 2, colour, not predicted, dash=dash, width=1.4))
    if any(level.predicted for level in levels):
        series.append(Line("theory", span[:1], [math.nan], charts.GREY, dash="dot", width=1.4))  # a key only
    title = f"{names.heading(metric).removesuffix(' (dB)')} against {COSTS[cost].split()[0]}"
    return Chart(title, series, x, y, caption, 200 if len(y.ticks) == 1 else 360, switchable=True)


def _cost_axis(tracks: Sequence[Track], cost: str) -> tuple[Axis, list[float]]:
    """Logarithmic where one run is far shorter than another, and would be a speck."""
    ends = [one.curve.x[-1] for one in tracks if one.curve.x[-1] > 0 and one.status]
    log = bool(ends and max(ends) > 12 * min(ends))
    xs = np.concatenate([one.curve.x for one in tracks])
    span = [xs[xs > 0].min() if log else 0.0, max(xs.max(), 1.0 if cost == "round" else 0.0)]
    return Axis(COSTS[cost], log, from_zero=True, unit="B" if cost == "bytes" else None), span


def _error_axis(
    tracks: Sequence[Track], levels: Sequence[Level], metric: str, floor: float
) -> tuple[Axis, float, str]:
    """An axis that neither an exact answer nor a diverging one can stretch, its foot, and a caption."""
    axis = Axis(names.title(metric), names.is_logarithmic(metric))
    diverged = [len(tracks) > 1 and one.status == Status.DIVERGED for one in tracks]
    parts = [
        own.mean[:-1][:2] if wild else [*own.low, *own.mean, *own.high]
        for wild, own in zip(diverged, (one.curve for one in tracks), strict=True)
    ]
    values = np.concatenate([*parts, [level.value for level in levels]])
    shown = np.log10(values[values > floor]) if axis.log else values[values > floor]
    exact = len(shown) < len(values)
    if not (exact or any(diverged)):
        return axis, floor, ""
    ticks = _ticks(shown.min(), shown.max(), axis.log) if len(shown) else []
    shown = np.append(shown, [at for at, _ in ticks] or [np.log10(floor) if axis.log else floor])
    margin = max(np.ptp(shown), 1.0 if axis.log else 10.0)
    foot = shown.min() - 0.15 * margin if exact else shown.min()
    ends = np.array([foot, foot - 0.06 * margin, shown.max() + margin * (0.3 if any(diverged) else 0.05)])
    foot, low, high = (10**ends if axis.log else ends).tolist()
    axis.range = low, high
    if exact:
        axis.ticks = [(foot, "exact"), *((10**at if axis.log else at, label) for at, label in ticks)]
    return axis, foot if exact else floor, "A curve that leaves the top diverged." if any(diverged) else ""


def _ticks(low: float, high: float, powers: bool) -> list[tuple[float, str]]:
    """At most seven, from below `low`, on an axis of decibels or of powers of ten."""
    steps = (1, 2, 3, 5, 10, 100) if powers else (5, 10, 20, 50, 100, 1000)
    step = next((step for step in steps if high - low <= 5 * step), steps[-1])
    places = range(step * math.floor(low / step), math.floor(high + step / 2) + 1, step)
    return [(at, charts.power_of_ten(at) if powers else f"{at:,}".replace("-", "−")) for at in places]


def _series(track: Track, metric: str, floor: float, foot: float, log_x: bool, last: float) -> list[Series]:
    own, colour = track.curve, charts.colour(track.place)
    kept = own.x > 0 if log_x and own.x[-1] > 0 else slice(None)
    x, values = own.x[kept], np.array([own.mean, own.low, own.high])[:, kept]
    mean, low, high = np.where(values <= floor, foot, values)
    series: list[Series] = [Line(track.label, x, mean, colour, dash=charts.dash(track.place))]
    if not np.array_equal(low, high):
        series.insert(0, Band(track.label, x, low, colour, top=high))
    if track.status is None:
        return series
    exact = own.mean[-1] <= floor
    hover = [f"{track.label}, {track.status}: {'exact' if exact else figure(metric, own.mean[-1])}"]
    symbol: charts.Symbol = "cross" if not track.status.sound else "triangle" if exact else "dot"
    end = Points(track.label, x[-1:], mean[-1:], colour, False, hover=hover, symbol=symbol, size=8)
    if exact:
        end.size = 13
    if exact and x[-1] < last / 2:  # its curve may be too short to see
        end.labels = [track.label]
    return [*series, end]
