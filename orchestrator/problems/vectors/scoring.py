"""What the linear and average problems share: every node estimates the same short vector."""

from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from node_agent.arrays import Floats, Ints, Plain
from node_agent.errors import InputError, RunError
from orchestrator.data.spec import Readings, TableSpec
from orchestrator.problem import ScoringInput, decibels

MAX_DIMENSION = 1000
#: Numbers that a trial generates, or that an algorithm keeps, at once.
MAX_VALUES = 50_000_000
#: Readings must stay well below what the observer calls diverged.
MAX_READING = 1e25

Dimension = Annotated[int, Meta(ge=1, le=MAX_DIMENSION)]


def misplaced_keys(spec: TableSpec, generating: Sequence[str], reading: Sequence[str] = ()) -> list[str]:
    """Keys that would have no effect: those for tables without `data`, those for generating with it."""
    required = [field.name for field in msgspec.structs.fields(spec) if field.required]
    unset = type(spec)(**{name: getattr(spec, name) for name in required})
    if spec.data is None:
        keys, reason = [*TableSpec.__struct_fields__, *reading], "needs `data`, the table to read"
    else:
        keys, reason = list(generating), "is for generated data; remove it or `data`"
    return [f"problem.{key}: {reason}" for key in keys if getattr(spec, key) != getattr(unset, key)]


def too_many(values: int) -> list[str]:
    reason = f"the nodes would hold {values:,} numbers, and the limit is {MAX_VALUES:,}"
    return [f"{reason}; use fewer nodes or a smaller problem"] if values > MAX_VALUES else []


def check_generated_size(values: int) -> None:
    if reasons := too_many(values):
        raise InputError(f"problem: {reasons[0]}")


def check_readings(readings: Readings) -> None:
    if (count := len(readings.ranges)) > MAX_DIMENSION + 1:
        raise InputError(f"problem.columns: {count:,} columns, and the limit is {MAX_DIMENSION:,}")
    if problems := [
        f"problem.data: column {name!r} holds a value of size {size:.3g}, and the limit is {MAX_READING:g}; "
        "if it marks a gap, list it under `missing`"
        for name, (low, high) in readings.ranges.items()
        if (size := max(-low, high)) > MAX_READING
    ]:
        raise InputError(*problems)


def numbered_columns(dimension: int) -> list[str]:
    return [f"x{index + 1}" for index in range(dimension)]


def with_relays(rows: Sequence[Floats], size: int) -> list[Floats]:
    """An empty table for each node that the network adds to those in the data."""
    return [*rows, *[rows[0][:0]] * (size - len(rows))]


def estimates_of(seen: ScoringInput) -> Floats:
    """(rows, width)."""
    estimates = seen.snapshot.estimates
    if isinstance(estimates, list):
        return np.array([estimates[row] for row in seen.rows.tolist()])
    return estimates if len(seen.rows) == len(estimates) else estimates[seen.rows]


def network_estimate(seen: ScoringInput, counts: Ints) -> Floats:
    """The mean of the live nodes' estimates. Parts that cannot reach each other count by their rows."""
    estimates, group_of = estimates_of(seen), seen.group_of[seen.rows]
    rows = np.array([counts[group].sum() for group in seen.groups])
    weights = (rows[group_of] if rows[group_of].any() else 1.0) / np.bincount(group_of)[group_of]
    first = estimates[weights.argmax()]
    return first + np.average(estimates - first, axis=0, weights=weights)


def msd_db(errors: Floats) -> float:
    return decibels(float(np.vdot(errors, errors)) / len(errors))


def largest_of_rows(errors: Floats) -> Floats:
    return np.abs(errors.T, order="C").max(axis=0)  # NumPy is slow to reduce along a short axis


def disagreement(estimates: Floats) -> float:
    """The widest range of one entry over the nodes."""
    entries = np.ascontiguousarray(estimates.T)
    return float((entries.max(axis=1) - entries.min(axis=1)).max())


def picture(columns: Sequence[str], estimates: Floats, **vectors: Floats) -> Plain:
    vectors |= {"lowest": estimates.min(axis=0), "highest": estimates.max(axis=0)}
    return {"columns": list(columns), **{name: vector.tolist() for name, vector in vectors.items()}}


class GroupAnswers:
    """The centralised answer on the data that each node can reach. Worked out again only on a change."""

    def __init__(self, answer_of: Callable[[Ints], Floats]) -> None:
        self._answer_of = answer_of
        self._group_of: Ints = np.empty(0, np.int64)
        self._answers: Floats = np.empty(0)

    def __call__(self, seen: ScoringInput) -> Floats:
        """(rows, width), or one row for all."""
        if seen.group_of is not self._group_of and not np.array_equal(seen.group_of, self._group_of):
            self._group_of = seen.group_of
            self._answers = np.array([self._answer_of(group) for group in seen.groups])
        width, expected = len(seen.snapshot.estimates[seen.rows[0]]), self._answers.shape[1]
        if width != expected:
            raise RunError(f"An estimate has {width} values, and the reference {expected}.")
        return self._answers if len(self._answers) == 1 else self._answers[seen.group_of[seen.rows]]
