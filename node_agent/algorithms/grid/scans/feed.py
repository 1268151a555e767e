"""An area that takes its own scans: from timestamped records to its data, and from its results to messages.

A record belongs to the nearest multiple of `scan_interval`, which is how areas agree on what one snapshot is.
A scan is handed over once it seems whole, and is *due* when it has waited `wait` seconds for the other areas.
Recent scans are kept, so that when a late area catches up its snapshots are estimated again.
"""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from node_agent.algorithm import Report
from node_agent.algorithms.grid.bases.stored import area_data, plain_data
from node_agent.algorithms.grid.maths.data import BEGINNING, AreaData, Live, Switching
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.arrivals import ArrivingScan, area_rows, joined, rows_in, with_meters
from node_agent.algorithms.grid.scans.meters import assemble, followed_by, latest_settings, switching_of
from node_agent.algorithms.grid.scans.own_model import with_own_model
from node_agent.algorithms.grid.scans.publishing import snapshot_message
from node_agent.algorithms.grid.scans.rows import Elements
from node_agent.algorithms.grid.wls.memory import results_in
from node_agent.algorithms.grid.wls.messages import ScanSummary
from node_agent.arrays import Plain

HISTORY = 128  # scans that are kept once estimated, and that are handed over ahead
HISTORY_ROWS = 200_000  # fewer, down to four, where they would hold more than this
FAR_AHEAD_S = 30 * 86_400
MAX_ROWS = 2_000_000  # in all; past that, records are dropped until the backlog shrinks


class TimedRecord(Protocol):
    @property
    def time(self) -> float: ...

    @property
    def fields(self) -> Mapping[str, object]: ...


def without_scans(data: AreaData) -> AreaData:
    empty = assemble(area_rows(data, joined([])), np.empty(0, np.int64), 0, data.owned, data.conventions)
    return replace(
        with_meters(data, empty),
        scan=np.empty(0, np.int64),
        switching=Switching(),
        labels=[],
        live=data.live or Live(),
    )


class ScanFeed:
    def __init__(self, data: Plain, model: bytes | None = None) -> None:
        self._data = without_scans(with_own_model(area_data(data), model))
        self._pattern = Pattern(self._data)
        self.columns: Sequence[str] = ("timestamp",) if self._data.conventions.tags else ("value",)
        self.skipped: Counter[str] = Counter()
        self._scans: dict[int, ArrivingScan] = {}
        self._newest = 0.0  # of the records' times
        self._earlier = Switching()  # the settings of forgotten scans
        self._elements: Elements = frozenset()  # of all scans so far
        self._published: dict[int, tuple[int, ScanSummary]] = {}
        self._oldest, self._rows, self._settled, self._started = BEGINNING, 0, True, False

    def results(self, report: Report) -> list[Plain]:
        """A message for each snapshot that has been finished or revised since the last call."""
        self._settled, results = report.settled, results_in(report.details)
        fresh = [
            each
            for each in results
            if self._published.get(each.summary.scan) != (each.revision, each.summary)
        ]
        self._published = {each.summary.scan: (each.revision, each.summary) for each in results}
        return [snapshot_message(self._pattern, each) for each in fresh]

    def update(self, records: Sequence[TimedRecord], now: float) -> Plain | None:
        """The node's new data, if it has any and is not in the middle of an estimate."""
        for record in records:
            self._add(record, now)
        if self._started and not self._settled:
            return None
        assert self._data.live is not None
        waiting = [scan for scan in self._data.scan.tolist() if not self._is_done(scan)]
        wait = self._data.conventions.wait
        due = max((scan for scan in waiting if now >= self._scans[scan].handed_at + wait), default=BEGINNING)
        if whole := self._newly_whole(now, room=self._history() - len(waiting)):
            self._hand_over(whole, now)
        elif due <= self._data.live.due and self._started:
            return None
        live = replace(self._data.live, due=max(due, self._data.live.due), oldest=self._oldest)
        self._data, self._started = replace(self._data, live=live), True
        self._pattern = Pattern(self._data)
        return plain_data(self._data)

    def _add(self, record: TimedRecord, now: float) -> None:
        try:
            scan, time, rows = rows_in(record.fields, record.time, self._data.conventions)
        except ValueError:
            self.skipped["unreadable time"] += 1
            return
        if scan < self._oldest or self._rows >= MAX_ROWS:
            self.skipped["too old" if scan < self._oldest else "backlog full"] += 1
        elif time > max(now, self._newest) + FAR_AHEAD_S and self._scans:
            self.skipped["far in the future"] += 1  # it would pass for the newest scan from then on
        elif not rows:
            self.skipped["no value"] += 1
        else:
            self._newest = max(self._newest, time)
            self._rows += self._scans.setdefault(scan, ArrivingScan()).add(rows, time, now)

    def _is_done(self, scan: int) -> bool:
        return scan in self._published and self._published[scan][0] == self._data.revision_of(scan)

    def _history(self) -> int:
        return min(HISTORY, max(4, HISTORY_ROWS // max(len(self._data.kind), 1)))

    def _newly_whole(self, now: float, room: int) -> list[int]:
        """A scan is whole once a later one has begun, it is as long as the last, or it has gone quiet."""
        conventions, scans, whole, before = self._data.conventions, sorted(self._scans), [], MAX_ROWS
        quiet = min(conventions.wait, conventions.scan_interval) / 2
        for key in scans:
            scan = self._scans[key]
            if scan.changed and (key < scans[-1] or len(scan) >= before or now >= scan.heard_at + quiet):
                whole.append(key)
            before = len(scan) if scan.measures or scan.changed else before
        return whole[: max(room, 1)]

    def _hand_over(self, whole: list[int], now: float) -> None:
        for key in whole:
            self.skipped += self._scans[key].seal(self._data, now)
        self._forget()
        keys = np.array(sorted(key for key, scan in self._scans.items() if scan.raw), np.int64)
        scans = [self._scans[key] for key in keys.tolist()]
        rows, measured = (
            area_rows(self._data, joined([scan.raw for scan in scans if scan.raw])),
            np.array([scan.measures for scan in scans], bool),
        )
        place = np.arange(len(keys)).repeat([len(scan.after) for scan in scans])
        found = assemble(rows, place, len(keys), self._data.owned, self._data.conventions, self._elements)
        self._elements = found.elements
        events = switching_of(rows, keys[place] + np.concatenate([scan.after for scan in scans]))
        found.value, found.sigma = found.value[measured], found.sigma[measured]
        switching = followed_by(self._earlier, events)
        data = replace(with_meters(self._data, found), scan=keys[measured], switching=switching)
        revisions = [self._revision(data, key) for key in data.scan.tolist()]
        edition = zlib.crc32(data.channel.tobytes() + data.pseudo.tobytes())
        self._data = replace(
            data, live=replace(data.live or Live(), revision=np.array(revisions, np.int64), edition=edition)
        )

    def _revision(self, data: AreaData, key: int) -> int:
        return zlib.crc32(data.reported(key)[0].switched(), self._scans[key].checksum)

    def _forget(self) -> None:
        """Drop the oldest scans that have results, and keep only the settings that they leave behind."""
        done = [
            scan for scan in self._data.scan.tolist() if self._is_done(scan) and not self._scans[scan].changed
        ]
        if len(done) > self._history():
            self._oldest = done[-self._history()]
            self._earlier = latest_settings(self._data.switching, self._oldest)
            self._scans = {key: scan for key, scan in self._scans.items() if key >= self._oldest}
            self._rows = sum(map(len, self._scans.values()))
