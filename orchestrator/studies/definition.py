"""A study is a scenario with two more tables: `[sweep]`, the grid, and `[compare]`, what to tabulate."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from node_agent.arrays import Plain
from node_agent.errors import InputError
from orchestrator import studies
from orchestrator.common.section import Section, convert, suggest
from orchestrator.core.expectations import COSTS
from orchestrator.scenario import loading

DEFAULT_TRIALS = 10
MAX_POINTS = 10_000
MAX_RUNS = 1_000_000


class CompareSpec(Section, frozen=True):
    metrics: list[str] = []  # the table's columns; by default the problem's first two, rounds and bytes
    baseline: str | None = None  # the label of the algorithm that the others are set against
    higher_is_better: list[str] = []  # metrics of a user's own problem in which more is better
    confidence: Annotated[float, Meta(ge=0.5, lt=1)] = 0.95


@dataclass(frozen=True)
class SweepPoint:
    """One combination of the swept values."""

    values: Plain
    scenario: loading.Scenario


@dataclass(frozen=True)
class Study:
    name: str
    table: Plain  # as a file would hold it
    file: Path | None
    folder: Path  # what its paths are relative to
    compare: CompareSpec
    points: list[SweepPoint]


def read(source: loading.Source) -> loading.Document:
    return loading.read(source, {studies.THESIS: Path()} | loading.bundled() | studies.bundled(), "study")


def load(
    source: loading.Source | loading.Document,
    sweep: Mapping[str, object] = {},
    overrides: Mapping[str, object] = {},
) -> Study:
    """A study or a plain scenario. `sweep` adds to its grid; an override takes its key out of the grid."""
    document = source if isinstance(source, loading.Document) else read(source)
    name, origin, path = document.name, document.origin, document.file
    table = loading.overridden({"trials": DEFAULT_TRIALS, **document.table}, overrides, document.folder)
    found: list[str] = []
    if not isinstance(home := table.pop("folder", _saved_from(path)), str):
        found.append(f"folder: expected the path of a folder, got {home!r:.60}")
    folder = document.folder / Path(str(home)).expanduser()
    given = {key: values for key, values in _flat(table.pop("sweep", {})) if key not in overrides}
    axes = given | dict(_flat(loading.overridden(sweep, {})))
    found += _axis_problems(axes)
    compare_table = table.pop("compare", {})
    compare = convert(compare_table, CompareSpec, "compare", found)
    if found or compare is None:
        raise InputError(*(f"{origin}: {problem}" for problem in found))
    points = _points(table, axes, origin, folder)
    if found := list(_study_problems(points, compare)):
        raise InputError(*(f"{origin}: {problem}" for problem in found))
    table |= {"sweep": axes, "compare": compare_table}
    return Study(name, table, path.resolve() if path else None, folder.resolve(), compare, points)


def _saved_from(path: Path | None) -> str:
    """Where a study's paths start if it has no `folder`. In format 1, only a saved study's summary says."""
    try:
        summary = (
            json.loads(path.with_name("summary.json").read_bytes())
            if path and path.name == "study.toml"
            else {}
        )
        return summary["folder"] if "date" not in summary and Path(summary["folder"]).is_dir() else "."
    except (OSError, ValueError, LookupError, TypeError):
        return "."


def parse_axis(text: str) -> tuple[str, list[object]]:
    """`KEY=A,B,C`, where the values are TOML or bare strings. Brackets round them are optional."""
    key, _, listed = (part.strip() for part in text.partition("="))
    if not (key and listed):
        raise InputError(f"--sweep {text}: expected KEY=VALUES, such as faults.link_loss=0,0.1,0.3")
    for candidate in (listed, f"[{listed}]"):
        if isinstance(values := loading.parse_override(f"{key}={candidate}")[1], list):
            return key, values
    return key, [loading.parse_override(f"{key}={item.strip() or ' '}")[1] for item in listed.split(",")]


def shown(value: object) -> str:
    """A swept value as a table shows it."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={shown(item)}" for key, item in value.items()) or "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def caption(values: Plain) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in values.items())


def _flat(table: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads an unquoted `faults.sleep = […]` as a table in a table."""
    if not isinstance(table, dict):
        yield prefix[:-1], table
        return
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.")


def _keys(axis: str) -> list[str]:
    """Keys joined by commas take each value together."""
    return [key.strip() for key in axis.split(",")]


def _axis_problems(axes: Plain) -> list[str]:
    if "" in axes:
        return ['sweep: expected a table, such as [sweep] with "faults.link_loss" = [0, 0.1]']
    found = [
        f"sweep.{axis}: expected a list of values, got {values!r:.60}"
        for axis, values in axes.items()
        if not (isinstance(values, list) and values)
    ]
    if found:
        return found
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        return [f"sweep: has {size:,} combinations, past the limit of {MAX_POINTS:,}"]
    found += [
        f"sweep.{axis}: a value appears twice"
        for axis, values in axes.items()
        if len(set(map(shown, values))) < len(values)
    ]
    keys = [key for axis in axes for key in _keys(axis)]
    return found + [f"sweep: {one} is swept twice" for one, other in combinations(keys, 2) if one == other]


def _points(table: Plain, axes: Plain, origin: str, folder: Path) -> list[SweepPoint]:
    """A problem that several points share is reported for the first."""
    points: list[SweepPoint] = []
    found: dict[str, str] = {}
    for chosen in product(*axes.values()):
        values = dict(zip(axes, chosen, strict=True))
        changes = {key: value for axis, value in values.items() for key in _keys(axis)}
        outer_first = dict(sorted(changes.items(), key=lambda change: change[0].count(".")))
        where = f"{origin} at {caption(values)}" if values else origin
        try:
            points.append(SweepPoint(values, loading.load(table, outer_first, folder, origin=where)))
        except InputError as error:
            for problem in error.problems:
                found.setdefault(problem.removeprefix(where), problem)
    if found:
        raise InputError(*found.values())
    return points


def _study_problems(points: list[SweepPoint], compare: CompareSpec) -> Iterator[str]:
    scenarios = [point.scenario for point in points]
    if (runs := sum(one.spec.trials * len(one.entries) for one in scenarios)) > MAX_RUNS:
        yield f"needs {runs:,} runs, past the limit of {MAX_RUNS:,}"
    known = [*metric_names(points), *COSTS]
    for name in compare.metrics:
        if name not in known and not any(one.open_metrics for one in scenarios):
            yield f"compare.metrics: unknown metric {name!r}; {suggest(name, known)}"
    labels = dict.fromkeys(entry.label for one in scenarios for entry in one.entries)
    if compare.baseline is not None and compare.baseline not in labels:
        yield f"compare.baseline: unknown algorithm {compare.baseline!r}; {suggest(compare.baseline, labels)}"


def metric_names(points: list[SweepPoint]) -> list[str]:
    return list(dict.fromkeys(name for point in points for name in point.scenario.problem_class.metric_names))
