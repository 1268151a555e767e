"""What the areas say to each other in exact least squares: a question going down the tree, an answer coming up."""

from dataclasses import dataclass, field, fields
from enum import IntFlag, auto
from typing import Any, TypeVar

import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Ints
from node_agent.cooperation.tree import Parcel

NO_TAGS: Ints = np.empty(0, np.int64)
MAX_SUSPECTS = 32  # measurements examined together; more bad ones take further passes
CRITICAL = 1e-4  # a measurement with less redundancy than this cannot be checked
OUTCOMES = ("converged", "stalled", "diverged", "failed")


class Do(IntFlag):
    """What a question asks of every area, in the order it is done."""

    SPREAD = auto()  # work out covariances, from the boundary's
    STEP = auto()  # complete the step, from the boundary's, and take it
    RETREAT = auto()  # go back half of the last step
    PUBLISH = auto()  # keep the result of the snapshot in hand
    REST = auto()  # and nothing more
    BEGIN = auto()  # take up the snapshot named, with no measurement rejected
    FLAT = auto()  # from a flat start
    ROUGH = auto()  # linearise as suits a poor state, and test observability afresh
    REFRESH = auto()  # factorise again, though no weight has changed
    PROBE = auto()  # carry the probe of observability beside the step
    SCREEN = auto()  # name the measurements with the largest normalised residuals
    EXAMINE = auto()  # find how the residuals of `channels` are correlated
    REJECT = auto()  # leave out `channels`


@dataclass(frozen=True)
class Question:
    """`step` (states, columns) and `covariance` (a triangle) are on the boundary of the subtree asked."""

    do: int
    snapshot: int = 0
    outcome: int = 0  # of the snapshot to publish
    turn: float = 0.0  # radians to add to every angle that has no reference bus
    threshold: float = 0.0  # the normalised residual that makes a suspect
    channels: Ints = field(default_factory=lambda: NO_TAGS)
    step: Floats = field(default_factory=lambda: NO_VALUES)
    covariance: Floats = field(default_factory=lambda: NO_VALUES)


@dataclass(frozen=True)
class Answer:
    """A whole subtree's equations, reduced to the buses that something outside it touches.

    The columns of `sides` are the gradient, then the probe or one for each channel examined. `gains` is
    Bᵀ G⁻¹ B for those columns over the buses eliminated so far; its first entry is the fall in cost that
    the step promises.
    """

    sides: Floats
    gains: Floats
    cost: float
    rows: int
    earliest: int  # of the snapshots that the areas have in hand; they differ only in a census
    latest: int
    changed: int = 0  # areas whose set of measurements differs from the last snapshot's
    pointer: Floats = field(default_factory=lambda: np.zeros(2))  # Σ (cos, sin) of voltage angles' residuals
    suspects: Ints = field(default_factory=lambda: NO_TAGS)
    evidence: Floats = field(default_factory=lambda: NO_VALUES)  # for each: residual in sigmas, redundancy
    factored: int = 0  # whether the next three are given; if not, the last ones stand
    bus: Ints = field(default_factory=lambda: NO_TAGS)
    ties: Ints = field(
        default_factory=lambda: NO_TAGS
    )  # zero once a bus's owner and all its ties are counted
    schur: Floats = field(default_factory=lambda: NO_VALUES)  # a triangle


Said = TypeVar("Said", Question, Answer)


def pack(said: Question | Answer, final: bool = False) -> Parcel:
    """Whole numbers go in the tags, the others in the values, and an array's length before it in the tags."""
    tags: list[int] = []
    values = []
    for part in fields(said):
        value = getattr(said, part.name)
        if part.type in (Ints, Floats):
            tags.append(value.size)
        if part.type in (int, Ints):
            tags += [int(value)] if part.type is int else value.tolist()
        else:
            values.append(np.ravel(value))
    return Parcel(np.concatenate(values), tuple(tags), final)


def unpack(kind: type[Said], parcel: Parcel) -> Said:
    """Arrays come back flat."""
    tags, values = iter(parcel.tags), parcel.values
    parts: list[Any] = []
    for part in fields(kind):
        if part.type is int:
            parts.append(next(tags))
        elif part.type is Ints:
            parts.append(np.fromiter(tags, np.int64, next(tags)))
        else:
            size = 1 if part.type is float else next(tags)
            parts.append(float(values[0]) if part.type is float else values[:size])
            values = values[size:]
    return kind(*parts)


def triangle(matrix: Floats) -> Floats:
    return matrix[np.tri(len(matrix), dtype=bool)]


def symmetric(values: Floats) -> Floats:
    size = int(np.sqrt(2 * len(values)))
    matrix, lower = np.empty((size, size)), np.tri(size, dtype=bool)
    matrix[lower] = matrix.T[lower] = values
    return matrix


def strongest(suspects: Ints, evidence: Floats) -> tuple[Ints, Floats]:
    order = np.lexsort((suspects, -(evidence[:, 0] ** 2) / evidence[:, 1]))[:MAX_SUSPECTS]
    return suspects[order], evidence[order]
