"""Notices that a device's clock has been set, and corrects the times that it gave before.

Only readings since the agent started were dated by this clock. Earlier ones keep their times, as do those of
a sensor whose own clock disagrees with it.
"""

import time

import numpy as np

from node_agent.agent.actions import TimeSource
from node_agent.arrays import Floats

#: A smaller step is let pass.
STEP_S = 2.0
#: Two clocks that are no further apart than this are taken to agree.
AGREE_S = 60.0
#: It never steps, and goes on while the device is suspended.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class ClockSteps:
    def __init__(self, clock: TimeSource) -> None:
        self._clock = clock
        self._offset = self._booted_at() or clock.time() - self._uptime()
        self.started_at = clock.time()
        self._taken, self._agrees = 0, True  # when the clock was last found steady

    def step(self) -> float:
        """How far the clock has been set on since the last step, or 0."""
        offset = self._booted_at()
        if offset is None or abs(step_s := offset - self._offset) < STEP_S:
            return 0.0
        self._offset, self.started_at = offset, self.started_at + step_s
        return step_s

    def note(self, taken: int, lag_s: float) -> None:
        """So many readings have come with no step since, the last of them this long after its time."""
        self._taken, self._agrees = taken, not abs(lag_s) > AGREE_S

    def corrected(self, times: Floats, taken: int, step_s: float) -> Floats:
        """`times` are in order of arrival, and the last `taken` of them came since the agent started."""
        now, later = self._clock.time(), np.arange(len(times))[::-1]  # how many came after each
        moved = times + step_s
        is_ours = (later < taken) & (moved > self.started_at - AGREE_S) & self._agrees
        came_before = (later >= taken - self._taken) | (np.abs(moved - now) < np.abs(times - now))
        return np.where(is_ours & came_before, moved, times)

    def _booted_at(self) -> float | None:
        """None if the process was held up between the two clocks."""
        before, now, after = self._uptime(), self._clock.time(), self._uptime()
        return now - before if after - before < STEP_S / 4 else None

    def _uptime(self) -> float:
        clock: object = self._clock
        return time.clock_gettime(_UPTIME) if clock is time else self._clock.monotonic()
