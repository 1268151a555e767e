"""Tells a table, which is read whole at each start, from a log that is rotated and so needs a journal."""

from contextlib import suppress
from pathlib import Path

from node_agent.data.sources.copies import copies_of
from node_agent.data.sources.intake import Reading


class Rotation:
    """`marker` keeps the time that the file bore when it was first read. Older copies are not its rows."""

    def __init__(self, path: Path, marker: Path) -> None:
        self._path, self._marker = path, marker
        self._place = "", 0  # of the last reading: its file's inode, and the offset

    def start(self) -> str:
        """The position of the oldest copy that was rotated since the first start, if any was."""
        with suppress(OSError):
            if copies := self._copies():
                return f"{copies[0].stat().st_ino}:0:0:"
        return ""

    def is_among(self, readings: list[Reading]) -> bool:
        """Whether the file was rotated before one of these readings."""
        moved = False
        for reading in readings:
            inode, offset, _ = reading.position.split(":", 2)
            moved |= bool(self._place[0]) and (inode != self._place[0] or int(offset) < self._place[1])
            self._place = inode, int(offset)
        with suppress(OSError):
            if not self._marker.exists():
                self._marker.write_text(str(self._path.stat().st_mtime_ns // 10**9))
        return moved and bool(self.start())

    def _copies(self) -> list[Path]:
        since = 0
        with suppress(ValueError):
            since = int(self._marker.read_text())
        return [copy for copy in copies_of(self._path) if copy.stat().st_mtime >= since]
