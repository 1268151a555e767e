"""One node's stream of readings, with no I/O and no clock of its own.

    alerts = feed.push(time, values)    # screened, then learnt into the window
    alerts = feed.advance(now)          # old readings leave

A host asks `has_news` when to refresh the network's estimate. The algorithm then calls `tell` for the
node's answer, and `hear` with the result.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.data.alerts import Alert, Kind, Log
from node_agent.data.baseline import LEAST_ROWS, Model
from node_agent.data.plan import StreamPlan
from node_agent.data.screen import RUN, Mark, Screen, Verdict
from node_agent.data.summary import Summary
from node_agent.data.tables.codes import HUGE
from node_agent.data.tracker import Influence, Tracker, rate_of, scale_of
from node_agent.data.window import NUMBER, TIME, VALUES, Window

__all__ = ["Alert", "Feed", "feed_of"]

#: A sensor is silent after this many times its longest recent gap, and on a device at least `SILENT_S`.
SILENT_GAPS, SILENT_S = 5, 30.0
#: On a device, the estimate is made exact this long after readings stop, and refreshed at least this often.
QUIET_S, REFRESH_S = 2.0, 60.0
#: After this many anomalies in twice as many readings, a node asks whether the others have them too.
ASK_AFTER = 6
#: A node is suspect this many of the others' standard deviations from their mean, and clear at half of it.
SUSPECT, LEAST_NODES = 5.0, 4


class Clock(msgspec.Struct):
    now: float = -math.inf


class FeedState(msgspec.Struct):
    screen: Screen
    tracker: Tracker
    readings: int = 0
    last_at: float = -math.inf  # the time of the last
    gap: float = 0.0  # the longest recent one between readings
    silent: bool = False
    suspect: bool = False
    urgent: bool = False  # the next look at the window is not to wait
    asked: bool = False  # for a refresh, which has not yet come by
    stopped: bool = False  # the clock
    unsaid: list[Alert] = []
    log: Log = msgspec.field(default_factory=Log)  # of a replay


class Feed:
    def __init__(self, plan: StreamPlan, columns: Sequence[str], clock: Clock | None = None) -> None:
        self.clock = clock or Clock()  # a replay's nodes share one
        self.columns, self.plan = list(columns), plan
        self.state = FeedState(Screen.of(len(columns)), Tracker())
        self.mark = 0  # the verdict on the last reading, for `refill`
        self.counts: Counter[str] = Counter()  # alerts, by kind

    @property
    def plan(self) -> StreamPlan:
        return self._plan

    @plan.setter
    def plan(self, plan: StreamPlan) -> None:
        self._plan = plan
        ranges = (plan.valid.get(name, (-HUGE, HUGE)) for name in self.columns)
        self._ranges = [(max(low, -HUGE), min(high, HUGE)) for low, high in ranges]

    @property
    def window(self) -> Window:
        return self.state.screen.window

    @property
    def silent(self) -> bool:
        return self.state.silent

    @property
    def stuck(self) -> bool:
        return self.state.screen.stuck is not None

    @property
    def rows(self) -> Floats:
        """What the node offers the network."""
        return self.window.rows[:0] if self.left_out else self.window.rows

    # Readings

    def push(self, time: float, values: Sequence[float]) -> list[Alert]:
        """Score a reading, and learn it if it passes."""
        state, screen = self.state, self.state.screen
        was_stuck = screen.stuck is not None
        for column, (value, (low, high)) in enumerate(zip(values, self._ranges, strict=True)):
            if not low <= value <= high:
                verdict = Verdict(Mark.INVALID, column)
                break
        else:
            verdict = screen.judge(state.readings, values)
        self.mark = mark = verdict.mark
        self._take(time, values, mark)
        if mark in (Mark.LEARNT, Mark.ACCEPTED) or (mark == Mark.STUCK and was_stuck):
            return []
        kind = Kind.ANOMALY if mark == Mark.HELD else Kind.STUCK if mark == Mark.STUCK else Kind.INVALID
        return self._raise([Alert(time, kind, self.columns[verdict.column], float(verdict.score))])

    def refill(self, times: Iterable[float], rows: Iterable[Sequence[float]], marks: Iterable[int]) -> None:
        """Take readings again, each with the `mark` that it got when it was pushed."""
        screen = self.state.screen
        for time, row, mark in zip(times, rows, marks, strict=True):
            values = [float(value) for value in row]
            if mark != Mark.INVALID:
                screen.count_runs(self.state.readings, values)
            if mark == Mark.STUCK and screen.stuck is None:  # the latest run that is long enough
                screen.stuck = min(
                    range(len(values)), key=lambda at: (screen.runs[at] % RUN, screen.runs[at])
                )
            self._take(float(time), values, Mark(mark))

    def advance(self, now: float) -> list[Alert]:
        """Move the clock on."""
        state = self.state
        self.clock.now = now
        state.screen.window.trim(now - self._plan.window, self._plan.keep_rows)
        if not state.silent and now >= self._silent_at:
            state.silent = True
            state.unsaid.append(Alert(now, Kind.SILENT, "", now - state.last_at))
        if not state.unsaid:
            return []
        alerts, state.unsaid = state.unsaid, []
        return self._raise(alerts)

    def clear(self) -> None:
        """Empty the window."""
        self.window.trim(math.inf, 0)

    @property
    def due(self) -> float:
        """The next time at which `advance` has something to do."""
        return min(self.window.oldest + self._plan.window, math.inf if self.silent else self._silent_at)

    @property
    def _silent_at(self) -> float:
        state = self.state
        if self._plan.replay:
            return state.last_at + SILENT_GAPS * state.gap if state.gap and state.readings > 4 else math.inf
        return state.last_at + max(SILENT_GAPS * state.gap, SILENT_S) if state.readings > 1 else math.inf

    def _take(self, time: float, values: Sequence[float], mark: Mark) -> None:
        state, screen, window = self.state, self.state.screen, self.state.screen.window
        entry = [time, state.readings, *values]
        if time > state.last_at:
            state.gap = max(time - state.last_at, 0.98 * state.gap) if state.readings else 0.0
            state.last_at, state.silent = time, False
        state.readings += 1
        if mark == Mark.LEARNT:
            screen.streak = 0
            window.add(entry)
            if window.end <= LEAST_ROWS and self._plan.screen:
                self._review()
        elif self._plan.screen or mark == Mark.INVALID:
            self._withhold(entry, mark)
        else:
            window.add(entry)
            state.urgent = True
        if window.end - window.start > self._plan.keep_rows:
            window.trim(-math.inf, self._plan.keep_rows)

    def _withhold(self, entry: list[float], mark: Mark) -> None:
        screen, number = self.state.screen, int(entry[NUMBER])
        self._note([number], learnt=False)
        if mark == Mark.STUCK and screen.stuck is not None and screen.runs[screen.stuck] % RUN == 0:
            self._note(self.window.retract(screen.began[screen.stuck], number), learnt=False)
            screen.held, screen.streak = [], 0
        elif mark in (Mark.HELD, Mark.ACCEPTED):
            screen.hold(entry)
        if mark == Mark.ACCEPTED:
            for accepted in screen.accept():
                self.window.add(accepted)
                self._note([int(accepted[NUMBER])], learnt=True)
            self.state.urgent = True

    def _review(self) -> None:
        for number in self.state.screen.early_garbage():
            history = self.window.history
            entry = history[history[:, NUMBER] == number][0]
            column = np.argmax(np.abs(entry[VALUES] - np.median(history[:, VALUES], axis=0)))
            self.state.unsaid.append(Alert(float(entry[TIME]), Kind.INVALID, self.columns[column], 0.0))
            self._note(self.window.retract(number, number), learnt=False)
            self.state.urgent = True

    def _note(self, numbers: Iterable[int], learnt: bool) -> None:
        if self._plan.replay:
            self.state.log.learnt.update(dict.fromkeys(numbers, learnt))

    def _raise(self, alerts: list[Alert]) -> list[Alert]:
        self.counts.update(alert.kind for alert in alerts)
        if self._plan.replay:
            self.state.log.alerts += alerts
        return alerts

    # The network

    @property
    def told(self) -> Floats:
        """The rows of the node's last answer."""
        return self.state.tracker.told

    @property
    def told_newest(self) -> float:
        """The time of the newest of them. A replay has no reader for it, and saves the bytes."""
        return 0.0 if self._plan.replay else self.state.tracker.told_newest

    @property
    def is_told(self) -> bool:
        """Whether the node's last answer still holds exactly."""
        tracker = self.state.tracker
        same = self.left_out or tracker.told_changes == self.window.changes
        return bool(
            same and tracker.own and tracker.own.rows == len(self.rows) and not tracker.own.rate.any()
        )

    def has_news(self, influence: Influence) -> bool:
        """Whether to ask for a refresh. It is true once, until the node has been asked to `tell`."""
        state = self.state
        if state.asked or state.tracker.waiting:
            return False
        state.asked = self._has_news(influence)
        return state.asked

    def _has_news(self, influence: Influence) -> bool:
        state, tracker, window = self.state, self.state.tracker, self.state.screen.window
        if state.screen.streak and self._holding == ASK_AFTER and tracker.own and tracker.own.holding < 1:
            return True
        if (state.stopped or (not self._plan.replay and self._is_overdue)) and not self.is_told:
            return True
        if self.left_out:  # now and then, to see whether it fits again
            return len(tracker.told) > 0 or window.changes - tracker.told_changes > len(window)
        if window.changes == tracker.told_changes and (self.is_told or not state.silent):
            return False
        if window.changes < tracker.look_after and not (state.urgent or state.silent):
            return False
        state.urgent = False
        return tracker.has_drifted(window, self.clock.now, self._plan.tolerance, influence)

    def tell(self, trend: bool = False) -> Summary:
        """The node's answer. Its rows stay in `told` while the window moves on."""
        state = self.state
        state.asked = False
        rate = self._rate() if trend else None
        own = state.tracker.tell(self.window, self.rows, self.clock.now, rate)
        own.holding = int(self._holding >= ASK_AFTER // 2)
        return own

    def hear(
        self,
        network: Summary,
        parameters: Floats,
        influence: Influence,
        whiteners: Floats = NO_VALUES,
        misfit: tuple[float, int] | None = None,
    ) -> None:
        """Take in a refresh. `misfit` is this node's score as a suspect, and its column, if not by means."""
        state, screen = self.state, self.state.screen
        state.tracker.hear(network, parameters, influence)
        screen.model = Model(network.spread, whiteners)
        screen.shared = self._holding > 0 and network.holding > max(network.nodes / 2, 1)
        if network.nodes + self.left_out >= LEAST_NODES and len(self.window) >= LEAST_ROWS // 2:
            score, column = misfit or self._misfit(network)
            if score > SUSPECT and not state.suspect:
                state.unsaid.append(Alert(self.clock.now, Kind.SUSPECT, self.columns[column], score))
            state.suspect = score > (SUSPECT / 2 if state.suspect else SUSPECT)

    def slack_after(self, total: Summary, lag: float, least: float = 1.0) -> float:
        return self.state.tracker.slack_after(total, lag, self._plan.tolerance, least)

    def lead(self) -> Floats | float:
        """How far the network's trend has taken its mean since the last refresh."""
        tracker = self.state.tracker
        if tracker.network is None or not tracker.network.rate.any():
            return 0.0
        most = self._plan.window if self._plan.replay else REFRESH_S
        return tracker.network.rate * min(max(self.clock.now - tracker.since, 0.0), most)

    def forget_network(self) -> None:
        """A new host starts from nothing but the window."""
        self.state.tracker, self.state.asked, self.state.screen.model = Tracker(), False, Model()

    @property
    def left_out(self) -> bool:
        return self.state.suspect and self._plan.leave_out

    @property
    def _holding(self) -> int:
        return self.state.screen.held_among_last(self.state.readings, 2 * ASK_AFTER)

    @property
    def _is_quiet(self) -> bool:
        return self.clock.now - self.state.last_at > max(QUIET_S, 2 * self.state.gap)

    @property
    def _is_overdue(self) -> bool:
        state, tracker = self.state, self.state.tracker
        stopping = state.last_at + max(QUIET_S, 2 * state.gap)
        return self.clock.now - tracker.told_at >= REFRESH_S or tracker.told_at <= stopping < self.clock.now

    def _rate(self) -> Floats | None:
        """A device refreshes every minute anyway, so there a slow trend is left out."""
        state, plan, network = self.state, self._plan, self.state.tracker.network
        if state.stopped or state.silent or state.screen.streak or self.left_out or network is None:
            return None
        rate = rate_of(self.window, plan.window)
        if plan.replay:
            return rate
        matters = np.abs(rate) * REFRESH_S > plan.tolerance * scale_of(network)
        return None if self._is_quiet else np.where(matters, rate, 0.0)

    def _misfit(self, network: Summary) -> tuple[float, int]:
        own = self.state.tracker.own
        if self.left_out or own is None or not own.rows:
            own, others = Summary.of(self.window.rows), network
        elif 2 * own.rows < network.rows:
            others = network.without(own)
        else:
            return 0.0, 0
        varied = others.spread > 1e-9 * np.abs(others.mean)
        scores = np.abs(own.mean - others.mean) / np.where(varied, others.spread, np.inf)
        return float(scores.max()), int(scores.argmax())


def feed_of(data: Plain) -> Feed | None:
    """What a host has put in the data of a node that follows a stream."""
    return data.get("feed")
