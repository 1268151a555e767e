"""How each algorithm's error fell: against rounds, bytes or energy, with the levels to judge it by."""

import numpy as np

from node_agent.arrays import Floats, Plain
from node_agent.status import Status
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.choosing import is_central
from orchestrator.figures.curves import BAND, Curve, curve

#: Errors this small are rounding, and would flatten every other curve if the axis showed them.
ROUNDING_DB, ROUNDING = -280.0, 1e-28
#: Where a logarithmic axis draws an error of zero.
NEARLY_ZERO = 1e-16
_ERRORS = ("reference_gap", "msd_db", "mse_vm", "mse_va")
_NOT_METRICS = ("trial", "round", "messages", "bytes", "joules", "alive")
_COSTS = {"round": "rounds", "bytes": "bytes sent", "joules": "energy (J)"}
_FROM_CENTRAL = ("reference_gap", "disagreement")  # zero for a central algorithm, by definition
_MOST_MARKS = 8


def error_names(run: RunResult) -> list[str]:
    """The errors that were followed round by round, the most telling first."""
    followed = [name for name in _ERRORS if _varies(run, name)]
    return [name for name in followed if name != "msd_db" or "mse_vm" not in followed]


def section(run: RunResult) -> str:
    errors = [figure(run, name, cost) for name in error_names(run) for cost in ("round", "bytes")]
    rest = dict.fromkeys(name for one in run for name in one.history if name not in _NOT_METRICS)
    main = error_names(run)
    drawn = {name: figure(run, name, "round") for name in rest if name not in main and _varies(run, name)}
    others = {names.title(name): own for name, own in drawn.items() if own}
    if not (any(errors) or others):
        return ""
    trials = f"Lines are means over {run.trials} trials, and bands hold the middle {BAND[1] - BAND[0]}%. "
    help = "A dot marks the end of a run. Drag to zoom, and click a name to hide its curve."
    return page.section(
        "Convergence",
        page.note(trials * (run.trials > 1) + help),
        page.gallery(errors),
        page.folded(f"More: {', '.join(others)}", page.gallery(others.values())) if others else "",
    )


def _varies(run: RunResult, metric: str) -> bool:
    """False for a metric that each trial has only at its end."""
    columns = (one.history.get(metric, []) for one in run)
    return any(len(column) - column.count(None) > run.trials for column in columns)


def figure(run: RunResult, metric: str, cost: str) -> str:
    """Nothing, where no algorithm has both."""
    curves = _curves(run, metric, cost)
    if not curves:
        return ""
    ends = [own.x[-1] for at, own in curves.items() if own.x[-1] > 0 and run[at].bytes]
    log_x = bool(ends) and bool(max(ends) > 12 * min(ends))
    xs = np.concatenate([own.x for own in curves.values()])
    span = [xs[xs > 0].min() if log_x else 0.0, max(xs.max(), 1.0 if cost == "round" else 0.0)]
    levels = _levels(run, metric, curves, span)
    y, foot, caption = _error_axis(run, metric, curves, [level["y"][0] for level in levels])
    traces = [trace for at, own in curves.items() for trace in _traces(run, at, own, metric, foot)]
    prefixes = {"exponentformat": "SI", "minexponent": 2} if span[1] >= 5000 else {"exponentformat": "none"}
    ticks = prefixes | {"ticksuffix": "B" * (cost == "bytes")}
    x = charts.axis(_COSTS[cost], log_x, rangemode="tozero", minorloglabels="complete", **ticks)
    marks = _event_marks(run, span[1]) if cost == "round" else []
    chart = charts.chart(traces + levels, x, y, showlegend=True, shapes=marks, meta={"scalable": True})
    title = f"{names.heading(metric).removesuffix(' (dB)')} against {_COSTS[cost].split()[0]}"
    return page.figure(title, chart, caption)


def _curves(run: RunResult, metric: str, cost: str) -> dict[int, Curve]:
    """By place in the run. What is central, or settles alone, is a level unless nothing else is drawn."""
    levels = [
        is_central(one) or (cost == "round" and one.status == Status.CONVERGED and not one.bytes)
        for one in run
    ]
    everything = all(levels) and cost == "round"
    found = {
        at: curve(one.history, metric, cost) for at, one in enumerate(run) if everything or not levels[at]
    }
    return {at: own for at, own in found.items() if own and (cost == "round" or own.x[-1] > 0)}


def _traces(run: RunResult, at: int, own: Curve, metric: str, foot: float) -> list[Plain]:
    """The end is marked no lower than `foot`, so that a curve below the axis still shows."""
    label, colour = run[at].label, charts.colour(at)
    mean, low, high = (drawable(values, metric) for values in (own.mean, own.low, own.high))
    symbol = "circle" if run[at].status in (Status.CONVERGED, Status.BUDGET) else "x"
    end = {"color": colour} | (
        {"size": 12, "symbol": "triangle-down"} if mean[-1] < foot else {"size": 8, "symbol": symbol}
    )
    hover = {"hovertext": f"{run[at].status}: {own.mean[-1]:.4g}", "hoverinfo": "text+name"}
    return [
        *([charts.band(label, own.x, low, high, colour)] if run.trials > 1 else []),
        charts.line(label, own.x, mean, colour, charts.dash(at)),
        charts.points(label, own.x[-1:], np.maximum(mean[-1:], foot), end, showlegend=False, **hover),
    ]


def drawable(values: Floats, metric: str) -> Floats:
    """With no zeros, if the axis is logarithmic."""
    if not names.is_logarithmic(metric):
        return values
    return np.where(values > 0, values, NEARLY_ZERO**2 if metric.startswith("mse_") else NEARLY_ZERO)


def _levels(run: RunResult, metric: str, curves: dict[int, Curve], span: list[float]) -> list[Plain]:
    """The centralised floor, what sends nothing and so has no curve, and what theory predicts."""
    levels: list[tuple[str, float | None, str, str]] = []
    for at, one in enumerate(run):
        if at not in curves and (metric not in _FROM_CENTRAL if is_central(one) else not one.bytes):
            levels.append((one.label, one.metrics.get(metric), charts.colour(at), "dash"))
        if metric == "msd_db":
            levels.append(
                (f"{one.label}, theory", one.metrics.get("msd_theory_db"), charts.colour(at), "dot")
            )
    if metric == "msd_db" and not any(map(is_central, run)):
        floor = next((one.metrics["msd_central_db"] for one in run if "msd_central_db" in one.metrics), None)
        levels.append(("centralised", floor, charts.INK, "dash"))
    return [
        charts.line(name, span, [value, value], colour, dash)
        for name, value, colour, dash in levels
        if value is not None and value > _rounding(metric)
    ]


def _rounding(metric: str) -> float:
    return ROUNDING_DB if metric.endswith("_db") else ROUNDING if names.is_logarithmic(metric) else -np.inf


def _error_axis(
    run: RunResult, metric: str, curves: dict[int, Curve], levels: list[float]
) -> tuple[Plain, float, str]:
    """An axis that neither an exact answer nor a diverging one can stretch, its foot, and a caption."""
    log = names.is_logarithmic(metric)
    axis = charts.axis(names.title(metric), log)
    diverged = [at for at in curves if run[at].status == Status.DIVERGED] if len(curves) > 1 else []
    parts = [
        own.mean[:1] if at in diverged else [*own.low, *own.mean, *own.high] for at, own in curves.items()
    ]
    values = drawable(np.concatenate([*parts, levels]), metric)
    shown = values[values > _rounding(metric)]
    exact = len(shown) < len(values)
    if not (diverged or exact) or not len(shown):
        return axis, -np.inf, ""
    low, high = np.log10([shown.min(), shown.max()]) if log else (shown.min(), shown.max())
    margin = max(high - low, 1.0 if log else 10.0)
    low -= 0.2 * margin * exact
    axis["range"] = [low - 0.05 * margin, high + margin * (0.3 if diverged else 0.05)]
    foot = (10**low if log else low) if exact else -np.inf
    caption = "A triangle marks a run that ends off the scale, exact to rounding. " * bool(
        values.min() < foot
    )
    return axis, foot, caption + "A curve that leaves the top diverged." * bool(diverged)


def _event_marks(run: RunResult, last: float) -> list[Plain]:
    events = (event for one in run if one.details for event in one.details.events)
    kinds = {event["round"]: event["kind"] for event in events if 0 < event["round"] <= last}
    style: Plain = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    style |= {"line": {"color": charts.GREY, "width": 1, "dash": "2px,2px"}}
    label = {"font": {"size": 11, "color": charts.GREY}, "textposition": "end", "xanchor": "right"}
    return [
        style | {"x0": at, "x1": at, "label": label | {"text": kind}}
        for at, kind in kinds.items()
        if len(kinds) <= _MOST_MARKS
    ]
