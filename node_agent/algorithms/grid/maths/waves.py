"""What areas say to each other in exact least squares: a question goes down the tree, an answer comes up."""

from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Ints
from node_agent.cooperation.tree import Payload

NO_TAGS: Ints = np.empty(0, np.int64)
MAX_SUSPECTS = 32  # measurements examined together; more bad ones take further passes
CRITICAL = 1e-4  # a measurement with less redundancy than this cannot be checked
OUTCOMES = ("converged", "stalled", "diverged", "failed")


class Do:
    """The bits of what a question asks of every area, in the order it is done."""

    SPREAD = 1 << 0  # work out covariances, from the boundary's
    STEP = 1 << 1  # complete the step, from the boundary's, and take it
    RETREAT = 1 << 2  # go back half of the last step
    PUBLISH = 1 << 3  # keep the result of the snapshot in hand
    REST = 1 << 4  # and nothing more
    BEGIN = 1 << 5  # take up the snapshot named, with no measurement rejected
    FLAT = 1 << 6  # from a flat start
    REJECT = 1 << 7  # leave out `channels`
    DROP = 1 << 8  # leave out the rows that the survey found unusable
    SURVEY = 1 << 9  # probe the skeleton in place of the model; without STEP or DROP, from the start
    ROUGH = 1 << 10  # linearise as suits a poor state, with a new probe
    REFRESH = 1 << 11  # factorise again, though no weight has changed
    PROBE = 1 << 12  # carry the probe of observability beside the step
    SCREEN = 1 << 13  # name the measurements with the largest normalised residuals
    EXAMINE = 1 << 14  # find how the residuals of `channels` are correlated


class Question(msgspec.Struct):
    """`step` (states, columns) and `covariance` (a triangle) are on the boundary of the subtree asked."""

    do: int
    snapshot: int = 0
    outcome: int = 0  # of the snapshot to publish
    turn: float = 0.0  # radians to add to every angle that has no reference bus
    threshold: float = 0.0  # the normalised residual that makes a suspect
    channels: Ints = NO_TAGS
    step: Floats = NO_VALUES
    covariance: Floats = NO_VALUES


class Answer(msgspec.Struct):
    """A whole subtree's equations, reduced to the buses that something outside it touches.

    The columns of `sides` are the gradient, then the probe or one for each channel examined. `gains` is
    Bᵀ G⁻¹ B for those columns over the buses eliminated so far; its first entry is the fall in cost that
    the step promises.
    """

    sides: Floats
    gains: Floats
    cost: float
    moved: float  # the largest change of any state in the last step
    rows: int
    earliest: int  # of the snapshots that the areas have in hand; they differ only in a census
    latest: int
    changed: int = 0  # areas whose set of measurements differs from the last snapshot's
    unusable: int = 0  # rows that the survey would drop
    east: float = 0.0  # the sum of the cosines of the voltage angles' residuals
    north: float = 0.0  # and of their sines
    suspects: Ints = NO_TAGS
    evidence: Floats = NO_VALUES  # for each suspect: its residual in sigmas, and its redundancy
    factored: int = 0  # whether the next three are given; if not, the last ones stand
    bus: Ints = NO_TAGS
    ties: Ints = NO_TAGS  # zero once a bus's owner and all its ties are counted
    schur: Floats = NO_VALUES  # a triangle

    def include(self, child: "Answer") -> None:
        """Add all of a child's answer but its equations."""
        self.gains = self.gains + child.gains.reshape(self.gains.shape)
        self.cost, self.rows = self.cost + child.cost, self.rows + child.rows
        self.unusable += child.unusable
        self.east, self.north = self.east + child.east, self.north + child.north
        self.changed, self.moved = self.changed + child.changed, max(self.moved, child.moved)
        self.earliest, self.latest = min(self.earliest, child.earliest), max(self.latest, child.latest)
        self.accuse(child.suspects, child.evidence)

    def accuse(self, channels: Ints, evidence: Floats) -> None:
        """Add suspects, and keep those with the largest normalised residuals, in order."""
        if len(channels):
            channels = np.append(self.suspects, channels)
            evidence = np.append(self.evidence, evidence).reshape(-1, 2)
            order = np.lexsort((channels, -(evidence[:, 0] ** 2) / evidence[:, 1]))[:MAX_SUSPECTS]
            self.suspects, self.evidence = channels[order], evidence[order].ravel()


Said = TypeVar("Said", Question, Answer)


def pack(said: Question | Answer, final: bool = False) -> Payload:
    """Whole numbers go in the tags, the others in the values, and each array's length in the tags."""
    tags: list[int] = []
    numbers, arrays = [], []
    for kind, value in zip(_kinds(type(said)), msgspec.structs.astuple(said), strict=True):
        if kind is int:
            tags.append(value)
        elif kind is float:
            numbers.append(value)
        elif kind is Ints:
            tags += [value.size, *value.tolist()]
        else:
            tags.append(value.size)
            arrays.append(value)
    return Payload(np.concatenate([*arrays, numbers[::-1]], axis=None), tuple(tags), final)


def unpack(said: type[Said], parcel: Payload) -> Said:
    """Arrays come back flat."""
    tags, values, start, end = iter(parcel.tags), parcel.values, 0, len(parcel.values)
    parts: list[Any] = []
    for kind in _kinds(said):
        if kind is int:
            parts.append(next(tags))
        elif kind is float:
            parts.append(values.item(end := end - 1))
        elif not (size := next(tags)):
            parts.append(NO_TAGS if kind is Ints else NO_VALUES)
        else:
            parts.append(
                np.fromiter(tags, np.int64, size) if kind is Ints else values[start : (start := start + size)]
            )
    return said(*parts)


@cache
def _kinds(said: type[msgspec.Struct]) -> tuple[Any, ...]:
    return tuple(said.__annotations__.values())


def triangle(matrix: Floats) -> Floats:
    return matrix[np.tri(len(matrix), dtype=bool)]


def symmetric(values: Floats) -> Floats:
    size = int(np.sqrt(2 * len(values)))
    matrix, lower = np.empty((size, size)), np.tri(size, dtype=bool)
    matrix[lower] = matrix.T[lower] = values
    return matrix
