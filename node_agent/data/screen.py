"""Judges each reading before it is learnt.

1. A reading is *invalid* if it is no finite number, is outside `valid`, or is a logger's code far from
   the node's other readings. It is never learnt.
2. A sensor is *stuck* once a column has repeated one value for longer than its history makes credible.
   The whole run is taken back, and nothing is learnt until the value changes.
3. An *anomaly* (see `baseline`) is held back. If more come, and they stay at their new level or most of
   the network has them too, the change is real: they are learnt after all. So are short `episodes`
   that keep coming back.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from node_agent.arrays import Floats
from node_agent.data.baseline import LEAST_ROWS, Expected, NetworkModel, is_smooth
from node_agent.data.episodes import Episodes
from node_agent.data.repeats import OFTEN, RUN, Repeats
from node_agent.data.tables.codes import is_code
from node_agent.data.window import HISTORY, NUMBER, VALUES, Window

#: With nothing to compare it with, a code counts as one only outside this range.
LOW_CODE, LARGE_CODE = -99.0, 6999.0
#: A leap in a smooth signal is a spike if it is over within this many readings, and else a step.
LONGEST_SPIKE = 2
#: A change is lasting after an eighth of the window, within these bounds, in readings.
SOONEST, LATEST = 12, 64
#: Those readings may be spread among this many times more.
SPARSEST = 5
#: An erratic change needs this many times more readings, among at most `REMEMBERED` times more.
ERRATIC, REMEMBERED = 3, 8
#: Anomalies this many readings apart belong to different events.
APART = 30
#: An erratic change of more standard deviations than this is never accepted.
INCREDIBLE = 1e5
#: No node is near 0 if the network's mean is this many of its standard deviations away.
FAR_FROM_ALL = 4.0
#: No machine runs so steadily that 0 is this many of its standard deviations away, as it is for a barometer.
STEADY = 500.0


class Mark(IntEnum):
    """The verdict on a reading. Journals store these numbers."""

    LEARNT = 0
    HELD = 1
    ACCEPTED = 2  # held, and with it the change proved to be real
    INVALID = 3
    STUCK = 4


class Screening(NamedTuple):
    mark: Mark
    column: int = 0
    score: float = 0.0


ORDINARY = Screening(Mark.LEARNT)


class Screen(msgspec.Struct):
    window: Window
    repeats: Repeats
    held: list[list[float]] = []  # recent anomalies, as the window's entries
    streak: int = 0  # how many readings in a row were held
    leaps: int = 0  # how many of those were held only for their distance from the last one learnt
    shared: bool = False  # most of the network is holding readings too
    model: NetworkModel = msgspec.field(default_factory=NetworkModel)
    baseline: Expected | None = None
    made_at: int = 0  # the window's `changes` when the baseline was made
    good_until: int = 0  # and until when it may pass readings
    episodes: Episodes = msgspec.field(default_factory=Episodes)
    suspected: int | None = None  # the column in which the node does not fit the others

    @classmethod
    def of(cls, columns: int) -> "Screen":
        return cls(Window.empty(columns), Repeats.of(columns))

    def judge(self, number: int, values: Sequence[float], prompt: bool, unranged: list[int]) -> Screening:
        """The values are finite and within their ranges. A `prompt` reading follows no pause.

        Only the `unranged` columns, which have no `valid` range, are searched for codes.
        """
        score, repeats = self._score(values), self.repeats
        if score or self.window.end < LEAST_ROWS:
            for column in unranged:
                if self._is_code(column, values[column]):
                    return Screening(Mark.INVALID, column)
        if repeats.count(number, values) >= RUN and repeats.stuck is None:
            repeats.stuck = next((column for column in range(len(values)) if self._is_stuck(column)), None)
        if repeats.stuck is not None:
            return Screening(Mark.STUCK, repeats.stuck, repeats.runs[repeats.stuck])
        baseline, leaps, self.leaps = self.baseline, self.leaps, 0
        if baseline is None:
            return ORDINARY
        if (score or self.shared) and self._is_lasting(baseline, number, values):
            return Screening(Mark.ACCEPTED)
        self.shared = False
        if score and self._recurs(baseline, values):
            return Screening(Mark.ACCEPTED)
        if score:
            return Screening(Mark.HELD, baseline.column_of(values), score)
        watching = baseline.leaps and prompt and leaps == self.streak
        if watching and (leap := baseline.leap(self.window.last_row, values)):
            self.leaps = leaps + 1
            return Screening(Mark.HELD, *leap) if self.leaps <= LONGEST_SPIKE else Screening(Mark.ACCEPTED)
        return ORDINARY

    def hold(self, entry: list[float]) -> None:
        since = entry[NUMBER] - REMEMBERED * self._lasting
        self.held = [*(earlier for earlier in self.held if earlier[NUMBER] > since), entry]
        self.episodes.add(entry[VALUES], self.streak)
        self.streak += 1

    def held_among_last(self, readings: int, count: int) -> int:
        """How many of the last `count` of the node's `readings` are being held."""
        return sum(entry[NUMBER] >= readings - count for entry in self.held[-count:])

    def accept(self) -> list[list[float]]:
        """The held readings that lie at the new level or on the way to it. The rest are given up."""
        entries, baseline = np.array(self.held), self._fresh_baseline()
        apart = np.flatnonzero(np.diff(entries[:, NUMBER]) > APART)
        entries = entries[apart[-1] + 1 :] if len(apart) else entries
        if baseline:
            rows = entries[:, VALUES]
            low, high = np.quantile(rows[-self._lasting :], [0.1, 0.9], axis=0, method="nearest")
            margin = np.maximum(baseline.limit * baseline.scale, high - low)
            low, high = np.minimum(low, baseline.centre) - margin, np.maximum(high, baseline.centre) + margin
            entries = entries[((rows >= low) & (rows <= high)).all(axis=1)]
        self.held, self.streak, self.shared, self.baseline = [], 0, False, None
        accepted: list[list[float]] = entries.tolist()
        return accepted

    @property
    def _lasting(self) -> int:
        return min(max(len(self.window) // 8, SOONEST), LATEST)

    def _score(self, values: Sequence[float]) -> float:
        """A baseline that is a little old will do to pass a reading, but not to refuse one."""
        baseline = self.baseline
        recent = baseline and self.window.changes < self.good_until
        if baseline and recent and (baseline.is_near(values) or not baseline.score(values)):
            return 0.0
        baseline = self._fresh_baseline()
        return baseline.score(values) if baseline else 0.0

    def _fresh_baseline(self) -> Expected | None:
        window = self.window
        if window.end and not (self.baseline and self.made_at == window.changes):
            self.baseline, self.made_at = Expected.of(window.history[:, VALUES], self.model), window.changes
            self.good_until = window.changes + max(len(self.baseline.rows), len(window) // 4)
        return self.baseline if window.end else None

    def _is_code(self, column: int, value: float) -> bool:
        if not is_code(value):
            return False
        baseline, earlier = self.baseline, self.window.history[:, VALUES][:, column]
        extreme = not LOW_CODE < value < LARGE_CODE
        if baseline is None or not len(earlier):
            return extreme
        distance = abs(value - baseline.centre[column])
        if len(earlier) < LEAST_ROWS:
            return extreme and bool(distance > max(np.abs(earlier).max(), 1.0))
        before = self.held[-1][VALUES][column] if self.streak and self.held else math.inf
        if not extreme and abs(value - before) < distance / 2:
            return False  # the signal is passing through it
        return bool(distance > 2 * baseline.limit * baseline.scale[column])

    def _is_stuck(self, column: int) -> bool:
        repeats, run = self.repeats, self.repeats.runs[column]
        if run % RUN:
            return False
        if (earlier := self._before_run(column)) is None:
            return column == self.suspected and is_code(repeats.last[column])
        if self.streak >= run - 1 and self._is_far(column):
            return not self._may_rest(column, earlier)
        return repeats.is_incredible(column, earlier)

    def _before_run(self, column: int) -> Floats | None:
        """The last rows learnt before a column's run; None unless they show how it varies."""
        entries = self.window.history[-16 * HISTORY :]
        earlier = entries[entries[:, NUMBER] < self.repeats.began[column], VALUES][-HISTORY:]
        return earlier if len(earlier) >= LEAST_ROWS and np.ptp(earlier[:, column]) else None

    def _may_rest(self, column: int, earlier: Floats) -> bool:
        """Of a column that stays at a far value. A coarse sensor may have crept there, as at dawn.

        A machine or a lamp may have been switched off. A dead sensor reads 0 too, and is told by a smooth
        or very steady signal in a network that is nowhere near 0.
        """
        model, own = self.model, earlier[:, column]
        crept = self.streak > self.repeats.runs[column] + 1 and (own[1:] == own[:-1]).mean() > OFTEN
        if crept or self.repeats.has_rested_here(column):
            return True
        unheard_of = len(model.mean) and abs(model.mean[column]) > FAR_FROM_ALL * model.spread[column]
        natural = is_smooth(own) or abs(own.mean()) > STEADY * own.std()
        return self.repeats.is_off(column, earlier) and not (unheard_of and natural)

    def _is_far(self, column: int) -> bool:
        baseline = self.baseline
        return baseline is not None and (
            abs(self.repeats.last[column] - baseline.centre[column]) > baseline.limit * baseline.scale[column]
        )

    def _recurs(self, baseline: Expected, values: Sequence[float]) -> bool:
        """A value that repeats exactly is left to the test for a stuck sensor."""
        varies = self.streak and self.repeats.runs[baseline.column_of(values)] == 1
        return bool(varies) and self.episodes.recurs(values, baseline)

    def _is_lasting(self, baseline: Expected, number: int, values: Sequence[float]) -> bool:
        needed, count = self._lasting, len(self.held) + 1
        if self.held_among_last(number, SPARSEST * needed) + 1 < needed and not self.shared:
            return False
        rows = np.array([*(entry[VALUES] for entry in self.held), values])[-needed:]
        for column, run in enumerate(self.repeats.runs):
            if run > max(len(rows) // 2, 1) and self._is_far(column):
                earlier = self._before_run(column)
                if earlier is not None and not self._may_rest(column, earlier):
                    return False  # it may yet prove to be stuck
        standard = (rows - baseline.centre) / baseline.scale
        distances = np.linalg.norm(standard, axis=1)
        if (self.shared or count >= ERRATIC * needed) and np.median(distances) < INCREDIBLE:
            return True
        first, later = np.array_split(distances, 2)
        steady = len(rows) >= needed and (np.median(np.abs(np.diff(standard, axis=0)), axis=0) < 3).all()
        return bool(steady and np.median(later) > 0.8 * np.median(first))  # and not on its way back
