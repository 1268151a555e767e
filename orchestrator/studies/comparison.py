"""From a study's finished runs to its result: a row for each algorithm at each point of the grid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec

from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator.api import versions
from orchestrator.core import expectations
from orchestrator.core.aggregation import combine
from orchestrator.core.expectations import COSTS
from orchestrator.core.results import AlgorithmResult, Table
from orchestrator.figures.curves import curve
from orchestrator.studies import ranking
from orchestrator.studies.definition import CompareSpec, Study, SweepPoint, metric_names
from orchestrator.studies.intervals import difference, interval
from orchestrator.studies.result import StudyResult, cells, table_of
from orchestrator.studies.rows import Row
from orchestrator.studies.runs import PlannedRun
from orchestrator.studies.store import Store

MOST_NOTES = 3


def compare(study: Study, runs: Sequence[Sequence[PlannedRun]], store: Store) -> StudyResult | None:
    """`runs` follow the study's points. Only one point's outcomes are in memory at a time.

    Runs that are not in the store are left out. None if that is all of them.
    """
    metrics, finished = metric_names(study.points), store.finished()
    columns = list(dict.fromkeys(study.compare.metrics))
    curve_metric = next((name for name in columns if name not in COSTS), "")
    rows: list[Row] = []
    records: list[Plain] = []
    for point, own in zip(study.points, runs, strict=True):
        results: dict[str, dict[int, AlgorithmResult]] = {}
        for run in (run for run in own if run.key in finished):
            result = results.setdefault(run.label, {})[run.trial] = _judged(store.outcome(run).result)
            identity = {**cells(point.values), "algorithm": run.label, "trial": run.trial}
            records.append(identity | {"status": result.status} | figures_of(result))
        trials = {
            label: table_of(
                figures_of(own[at]) if at in own else {} for at in range(point.scenario.spec.trials)
            )
            for label, own in results.items()
        }
        measured = [name for name in metrics if any(name in table for table in trials.values())]
        curve_metric = curve_metric or next(iter(measured), "")
        if measured and not columns:
            columns = [*measured[:2], "rounds", "bytes"]
        added = [
            _row(point, list(own.values()), trials, study.compare, curve_metric, label)
            for label, own in results.items()
        ]
        ranking.rank(added, trials, columns, study.compare)
        rows += added
    if not rows:
        return None
    return StudyResult(
        name=study.name,
        date=now(),
        study=study.table,
        folder=str(study.folder),
        versions=versions(),
        confidence=study.compare.confidence,
        baseline=study.compare.baseline,
        columns=columns or ["rounds", "bytes"],
        curve_metric=curve_metric,
        unfinished=sum(map(len, runs)) - len(records),
        rows=rows,
        trials=table_of(records),
    )


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def figures_of(result: AlgorithmResult) -> dict[str, float]:
    """Its metrics, and the costs that it has. A run that failed has none."""
    costs = {name: value for name in COSTS if (value := getattr(result, name)) is not None}
    return {} if result.trials == 0 else result.metrics | costs


def _judged(result: AlgorithmResult) -> AlgorithmResult:
    """A run that left live nodes without their answer has failed, and its figures would flatter it."""
    if not (result.status.sound and (reasons := expectations.failures(result, {}))):
        return result
    return msgspec.structs.replace(result, status=Status.FAILED, trials=0, notes=[*reasons, *result.notes])


def _row(
    point: SweepPoint,
    results: list[AlgorithmResult],
    trials: Mapping[str, Table],
    compare: CompareSpec,
    metric: str,
    label: str,
) -> Row:
    entry = next(entry for entry in point.scenario.entries if entry.label == label)
    own, base = trials[label], {} if label == compare.baseline else trials.get(compare.baseline or "", {})
    figures = {name: interval(name, values, compare.confidence) for name, values in own.items()}
    differences = {
        name: difference(name, own[name], base[name], compare.confidence) for name in own if name in base
    }
    combined = combine(results)
    mean = curve(combined.history, metric) if combined.trials != 0 else None
    columns = (
        {"round": mean.x.astype(int), "mean": mean.mean, "p5": mean.low, "p95": mean.high} if mean else {}
    )
    expect = point.scenario.spec.expect | entry.expect
    failed = [one for one in results if one.status == Status.FAILED and "status" not in expect]
    failures = [
        ": ".join([f"{len(failed):,} of {len(results):,} runs failed", *one.notes[:1]]) for one in failed[:1]
    ]
    if len(failed) < len(results):  # divergence or a stall is a finding, unless the study expects a status
        failures += expectations.failures(combined, {"status": combined.status, **expect})
    return Row(
        point=point.values,
        label=label,
        statuses=dict(Counter(one.status for one in results).most_common()),
        figures={name: figure for name, figure in figures.items() if figure},
        differences={name: figure for name, figure in differences.items() if figure},
        central=entry.algorithm.central,
        split=any(one.parts > 1 for one in results),
        failures=failures,
        notes=list(dict.fromkeys(note for one in results for note in one.notes))[:MOST_NOTES],
        curve={name: column.tolist() for name, column in columns.items()},
    )
