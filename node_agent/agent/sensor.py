"""A device's own readings: from their source, through screening, into the window and the journal.

They go into the node's sums and nowhere else.
"""

import math
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path

import msgspec

from node_agent.agent.actions import TimeSource
from node_agent.agent.archive import Archive
from node_agent.agent.clock_steps import ClockSteps
from node_agent.agent.config import Config
from node_agent.agent.inputs import name_of, open_program, open_source
from node_agent.agent.recorder import Recorder
from node_agent.agent.records import record_feed
from node_agent.agent.rotation import Rotation
from node_agent.agent.session import log
from node_agent.agent.state_folder import StateFolder
from node_agent.data.alerts import Alert, AlertKind
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan
from node_agent.data.sources import InputRecord, Intake, Program, Source, SourceState, StandardInput
from node_agent.errors import InputError
from node_agent.transport.protocol import Assign, SensorHealth

#: The window of a live source whose job has no `[stream]`.
DEFAULT_WINDOW_S = 86_400.0
#: How long a job waits for a source's backlog.
BACKLOG_S = 20.0
#: A program that has been silent for this long is started again. One that gave nothing gets twice as long.
HUNG_S = 300.0
#: How long a sensor may take to give its first reading.
WARM_UP_S = 60.0
MOST_TABLE_ROWS = 10**7


class DeviceSensor:
    """A file whose job has no `[stream]` is a *table*: read whole at each start, until it is rotated."""

    def __init__(
        self,
        config: Config,
        state: StateFolder,
        kit_job: Assign | None,
        stored: Assign | None,
        clock: TimeSource,
    ) -> None:
        self._config, self._state, self._clock = config, state, clock
        self._kit_columns = kit_job.standing.columns if kit_job else []
        self.feed: Feed | None = None
        self._source: Source | None = None
        self._recorder: Recorder | None = None
        self._rotation: Rotation | None = None  # of a table that has no journal yet
        self._layout: list[str] = []  # what a reading without names holds, unless just the columns
        self._steps, self._taken, self._hung_s = ClockSteps(clock), 0, HUNG_S
        self._following: tuple[list[str], list[str], StreamPlan] = [], [], StreamPlan()
        self._own_times = False  # a reading counts from its own time, and not from its arrival
        self._alerts: list[Alert] = []
        self._program_at = clock.time()
        self._is_finished_table, self._logged_skips, self._logged_problem = False, 0, ""
        if stored and (records := record_feed(stored, config)):
            self._intake = self._new_intake(records.columns, numeric=False)
            self._source = open_source(config, self._intake, "")
        elif not config.columns:
            raise InputError("--data: needs --columns, to say which to read")
        else:
            self._intake = self._new_intake(config.columns)
            self._follow(stored)

    def follow(self, assign: Assign) -> None:
        if self.feed:
            self._follow(assign)

    def records(self) -> list[InputRecord]:
        return self._intake.take_records()

    def push(self, values: Mapping[str, object] | Sequence[object], at: float | None) -> list[Alert]:
        if at is not None and not -math.inf < at < self._clock.time() + WARM_UP_S:
            raise InputError(f"time: {at!r} is not a Unix time in seconds that has come")
        if self._layout and isinstance(values, Sized) and not hasattr(values, "items"):
            values = self._named(values)
        recorder = self._recorder
        if not (recorder and (reading := self._intake.reading_of(values, at))):
            return []
        feed, journal = recorder.feed, recorder.journal
        at = reading.time if at is not None or self._own_times else reading.received
        alerts = feed.push(at, reading.values)
        self._taken += 1
        if journal and journal.add(journal.pack(at, feed.mark, *reading.values), "", self._clock.monotonic()):
            recorder.flush_if_due()
        return alerts

    def advance(self, now: float) -> list[Alert]:
        """Take in what has come. `now` is Unix time."""
        if not (recorder := self._recorder):
            return []
        self._take()
        if self._mind_clock(recorder):
            now = self._clock.time()
        recorder.feed.arrived_at = self._intake.last_arrival or -math.inf
        alerts, self._alerts = self._alerts + recorder.feed.advance(now), []
        recorder.flush_if_due()
        return [one for one in alerts if not (self._is_finished_table and one.kind is AlertKind.SILENT)]

    def tend(self) -> None:
        """Once a second: restart what has stopped, and log what has gone wrong."""
        source, now = self._source, self._clock.time()
        ended = isinstance(source, StandardInput) and source.state is SourceState.ENDED
        hung = isinstance(source, Program) and self._is_hung(now)
        if hung:
            self._hung_s = HUNG_S if self._has_read else 2 * self._hung_s
        if source and (ended or hung):
            source.close()
            self._source, self._program_at = open_program(self._config, self._intake) or source, now
        if (problem := self.problem) != self._logged_problem:
            log.warning("%s: %s", name_of(self._source, self._config), problem or "working again")
            self._logged_problem = problem
        if (total := sum((skipped := self._intake.counts()).values())) >= max(2 * self._logged_skips, 1):
            reasons = ", ".join(f"{count} ({reason})" for reason, count in skipped.items())
            log.warning("lines skipped: %s. %s", reasons, self._intake.last_problem)
            self._logged_skips = total

    @property
    def problem(self) -> str:
        """Empty while all is well."""
        feed, source = self.feed, self._source
        if source and source.state is not SourceState.RUNNING:
            has_ended = isinstance(source, StandardInput)
            return source.state.value if has_ended else source.detail or source.state.value
        if feed and feed.silent and not self._is_finished_table:
            return "silent"
        if feed and feed.stuck:
            return "stuck"
        if feed and feed.is_capped:
            return (
                f"its window is cut short at {feed.plan.keep_rows:,} readings; raise keep_rows in agent.toml"
            )
        if feed and not (len(feed.window) or self._intake.accepted):
            waited = self._is_finished_table or self._clock.time() > self._steps.started_at + WARM_UP_S
            return f"no reading yet. {self._intake.last_problem}".strip() if waited else ""
        return self._recorder.journal.problem if self._recorder and self._recorder.journal else ""

    def health(self) -> SensorHealth:
        last = self._intake.last_arrival
        return SensorHealth(
            source=name_of(self._source, self._config),
            problem=self.problem,
            readings=self._intake.accepted,
            skipped=self._intake.counts(),
            last_skipped=self._intake.last_problem,
            quiet_s=last and round(self._clock.time() - last, 1),
        )

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._settle()

    @property
    def _has_read(self) -> bool:
        """Whether the program has given a reading since it was started."""
        return (self._intake.last_arrival or 0) > self._program_at

    def _is_hung(self, now: float) -> bool:
        """A feed can tell silence only once it has had two readings."""
        feed, quiet_s = self.feed, now - max(self._intake.last_arrival or 0, self._program_at)
        is_silent = not self._has_read or bool(feed and (feed.silent or feed.state.readings < 2))
        return is_silent and quiet_s > self._hung_s

    def _mind_clock(self, recorder: Recorder) -> bool:
        """Returns whether it has been set."""
        last, now = self._intake.last_arrival, self._clock.time()
        if not (step_s := self._steps.step()):
            self._steps.note(self._taken, last - recorder.feed.state.last_at if last else 0.0)
            recorder.drop_misdated(self._taken)
            return False
        log.warning("the clock was set by %+.0f s", step_s)
        self._program_at += step_s
        if last and abs(last - now) > 1:
            self._intake.last_arrival = min(last + step_s, now)
        recorder.redate(self._steps, self._taken, step_s)
        return True

    def _named(self, values: Mapping[str, object] | Sequence[object]) -> dict[str, object]:
        if len(values) != len(self._layout):
            raise InputError(f"{len(values)} values for the columns {', '.join(self._layout)}")
        return dict(zip(self._layout, values, strict=True))

    def _names_of(self, columns: list[str]) -> list[str]:
        """The device keeps its own names for the columns where its settings differ from its kit's job."""
        own, kit = self._config.columns, self._kit_columns
        if kit and set(kit) <= set(own):
            return columns
        if len(own) == len(kit) and set(columns) <= set(kit):
            return [own[kit.index(column)] for column in columns]
        return own if len(own) == len(columns) else columns

    def _follow(self, assign: Assign | None) -> None:
        own, stream = self._config.columns, assign.job.stream if assign else None
        columns = (assign.standing.columns if assign else []) or own
        names = self._names_of(columns)
        window_s = math.inf if self._config.reads_file else DEFAULT_WINDOW_S
        plan = stream or StreamPlan(window=window_s, valid=assign.standing.valid if assign else {})
        if (names, columns, plan) == self._following:
            return
        reopen = not self.feed or self._config.reads_file
        if reopen and self._source:
            self._source.close()
        self._settle()
        if names != self._intake.columns:
            self._layout = own if names != own and set(names) <= set(own) else []
            self._intake.select(names, self._layout)
        self._following, self._own_times = (names, columns, plan), stream is not None
        self._intake.stamps.are_used = self._own_times
        plan = msgspec.structs.replace(plan, keep_rows=self._config.keep_rows)
        is_table = self._config.reads_file and not stream
        # What a table already holds is the user's choice, and is taken as the simulator would take it.
        whole = msgspec.structs.replace(plan, screen=False, keep_rows=MOST_TABLE_ROWS)
        self.feed = feed = Feed(whole if is_table else plan, columns)
        feed.owes_whole_window = bool(stream or is_table)
        position = self._open_journal(feed, names, is_table)
        if reopen:
            self._source = open_source(self._config, self._intake, position)
            self._catch_up(feed, plan, is_table)

    def _open_journal(self, feed: Feed, names: list[str], is_table: bool) -> str:
        """Returns where a file is to be read from."""
        before = self._recorder.archive.names if self._recorder else self._state.journal_columns()
        old, archive = (Archive(self._state, one, self._config.flush_s, is_table) for one in (before, names))
        if before != names and old.exists and (self._recorder or not archive.exists):
            archive.take_over(old)
        self._recorder = recorder = Recorder(feed, archive, self._clock)
        self._rotation = None
        if self._config.temporary:
            return ""
        self._state.set_journal_columns(names)
        if is_table and not archive.exists:
            self._rotation = Rotation(Path(self._config.data), self._state.path / "table-since")
            return self._rotation.start()
        recorder.load()
        return recorder.journal.position if recorder.journal else ""

    def _catch_up(self, feed: Feed, plan: StreamPlan, is_table: bool) -> None:
        deadline = self._clock.monotonic() + (math.inf if is_table else BACKLOG_S)
        while self._source and not self._source.caught_up.wait(0.01) and self._clock.monotonic() < deadline:
            self._take()
        self._take()
        self._is_finished_table = is_table
        feed.plan = msgspec.structs.replace(plan, keep_rows=plan.keep_rows + is_table * len(feed.window))
        self._alerts = (
            [] if is_table else [one for one in self._alerts if one.time > self._clock.time() - plan.window]
        )

    def _take(self) -> None:
        if not ((recorder := self._recorder) and (readings := self._intake.take())):
            return
        feed, journal, entries = recorder.feed, recorder.journal, []
        self._is_finished_table, self._taken = False, self._taken + len(readings)
        for reading in readings:
            at = reading.time if self._own_times else reading.received
            self._alerts += feed.push(at, reading.values)
            if journal:
                entries.append(journal.pack(at, feed.mark, *reading.values))
        if journal and journal.add(b"".join(entries), readings[-1].position, self._clock.monotonic()):
            recorder.flush_if_due()
        if not journal and self._rotation and self._rotation.is_among(readings):
            recorder.begin(readings[-1].position)

    def _settle(self) -> None:
        self._take()
        if self._recorder:
            self._recorder.close()

    def _new_intake(self, columns: Sequence[str], numeric: bool = True) -> Intake:
        config = self._config
        return Intake(
            columns,
            missing=config.missing,
            decimal=config.decimal,
            time_column=config.time_column,
            day_first=config.day_first,
            paths=config.paths,
            where=config.where,
            numeric=numeric,
            capacity=10_000 if numeric else 100_000,
            clock=self._clock.time,
        )
