"""Following a log that grows, is rotated or is emptied.

A position is `inode:offset:checksum:header`. The checksum is of the bytes just before the offset, and
shows whether a file is still the one that was being read. The header is kept since a rotated log has none.
If the log has been emptied or compressed, the same checksum finds the copy that holds its unread lines.
If it has been trimmed, the checksum finds the place in what was kept.
"""

import io
import json
import os
import zlib
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from node_agent.data.sources.copies import (
    CHECKED_BYTES,
    DAMAGED,
    UNPACKERS,
    checked,
    copies_of,
    end_of_kept,
    opened,
)
from node_agent.data.sources.intake import Intake
from node_agent.data.sources.threads import POLL_S, READ_BYTES, Source, SourceState, Splitter
from node_agent.data.tables import files
from node_agent.data.tables.stream import CUT
from node_agent.errors import InputError

_BUFFER_BYTES = 512  # a writer that buffers stops in mid-line at a multiple of this
_SETTLE_S = 1.0


class LogFile(Source):
    """Reads what the file holds after `resume`, a position that an earlier reading gave, then follows it."""

    def __init__(self, path: Path | str, intake: Intake, resume: str = "") -> None:
        super().__init__(intake)
        self._path, self._splitter = Path(path), Splitter()
        self._file: BinaryIO | None = None
        self._inode = self._offset = self._checksum = 0
        self._recent = b""  # the last bytes read
        self._is_line_taken = False  # whether the unfinished line was taken for a whole one
        with suppress(ValueError):
            *numbers, header = resume.split(":", 3)
            self._inode, self._offset, self._checksum = map(int, numbers)
            intake.line(header)

    def _follow(self) -> None:
        self._intake.stamps.is_backlog = True
        while not self._closing.is_set():
            try:
                self._poll()
                self.state, self.detail = SourceState.RUNNING, ""
            except (OSError, InputError) as error:
                cause = f"{self._path}: {error.strerror}" if isinstance(error, OSError) else str(error)
                self.state, self.detail = SourceState.WAITING, cause
                self._close_file()
            self._intake.stamps.is_backlog = self.state is SourceState.WAITING  # it may appear whole
            self.caught_up.set()
            self._closing.wait(POLL_S)
        self._close_file()

    def _poll(self) -> None:
        if self._file is None:
            old = self._rotated_copy()  # another file may have been given its inode
            self._open(old if old and self._was_being_read(old) else self._path)
        self._read()
        while (later := self._next_file()) and not self._closing.is_set():
            self._read()
            self._take_last_line()
            was_renamed = self._rotated_copy() is not None
            self._open(later)
            if was_renamed:  # or else it may have been replaced by a longer copy of itself
                self._start_again()
            self._read()
        if not self.caught_up.is_set() and self._splitter.unfinished and self._offset % _BUFFER_BYTES:
            self._closing.wait(_SETTLE_S)
            if not self._read():  # a finished table need not end its last line
                self._take_last_line()

    def _next_file(self) -> Path | None:
        """Where the log goes on, if its writer has moved on. It may have been rotated more than once."""
        if self._path.exists() and self._path.stat().st_ino == self._inode:
            return None
        if old := self._rotated_copy():
            for copy in copies_of(self._path):
                if copy.stat().st_mtime_ns > old.stat().st_mtime_ns:
                    return copy
        return self._path if self._path.exists() and self._path.stat().st_size else None

    def _was_being_read(self, copy: Path) -> bool:
        with suppress(*DAMAGED), opened(copy) as file:
            return self._goes_on_in(file)
        return False

    def _goes_on_in(self, file: BinaryIO | io.BufferedIOBase) -> bool:
        """Whether it has the bytes that were last read. It is left just after them."""
        file.seek(max(self._offset - CHECKED_BYTES, 0))
        self._recent = file.read(min(self._offset, CHECKED_BYTES))
        return zlib.crc32(self._recent) == self._checksum

    def _read_copies(self) -> bool:
        """Feed what the log gained before it was emptied or replaced. False if no copy was kept."""
        copies = copies_of(self._path)
        found = (at for at in reversed(range(len(copies))) if self._was_being_read(copies[at]))
        unread = copies[next(found, len(copies)) :]
        for copy in unread:
            with suppress(*DAMAGED), opened(copy) as file:
                self._goes_on_in(file)
                self._read_rest(file)
            self._take_last_line()
            self._start_again()
        return bool(unread)

    def _rotated_copy(self) -> Path | None:
        """The file that was being read, under the name that it has now."""
        with os.scandir(self._path.parent) as entries:
            return next((Path(entry) for entry in entries if entry.inode() == self._inode), None)

    def _open(self, path: Path) -> None:
        self._close_file()
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a file; give a pipe or a serial port as standard input")
        self._file = path.open("rb", buffering=0)
        self._inode, start = os.fstat(self._file.fileno()).st_ino, self._file.read(4)
        if files.is_workbook(start) or start == b"PAR1":
            raise InputError(f"{path}: a device reads text tables, not workbooks or Parquet; save it as CSV")
        is_wide = json.detect_encoding(start).startswith(("utf-16", "utf-32")) and start.strip(b"\0")
        if start.startswith(b"\x1f\x8b") or is_wide:  # read once, as it is now
            content = files.read_bytes(path)
            self._close_file()
            self._file = io.BytesIO(content.decode(json.detect_encoding(content), "replace").encode())
        elif start.startswith((b"BZh", b"\xfd7zX")) and path.suffix in UNPACKERS:
            self._close_file()
            self._file = io.BytesIO()
            with suppress(*DAMAGED), opened(path) as file:
                self._file.writelines(file)

    def _read(self) -> bool:
        """Feed the new lines, and say whether there was anything."""
        assert self._file
        recent = self._recent
        if not self._goes_on_in(self._file) and not self._read_copies():
            self._pass_kept_lines(self._file, recent)
        return self._read_rest(self._file)

    def _pass_kept_lines(self, file: BinaryIO, recent: bytes) -> None:
        file.seek(0)
        content = file.read(self._offset)
        if end := end_of_kept(content, recent, self._checksum):
            self._offset, self._recent = end, checked(content, end)
            self._checksum = zlib.crc32(self._recent)
        else:
            self._start_again()

    def _read_rest(self, file: BinaryIO | io.BufferedIOBase) -> bool:
        file.seek(before := self._offset)
        while not self._closing.is_set() and (chunk := file.read(READ_BYTES)):
            text, kept = self._recent + chunk, len(self._recent)
            ends = accumulate(map(len, chunk.splitlines(keepends=True)))
            for line, end in zip(self._splitter.lines(chunk), ends, strict=False):
                if not self._is_line_taken:
                    checksum = zlib.crc32(checked(text, kept + end))
                    self._feed(line, self._position(self._offset + end, checksum))
                self._is_line_taken = False
            self._offset, self._recent = self._offset + len(chunk), text[-CHECKED_BYTES:]
            self._checksum = zlib.crc32(self._recent)
        return self._offset > before

    def _take_last_line(self) -> None:
        if self._splitter.unfinished and not self._is_line_taken:
            self._feed(self._splitter.unfinished + CUT.encode(), self._position(self._offset, self._checksum))
            self._is_line_taken = True

    def _position(self, offset: int, checksum: int) -> str:
        """The intake adds the header, which the line itself may confirm."""
        return f"{self._inode}:{offset}:{checksum}:"

    def _start_again(self) -> None:
        self._offset = self._checksum = 0
        self._recent, self._splitter, self._is_line_taken = b"", Splitter(), False

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
