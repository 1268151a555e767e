"""A sensor's window, as the network sees it.

A host asks `has_news` when to refresh the network's estimate. The algorithm then calls `tell` for the
node's answer, and `hear` with the result.
"""

import math
from collections.abc import Sequence

import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.data.alerts import Alert, AlertKind
from node_agent.data.baseline import LEAST_ROWS, NetworkModel
from node_agent.data.plan import StreamPlan
from node_agent.data.sensor import ScreenedSensor, StreamClock
from node_agent.data.sketch import Update
from node_agent.data.summary import Summary
from node_agent.data.suspicion import LEAST_NODES, SUSPECT, Misfit, misfit_of
from node_agent.data.tracker import Influence, Tracker, rate_of, scale_of
from node_agent.data.window import BlockSums

__all__ = ["Alert", "Feed", "feed_of"]

#: On a device, the estimate is made exact this long after readings stop, and refreshed at least this often.
QUIET_S, REFRESH_S = 2.0, 60.0
#: After this many anomalies in twice as many readings, a node asks whether the others have them too.
ASK_AFTER = 6
#: A node has paused when it has learnt nothing for this many of its usual gaps. Its trend then carries the
#: estimate away, so it looks again whenever the pause has grown by this share.
PAUSE_GAPS, PAUSE_GROWTH = 3, 0.25


class Feed(ScreenedSensor):
    def __init__(self, plan: StreamPlan, columns: Sequence[str], clock: StreamClock | None = None) -> None:
        super().__init__(plan, columns, clock)
        self.tracker, self._sums = Tracker(), BlockSums()
        self._is_redated = False  # since the node's last answer

    @property
    def left_out(self) -> bool:
        return self.tracker.suspect and self._plan.leave_out

    @property
    def rows(self) -> Floats:
        """What the node offers the network."""
        return self.window.rows[:0] if self.left_out else self.window.rows

    @property
    def told(self) -> Floats:
        """The rows of the node's last answer."""
        return self.tracker.told

    @property
    def told_newest(self) -> float:
        """The time of the newest of them. A replay has no reader for it, and saves the bytes."""
        return 0.0 if self._plan.replay else self.tracker.told_newest

    @property
    def is_told(self) -> bool:
        """Whether the network's estimate is exact for this node's window."""
        tracker, own = self.tracker, self.tracker.own
        if self._plan.replay and tracker.network and tracker.network.unfinished:
            return False  # agents that run free do not end together
        same = self.left_out or tracker.told_changes == self.window.changes
        return bool(same and tracker.exact and own and own.rows == len(self.rows) and not own.rate.any())

    @property
    def lacks_rows(self) -> bool:
        """On a device: whether this window is capped, or any other was at the last refresh."""
        network = self.tracker.network
        return self.is_capped or bool(network and network.unfinished)

    @property
    def at_rest(self) -> bool:
        """Whether readings have stopped."""
        replay = self._plan.replay
        return self.clock.now >= replay.end if replay else self.clock.now > self._resting_from

    @property
    def due(self) -> float:
        state, now = self.state, self.clock.now
        if state.silent or not state.usual_gap or self.at_rest:
            return super().due
        wait = max(PAUSE_GAPS * state.usual_gap - (now - state.last_at), PAUSE_GROWTH * (now - state.last_at))
        return min(super().due, now + wait)

    def has_news(self, influence: Influence) -> bool:
        """Whether to ask for a refresh. It is true once, until the refresh has come."""
        tracker = self.tracker
        if tracker.waiting:
            return False
        tracker.waiting = self._has_news(influence)
        return tracker.waiting

    def tell(self, trend: bool = False) -> Summary:
        """The node's answer. Its rows stay in `told` while the window moves on."""
        trend = trend and not (self._has_paused and self.window.newest == self.tracker.told_newest)
        own = self.tracker.tell(self.window, self.rows, self.clock.now, self.state.readings)
        own.holding = int(self._holding >= ASK_AFTER // 2)
        own.unfinished = not self.at_rest if self._plan.replay else self.is_capped
        self._is_redated = False
        if self.tracker.outer and own.rows:
            own.outer = Summary(own.rows, own.mean, own.spread, own.rate, own.nodes)
        if trend:
            own.rate = self._rate()
        return own

    def sketch_update(self) -> Update:
        """After `tell`, while the tracker has a forecast."""
        forecast, network, state = self.tracker.forecast, self.tracker.network, self.state
        assert forecast
        assert network
        reading = not (self.at_rest or state.silent or self.stuck or self.left_out)
        until, gap = self.clock.now + forecast.horizon, state.usual_gap if reading else 0.0
        return forecast.offer(self.window, self.left_out, until, gap, self._plan, network)

    def hear(
        self,
        network: Summary,
        parameters: Floats,
        influence: Influence,
        whiteners: Floats = NO_VALUES,
        misfit: Misfit | None = None,
    ) -> None:
        """Take in a refresh. `misfit` compares this node with the others, where means do not."""
        screen, tracker = self.state.screen, self.tracker
        if not self._plan.replay:
            tracker.measure_pace(network, self._plan)
        tracker.hear(network, parameters, influence)
        screen.model = NetworkModel(
            network.spread, whiteners, network.mean if network.nodes > 2 else NO_VALUES
        )
        screen.shared = self._holding > 0 and network.holding > max(network.nodes / 2, 1)
        if network.nodes + self.left_out >= LEAST_NODES and len(self.window) >= LEAST_ROWS // 2:
            self._compare(misfit or misfit_of(tracker.own, self.window.rows, network))
        elif network.nodes < LEAST_NODES - 1:
            tracker.suspect = tracker.outer = False

    def slack_after(self, total: Summary, lag: float, least: float = 1.0) -> float:
        """A device that publishes `current` has made a promise, so it never counts on changes cancelling."""
        slack = self.tracker.slack_after(total, lag, self._plan.tolerance, least)
        return slack if self._plan.replay else min(slack, 1.0)

    def lead(self) -> Floats | float:
        """How far the estimate has gone since the last refresh, along its course or a mean's trend."""
        tracker = self.tracker
        if tracker.forecast and tracker.forecast.course:
            return tracker.forecast.course.at(self.clock.now - tracker.since)
        if tracker.network is None or not tracker.network.rate.any():
            return 0.0
        most = self._plan.window if self._plan.replay else REFRESH_S
        return tracker.network.rate * min(max(self.clock.now - tracker.since, 0.0), most)

    def start_again(self, step_s: float) -> None:
        """The clock has been set on by this much. The window is emptied, to be refilled with other times."""
        self.clear()
        tracker, self._is_redated = self.tracker, True
        tracker.told_at, tracker.since = tracker.told_at + step_s, tracker.since + step_s
        tracker.told_readings = tracker.pause_until = 0

    def forget_network(self) -> None:
        """A new host starts from nothing but the window."""
        self.tracker, self.state.screen.model = Tracker(), NetworkModel()

    def _compare(self, misfit: Misfit) -> None:
        """A silent node's last rows are older than the others', so they do not make it suspect."""
        tracker, state = self.tracker, self.state
        limit = SUSPECT / 2 if tracker.suspect else math.inf if state.silent else SUSPECT
        if misfit.score > limit and not tracker.suspect:
            state.unsaid.append(
                Alert(self.clock.now, AlertKind.SUSPECT, self.columns[misfit.column], misfit.score)
            )
        tracker.suspect, tracker.outer = misfit.score > limit, misfit.outer
        state.screen.suspected = misfit.column if tracker.suspect else None

    def _has_news(self, influence: Influence) -> bool:
        state, tracker, window = self.state, self.tracker, self.state.screen.window
        if state.screen.streak and self._holding == ASK_AFTER and tracker.own and not tracker.own.holding:
            return True
        was_capped = bool(tracker.own and tracker.own.unfinished)
        if not self._plan.replay and (self._is_redated or self.is_capped != was_capped):
            return True
        if self._is_overdue and not self.is_told:
            return True
        if self.left_out:  # now and then, to see whether it fits again
            return len(tracker.told) > 0 or window.changes - tracker.told_changes > len(window)
        if self._plan.leave_out and tracker.outer and len(window) and tracker.own and not tracker.own.outer:
            return True
        if tracker.forecast and tracker.forecast.course:
            return tracker.forecast.has_strayed(window, self.clock.now - tracker.since)
        if tracker.own and self._has_paused and tracker.own.rate.any():
            if state.silent:
                return True
        elif not self._is_worth_a_look():
            return False
        state.jolted = False
        ahead = max(state.usual_gap, PAUSE_GROWTH * self._idle) if len(window) else 0.0
        return tracker.has_drifted(window, self.clock.now, ahead, self._plan.tolerance, influence, self._sums)

    def _is_worth_a_look(self) -> bool:
        state, tracker, window = self.state, self.tracker, self.state.screen.window
        if window.changes == tracker.told_changes and tracker.own and tracker.own.rows == len(window):
            return False
        if state.readings < tracker.pause_until and not state.silent:
            return False
        return window.changes >= tracker.look_after or state.jolted or not len(window)

    @property
    def _holding(self) -> int:
        return self.state.screen.held_among_last(self.state.readings, 2 * ASK_AFTER)

    @property
    def _resting_from(self) -> float:
        return self._heard_at + max(QUIET_S, 3 * self.state.usual_gap)

    @property
    def _idle(self) -> float:
        """The time since the last reading, and that for which the readings before it were not learnt."""
        return self.clock.now - self._heard_at + self.state.last_at - self.window.newest

    @property
    def _has_paused(self) -> bool:
        return self._idle >= PAUSE_GAPS * self.state.usual_gap

    @property
    def _is_overdue(self) -> bool:
        now, told_at = self.clock.now, self.tracker.told_at
        if replay := self._plan.replay:
            return now >= replay.end
        return now - told_at >= REFRESH_S or told_at <= self._resting_from < now

    def _rate(self) -> Floats:
        """A device refreshes every minute anyway, so there a slow trend is left out."""
        plan, network = self._plan, self.tracker.network
        paused = self.at_rest or self.state.screen.streak or self._idle > PAUSE_GAPS * self.state.gap
        if paused or self.left_out or network is None:
            return np.zeros(len(self.columns))
        rate = rate_of(self.window, plan.window, network.mean)
        matters = np.abs(rate) * REFRESH_S > plan.tolerance * scale_of(network)
        return rate if plan.replay else np.where(matters, rate, 0.0)


def feed_of(data: Plain) -> Feed | None:
    """What a host has put in the data of a node that follows a stream."""
    return data.get("feed")
