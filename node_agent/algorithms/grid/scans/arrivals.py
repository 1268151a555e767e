"""The records of one scan as they reach an area, and how they become its rows."""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import NO_FLAGS, AreaData, Conventions
from node_agent.algorithms.grid.scans.checks import CheckedRows, counted
from node_agent.algorithms.grid.scans.meters import Measurements
from node_agent.algorithms.grid.scans.rows import (
    LATE_SETTING_S,
    QUALITY_SUFFIXES,
    STATUS,
    TEXT_COLUMNS,
    Categories,
    Placement,
    RawRows,
    column_named,
    number_of,
    stamp_columns,
    text_of,
)
from node_agent.arrays import Ints
from node_agent.data.times import parse_time

Cells = dict[str, str]
_IDENTITY = tuple(name for name in TEXT_COLUMNS if name != "quality")


def rows_in(
    fields: Mapping[str, object], time: float, conventions: Conventions
) -> tuple[int, float, list[Cells]]:
    """A record's scan, its time, and its row; or a row for each tag, if it is wide. Raises `ValueError`."""
    cells = {column: text_of(cell) for name, cell in fields.items() if (column := column_named(name))}
    stamps = {name: text_of(cell) for name, cell in fields.items() if column_named(name) == "timestamp"}
    if stamp := " ".join(stamps[name] for name in stamp_columns(stamps)):
        time = parse_time(stamp, conventions.day_first)
    elif cells.get("snapshot"):
        label = cells["snapshot"]
        time = (
            int(label) * conventions.scan_interval
            if label.isdigit()
            else parse_time(label, conventions.day_first)
        )
    if not abs(time) < 1e11:
        raise ValueError(time)
    scan = round(time / conventions.scan_interval)
    if "value" in cells:
        return scan, time, [cells]
    rows = []
    for tag in filter(conventions.tags.__contains__, fields):
        if not text_of(fields[tag]):  # another line of the scan may have it
            continue
        flags = (fields[tag + suffix] for suffix in QUALITY_SUFFIXES if tag + suffix in fields)
        quality = text_of(next(flags, cells.get("quality")))
        rows.append({"tag": tag, "value": text_of(fields[tag]), "quality": quality})
    return scan, time, rows


class ArrivingScan:
    """A meter's newer reading replaces its older one, so a record that comes twice does no harm."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, ...], tuple[float, Cells]] = {}
        self.changed, self.heard_at, self.handed_at = False, 0.0, math.inf
        # As it was when last sealed:
        self.raw: RawRows | None = None
        self.after = NO_FLAGS  # the rows that were stamped after its last measurement
        self.measures, self.checksum, self._skipped = False, 0, Counter[str]()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, rows: list[Cells], time: float, now: float) -> int:
        """Returns how many rows are new."""
        before, self.heard_at = len(self), now
        for cells in rows:
            identity = tuple(cells.get(name, "") for name in _IDENTITY)
            if (old := self._rows.get(identity)) is None or (old[0] <= time and old[1] != cells):
                self._rows[identity], self.changed = (time, cells), True
        return len(self) - before

    def seal(self, data: AreaData, now: float) -> Counter[str]:
        """Fix it as it stands. Returns the rows that cannot be used and were not counted before."""
        times, rows = zip(*(self._rows[identity] for identity in sorted(self._rows)), strict=True)
        texts = {name: Categories.of(row.get(name, "") for row in rows) for name in TEXT_COLUMNS}
        value, sigma = (
            np.array([number_of(row.get(name, "")) for row in rows]) for name in ("value", "sigma")
        )
        self.raw = RawRows(texts, value, sigma, lambda column, row: rows[row].get(column, ""))
        checked = area_rows(data, self.raw)
        self.raw = self.raw._replace(value=np.where(checked.place.kind == STATUS, checked.value, value))
        measurements, time = checked.used & (checked.place.kind < STATUS), np.array(times, float)
        self.measures, self.changed, self.handed_at = (
            bool(measurements.any()),
            False,
            min(now, self.handed_at),
        )
        self.after = (time > time[measurements].max(initial=-np.inf) + LATE_SETTING_S) & self.measures
        self.checksum = zlib.crc32(
            checked.value[checked.used].tobytes() + checked.sigma[checked.used].tobytes()
        )
        skipped = Counter(counted(checked.skipped))
        for faulty, column, cause in checked.faults:
            skipped[f"{column} {cause}"] += len(faulty)
        fresh, self._skipped = skipped - self._skipped, skipped
        return fresh


def joined(parts: list[RawRows]) -> RawRows:
    texts = {}
    for name in TEXT_COLUMNS:
        columns = [part.column(name) for part in parts]
        distinct = Categories.of(cell for column in columns for cell in column.names)
        starts = np.cumsum([0, *(len(column.names) for column in columns)])
        codes = [distinct.codes[start + column.codes] for start, column in zip(starts, columns, strict=False)]
        texts[name] = Categories(np.concatenate([distinct.codes[:0], *codes]), distinct.names or [""])
    value, sigma = (
        np.concatenate([[], *(getattr(part, name) for part in parts)]) for name in ("value", "sigma")
    )
    return RawRows(texts, value, sigma, lambda column, row: "")


def area_rows(data: AreaData, raw: RawRows) -> CheckedRows:
    """An area takes the settings of its ties from either end, but measurements only at its own buses."""
    place = Placement(raw, data.assets, data.conventions)
    rows = CheckedRows(raw, place, data.assets, data.conventions)
    elsewhere = (place.bus >= data.owned) & (place.kind < STATUS)
    rows.skip(elsewhere, "another area's bus")
    place.misplaced |= elsewhere
    return rows


def with_meters(data: AreaData, found: Measurements) -> AreaData:
    """A channel is a hash of what its meter is, so it stays the same as other meters come and go."""
    branch = np.append(data.branch, -1)[found.terminal // 2]
    meters = zip(found.kind.tolist(), data.bus[found.bus].tolist(), branch.tolist(), found.tag, strict=True)
    seen, channels = Counter[tuple[int, int, int, str]](), []
    for meter in meters:
        seen[meter] += 1
        digest = hashlib.blake2b(repr((meter, seen[meter])).encode(), digest_size=7).digest()
        channels.append(int.from_bytes(digest))
    channel: Ints = np.array(channels, np.int64)
    return replace(
        data,
        kind=found.kind,
        at=found.bus,
        terminal=found.terminal,
        channel=channel,
        tag=found.tag,
        pseudo=found.pseudo,
        zero_sigma=found.zero_sigma,
        value=found.value,
        sigma=found.sigma,
    )
