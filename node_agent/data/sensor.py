"""One node's readings as they come, with no I/O and no clock of its own.

alerts = sensor.push(time, values)    # screened, then learnt into the window
alerts = sensor.advance(now)          # old readings leave
"""

import math
from collections.abc import Iterable, Sequence

import msgspec

from node_agent.data.alerts import Alert, AlertKind, Log
from node_agent.data.opening import OPENING, refuted
from node_agent.data.plan import StreamPlan
from node_agent.data.repeats import RUN
from node_agent.data.screen import ORDINARY, Mark, Screen, Screening
from node_agent.data.tables.codes import HUGE
from node_agent.data.window import NUMBER, TIME, VALUES, Window

#: A sensor is silent after this many times its longest recent gap, and on a device at least `SILENT_S`.
SILENT_GAPS, SILENT_S = 5, 30.0

_KINDS = {Mark.HELD: AlertKind.ANOMALY, Mark.STUCK: AlertKind.STUCK, Mark.INVALID: AlertKind.INVALID}


class StreamClock(msgspec.Struct):
    now: float = -math.inf


class SensorState(msgspec.Struct):
    screen: Screen
    readings: int = 0
    last_at: float = -math.inf  # the time of the last
    gap: float = 0.0  # the longest recent one between readings
    usual_gap: float = 0.0  # a running mean, in which a rare pause counts little
    silent: bool = False
    jolted: bool = False  # the window has changed by more than an ordinary reading
    unsaid: list[Alert] = []
    log: Log = msgspec.field(default_factory=Log)  # of a replay


class ScreenedSensor:
    def __init__(self, plan: StreamPlan, columns: Sequence[str], clock: StreamClock | None = None) -> None:
        self.clock = clock or StreamClock()  # a replay's nodes share one
        self.columns, self.plan = list(columns), plan
        self.state = SensorState(Screen.of(len(columns)))
        self.mark = 0  # the verdict on the last reading, for `refill`
        self.arrived_at = -math.inf  # when a device last got a reading, whatever time that bore
        self.owes_whole_window = True  # False where nobody asked for one, and the newest rows will do
        self._evicted = -math.inf  # the time of the last reading that `keep_rows` pushed out

    @property
    def plan(self) -> StreamPlan:
        return self._plan

    @plan.setter
    def plan(self, plan: StreamPlan) -> None:
        self._plan = plan
        ranges = (plan.valid.get(name, (-HUGE, HUGE)) for name in self.columns)
        self._ranges = [(at, max(low, -HUGE), min(high, HUGE)) for at, (low, high) in enumerate(ranges)]
        self._unranged = [at for at, name in enumerate(self.columns) if name not in plan.valid]

    @property
    def window(self) -> Window:
        return self.state.screen.window

    @property
    def silent(self) -> bool:
        return self.state.silent

    @property
    def stuck(self) -> bool:
        return self.state.screen.repeats.stuck is not None

    @property
    def is_capped(self) -> bool:
        """Whether `keep_rows` has pushed out readings that belong in the window."""
        return self.owes_whole_window and self._evicted > self.clock.now - self._plan.window

    def push(self, time: float, values: Sequence[float]) -> list[Alert]:
        """Score a reading, and learn it if it passes."""
        state, screen = self.state, self.state.screen
        was_stuck = screen.repeats.stuck is not None
        for column, low, high in self._ranges:
            if not low <= values[column] <= high:
                verdict = Screening(Mark.INVALID, column)
                break
        else:
            prompt = time - state.last_at <= 3 * state.usual_gap
            verdict = screen.judge(state.readings, values, prompt, self._unranged)
        self.mark = mark = verdict.mark
        self._take(time, values, mark)
        if verdict is ORDINARY or mark not in _KINDS or (was_stuck and mark == Mark.STUCK):
            return []
        return self._raise([Alert(time, _KINDS[mark], self.columns[verdict.column], float(verdict.score))])

    def refill(self, times: Iterable[float], rows: Iterable[Sequence[float]], marks: Iterable[int]) -> None:
        """Take readings again, each with the `mark` that it got when it was pushed.

        The `valid` ranges may have changed since, so one that is or was invalid is judged anew.
        """
        screen = self.state.screen
        for time, row, mark in zip(times, rows, marks, strict=True):
            values = [float(value) for value in row]
            if mark == Mark.INVALID or not all(low <= values[at] <= high for at, low, high in self._ranges):
                self.push(float(time), values)
                continue
            screen.repeats.count(self.state.readings, values)
            if mark == Mark.STUCK and screen.repeats.stuck is None:  # the latest run that is long enough
                screen.repeats.stuck = min(
                    range(len(values)),
                    key=lambda at: (screen.repeats.runs[at] % RUN, screen.repeats.runs[at]),
                )
            self._take(float(time), values, Mark(mark))
        self.state.unsaid = []

    def clear(self) -> None:
        """Forget every reading. The window's counts go on, since they show others that it has changed."""
        old, self._evicted = self.window, -math.inf
        self.state = SensorState(Screen.of(len(self.columns)))
        self.window.changes, self.window.edits = old.changes + 1, old.edits + 1

    def advance(self, now: float) -> list[Alert]:
        """Move the clock on."""
        state = self.state
        self.clock.now = now
        state.screen.window.trim(now - self._plan.window, self._plan.keep_rows)
        if state.silent and self.arrived_at > state.last_at:
            state.silent = now >= self._silent_at
        if not state.silent and now >= self._silent_at:
            state.silent = True
            state.unsaid.append(Alert(now, AlertKind.SILENT, "", now - self._heard_at))
        if not state.unsaid:
            return []
        alerts, state.unsaid = state.unsaid, []
        return self._raise(alerts)

    @property
    def due(self) -> float:
        """The next time at which `advance` has something to do."""
        return min(self.window.oldest + self._plan.window, math.inf if self.silent else self._silent_at)

    @property
    def _heard_at(self) -> float:
        return max(self.state.last_at, self.arrived_at)

    @property
    def _silent_at(self) -> float:
        state = self.state
        if self._plan.replay:
            return state.last_at + SILENT_GAPS * state.gap if state.gap and state.readings > 4 else math.inf
        return self._heard_at + max(SILENT_GAPS * state.gap, SILENT_S) if state.readings > 1 else math.inf

    def _take(self, time: float, values: Sequence[float], mark: Mark) -> None:
        state, screen, window = self.state, self.state.screen, self.state.screen.window
        entry = [time, state.readings, *values]
        if time > state.last_at:
            gap, usual = time - state.last_at if state.readings else 0.0, state.usual_gap
            state.gap = gap if gap > 0.98 * state.gap else 0.98 * state.gap
            state.usual_gap = 0.8 * usual + 0.2 * (gap if gap < 4 * usual else 4 * usual) if usual else gap
            state.last_at, state.silent = time, False
        state.readings += 1
        if not mark:  # learnt
            screen.streak = 0
            window.add(entry)
            if window.end <= OPENING and self._plan.screen:
                self._review()
        elif self._plan.screen or mark == Mark.INVALID:
            self._withhold(entry, mark)
        else:
            window.add(entry)
            state.jolted, screen.streak, screen.leaps = True, 1, 0  # the way back is no leap
        if (excess := window.end - window.start - self._plan.keep_rows) > 0:
            window.start, window.changes = window.start + excess, window.changes + excess
            self._evicted = window.entries.item(window.start - 1, TIME)

    def _withhold(self, entry: list[float], mark: Mark) -> None:
        screen, number = self.state.screen, int(entry[NUMBER])
        self._note([number], learnt=False)
        if (
            mark == Mark.STUCK
            and screen.repeats.stuck is not None
            and screen.repeats.runs[screen.repeats.stuck] % RUN == 0
        ):
            self._note(self.window.retract(screen.repeats.began[screen.repeats.stuck], number), learnt=False)
            screen.held, screen.streak = [], 0
        elif mark in (Mark.HELD, Mark.ACCEPTED):
            screen.hold(entry)
        if mark == Mark.ACCEPTED:
            for accepted in screen.accept():
                self.window.add(accepted)
                self._note([int(accepted[NUMBER])], learnt=True)
            self.state.jolted = True

    def _review(self) -> None:
        entries = self.window.history.copy()
        for row, column, kind, score in refuted(entries[:, VALUES]):
            number = int(entries[row, NUMBER])
            self.state.unsaid.append(Alert(float(entries[row, TIME]), kind, self.columns[column], score))
            self._note(self.window.retract(number, number), learnt=False)
            self.state.jolted = True

    def _note(self, numbers: Iterable[int], learnt: bool) -> None:
        if self._plan.replay:
            self.state.log.learnt.update(dict.fromkeys(numbers, learnt))

    def _raise(self, alerts: list[Alert]) -> list[Alert]:
        if self._plan.replay:
            self.state.log.alerts += alerts
        return alerts
