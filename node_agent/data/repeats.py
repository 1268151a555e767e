"""Tells a stuck sensor from one that rightly repeats itself."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats

#: A run is tested each time that it has grown by this many readings.
RUN = 16
#: It is stuck if it is less likely than this. Rain, light and humidity rest at their limits for days.
CREDIBLE, LIMITS = 1e-9, (0.0, 100.0)
#: A long run that ends by itself may have been a rest. For some times its length, the like are excused.
LONG, EXCUSED = 4 * RUN, 50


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

    def is_switched_off(self, column: int) -> bool:
        """Whether the column is at a limit from which it has come back before."""
        rest = self.rests.get(column)
        return rest is not None and rest.value == self.last[column] and rest.value in LIMITS

    def is_incredible(self, column: int, earlier: Floats) -> bool:
        """Of a run at an ordinary value, given the column's values before it."""
        run, value, rest = self.runs[column], self.last[column], self.rests.get(column)
        excused = rest and rest.length >= LONG and self.began[column] < rest.until and run < 4 * rest.length
        if value in LIMITS or excused:
            return False
        repeats, here = earlier[1:] == earlier[:-1], earlier[:-1] == value
        chance = max((repeats.sum() + 1) / (len(repeats) + 2), repeats[here].sum() / (here.sum() + 1))
        longest = np.diff(np.flatnonzero(np.concatenate([[True], ~repeats, [True]]))).max()
        return bool(chance**run < CREDIBLE and run > 2 * longest)
