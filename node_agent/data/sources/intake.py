"""The bounded queue between a device's sources and its agent. Bad input is counted, and stops nothing."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import msgspec

from node_agent.data.sources.fields import Finder, MarkError, numbers_of, passes, plain_path
from node_agent.data.sources.joining import TopicJoin
from node_agent.data.sources.pattern import LinePattern
from node_agent.data.sources.stamps import Stamps, is_unix
from node_agent.data.tables import files, records
from node_agent.data.tables.cells import Numbers, is_number
from node_agent.data.tables.header import Header, listing
from node_agent.data.tables.records import Fields
from node_agent.data.tables.stream import UNREADABLE, LineReader, SkippedError
from node_agent.errors import InputError

_ZEROS, _CONTAINERS = repeat(0), (dict, list, tuple)
_BURST = 16  # so many lines are worth making a pattern for
_FAILURES_TO_RELEARN = 5  # a garbled first line must not fix the decimal mark for good


class InputRecord(msgspec.Struct, frozen=True):
    time: float  # Unix seconds: the input's own stamp, or else `received`
    received: float
    fields: Fields  # by header name or dotted JSON path
    position: str = ""  # where a `LogFile` would resume after this record


class Reading(msgspec.Struct, frozen=True, gc=False):
    time: float
    received: float
    values: tuple[float, ...]  # finite, in the order of the columns
    position: str = ""


class Intake:
    """Takes lines, MQTT messages and pushed values from any thread. When full, it drops the oldest.

    `paths` gives a column's JSON path or topic, where its name is not enough. Without `numeric` it
    queues each record that has the columns, with all its fields.
    """

    def __init__(
        self,
        columns: Sequence[str],
        *,
        missing: Sequence[object] = (),
        decimal: str | None = None,
        time_column: str | Sequence[str] | None = None,
        day_first: bool | None = None,
        paths: Mapping[str, str] | None = None,
        where: Mapping[str, object] | None = None,
        numeric: bool = True,
        capacity: int = 100_000,
        clock: Callable[[], float] = time.time,
        on_arrival: Callable[[], object] | None = None,
    ) -> None:
        self.accepted, self.last_problem = 0, ""
        self.last_arrival: float | None = None
        self._numeric, self._capacity, self._clock, self._on_arrival = numeric, capacity, clock, on_arrival
        self._paths, self._where = dict(paths or {}), dict(where or {})
        self._new_format = partial(Numbers, missing, decimal)
        self.stamps = Stamps(time_column, day_first)
        self._filter = Finder(list(self._where))
        self._lock = threading.RLock()
        self._room = threading.Condition(self._lock)
        self._readings: deque[Reading] = deque(maxlen=capacity)
        self._records: deque[InputRecord] = deque(maxlen=capacity)
        self._skipped: Counter[str] = Counter()
        self._failures = 0
        self._last_fields: Fields = {}
        self._reader = LineReader((), self._new_format())
        self.select(columns)

    def select(self, columns: Sequence[str], layout: Sequence[str] = ()) -> None:
        """Read these columns from now on, under the same header. What is queued is dropped.

        A line with no header holds the `layout`, if one is given, and else just the columns.
        """
        if not columns or len(set(columns)) < len(columns):
            raise InputError("columns: name the columns to read, each once")
        with self._lock:
            self.columns = list(columns)
            self._names = [plain_path(self._paths.get(column, column)) for column in columns]
            self._finder = Finder(self._names)
            self._are_bare = self._names == self.columns and not self.stamps.may_be_among(columns)
            order = [plain_path(self._paths.get(column, column)) for column in layout]
            self._reader = self._reader.with_columns(self._names, self._numeric, order)
            self._join = TopicJoin(self._names)
            self._readings.clear()
            self._records.clear()

    def line(self, line: str | bytes, position: str = "") -> None:
        """JSON, a header, or a delimited row. The header that it is read by is added to `position`."""
        self._attempt(lambda: self._reader.read(_text(line)), position)

    def lines(self, lines: Sequence[bytes]) -> None:
        """As `line` for each. Those that differ from the one before only in their numbers go faster."""
        with self._lock:
            at, tries = 0, len(lines) // _BURST
            while at < len(lines):
                before = self.accepted
                self.line(lines[at])
                at += 1
                if tries and self.accepted == before + 1:
                    at, tries = at + self._queue_alike(lines[at - 1], lines[at:]), tries - 1

    def message(self, topic: str, payload: str | bytes, retained: bool = False) -> None:
        """An MQTT message. A retained one is of unknown age, so it is no new reading."""
        if retained:
            self.count("retained message")
        else:
            self._attempt(lambda: self._from_message(topic, _text(payload).strip()), is_stamped=False)

    def push(self, values: Mapping[str, object] | Iterable[object], time: float | None = None) -> None:
        self._attempt(lambda: [self._pushed(values)], time=time)

    def reading_of(
        self, values: Mapping[str, object] | Iterable[object], time: float | None = None
    ) -> Reading | None:
        """As `push`, without the queue. A bad value gives None, and an absent column an `InputError`."""
        if plain := self._plain(values):
            self.accepted += 1
            self.last_arrival = now = self._clock()
            return Reading(now if time is None else time, now, plain)
        with self._lock:
            try:
                fields = self._pushed(values)
                cells = self._cells(fields)
            except SkippedError as error:
                raise InputError(error.cause) from None
            try:
                numbers, now = numbers_of(cells, self.columns, self._reader.format), self._clock()
                reading = Reading(self.stamps.time_of(fields, now) if time is None else time, now, numbers)
            except SkippedError as error:
                self.count(error.reason, error.cause)
                return None
            self.accepted, self.last_arrival = self.accepted + 1, now
            return reading

    def take(self) -> list[Reading]:
        with self._lock:
            self._room.notify_all()
            return [self._readings.popleft() for _ in range(len(self._readings))]

    def take_records(self) -> list[InputRecord]:
        with self._lock:
            self._room.notify_all()
            return [self._records.popleft() for _ in range(len(self._records))]

    def wait_for_room(self, timeout_s: float, lines: int = 1) -> bool:
        """For a source that can wait, as a file or a pipe can."""
        with self._lock:
            return self._room.wait_for(partial(self._has_room, lines), timeout_s)

    def count(self, reason: str, cause: str = "") -> None:
        with self._lock:
            self._skipped[reason] += 1
            self.last_problem = cause[:300] or self.last_problem

    def counts(self) -> dict[str, int]:
        """What was skipped, by reason."""
        with self._lock:
            return dict(self._skipped)

    def _has_room(self, lines: int = 1) -> bool:
        return len(self._readings) + len(self._records) <= max(self._capacity - lines, 0)

    def _plain(self, values: object) -> tuple[float, ...]:
        """Pushed values that are just the columns' and need no closer look; else nothing."""
        if not self._are_bare or not isinstance(values, _CONTAINERS) or len(values) != len(self.columns):
            return ()
        cells: Iterable[Any] = map(values.get, self.columns) if isinstance(values, dict) else values
        try:
            numbers = tuple(map(math.ldexp, cells, _ZEROS))  # unlike `float`, it refuses text
        except (TypeError, OverflowError):
            return ()
        codes = self._reader.format.codes
        return numbers if math.isfinite(sum(numbers)) and not (codes and set(codes) & set(numbers)) else ()

    def _queue_alike(self, model: bytes, lines: Sequence[bytes]) -> int:
        """Queue the first lines that are like the one just queued. Returns how many there were."""
        fields, format, width = self._last_fields, self._reader.format, len(self.columns)
        text, stamps = _text(model), self.stamps.keys(tuple(fields))
        plain = format.mark == "." or (format.mark is None and records.is_json(text))
        if self._where or not (plain and self._numeric) or any(map(is_number, self._names)):
            return 0
        pattern = LinePattern.of(text, [*self._cells(fields), *(fields.get(key or "") for key in stamps)])
        if pattern is None or len(stamps) > 1:
            return 0
        now, codes, readings = self._clock(), set(format.codes), []
        for line in lines[: self._capacity - len(self._readings)]:
            numbers = pattern.numbers(line)
            if not numbers or not codes.isdisjoint(numbers) or (stamps and not is_unix(numbers[-1], now)):
                break
            readings.append(Reading(numbers[-1] if stamps else now, now, tuple(numbers[:width])))
        self._readings += readings
        self.accepted += len(readings)
        return len(readings)

    def _attempt(
        self,
        read: Callable[[], list[Fields]],
        position: str = "",
        is_stamped: bool = True,
        time: float | None = None,
    ) -> None:
        with self._lock:
            before, found = self.accepted, []
            try:
                found = read()
            except SkippedError as error:
                self._skip(error)
            position = position and position + self._reader.header_line
            for fields in found:
                try:
                    self._queue(fields, position, is_stamped, time)
                except SkippedError as error:
                    self._skip(error)
        if self._on_arrival and self.accepted > before:
            self._on_arrival()

    def _skip(self, error: SkippedError) -> None:
        self.count(error.reason, error.cause)
        self._failures += isinstance(error, MarkError)
        if self._failures >= _FAILURES_TO_RELEARN:
            self._reader.format, self._failures = self._new_format(), 0

    def _queue(self, fields: Fields, position: str, is_stamped: bool, time: float | None) -> None:
        if self._where and not passes(fields, self._filter.keys(tuple(fields)), self._where):
            raise SkippedError("left out by `where`")
        cells, now, had_room = self._cells(fields), self._clock(), self._has_room()
        numbers = numbers_of(cells, self.columns, self._reader.format) if self._numeric else ()
        if time is None:  # a message is live, and Tasmota's own stamp does not say its zone
            time = self.stamps.time_of(fields, now) if is_stamped or self.stamps.names else now
        if self._numeric:
            self._readings.append(Reading(time, now, numbers, position))
        else:
            self._records.append(InputRecord(time, now, fields, position))
        if not had_room:
            self.count("queue full")
        self.accepted, self.last_arrival, self._failures = self.accepted + 1, now, 0
        self._last_fields = fields

    def _cells(self, fields: Fields) -> list[object]:
        keys = self._finder.keys(tuple(fields))
        if None in keys:
            have = listing(list(fields))
            raise SkippedError("no such column", f"no {self._names[keys.index(None)]!r} among {have}")
        return [fields[key] for key in keys if key is not None]

    def _pushed(self, values: Mapping[str, object] | Iterable[object]) -> Fields:
        if type(values) is dict and values.keys() == set(self._names):
            return values
        if hasattr(values, "items"):
            fields = records.flatten(dict(values.items()))
            named = zip(self.columns, self._names, strict=True)
            return fields | {name: fields[column] for column, name in named if column in fields}
        cells = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if len(cells) != len(self.columns):
            raise SkippedError(UNREADABLE, f"{len(cells)} values for the columns {', '.join(self.columns)}")
        return dict(zip(self._names, cells, strict=True))

    def _from_message(self, topic: str, payload: str) -> list[Fields]:
        """The records in a payload. Columns that come on separate topics are held until all have come."""
        levels = Header.of([topic, *topic.split("/")])
        bare = [name for name in self._names if levels.find(name)]
        if not bare and is_number(payload) and (len(self._names) == 1 or "," not in payload):
            wanted = " or ".join(map(repr, self._names))
            raise SkippedError("no such column", f"no level of the topic {topic!r} is {wanted}")
        if records.is_json(payload) or not (bare and self._numeric):
            found = [fields for line in _lines(payload) for fields in self._reader.read(line)]
        else:
            found = [{bare[-1]: payload}]
        if len(found) != 1 or not self._numeric:
            return found
        fields = {"topic": topic} | found[0]
        is_wanted = passes(fields, self._filter.keys(tuple(fields)), self._where)
        return self._join.add(fields, self._clock()) if is_wanted else [fields]


def _text(line: str | bytes) -> str:
    if len(line) > files.MAX_LINE_CHARACTERS:
        raise SkippedError(UNREADABLE, f"a line has over {files.MAX_LINE_CHARACTERS:,} characters, the limit")
    return line if isinstance(line, str) else line.decode(errors="replace")


def _lines(payload: str) -> list[str]:
    return [payload] if payload.startswith(("{", "[")) else payload.splitlines()
