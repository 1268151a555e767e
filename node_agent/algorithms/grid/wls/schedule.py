"""Which scans wait for a result, and which of them can be estimated together."""

import zlib

import numpy as np

from node_agent.algorithms.grid.maths.data import BEGINNING, VA, AreaData
from node_agent.algorithms.grid.wls.islands import signs_of_life
from node_agent.algorithms.grid.wls.memory import AreaMemory, Diagnostics, SnapshotResult
from node_agent.algorithms.grid.wls.messages import ScanSummary, Schedule
from node_agent.arrays import Floats, Ints, Mask

MAX_BATCH = 128  # scans
MAX_BATCH_READINGS = 2_000_000  # of one area
RESULTS_KEPT = 256  # by an area that takes its own scans, beyond those of the scans that it holds


def signature(data: AreaData, scan: int) -> int:
    """A checksum of all that decides the islands and what is observable."""
    value, sigma = data.readings(scan)
    reported, since = data.reported(scan)
    ties = (data.assets.ends >= data.owned).any(axis=1)
    parts = sigma < np.inf, _blackout(data, value, sigma), since[ties]
    return zlib.crc32(b"".join(part.tobytes() for part in parts) + reported.switched())


def _blackout(data: AreaData, value: Floats, sigma: Floats) -> Mask:
    """For one scan or several: the voltmeters that read dead, and any signs of life at their buses."""
    dead, live, _ = signs_of_life(data, value, sigma)
    if not dead.any():
        return dead
    return dead | live & np.isin(data.at, data.at[np.atleast_2d(dead)[0]])


class Backlog:
    """An area's scans that have no result yet, or have changed since. A cache on its memory."""

    def __init__(self, data: AreaData, memory: AreaMemory) -> None:
        self.data, self.memory = data, memory
        results, revisions = memory.results, data.live.revision if data.live else np.zeros(len(data.scan))
        pairs = zip(data.scan.tolist(), revisions.tolist(), strict=True)
        self._waits = np.array(
            [scan not in results or results[scan].revision != now for scan, now in pairs], bool
        )

    def waiting(self) -> Ints:
        return self.data.scan[self._waits & (self.data.scan >= self.memory.oldest)]

    def keep(self, summaries: list[ScanSummary], voltages: Floats, diagnostics: Diagnostics) -> None:
        data, memory, scans = self.data, self.memory, [summary.scan for summary in summaries]
        revisions = map(data.revision_of, scans) if data.live else [0] * len(scans)
        for summary, revision, voltage in zip(summaries, revisions, voltages, strict=True):
            memory.results[summary.scan] = SnapshotResult(summary, revision, voltage, diagnostics)
        memory.newest = max(memory.newest, *scans)
        first, last = data.scan.searchsorted(scans), data.scan.searchsorted(scans, "right")
        self._waits[first[last > first]] = False
        if self.data.live and len(memory.results) > len(self.data.scan) + RESULTS_KEPT:
            for old in np.setdiff1d(list(memory.results), self.data.scan)[: -RESULTS_KEPT // 2].tolist():
                del memory.results[old]

    def schedule(self, begun: bool) -> Schedule:
        """`begun` adds what the root needs to know of the scan in hand. Those of a batch do not wait."""
        data, memory, waiting = self.data, self.memory, self.waiting()
        if memory.batch_scans:
            waiting = waiting[~np.isin(waiting, memory.batch_scans, kind="table")]
        newest = memory.results.get(memory.newest)
        members = [newest.summary.members if newest else 0]
        own = Schedule([memory.setup.scan] if begun else [], waiting[:2].tolist(), memory.newest, members)
        if not data.owned:
            return own
        if data.live:
            own.reached, own.due, own.oldest = (
                int(data.scan.max(initial=BEGINNING)),
                data.live.due,
                data.live.oldest,
            )
        if begun:
            scan = memory.setup.scan
            own.alike, own.changed = self._alike(scan, waiting[waiting > scan]), memory.changed
            own.late = [data.name] if data.place_of(scan) is None else []
            value, sigma = data.readings(scan)
            if len(rows := np.flatnonzero((data.kind == VA) & (sigma < np.inf))):
                off = value[rows] - memory.state[data.at[rows], 1]
                own.east, own.north = float(np.cos(off).sum()), float(np.sin(off).sum())
        return own

    def _alike(self, scan: int, later: Ints) -> list[int]:
        data = self.data
        later = np.setdiff1d(later, list(self.memory.set_aside)) if self.memory.set_aside else later
        changes = data.switching.scan[data.switching.scan > scan]
        later = later[later < changes[0]] if len(changes) else later
        later = later[: min(MAX_BATCH, MAX_BATCH_READINGS // max(len(data.kind), 1))]
        if len(later) < 2 or data.place_of(scan) is None:
            return []
        places = data.scan.searchsorted(np.append(scan, later))
        places = places[(data.sigma[places] == data.sigma[places[0]]).all(axis=1)]
        blackout = _blackout(data, data.value[places], data.sigma[places[0]])
        return data.scan[places[(blackout == blackout[0]).all(axis=1)]][1:].tolist()


def merge(total: Schedule, child: Schedule) -> None:
    total.in_hand = sorted({*total.in_hand, *child.in_hand})[:2]
    total.waiting = sorted({*total.waiting, *child.waiting})[:2]
    total.members = sorted({*total.members, *child.members})[:2]
    total.newest, total.due = max(total.newest, child.newest), max(total.due, child.due)
    total.oldest, total.changed = max(total.oldest, child.oldest), total.changed or child.changed
    total.east, total.north = total.east + child.east, total.north + child.north
    total.late = sorted(total.late + child.late)
    if child.alike is not None:
        total.alike = child.alike if total.alike is None else sorted({*total.alike} & {*child.alike})
    if child.reached is not None:
        total.reached = child.reached if total.reached is None else min(total.reached, child.reached)
