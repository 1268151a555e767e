"""The journal of a device's readings, from which its window is rebuilt after a restart.

Each batch of readings goes at once to a *tail*, a mapped file in memory that survives the process. Every
`flush_s` the tail moves to a *segment* on disk, which survives the power. Segments keep their size, are used
again once their readings have expired, and are written past the page cache, so a flush costs a sector or two.

A segment holds frames, each at the start of a sector: the body's length and CRC-32, then the body, in
MessagePack. A frame, or the tail, counts only if it is whole and its number is higher than any before it.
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
SPARE = "spare"
_HEADER = struct.Struct("<II")

Entries = npt.NDArray[np.void]


def entry_type(columns: int) -> np.dtype[np.void]:
    return np.dtype([("time", "<f8"), ("mark", "u1"), ("values", "<f8", (columns,))])


class FrameBody(msgspec.Struct, array_like=True):
    number: int  # of batches, from 1; on disk, that of the last one merged into it
    position: str  # in a log file, after these readings
    entries: bytes


class Tail:
    """The entries since the last flush. Each batch is written before the header that counts it.

    After the header come two slots for a log's position, which batches use in turn, and then the entries.
    """

    HEADER, SLOT = (
        struct.Struct("<QII"),
        4096,
    )  # the last batch's number, the entries' end, its position's size
    START = HEADER.size + 2 * SLOT

    def __init__(self, path: Path) -> None:
        self._path, self.end = path, self.START
        self._memory: mmap.mmap | bytearray = bytearray()

    def read(self) -> FrameBody:
        raw = _contents(self._path).ljust(self.START, b"\0")
        number, end, size = self.HEADER.unpack_from(raw)
        position = raw[self.HEADER.size + number % 2 * self.SLOT :][:size].decode(errors="replace")
        return FrameBody(number, position, raw[self.START : end])

    @property
    def entries(self) -> bytes:
        return bytes(self._memory[self.START : self.end])

    def add(self, number: int, position: str, entries: bytes) -> None:
        start, size = self.end, 0
        end = self.end = start + len(entries)
        if end > len(self._memory):
            self._grow(2 * max(end, FLUSH_BYTES))
        self._memory[start:end] = entries
        if position:
            slot, text = self.HEADER.size + number % 2 * self.SLOT, position.encode()[: self.SLOT]
            self._memory[slot : slot + (size := len(text))] = text
        self.HEADER.pack_into(self._memory, 0, number, end, size)

    def clear(self) -> None:
        """The file keeps the last batch's number, which no longer counts."""
        self.end = self.START
        if not self._path.exists():  # systemd clears a user's files from memory at logout
            self._memory = bytearray()

    def close(self) -> None:
        """The file stays only if it holds unsaved readings."""
        if self.end == self.START:
            self._memory = bytearray()
            with suppress(OSError):
                self._path.unlink()

    def _grow(self, size: int) -> None:
        """The pages are written first, since a mapped one that finds no room ends the process."""
        held = bytes(self._memory)
        try:
            with open(self._path, "ab+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(bytes(max(size - file.tell(), 0)))
                file.flush()
                self._memory = mmap.mmap(file.fileno(), 0)
        except OSError:  # the next flush saves the readings all the same
            self._memory = bytearray(size)
        self._memory[: len(held)] = held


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
        self._tail = Tail(tail)
        self._dtype = entry_type(columns)
        self.pack = struct.Struct(f"<dB{columns}d").pack  # an entry, from a time, a mark and values
        self._segments: list[Segment] = []
        self._number = 0
        self._end = SEGMENT_BYTES  # where the last segment's next frame goes

    def read(self) -> Iterator[Entries]:
        """All that is journalled, oldest first, with the fields `time`, `mark` and `values`."""
        for path in sorted(self.folder.glob("*.segment")):
            self._segments.append(Segment(path))
            yield self._counted(self._new_entries(_contents(path)))
        tail = self._tail.read()
        is_new = tail.number > self._number
        if is_new:
            self._number, self.position = tail.number, tail.position
            self._tail.add(tail.number, tail.position, tail.entries)
        yield np.frombuffer(tail.entries if is_new else b"", self._dtype)
        self.flush(0.0)

    def add(self, entries: bytes, position: str, now: float) -> bool:
        """Returns whether a flush is due."""
        self._number, self.position, tail = self._number + 1, position, self._tail
        if tail.end < MOST_PENDING_BYTES:
            tail.add(self._number, position, entries)
        if tail.end > FLUSH_BYTES and not self.problem:
            self.due = now
        elif self.due == math.inf:
            self.due = now + self._flush_s
        return now >= self.due

    def flush(self, now: float) -> None:
        try:
            if entries := self._tail.entries:
                self._append(_frame(FrameBody(self._number, self.position, entries)))
                self._counted(entries)
        except OSError as error:
            if not self.problem:
                log.warning("%s: readings are not being saved: %s", self.folder, error.strerror)
            self.problem, self.due = f"its journal cannot be written: {error.strerror}", now + self._flush_s
            return
        self.problem, self.due = "", math.inf
        self._tail.clear()

    def close(self, now: float) -> None:
        self.flush(now)
        self._tail.close()

    def trim(self, before: float, least: int, most: int) -> None:
        """Drop segments older than a time, or beyond the newest `most` readings, but keep `least`."""
        while len(self._segments) > 1:
            rest = sum(segment.readings for segment in self._segments[1:])
            if rest < least or (self._segments[0].newest >= before and rest < most):
                return
            with suppress(OSError):
                self._segments.pop(0).path.replace(self.folder / SPARE)

    def _new_entries(self, raw: bytes) -> bytearray:
        entries, start, self._end = bytearray(), 0, 0
        while start + _HEADER.size <= len(raw):
            size, checksum = _HEADER.unpack_from(raw, start)
            body = memoryview(raw)[start + _HEADER.size :][:size]
            if not 0 < size == len(body) or zlib.crc32(body) != checksum:
                start += SECTOR
                continue
            start += _rounded_up(_HEADER.size + size, SECTOR)
            if (batch := msgspec.msgpack.decode(body, type=FrameBody)).number > self._number:
                self._number, self.position, self._end = batch.number, batch.position, start
                entries += batch.entries
        return entries

    def _counted(self, raw: bytes | bytearray) -> Entries:
        entries, segment = np.frombuffer(raw, self._dtype), self._segments[-1]
        segment.readings += len(entries)
        segment.newest = float(entries["time"].max(initial=segment.newest))
        return entries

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


def _frame(batch: FrameBody) -> bytes:
    body = msgspec.msgpack.encode(batch)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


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
