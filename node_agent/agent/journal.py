"""The journal of a device's readings, from which its window is rebuilt after a restart.

Each batch of readings goes at once to a *tail*, a mapped file in memory that survives the process. Every
`flush_s` the tail moves to a *segment* on disk, which survives the power. Segments keep their size, are used
again once their readings have expired, and are written past the page cache, so a flush costs a sector or two.

Both hold frames: the body's length and CRC-32, then the body, in MessagePack. In a segment each begins a
sector. A frame counts only if it is whole, and its number is higher than any before it.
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

SECTOR, SEGMENT_BYTES = 512, 2**18
#: More than this is flushed at once. While the disk fails, no more than the second is held.
FLUSH_BYTES, MOST_PENDING_BYTES = 2**16, 2**23
TAIL_BYTES = 2**19
SPARE = "spare"
_HEADER = struct.Struct("<II")

_encode = msgspec.msgpack.Encoder().encode

Entries = npt.NDArray[np.void]


class FrameBody(msgspec.Struct, array_like=True):
    number: int  # of batches, from 1; on disk, that of the last one merged into it
    position: str  # in a log file, after these readings
    entries: bytes


@dataclass
class Segment:
    path: Path
    readings: int = 0
    newest: float = -math.inf


class ReadingJournal:
    """Call `read` once, before anything else. No failure of the disk raises; `problem` names it."""

    def __init__(self, folder: Path, tail: Path, columns: int, flush_s: float) -> None:
        self.folder, self.position, self.problem, self._flush_s = folder, "", "", flush_s
        self.due = math.inf  # when `flush` should be called
        self._tail_path, self._tail_end = tail, 0
        self._tail: mmap.mmap | bytearray = bytearray()  # empty until it is mapped
        self._dtype = np.dtype([("time", "<f8"), ("mark", "u1"), ("values", "<f8", (columns,))])
        self.pack = struct.Struct(f"<dB{columns}d").pack  # an entry, from a time, a mark and values
        self._segments: list[Segment] = []
        self._number, self._pending = 0, bytearray()
        self._end = SEGMENT_BYTES  # where the last segment's next frame goes

    def read(self) -> Iterator[Entries]:
        """All that is journalled, oldest first, with the fields `time`, `mark` and `values`."""
        for path in sorted(self.folder.glob("*.segment")):
            self._segments.append(Segment(path))
            yield self._counted(self._new_entries(_contents(path), SECTOR))
        end = self._end
        self._pending = self._new_entries(_contents(self._tail_path), 1)
        self._tail_end, self._end = self._end, end
        yield np.frombuffer(bytes(self._pending), self._dtype)
        self.flush(0.0)

    def add(self, entries: bytes, position: str, now: float) -> bool:
        """Returns whether a flush is due."""
        self._number, self.position = self._number + 1, position
        pending = self._pending
        if len(pending) < MOST_PENDING_BYTES:
            pending += entries
            frame, start = _frame((self._number, position, entries)), self._tail_end
            end = start + len(frame)
            if end <= len(self._tail) or self._grow_tail(end):
                self._tail[start:end], self._tail_end = frame, end
        if (len(pending) > FLUSH_BYTES or self._tail_end > TAIL_BYTES // 2) and not self.problem:
            self.due = now
        elif self.due == math.inf:
            self.due = now + self._flush_s
        return now >= self.due

    def flush(self, now: float) -> None:
        try:
            if self._pending:
                self._append(_frame((self._number, self.position, self._pending)))
                self._counted(self._pending)
        except OSError as error:
            if not self.problem:
                log.warning("%s: readings are not being saved: %s", self.folder, error.strerror)
            self.problem, self.due = f"its journal cannot be written: {error.strerror}", now + self._flush_s
            return
        self._pending, self.problem, self.due = bytearray(), "", math.inf
        self._tail_end = 0  # the frames that it still holds have numbers that no longer count
        if not self._tail_path.exists():  # systemd clears a user's files from memory at logout
            self.close()

    def close(self) -> None:
        """After `flush`. The tail stays only if it holds unsaved readings."""
        self._tail = bytearray()
        if not self._pending:
            with suppress(OSError):
                self._tail_path.unlink()

    def trim(self, before: float, least: int, most: int) -> None:
        """Drop segments older than a time, or beyond the newest `most` readings, but keep `least`."""
        while len(self._segments) > 1:
            rest = sum(segment.readings for segment in self._segments[1:])
            if rest < least or (self._segments[0].newest >= before and rest < most):
                return
            with suppress(OSError):
                self._segments.pop(0).path.replace(self.folder / SPARE)

    def _new_entries(self, raw: bytes, alignment: int) -> bytearray:
        entries, start, self._end = bytearray(), 0, 0
        while start + _HEADER.size <= len(raw):
            size, checksum = _HEADER.unpack_from(raw, start)
            body = memoryview(raw)[start + _HEADER.size :][:size]
            if not 0 < size == len(body) or zlib.crc32(body) != checksum:
                start += SECTOR if alignment > 1 else len(raw)
                continue
            start += _rounded_up(_HEADER.size + size, alignment)
            if (batch := msgspec.msgpack.decode(body, type=FrameBody)).number > self._number:
                self._number, self.position, self._end = batch.number, batch.position, start
                entries += batch.entries
        return entries

    def _counted(self, raw: bytearray) -> Entries:
        entries, segment = np.frombuffer(raw, self._dtype), self._segments[-1]
        segment.readings += len(entries)
        segment.newest = float(entries["time"].max(initial=segment.newest))
        return entries

    def _grow_tail(self, size: int) -> bool:
        """Where there is no room, the next flush saves the readings all the same."""
        try:
            self._tail = _mapped(self._tail_path, _rounded_up(2 * size, TAIL_BYTES))
        except OSError:
            return False
        return True

    def _append(self, frame: bytes) -> None:
        if self._end + len(frame) > SEGMENT_BYTES:
            self._begin_segment()
        _write_sectors(self._segments[-1].path, self._end, frame)
        self._end += _rounded_up(len(frame), SECTOR)

    def _begin_segment(self) -> None:
        number = int(self._segments[-1].path.stem) + 1 if self._segments else 1
        path, spare = self.folder / f"{number:010}.segment", self.folder / SPARE
        self.folder.mkdir(exist_ok=True)
        if not spare.exists():
            _write_sectors(spare, 0, bytes(SEGMENT_BYTES))
        spare.replace(path)
        self._segments.append(Segment(path))
        self._end = 0
        for folder in (self.folder, self.folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _frame(fields: tuple[int, str, bytes | bytearray]) -> bytes:
    """From those of a `FrameBody`."""
    body = _encode(fields)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _mapped(path: Path, size: int) -> mmap.mmap:
    """Its pages are written first, since a mapped one that finds no room ends the process."""
    with open(path, "ab+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(bytes(max(size - file.tell(), 0)))
        file.flush()
        return mmap.mmap(file.fileno(), 0)


def _write_sectors(path: Path, offset: int, content: bytes, direct: int = getattr(os, "O_DIRECT", 0)) -> None:
    """Returns when they are on the disk. Where single sectors cannot be written, whole pages are."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC | direct, 0o600)
        try:
            with mmap.mmap(-1, _rounded_up(len(content), SECTOR)) as aligned:
                aligned.write(content)
                if os.pwrite(descriptor, aligned, offset) < len(aligned):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (direct and error.errno == errno.EINVAL):
            raise
        _write_sectors(path, offset, content, direct=0)
