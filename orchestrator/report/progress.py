"""How each algorithm's error fell: against rounds, bytes or energy, with the levels to judge it by."""

from node_agent.status import Status
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts, convergence, names, page, rounding
from orchestrator.figures.charts import Chart
from orchestrator.figures.choosing import is_central
from orchestrator.figures.convergence import Level, Track
from orchestrator.figures.curves import BAND, curve
from orchestrator.report import faults

_ERRORS = ("reference_gap", "msd_db", "mse_vm", "mse_va")
_NOT_METRICS = ("trial", "round", "messages", "bytes", "joules", "alive")
_FROM_CENTRAL = ("reference_gap", "disagreement")  # zero for a central algorithm, by definition
_THEORY = "msd_theory_db"
_MOST_MARKS = 8


def error_names(run: RunResult) -> list[str]:
    """The errors that were followed round by round, the most telling first."""
    followed = [name for name in _ERRORS if _varies(run, name)]
    return [name for name in followed if name != "msd_db" or "mse_vm" not in followed]


def section(run: RunResult) -> page.Block:
    followed = dict.fromkeys(name for one in run for name in one.history if name not in _NOT_METRICS)
    varying = [name for name in followed if _varies(run, name)]
    main = error_names(run) or varying[:2]
    errors = page.gallery(chart(run, name, cost) for name in main for cost in ("round", "bytes"))
    others = {
        names.title(name): own
        for name in varying
        if name not in (*main, _THEORY) and (own := chart(run, name))
    }
    if not (errors or others):
        return None
    help = "A dot marks the end of a run. Drag to zoom, and click a name to hide its curve."
    if run.trials > 1:
        help = f"Lines are means over the trials, and bands hold the middle {BAND[1] - BAND[0]}%. {help}"
    more = page.Folded(f"More: {', '.join(others)}", [page.gallery(others.values())])
    return page.section("Convergence", page.Note(help), errors, more if others else None)


def chart(run: RunResult, metric: str, cost: str = "round") -> Chart | None:
    """None, where no algorithm has both."""
    if not (tracks := _tracks(run, metric, cost)):
        return None
    levels = _levels(run, metric, [track.place for track in tracks])
    drawn = convergence.chart(tracks, metric, cost, levels, rounding.size_in(run))
    if cost == "round":
        drawn.marks = _event_marks(run, max(track.curve.x[-1] for track in tracks))
    elif cost == "bytes" and (collecting := run[tracks[0].place].collect_bytes):
        drawn.marks = [(collecting, "collecting")]
    return drawn


def _varies(run: RunResult, metric: str) -> bool:
    """False for a metric that each trial has only at its end."""
    columns = (one.history.get(metric, []) for one in run)
    return any(
        len(column) - column.count(None) > (one.trials or run.trials)
        for one, column in zip(run, columns, strict=True)
    )


def _tracks(run: RunResult, metric: str, cost: str) -> list[Track]:
    """What is central, or settles alone, is a level unless nothing else is drawn."""

    def is_level(one: AlgorithmResult) -> bool:
        return is_central(one) or (one.status == Status.CONVERGED and not one.bytes)

    everything = cost == "round" and all(map(is_level, run))
    return [
        Track(one.label, at, own, one.status)
        for at, one in enumerate(run)
        if (everything or not is_level(one)) and (own := curve(one.history, metric, cost))
        if cost == "round" or own.x[-1] > 0
    ]


def _levels(run: RunResult, metric: str, drawn: list[int]) -> list[Level]:
    """The centralised floor, what sends nothing and so has no curve, and what theory predicts."""
    levels = []
    for at, one in enumerate(run):
        is_level = metric not in _FROM_CENTRAL if is_central(one) else not one.bytes
        if at not in drawn and is_level and metric in one.metrics:
            levels.append(Level(one.label, one.metrics[metric], charts.colour(at)))
        if metric == "msd_db" and _THEORY in one.metrics:
            levels.append(Level(one.label, one.metrics[_THEORY], charts.colour(at), predicted=True))
    floors = [one.metrics["msd_central_db"] for one in run if "msd_central_db" in one.metrics]
    if metric == "msd_db" and floors and not any(map(is_central, run)):
        levels.append(Level("centralised", floors[0], charts.INK))
    if metric == "reference_gap" and (tolerance := run.scenario.get("stream", {}).get("tolerance")):
        levels.append(Level("tolerance", tolerance, charts.INK))
    return levels


def _event_marks(run: RunResult, last: float) -> list[tuple[float, str]]:
    happenings = (happening for one in run for happening in faults.happenings(one))
    kinds = {one.round: one.kind for one in happenings if 0 < one.round <= last}
    return list(kinds.items()) if len(kinds) <= _MOST_MARKS else []
