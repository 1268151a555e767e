"""Tells a stuck sensor from one that rightly repeats itself.

A sensor whose noise is larger than its resolution cannot repeat itself for long, so chance judges its runs.
A coarse one rests for as long as its quantity does, and such rests have a heavy tail.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats, Mask
from node_agent.data.tables.codes import is_code

#: A run is tested each time that it has grown by this many readings.
RUN = 16
#: It is stuck if it is less likely than this. Rain, light and humidity rest at their limits for days.
CREDIBLE, LIMITS = 1e-9, (0.0, 100.0)
#: A sensor is fine if under this share of its readings repeat, and its noise is over this many of its steps.
RARELY, NOISY = 0.1, 1.5
#: Chance also judges a run that began with a leap, unless over this share repeat.
OFTEN = 0.6
#: Any other may rest for this many times the square of its longest recent rest. Without noise, that rest
#: is taken to be at least `QUIET_REST`.
SQUARES, QUIET_REST = 3, 16
#: A long run that ends by itself may have been a rest. For some times its length, the like are excused.
LONG, EXCUSED = 4 * RUN, 50
#: A value within this many of the sensor's steps of 0, or this share of its usual size, means that
#: something is off or on standby.
NEARLY_OFF, STANDBY = 2.0, 0.05
#: A sensor's range ends at a multiple of this many of its steps.
ROUND = 10


class Rest(msgspec.Struct):
    value: float
    length: int
    until: int  # the number of a reading


class Repeats(msgspec.Struct):
    """Lists follow the columns."""

    last: list[float]  # the last valid reading
    runs: list[int]  # for how many readings each column has had that value
    began: list[int]  # and the number of the first of them
    stuck: int | None = None  # the column
    rests: dict[int, Rest] = {}

    @classmethod
    def of(cls, columns: int) -> "Repeats":
        return cls([math.nan] * columns, [0] * columns, [0] * columns)

    def count(self, number: int, values: Sequence[float]) -> int:
        """Returns the longest run."""
        runs, last = self.runs, self.last
        for column, value in enumerate(values):
            if value == last[column]:
                runs[column] += 1
                continue
            if column == self.stuck:
                self.rests[column] = Rest(last[column], runs[column], number + EXCUSED * runs[column])
                self.stuck = None
            last[column], runs[column], self.began[column] = value, 1, number
        return max(runs)

    def has_rested_here(self, column: int) -> bool:
        """Whether the column is at a limit from which it has come back before."""
        rest = self.rests.get(column)
        return rest is not None and rest.value == self.last[column] and rest.value in LIMITS

    def is_off(self, column: int, earlier: Floats) -> bool:
        """Whether a quantity that has kept one sign is at or near 0."""
        own, value = earlier[:, column], self.last[column]
        coarse = (own[1:] == own[:-1]).mean() >= RARELY
        near = max(NEARLY_OFF * _step(own) if coarse else 0.0, STANDBY * np.median(np.abs(own)))
        return bool(own.min() * own.max() >= 0 and abs(value) <= near)

    def is_incredible(self, column: int, earlier: Floats) -> bool:
        """Of a run at an ordinary value, given the rows before it, among which the column varies."""
        run, value, rest = self.runs[column], self.last[column], self.rests.get(column)
        excused = rest and rest.length >= LONG and self.began[column] < rest.until and run < 4 * rest.length
        if value in LIMITS or excused or self.is_off(column, earlier):
            return False
        own, same = earlier[:, column], earlier[1:] == earlier[:-1]
        repeats, here = same[:, column], own[:-1] == value
        chance = max((repeats.sum() + 1) / (len(repeats) + 2), repeats[here].sum() / (here.sum() + 1))
        longest = _longest(repeats)
        if chance**run >= CREDIBLE or run <= 2 * longest:
            return False
        if _is_counter(own, value) or _is_saturated(own, value):
            return False
        noisy = np.median(np.abs(np.diff(own[-2 * RUN :], 2))) > NOISY * _step(own)
        leapt = abs(value - own[-1]) > 2 * np.abs(np.diff(own)).max()
        if (noisy and chance < RARELY) or (leapt and chance < OFTEN):
            return True
        varied = ~same.all(axis=0)
        if varied.sum() > 1 and min(self.runs) > SQUARES * _longest(same.all(axis=1)) ** 2 + RUN:
            return True  # the whole row has frozen
        return run > SQUARES * (longest if noisy else max(longest, QUIET_REST)) ** 2


def _is_counter(earlier: Floats, value: float) -> bool:
    """Such as an energy meter, which rests whenever nothing is drawn."""
    return bool((np.diff(earlier, append=value) >= 0).all())


def _is_saturated(earlier: Floats, value: float) -> bool:
    """Whether the column has come gradually to a round value at one end of its range, such as 400 ppm."""
    low, high = np.quantile(earlier, [0.05, 0.95])
    gradual = abs(value - earlier[-1]) <= np.abs(np.diff(earlier)).max()
    steps = value / _step(np.unique(earlier))
    is_round = abs(steps - ROUND * round(steps / ROUND)) < 1e-3 or is_code(value)
    return bool(gradual and is_round and not low < value < high)


def _step(values: Floats) -> float:
    """The resolution."""
    steps = np.abs(np.diff(values))
    return float(steps[steps > 0].min())


def _longest(repeats: Mask) -> int:
    return int(np.diff(np.flatnonzero(np.concatenate([[True], ~repeats, [True]]))).max())
