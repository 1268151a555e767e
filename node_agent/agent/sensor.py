"""A device's own readings: from their source, through screening, into the window and the journal.

They go into the node's sums and nowhere else.
"""

import hashlib
import math
import shutil
from collections.abc import Mapping, Sequence

import msgspec

from node_agent.agent.actions import TimeSource
from node_agent.agent.config import Config
from node_agent.agent.inputs import name_of, open_program, open_source
from node_agent.agent.journal import ReadingJournal
from node_agent.agent.records import record_feed
from node_agent.agent.session import log
from node_agent.agent.state_folder import StateFolder
from node_agent.data.alerts import Alert, AlertKind
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan
from node_agent.data.sources import InputRecord, Intake, Program, Source, SourceState, StandardInput
from node_agent.data.window import HISTORY
from node_agent.errors import InputError
from node_agent.transport.protocol import Assign, SensorHealth

#: The window of a live source whose job has no `[stream]`.
DEFAULT_WINDOW_S = 86_400.0
#: How long a job waits for a source's backlog.
BACKLOG_S = 20.0
#: A program that has been silent for this long is started again.
HUNG_S = 300.0
#: How long a sensor may take to give its first reading.
WARM_UP_S = 60.0
MOST_TABLE_ROWS = 10**7


class DeviceSensor:
    """A file whose job has no `[stream]` is a *table*: it is read whole at each start, and not journalled."""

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
        self._journal: ReadingJournal | None = None
        self._following: tuple[list[str], list[str], StreamPlan] = [], [], StreamPlan()
        self._own_times = False  # a reading counts from its own time, and not from its arrival
        self._alerts: list[Alert] = []
        self._started_at = self._program_at = clock.time()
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
        feed, journal = self.feed, self._journal
        if not (feed and (reading := self._intake.reading_of(values, at))):
            return []
        at = reading.time if at is not None or self._own_times else reading.received
        alerts = feed.push(at, reading.values)
        if journal and journal.add(journal.pack(at, feed.mark, *reading.values), "", self._clock.monotonic()):
            self._flush_if_due(feed)
        return alerts

    def advance(self, now: float) -> list[Alert]:
        """Take in what has come. `now` is Unix time."""
        if not self.feed:
            return []
        self._take()
        alerts, self._alerts = self._alerts + self.feed.advance(now), []
        self._flush_if_due(self.feed)
        return [one for one in alerts if not (self._is_finished_table and one.kind is AlertKind.SILENT)]

    def tend(self) -> None:
        """Once a second: restart what has stopped, and log what has gone wrong."""
        source, now = self._source, self._clock.time()
        quiet_s = now - max(self._intake.last_arrival or 0, self._program_at)
        ended = isinstance(source, StandardInput) and source.state is SourceState.ENDED
        hung = isinstance(source, Program) and self.feed and self.feed.silent and quiet_s > HUNG_S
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
        if feed and not (len(feed.window) or self._intake.accepted):
            waited = self._is_finished_table or self._clock.time() > self._started_at + WARM_UP_S
            return f"no reading yet. {self._intake.last_problem}".strip() if waited else ""
        return self._journal.problem if self._journal else ""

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

    def _follow(self, assign: Assign | None) -> None:
        """The device keeps its own names for the columns where its settings differ from its kit's job."""
        own, stream = self._config.columns, assign.job.stream if assign else None
        columns = (assign.standing.columns if assign else []) or own
        names = own if own != self._kit_columns and len(own) == len(columns) else columns
        window_s = math.inf if self._config.reads_file else DEFAULT_WINDOW_S
        plan = stream or StreamPlan(window=window_s, valid=assign.standing.valid if assign else {})
        if (names, columns, plan) == self._following:
            return
        reopen = not self.feed or self._config.reads_file
        if reopen and self._source:
            self._source.close()
        self._settle()
        if self._journal and names != self._following[0]:
            shutil.rmtree(self._journal.folder, ignore_errors=True)
        if names != self._intake.columns:
            self._intake.select(names)
        self._following, self._own_times = (names, columns, plan), stream is not None
        self.feed = feed = Feed(msgspec.structs.replace(plan, keep_rows=self._config.keep_rows), columns)
        is_table = self._config.reads_file and not stream
        self._journal = None if is_table or self._config.temporary else self._read_journal(feed, names)
        if reopen:
            self._source = open_source(
                self._config, self._intake, self._journal.position if self._journal else ""
            )
            self._catch_up(feed, is_table)

    def _read_journal(self, feed: Feed, names: list[str]) -> ReadingJournal:
        name = f"journal-{hashlib.sha256(repr(names).encode()).hexdigest()[:8]}"
        folder, tail = self._state.path / name, self._state.volatile / f"{name}.pending"
        journal = ReadingJournal(folder, tail, len(names), self._config.flush_s)
        for entries in journal.read():
            feed.refill(entries["time"], entries["values"], entries["mark"])
        return journal

    def _catch_up(self, feed: Feed, is_table: bool) -> None:
        """What a table already holds is the user's choice, and is taken as the simulator would take it."""
        plan, deadline = feed.plan, self._clock.monotonic() + (math.inf if is_table else BACKLOG_S)
        if is_table:
            feed.plan = msgspec.structs.replace(plan, screen=False, keep_rows=MOST_TABLE_ROWS)
        while self._source and not self._source.caught_up.wait(0.01) and self._clock.monotonic() < deadline:
            self._take()
        self._take()
        self._is_finished_table = is_table
        feed.plan = msgspec.structs.replace(plan, keep_rows=max(plan.keep_rows, len(feed.window)))
        self._alerts = (
            [] if is_table else [one for one in self._alerts if one.time > self._clock.time() - plan.window]
        )

    def _take(self) -> None:
        feed, journal, entries = self.feed, self._journal, []
        if not (feed and (readings := self._intake.take())):
            return
        self._is_finished_table = False
        for reading in readings:
            at = reading.time if self._own_times else reading.received
            self._alerts += feed.push(at, reading.values)
            if journal:
                entries.append(journal.pack(at, feed.mark, *reading.values))
        if journal and journal.add(b"".join(entries), readings[-1].position, self._clock.monotonic()):
            self._flush_if_due(feed)

    def _flush_if_due(self, feed: Feed) -> None:
        if self._journal and (now := self._clock.monotonic()) >= self._journal.due:
            self._journal.flush(now)
            self._journal.trim(feed.window.oldest, HISTORY, 2 * feed.plan.keep_rows + HISTORY)

    def _settle(self) -> None:
        self._take()
        if self._journal:
            self._journal.close(self._clock.monotonic())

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
