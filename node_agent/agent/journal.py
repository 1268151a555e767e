"""The journal of a device's readings, from which its window is rebuilt after a restart.

Each batch of readings goes at once to a *tail* in memory, which survives the process. Every `FLUSH_S` the
tail moves to a *segment* on disk, which survives the power. A segment is filled with zeros when it is made
and then written a sector at a time, past the page cache, so a flush costs one or two sectors.

Both hold frames: the body's length and CRC-32, then the body, a `Batch` in MessagePack. Reading stops at
the first frame that is not whole.
"""

import errno
import math
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import numpy.typing as npt

from node_agent.agent.session import log

FLUSH_S = 5.0
SECTOR, SEGMENT_BYTES = 512, 2**18
#: More than this is flushed at once. While the disk fails, no more than the second is held.
FLUSH_BYTES, MOST_PENDING_BYTES = 2**16, 2**23
_HEADER = struct.Struct("<II")

Entries = npt.NDArray[np.void]


class Batch(msgspec.Struct, array_like=True):
    number: int  # of batches, from 1; on disk, that of the last one merged into it
    position: str  # in a log file, after these readings
    entries: bytes


@dataclass
class Segment:
    path: Path
    readings: int = 0
    newest: float = -math.inf


class Journal:
    """Call `read` once, before anything else. No failure of the disk raises; `problem` names it."""

    def __init__(self, folder: Path, tail: Path, columns: int) -> None:
        self.position, self.problem = "", ""
        self.due = math.inf  # when `flush` should be called
        self.folder, self._tail = folder, tail
        self._dtype = np.dtype([("time", "<f8"), ("mark", "u1"), ("values", "<f8", (columns,))])
        self._segments: list[Segment] = []
        self._number, self._pending = 0, bytearray()
        self._end = SEGMENT_BYTES  # of the frames in the last segment
        self._last_sector = b""  # the part of them that is in the sector where they end

    def read(self) -> Iterator[Entries]:
        """All that is journalled, oldest first, with the fields `time`, `mark` and `values`."""
        for path in sorted(self.folder.glob("*.segment")):
            raw, segment = _contents(path), Segment(path)
            self._segments.append(segment)
            frames = list(_frames(raw))
            for batch, _ in frames:
                self._number, self.position = batch.number, batch.position
            yield self._counted(segment, b"".join(batch.entries for batch, _ in frames))
            end = frames[-1][1] if frames else 0
            intact = len(raw) == SEGMENT_BYTES and not raw[end:].strip(b"\0")
            self._end, self._last_sector = end if intact else SEGMENT_BYTES, raw[end - end % SECTOR : end]
        for batch, _ in _frames(_contents(self._tail)):
            if batch.number > self._number:
                self._number, self.position = batch.number, batch.position
                self._pending += batch.entries
        yield np.frombuffer(bytes(self._pending), self._dtype)
        self.flush(0.0)

    def add(self, entries: list[tuple[float, int, tuple[float, ...]]], position: str, now: float) -> None:
        raw = np.array(entries, self._dtype).tobytes()
        self._number, self.position = self._number + 1, position
        if len(self._pending) < MOST_PENDING_BYTES:
            self._pending += raw
            with suppress(OSError), self._tail.open("ab") as tail:
                tail.write(_frame(Batch(self._number, position, raw)))
        urgent = len(self._pending) > FLUSH_BYTES and not self.problem
        self.due = min(self.due, now if urgent else now + FLUSH_S)

    def flush(self, now: float) -> None:
        try:
            if self._pending:
                self._append(_frame(Batch(self._number, self.position, bytes(self._pending))))
                self._counted(self._segments[-1], bytes(self._pending))
        except OSError as error:
            if not self.problem:
                log.warning("%s: readings are not being saved: %s", self.folder, error.strerror)
            self.problem, self.due = f"its journal cannot be written: {error.strerror}", now + FLUSH_S
            return
        self._pending, self.problem, self.due = bytearray(), "", math.inf
        with suppress(OSError):
            self._tail.unlink()

    def trim(self, before: float, least: int, most: int) -> None:
        """Drop segments older than a time, or beyond the newest `most` readings, but keep `least`."""
        while len(self._segments) > 1:
            rest = sum(segment.readings for segment in self._segments[1:])
            if rest < least or (self._segments[0].newest >= before and rest < most):
                return
            with suppress(OSError):
                self._segments.pop(0).path.unlink()

    def _counted(self, segment: Segment, raw: bytes) -> Entries:
        entries = np.frombuffer(raw, self._dtype)
        segment.readings += len(entries)
        segment.newest = float(entries["time"].max(initial=segment.newest))
        return entries

    def _append(self, frame: bytes) -> None:
        if self._end + len(frame) > SEGMENT_BYTES:
            self._begin_segment(frame)
            written = frame
        else:
            written = self._last_sector + frame
            _write_sectors(self._segments[-1].path, self._end - len(self._last_sector), written)
        self._end += len(frame)
        self._last_sector = written[len(written) - self._end % SECTOR :]

    def _begin_segment(self, frame: bytes) -> None:
        number = int(self._segments[-1].path.stem) + 1 if self._segments else 1
        path = self.folder / f"{number:010}.segment"
        self.folder.mkdir(exist_ok=True)
        _write_sectors(path, 0, frame.ljust(SEGMENT_BYTES, b"\0"))
        for folder in (self.folder, self.folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self._segments.append(Segment(path))
        self._end = 0


def _frame(batch: Batch) -> bytes:
    body = msgspec.msgpack.encode(batch)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _frames(raw: bytes) -> Iterator[tuple[Batch, int]]:
    """Each with the offset at which it ends."""
    end = 0
    while end + _HEADER.size <= len(raw):
        size, checksum = _HEADER.unpack_from(raw, end)
        start, end = end + _HEADER.size, end + _HEADER.size + size
        if not size or end > len(raw) or zlib.crc32(raw[start:end]) != checksum:
            return
        yield msgspec.msgpack.decode(raw[start:end], type=Batch), end


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _write_sectors(path: Path, offset: int, content: bytes, direct: int = getattr(os, "O_DIRECT", 0)) -> None:
    """Returns when they are on the disk. Where single sectors cannot be written, whole pages are."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC | direct, 0o600)
        try:
            with mmap.mmap(-1, math.ceil(len(content) / SECTOR) * SECTOR) as aligned:
                aligned.write(content)
                if os.pwrite(descriptor, aligned, offset) < len(aligned):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (direct and error.errno == errno.EINVAL):
            raise
        _write_sectors(path, offset, content, direct=0)
