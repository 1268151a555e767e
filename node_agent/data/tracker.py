"""Decides when a node's window has moved enough to refresh the network's estimate.

An *influence* function says how far each reading pulls the estimate, in standard deviations. The estimate
lags by the change in the sum of all influences since the last refresh, divided by the number of readings.
If each node keeps its own change within `tolerance` times its share of the readings, the network is within
`tolerance`. Nodes' changes mostly cancel, so each is allowed `slack` times that, and the root steers
`slack` by the lag that it finds at each refresh.
"""

import math
from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats
from node_agent.data.forecast import Forecast
from node_agent.data.plan import StreamPlan
from node_agent.data.summary import Summary
from node_agent.data.window import BlockSums, Window

#: The summed influence of some rows, given the parameters that the last refresh brought.
Influence = Callable[[Floats, Floats], Floats]

#: The most influence that a reading is taken to have as it comes or goes, in planning when to look again.
MOST_INFLUENCE = 2.0
#: A trend is measured on this share of the window at each end, and must stand this clear of the noise.
ENDS, CLEAR = 1 / 32, 4.0
#: The root aims at a lag of this share of the tolerance at the moment of a refresh.
AIM = 0.9
MOST_SLACK = 10.0
#: In standard errors.
CHANCE = 2.0
ALWAYS = 2**53


class Tracker(msgspec.Struct):
    # The node's last answer.
    told: Floats = NO_VALUES  # its rows
    told_at: float = -math.inf
    told_newest: float = 0.0
    told_changes: int = -1  # the window's
    told_readings: int = 0  # how many the node had taken
    fresh_readings: int = 0  # since the answer before
    own: Summary | None = None
    # What the network made of it.
    network: Summary | None = None
    parameters: Floats = NO_VALUES
    told_influence: Floats = NO_VALUES
    since: float = 0.0  # the time from which the network's rate counts
    exact: bool = True  # the estimate is that of all nodes' answers, not just near it
    suspect: bool = False
    outer: bool = False  # see `suspicion`
    forecast: Forecast | None = None  # while the node sends sketches of its window
    shelf_life: float = math.inf  # how long the window's exact answer stays within the tolerance of itself
    # Since then.
    look_within: int = ALWAYS  # changes, where the estimate forgets sooner than the window does
    most_influence: float = MOST_INFLUENCE
    look_after: int = 0  # in the window's changes
    pause_until: int = 0  # in the node's readings
    exceeded: bool = False
    waiting: bool = False  # for a refresh that the node has asked for or answered

    def tell(self, window: Window, rows: Floats, now: float, readings: int) -> Summary:
        self.fresh_readings, self.told_readings = readings - self.told_readings, readings
        self.told, self.told_at, self.told_changes, self.waiting = rows.copy(), now, window.changes, True
        self.told_newest = window.newest if len(rows) else 0.0
        self.own = Summary.of(self.told)
        self.own.slack = float(self.exceeded)
        return self.own

    def hear(self, network: Summary, parameters: Floats, influence: Influence) -> None:
        self.network, self.parameters, self.since = network, parameters, self.told_at
        self.told_influence = influence(parameters, self.told) if len(parameters) and self.own else NO_VALUES
        self.waiting = self.exceeded = False
        self.look_after = self.told_changes + 1

    def measure_pace(self, network: Summary, plan: StreamPlan) -> None:
        """Before `hear`. In a time t the mean moves by speed · t, and by chance by √(changes · t) / rows."""
        before, elapsed = self.network, self.told_at - self.since
        if before is None or not (network.rows and elapsed > 0):
            self.shelf_life = 0.0
            return
        speed = float(
            (np.abs((network.mean - before.mean) / elapsed - before.rate) / scale_of(network)).max()
        )
        changes = max(abs(network.rows - before.rows) / elapsed, 2 * network.rows / plan.window)
        chance = CHANCE * math.sqrt(changes) / network.rows
        pace = chance + math.sqrt(chance**2 + 4 * speed * plan.tolerance)
        self.shelf_life = (2 * plan.tolerance / pace) ** 2 if pace > 1e-100 else math.inf

    def has_drifted(
        self, window: Window, now: float, gap: float, tolerance: float, influence: Influence, sums: BlockSums
    ) -> bool:
        """A trend moves the estimate on while the window waits `gap` for its next reading."""
        own, network = self.own, self.network
        if (
            own is None
            or network is None
            or not len(self.told_influence)
            or bool(own.rows) != bool(len(window))
        ):
            return True
        summed = partial(influence, self.parameters)
        forgets = self.look_within < ALWAYS  # so that a row's influence depends on its place
        change = (
            summed(window.rows) if forgets else sums.over(window, summed, self.parameters.tobytes())
        ) - self.told_influence
        if own.rate.any():  # only a mean has a rate
            foreseen = own.rows * own.rate + (len(window) - own.rows) * network.rate
            change = change - np.outer(
                [now - self.told_at, now + gap - self.told_at], foreseen / scale_of(network)
            )
        share = (own.rows + network.rows / max(network.nodes, 1)) / 2
        room = network.slack * tolerance * share - np.abs(change).max()
        self.look_after = (
            window.changes + max(int(min(room / self.most_influence, own.rows / 4, self.look_within)), 1)
            if room > 0
            else 0
        )
        self.exceeded = not room > 0
        return self.exceeded

    def slack_after(self, total: Summary, lag: float, tolerance: float, least: float = 1.0) -> float:
        """At the root: the next slack, given that the last estimate had come to lag by this much."""
        slack = self.network.slack if self.network else 1.0
        if lag > AIM * tolerance:
            slack *= max(0.9 * AIM * tolerance / lag, 0.4)
        elif total.slack:
            slack *= 1.1 if lag < tolerance / 3 else 1.03
        return min(max(slack, least), max(math.sqrt(total.nodes) - 1, 1.0), MOST_SLACK)


def scale_of(summary: Summary) -> Floats:
    """The spread, made safe to divide by."""
    return np.maximum(summary.spread, 1e-12 * np.abs(summary.mean) + 1e-100)


def rate_of(window: Window, span: float, mean: Floats) -> Floats:
    """How fast the window is moving the network's `mean`, where that is clear.

    New readings take the place of old ones; or, while the window fills, they dilute those that it has.
    """
    rows, count, age = window.rows, max(int(len(window) * ENDS), 2), window.newest - window.oldest
    if len(rows) < 4 * count or age <= 0:
        return np.zeros(rows.shape[1])
    age *= len(rows) / (len(rows) - 1)
    old, span = (rows[:count].mean(axis=0), span) if age > 0.95 * span else (mean, age)
    change = rows[-count:].mean(axis=0) - old
    noise = np.abs(np.diff(rows[-8 * count :], 2, axis=0)).mean(axis=0) * math.sqrt(0.5 / count)
    return np.where(np.abs(change) > CLEAR * noise, change / span, 0.0)
