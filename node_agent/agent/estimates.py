"""Decides what a node says of its estimate, and when.

An estimate is called `current` only in a round in which all of this holds:

1. The algorithm has settled, and reports no failure.
2. Every expected node has readings in it, and `keep_rows` has cut no window short.
3. The node is in touch with its neighbours, so it would have heard of anything newer.
4. The windows cannot have moved past the tolerance while the last wave was on its way, as they can while they
   are still small. Failing that, no node has asked for another wave, for as long as that one took.

During a short refresh the node says nothing. After a longer one its estimate is `stale`.
"""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from node_agent.agent.actions import Conditions
from node_agent.algorithm import Report
from node_agent.arrays import Plain
from node_agent.transport.protocol import Currency, Estimate

#: The least time between messages: for a new result, for one that only follows its trend, and for no change.
RESULT_S, TREND_S, REPEAT_S = 1.0, 5.0, 60.0
#: How long a refresh may take: this many seconds or rounds, whichever is longer.
REFRESH_S, REFRESH_ROUNDS = 5.0, 100
CALM_ROUNDS = 10


def relabelled(estimate: Estimate, status: str) -> Estimate:
    """`time` stays that at which the values were last right."""
    return msgspec.structs.replace(estimate, status=status, settled=False)


class Announcer:
    """For one node and one job. `last` is what was last said, at first of no values at all."""

    def __init__(self, blank: Estimate, describe: Callable[[Report], Plain], round_s: float) -> None:
        self.last, self._blank, self._describe = blank, blank, describe
        self._refresh_s = max(REFRESH_S, REFRESH_ROUNDS * round_s)
        self._calm_s = CALM_ROUNDS * round_s
        self._vouched_at = self._said_at = -math.inf
        self._seen: tuple[int | None, float] = None, -math.inf  # the last settled report's wave, and the time
        self._wave_s, self._wave_ended_at = 0.0, -math.inf
        self._said: tuple[tuple[str, int], tuple[int, float], bytes] = ("", 0), (0, 0.0), b""

    def say_again(self) -> None:
        self._said_at = -math.inf

    def see(
        self,
        report: Report,
        round: int,
        conditions: Conditions,
        in_touch: bool,
        life_s: float = math.inf,
        lacks_rows: bool = False,
    ) -> Estimate | None:
        """The estimate, if it is to be published now. `life_s` is the `Tracker`'s `shelf_life`."""
        usable = bool(len(report.estimate) and np.isfinite(report.estimate).all())
        status = self._status(report, usable, conditions.now, in_touch, life_s)
        if lacks_rows and (status or self.last.status) == Currency.CURRENT:
            status = Currency.PARTIAL
        if status is None:
            return None
        saying = (status, report.contributors), (report.rows, report.newest), report.estimate.tobytes()
        if conditions.now < self._said_at + self._pause_s(saying, report):
            return None
        self._said, self._said_at = saying, conditions.now
        described = self._described(report, round, conditions.time, status) if usable else None
        if described is None and status in (Currency.CURRENT, Currency.PARTIAL):
            status = Currency.STALE
        self.last = described or relabelled(self.last, status)
        return self.last

    def _status(self, report: Report, usable: bool, now: float, in_touch: bool, life_s: float) -> str | None:
        """None during a refresh."""
        if report.settled:
            waves, then = self._seen
            if report.iterations != waves:
                self._wave_s, self._wave_ended_at = now - then, now
            self._seen = report.iterations, now
        if report.status and not report.status.sound:
            return report.status.value
        if usable and not (report.covers or report.contributors):  # the algorithm cannot tell what it holds
            return Currency.PARTIAL
        if report.settled and not (usable and report.contributors):  # no node has readings
            return Currency.STALE if self.last.estimate else Currency.STARTING
        if report.settled and report.contributors < self._blank.expected:
            self._vouched_at = now
            return Currency.PARTIAL
        calm = now >= self._wave_ended_at + max(self._calm_s, min(self._wave_s, REFRESH_S))
        if report.settled and in_touch and (calm or self._wave_s <= life_s):
            self._vouched_at = now
            return Currency.CURRENT
        if self.last.status == Currency.STARTING:
            return Currency.STARTING
        return None if in_touch and now < self._vouched_at + self._refresh_s else Currency.STALE

    def _pause_s(self, saying: tuple[tuple[str, int], tuple[int, float], bytes], report: Report) -> float:
        if saying == self._said:
            return REPEAT_S
        if saying[0][0] != self._said[0][0] or (report.settled and saying[0] != self._said[0]):
            return 0.0
        return TREND_S if report.rows and saying[:2] == self._said[:2] else RESULT_S

    def _described(self, report: Report, round: int, time: float, status: str) -> Estimate | None:
        """None if the values make no sense. A family may name a failure of its own among them."""
        try:
            values = self._describe(report)
        except (ValueError, IndexError):
            return None
        return msgspec.structs.replace(
            self._blank,
            round=round,
            time=int(1000 * time) / 1000,
            settled=report.settled,
            status=values.get("status") or status,
            contributors=report.contributors,
            rows=report.rows,
            newest=report.newest or None,
            estimate=values,
        )
