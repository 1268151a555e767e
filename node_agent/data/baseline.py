"""How far a reading lies from what a node expects, in standard deviations.

A node expects two things: readings like its own earlier ones, and readings that the network's model
explains. Each is a set of whitened coordinates, so one matrix product scores a reading against all.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats

#: An anomaly lies this far beyond √columns. A Gaussian reading does so about once in ten million.
MARGIN = 4.3
#: Where a node's readings are independent draws, one this near a mixture's component, beyond √columns, is
#: ordinary even if it is new to the node. A smooth signal, whose steps are a small share of its spread, is
#: not expected to leap from one component to another.
CORE, SMOOTH = 2.5, 0.5
#: However steady a sensor has been, it is allowed this share of the network's standard deviation.
NETWORK_SHARE = 0.25
#: Heavy tails are no anomaly: the limit is at least this many times the furthest reading learnt.
HEADROOM = 1.4
#: What the network's model does not explain is ordinary if the node has learnt a reading this near.
NEAR = 3.0
#: A leap is this many of a signal's usual steps, and this many of its standard deviations.
LEAP_STEPS, LEAP_SPREADS = 8.0, 2.5
#: A short history tells only what is absurd: this many times the size of the readings.
LEAST_ROWS, ABSURD = 16, 100.0
SAMPLE = 1024
#: With more columns, their correlations are left out.
MOST_CORRELATED = 16


class NetworkModel(msgspec.Struct):
    """What the network has found."""

    spread: Floats = NO_VALUES  # each column's standard deviation
    #: (parts, coordinates, columns + 1). Each maps [reading, 1] to standard normal coordinates, if the
    #: reading belongs to that part: a mixture's component, or a regression's residual.
    whiteners: Floats = NO_VALUES
    mean: Floats = NO_VALUES  # of each column; empty with fewer than three nodes


class Expected(msgspec.Struct):
    """Distances are in units of their limit, so that above 1 is unexpected."""

    rows: Floats  # a sample of what the node has learnt, each with a 1 at its end
    centre: Floats
    scale: Floats
    limit: float  # in standard deviations
    leaps: list[tuple[int, float]]  # each smooth column, and the largest step in it that is no surprise
    model: NetworkModel
    #: (coordinates, columns + 1): the node's own, then the model's, each in units of its limit.
    limited: Floats
    parts: list[tuple[int, int]]  # where each part's are among them

    @classmethod
    def of(cls, history: Floats, model: NetworkModel) -> "Expected":
        """`history` must hold a row."""
        older = history[:-SAMPLE]
        rows = np.concatenate([older[:: len(older) // SAMPLE + 1], history[-SAMPLE:]])
        centre, whitener, scale = _whitened(rows, model.spread)
        own = np.column_stack([whitener, -whitener @ centre])
        rows = np.column_stack([rows, np.ones(len(rows))])
        furthest = math.sqrt(np.square(rows @ own.T).sum(axis=1).max())
        limit = max(_limit(len(centre)) * (1 + (6 + len(centre)) / len(rows)), HEADROOM * furthest)
        steps = np.abs(np.diff(history[-SAMPLE:], axis=0, prepend=history[-SAMPLE:][:1]))
        leaps = np.maximum(LEAP_STEPS * np.sqrt(np.square(steps).mean(axis=0)), HEADROOM * steps.max(axis=0))
        leaps = np.maximum(leaps, np.where(steps.any(axis=0), LEAP_SPREADS * scale, np.inf))
        smooth = [
            (int(column), float(leaps[column])) for column in np.flatnonzero(leaps < 1.5 * limit * scale)
        ]
        limited = [own / limit, *(part / _limit(len(part)) for part in model.whiteners)]
        parts = list(pairwise(accumulate(map(len, limited))))
        return cls(rows, centre, scale, limit, smooth, model, np.concatenate(limited), parts)

    def is_near(self, values: Sequence[float]) -> bool:
        """Whether a reading lies within the node's own limit and, if there is a model, within a part's."""
        limited, own = self.limited.dot((*values, 1.0)).tolist(), len(values)
        if math.hypot(*limited[:own]) > 1:
            return False
        for start, end in self.parts:
            if math.hypot(*limited[start:end]) <= 1:
                return True
        return not self.parts

    def score(self, values: Sequence[float]) -> float:
        """An anomaly's distance in standard deviations; 0 for an ordinary reading."""
        limited = self.limited.dot((*values, 1.0)).tolist()
        own, *parts = (math.hypot(*limited[start:end]) for start, end in [(0, len(values)), *self.parts])
        if not parts:
            return own * self.limit if own > 1 else 0.0
        whitener = self.model.whiteners[parts.index(min(parts))]
        distance = min(parts) * _limit(len(whitener))
        in_core = len(whitener) == len(values) and distance < math.sqrt(len(values)) + CORE
        if own > 1 and (not in_core or is_smooth(self.rows[-SAMPLE:, :-1])):
            return own * self.limit
        return distance if min(parts) > 1 and self._is_new(values, whitener) else 0.0

    def leap(self, last: Sequence[float], values: Sequence[float]) -> tuple[int, float] | None:
        """A column that has leapt since the last reading, and by how many of its usual steps at least."""
        for column, most in self.leaps:
            if abs(values[column] - last[column]) > most:
                return column, LEAP_STEPS * abs(values[column] - last[column]) / most
        return None

    def column_of(self, values: Sequence[float]) -> int:
        """The one that is furthest out."""
        return int(np.argmax(np.abs(values - self.centre) / self.scale))

    def _is_new(self, values: Sequence[float], whitener: Floats) -> bool:
        offsets = (self.rows - (*values, 1.0)) @ whitener.T
        return len(self.rows) >= LEAST_ROWS and bool(np.square(offsets).sum(axis=1).min() > NEAR**2)


def is_smooth(rows: Floats) -> bool:
    """Whether some column's steps are a small share of its spread."""
    return len(rows) > 2 and bool((np.diff(rows, axis=0).std(axis=0) < SMOOTH * rows.std(axis=0)).any())


def _limit(coordinates: int) -> float:
    return math.sqrt(coordinates) + MARGIN


def _whitened(rows: Floats, spread: Floats) -> tuple[Floats, Floats, Floats]:
    """The rows' centre, a matrix that whitens them, and each column's standard deviation."""
    count, columns = rows.shape
    centre = rows.mean(axis=0)
    size = np.maximum(np.abs(centre), 1.0)
    if count < LEAST_ROWS:
        scale = ABSURD * np.maximum(size, spread) if len(spread) else ABSURD * size
        return centre, np.diag(1 / scale), scale
    # A step of the sensor's resolution is no surprise. A column that never moved has only its size to go by.
    steps = np.abs(rows[1:] - rows[:-1])
    resolution = steps.min(axis=0, where=steps > 0, initial=np.inf)
    floor = np.where(resolution < np.inf, resolution / 2, size / 2)
    if len(spread):
        floor = np.maximum(floor, NETWORK_SHARE * spread)
    offsets = rows - centre
    scale = np.sqrt(np.square(offsets).mean(axis=0) + floor**2).clip(1e-100)
    if not 1 < columns <= min(MOST_CORRELATED, count // 10):
        return centre, np.diag(1 / scale), scale
    standard = offsets / scale
    correlation = standard.T @ standard / count + np.diag((floor / scale) ** 2 + 1e-9)
    return centre, np.linalg.inv(np.linalg.cholesky(correlation)) / scale, scale
