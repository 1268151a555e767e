"""From a study's runs to its result: a row for each algorithm at each point of the grid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator.api import versions
from orchestrator.core import expectations
from orchestrator.core.aggregation import combine
from orchestrator.core.expectations import COSTS
from orchestrator.core.results import FORMAT, AlgorithmResult, Table
from orchestrator.figures.curves import Curve, curve
from orchestrator.studies.definition import Point, Study, caption, metric_names, shown
from orchestrator.studies.intervals import Interval, difference, interval
from orchestrator.studies.runs import Run
from orchestrator.studies.store import Store
from orchestrator.studies.tables import Grid, endings, plus_minus

#: The one figure that differs from one run of a study to the next.
TIMING = "seconds"
HIGHER_IS_BETTER = ("log_likelihood", "free_energy", "lifetime_s")


class Row(msgspec.Struct, kw_only=True):
    point: Plain  # the swept values
    label: str
    statuses: dict[str, int]  # trials, by how they ended
    figures: dict[str, Interval]  # by metric or cost
    differences: dict[str, Interval]  # from the baseline, paired by trial
    leads: bool = False  # in the first column, over every other algorithm at this point
    failures: list[str]  # expectations that the means did not meet, and runs that failed
    notes: list[str]
    curve: Table  # the first metric by round: round, mean, and the trials' percentiles p5 and p95


class StudyResult(msgspec.Struct, kw_only=True, tag="sweep", tag_field="kind"):
    format: int = FORMAT
    name: str
    study: Plain
    folder: str  # what the study's paths are relative to
    versions: dict[str, str]
    confidence: float
    baseline: str | None
    columns: list[str]  # the figures that the comparison shows
    curve_metric: str
    rows: list[Row]
    # summary.json leaves out the rest.
    trials: Table = {}  # a row for each run
    out: Path | None = None

    @property
    def failures(self) -> list[str]:
        return [
            row.label + f" at {caption(row.point)}" * bool(row.point) + f": {failure}"
            for row in self.rows
            for failure in row.failures
        ]

    @property
    def axes(self) -> list[str]:
        return list(self.rows[0].point)

    def __repr__(self) -> str:
        return f"<study {self.name}: {len(self.rows)} rows over {self.axes}>"

    def comparison(self) -> Table:
        """A row for each point, algorithm and figure."""
        return table_of(
            {
                **_cells(row.point),
                "algorithm": row.label,
                "metric": name,
                "trials": figure.trials,
                **_bounds(figure, "mean", ""),
                **(_bounds(row.differences.get(name), "difference", "difference_") if self.baseline else {}),
            }
            for row in self.rows
            for name, figure in row.figures.items()
            if name != TIMING or name in self.columns
        )

    def curves(self) -> Table:
        """A row for each point, algorithm and recorded round."""
        return table_of(
            {**_cells(row.point), "algorithm": row.label, "metric": self.curve_metric}
            | dict(zip(row.curve, values, strict=True))
            for row in self.rows
            for values in zip(*row.curve.values(), strict=True)
        )

    def to_dataframe(self, trials: bool = False) -> Any:
        """A pandas DataFrame of the comparison, or with a row for each run."""
        return dataframe(self.trials if trials else self.comparison())

    def _repr_markdown_(self) -> str:
        return comparison_grid(self).markdown()


def compare(study: Study, runs: Sequence[Sequence[Run]], store: Store) -> StudyResult:
    """`runs` follow the study's points. Only one point's outcomes are in memory at a time."""
    metrics = metric_names(study.points)
    curve_metric = next((name for name in study.compare.metrics if name in metrics), "")
    rows: list[Row] = []
    records: list[Plain] = []
    for point, own in zip(study.points, runs, strict=True):
        results: dict[str, list[AlgorithmResult]] = {}
        for run in own:
            result = store.outcome(run).result
            results.setdefault(run.label, []).append(result)
            identity = {**_cells(point.values), "algorithm": run.label, "trial": run.trial}
            records.append(identity | {"status": result.status} | figures_of(result))
        measured = {name for trials in results.values() for one in trials for name in one.metrics}
        curve_metric = curve_metric or next((name for name in metrics if name in measured), "")
        leader = _leader(results, (*study.compare.metrics, curve_metric)[0], study.compare.confidence)
        for label in results:
            rows.append(_row(study, point, label, results, curve_metric))
            rows[-1].leads = label == leader
    present = [name for name in metrics if any(name in row.figures for row in rows)]
    return StudyResult(
        name=study.name,
        study=study.table,
        folder=str(study.folder),
        versions=versions(),
        confidence=study.compare.confidence,
        baseline=study.compare.baseline,
        columns=list(dict.fromkeys(study.compare.metrics)) or [*present[:2], "rounds", "bytes"],
        curve_metric=curve_metric,
        rows=rows,
        trials=table_of(iter(records)),
    )


def figures_of(result: AlgorithmResult) -> dict[str, float]:
    """Its metrics, and the costs that it has."""
    return result.metrics | {name: value for name in COSTS if (value := getattr(result, name)) is not None}


def dataframe(table: Table) -> Any:
    import pandas

    return pandas.DataFrame(table)


def table_of(records: Iterator[Plain]) -> Table:
    rows = list(records)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _row(
    study: Study, point: Point, label: str, results: dict[str, list[AlgorithmResult]], metric: str
) -> Row:
    compare, trials = study.compare, results[label]
    own = table_of(map(figures_of, trials))
    base = table_of(map(figures_of, results.get(compare.baseline or "", []) * (label != compare.baseline)))
    figures = {name: interval(name, values, compare.confidence) for name, values in own.items()}
    differences = {
        name: difference(name, own[name], base[name], compare.confidence) for name in own if name in base
    }
    combined = combine(trials)
    mean = curve(combined.history, metric)
    return Row(
        point=point.values,
        label=label,
        statuses=dict(Counter(one.status for one in trials).most_common()),
        figures={name: figure for name, figure in figures.items() if figure},
        differences={name: figure for name, figure in differences.items() if figure},
        failures=_failures(point, label, combined),
        notes=list(dict.fromkeys(note for one in trials for note in one.notes))[:3],
        curve={} if mean is None else _columns(mean),
    )


def _leader(results: dict[str, list[AlgorithmResult]], metric: str, confidence: float) -> str | None:
    """The algorithm whose paired difference from each of the others is clearly in its favour."""
    values = {label: [figures_of(one).get(metric) for one in trials] for label, trials in results.items()}
    better = 1 if metric in HIGHER_IS_BETTER else -1
    for label, own in values.items():
        gaps = (difference(metric, own, values[other], confidence) for other in values if other != label)
        if all(gap and gap.sign == better for gap in gaps):
            return label
    return None


def _failures(point: Point, label: str, combined: AlgorithmResult) -> list[str]:
    """Divergence or a stall is a finding, unless the study expects a status."""
    entry = next(entry for entry in point.scenario.entries if entry.label == label)
    expect = point.scenario.spec.expect | entry.expect
    if combined.status != Status.FAILED:
        expect = {"status": combined.status, **expect}
    return expectations.failures(combined, expect)


def _columns(mean: Curve) -> Table:
    columns = {"round": mean.x.astype(int), "mean": mean.mean, "p5": mean.low, "p95": mean.high}
    return {name: column.tolist() for name, column in columns.items()}


def _cells(point: Plain) -> Plain:
    """Numbers stay numbers. A swept `trials` is renamed, since the comparison has a column of that name."""
    return {
        key + "_swept" * (key == "trials"): value if type(value) in (int, float) else shown(value)
        for key, value in point.items()
    }


def _bounds(figure: Interval | None, name: str, prefix: str) -> Plain:
    values = (figure.mean, figure.low, figure.high) if figure else (None, None, None)
    return dict(zip((name, f"{prefix}low", f"{prefix}high"), values, strict=True))


def comparison_grid(result: StudyResult) -> Grid:
    def cells(row: Row) -> list[str]:
        figures = [plus_minus(name, row.figures.get(name)) for name in result.columns]
        if result.baseline:
            first = result.columns[0]
            figures.insert(1, plus_minus(first, row.differences.get(first), signed=True))
        return [*map(shown, row.point.values()), row.label, endings(row.statuses), *figures]

    columns = list(result.columns)
    caption = f"Means over trials, ± half their {100 * result.confidence:g}% confidence interval."
    if result.baseline:
        columns.insert(1, f"less {result.baseline}")
        caption += f" The difference in {columns[0]} from {result.baseline} is paired by trial."
    short = [", ".join(key.rpartition(".")[2] for key in axis.split(",")) for axis in result.axes]
    headings = [*(short if len(set(short)) == len(short) else result.axes), "algorithm", "trials", *columns]
    return Grid(headings, [cells(row) for row in result.rows], len(result.axes) + 2, caption)
