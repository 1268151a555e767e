"""From what an observer saw to an algorithm's result, and from several trials' results to one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import msgspec
import numpy as np

from node_agent import registry
from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator.core.expectations import COSTS
from orchestrator.core.observer import Observer, Record
from orchestrator.core.results import AlgorithmResult, Details, Table, stacked
from orchestrator.problem import Columns, Evaluation, decibels
from orchestrator.scenario.selection import Entry

LUCKY_DB = 0.5
MOST_NOTES = 20


def result_of(observer: Observer, record: Record, detailed: bool) -> AlgorithmResult:
    """One trial's result. Only a `detailed` one holds anything for each node."""
    task, last = observer.task, observer.last
    evaluation, metrics = Evaluation({}), {}
    if observer.scored:
        (seen, score), in_full = observer.scored, detailed and observer.listener.wants_history
        if last and last is not seen.snapshot:
            observer.scorer.see_unscored(last)
        evaluation = observer.scorer.conclude(replace(seen, detailed=in_full))
        if in_full:
            task.trial.inspection.add_to(evaluation)
        score.metrics.update(evaluation.metrics)
        metrics = {name: float(value) for name, value in score.metrics.items() if math.isfinite(value)}
    status = observer.status or Status.FAILED
    result = AlgorithmResult(
        algorithm=task.algorithm.name,
        label=task.entry.label,
        problem=task.algorithm.problem,
        status=status if status in (Status.FAILED, Status.DIVERGED) else evaluation.status or status,
        rounds=last.round if last else 0,
        iterations=int(last.iterations.max()) if last else 0,
        messages=int(last.meter.messages.sum()) if last else 0,
        bytes=int(last.meter.bytes.sum()) if last else 0,
        seconds=record.seconds,
        metrics=metrics,
        estimate=evaluation.estimate,
        collect_bytes=None if record.own_readings else task.trial.collect_bytes(last.round if last else 0),
        trials=int(observer.status not in (None, Status.FAILED)),
        parts=len(observer.scored[0].groups) if observer.scored else 1,
        transport=record.transport,
        unscored=_unscored(observer),
        uncovered=len(observer.uncovered()) if status.sound else 0,
        notes=[*_remarks(observer), *record.notes, *evaluation.notes],
        history=_history(observer),
        journals=[record.journal] if record.journal else [],
    )
    if task.algorithm.central:  # its readings have to get there
        result.bytes = result.collect_bytes or 0
        result.history["bytes"] = [result.bytes] * len(observer.history)
    if last and task.job.device:
        result.joules, result.airtime_s = float(last.meter.joules.sum()), float(last.meter.airtime_s.sum())
        if drained := last.meter.drained_at[last.meter.drained_at > 0].tolist():
            result.lifetime_s = min(drained) * task.job.device.round_s
    if detailed:
        result.tables = {name: _listed(columns) for name, columns in evaluation.tables.items()}
        result.node_estimates = _node_estimates(observer)
        nodes, central = _node_table(observer, evaluation), task.algorithm.central
        result.details = Details(
            nodes=nodes, events=_events(observer), picture=evaluation.picture, central=central
        )
    return result


def failure_of(entry: Entry, note: str) -> AlgorithmResult:
    """The result of a trial that could not be run or scored."""
    return AlgorithmResult(
        algorithm=entry.algorithm.name,
        label=entry.label,
        problem=entry.algorithm.problem,
        status=Status.FAILED,
        rounds=0,
        iterations=0,
        messages=0,
        bytes=0,
        seconds=0.0,
        metrics={},
        estimate={},
        trials=0,
        notes=[note],
    )


def combine(trials: Sequence[AlgorithmResult]) -> AlgorithmResult:
    """Means over the trials that finished, and the worst status of all. The rest is the first trial's."""
    if len(trials) == 1:
        return _with_luck_noted(trials[0])
    finished = [one for one in trials if one.trials != 0]
    counted = finished or trials
    costs = {name: [value for one in counted if (value := getattr(one, name)) is not None] for name in COSTS}
    names = dict.fromkeys(name for one in counted for name in one.metrics)
    statuses = [one.status for one in trials]
    status = Status.worst(statuses)
    worst_first = sorted(trials, key=lambda one: one.status != status)
    notes = list(dict.fromkeys(note for one in worst_first for note in one.notes))[:MOST_NOTES]
    if len(set(statuses)) > 1:
        notes.insert(0, f"{statuses.count(status)} of {len(trials)} trials ended as {status}.")
    return msgspec.structs.replace(
        trials[0],
        status=status,
        trials=len(finished),
        metrics={
            name: mean_of(name, [one.metrics[name] for one in counted if name in one.metrics])
            for name in names
        },
        transport=_transport(trials),
        unscored=max(one.unscored for one in counted),
        uncovered=max(one.uncovered for one in counted),
        parts=max(one.parts for one in counted),
        notes=notes,
        history=stacked([one.history for one in counted]),
        journals=[journal for one in trials for journal in one.journals],
        **{name: fmean(values) for name, values in costs.items() if values},
    )


def _with_luck_noted(result: AlgorithmResult) -> AlgorithmResult:
    if result.metrics.get("msd_db", math.inf) < result.metrics.get("msd_central_db", -math.inf) - LUCKY_DB:
        result.notes.append(
            "On one draw of the data, an MSD can beat the centralised one by luck; raise `trials`."
        )
    return result


def _transport(trials: Sequence[AlgorithmResult]) -> dict[str, int]:
    """Traffic adds up; the agents and the broker are the same ones in every trial."""
    found: dict[str, int] = {}
    for one in trials:
        for name, count in one.transport.items():
            standing = name == "agents" or name.startswith("broker_")
            found[name] = max(found.get(name, 0), count) if standing else found.get(name, 0) + count
    return found


def mean_of(metric: str, values: Sequence[float]) -> float:
    """Decibels are averaged as powers."""
    return (
        decibels(fmean(10 ** (value / 10) for value in values)) if metric.endswith("_db") else fmean(values)
    )


def _unscored(observer: Observer) -> int:
    """A relay that has settled on having no estimate is excused: there may be no data within its reach."""
    last, task = observer.last, observer.task
    if last is None or not (observer.status and observer.status.sound):
        return 0
    lacking = last.alive & ~last.ready
    if lacking.any() and not task.algorithm.central:
        lacking &= ~last.settled | task.trial.instance.holders(len(lacking), last.round)
    return int(lacking.sum())


def _remarks(observer: Observer) -> list[str]:
    last, remarks = observer.last, []
    if (
        observer.status == Status.DIVERGED
        and observer.scored
        and last
        and observer.scored[0].snapshot is not last
    ):
        remarks.append("It diverged; the figures are from the last round in which they were finite.")
    if (
        observer.status == Status.STALLED
        and last
        and (observer.task.algorithm.needs_walk or not last.alive.any())
    ):
        remarks.append(
            "A dead or unreachable node stopped it." if last.alive.any() else "Every node is dead."
        )
    elif observer.status == Status.STALLED and last and observer.lacks_a_link(last.alive):
        remarks.append("A node is dead or a link does not work both ways, which biases its answer.")
    remarks += _splits(observer)
    device = observer.task.job.device
    if device and last and last.meter.airtime_s.max() > last.round * device.round_s:
        remarks.append("Some node's messages need more airtime than its rounds last; raise `device.round_s`.")
    if observer.status in (Status.BUDGET, Status.CONVERGED) and (late := observer.timeline.pending):
        remarks.append(f"The budget ends before the events of round {late[0].round}.")
    return remarks


def _splits(observer: Observer) -> Iterator[str]:
    network = observer.task.trial.network
    if observer.broken.any():
        edge = int(observer.broken.argmax())
        one, two = network.ids[network.receivers[edge]], network.ids[network.senders[edge]]
        yield f"The network is split by links that never work both ways, as between {one} and {two}."
    if observer.scored and len(groups := observer.scored[0].groups) > len(network.parts):
        yield (
            f"It ended with the live nodes in {len(groups):,} parts that cannot reach each other. "
            "Each part is scored on its own data."
        )


def _history(observer: Observer) -> Table:
    points = observer.history
    names = dict.fromkeys(name for point in points for name in point.metrics)
    totals = ["messages", "bytes", "joules", "alive"]
    if not observer.task.job.device:
        totals.remove("joules")
    return {
        "trial": [observer.task.trial.index] * len(points),
        "round": [point.round for point in points],
        **_listed({name: np.array([point.metrics.get(name, np.nan) for point in points]) for name in names}),
        **{name: [getattr(point, name) for point in points] for name in totals},
    }


def _listed(columns: Columns) -> Table:
    return {name: _with_gaps(column) for name, column in columns.items()}


def _with_gaps(column: Iterable[object]) -> list[object]:
    """As a list, with None for NaN."""
    if not isinstance(column, np.ndarray):
        return [None if value != value else value for value in column]
    gaps = column != column
    return (np.where(gaps, np.array(None), column) if gaps.any() else column).tolist()


def _node_estimates(observer: Observer) -> dict[str, Plain]:
    if observer.scored is None:
        return {}
    task, seen = observer.task, observer.scored[0]
    ids = ["centre"] if task.algorithm.central else task.trial.network.ids
    return {
        ids[row]: registry.describe(task.algorithm.problem, task.data(row), seen.snapshot.report(row))
        for row in seen.rows.tolist()
    }


def _node_table(observer: Observer, evaluation: Evaluation) -> Table:
    last = observer.last
    if last is None or observer.task.algorithm.central:
        return {}
    errors = np.full(len(last.nodes), np.nan)
    if observer.scored:
        seen, score = observer.scored
        errors[seen.rows] = next(
            (own for own in (evaluation.errors, score.errors) if own is not None), np.nan
        )
    totals = (
        ["messages", "bytes", "joules", "airtime_s"] if observer.task.job.device else ["messages", "bytes"]
    )
    columns = {"alive": last.alive, "error": errors, **{name: getattr(last.meter, name) for name in totals}}
    if last.contributors.any():
        columns |= {"contributors": last.contributors, "rows": last.rows}
    return _listed(columns)


def _events(observer: Observer) -> list[Plain]:
    planned = [{**msgspec.to_builtins(event), "planned": True} for event in observer.task.job.faults.events]
    added = [{**msgspec.to_builtins(event), "planned": False} for event in observer.added_events]
    return sorted(planned + added, key=lambda event: event["round"])
