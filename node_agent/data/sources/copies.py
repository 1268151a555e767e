"""Where a log's lines go when it is rotated, compressed or trimmed."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

CHECKED_BYTES = 256
DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError)
UNPACKERS: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_LEAST_KEPT_BYTES = 32  # fewer may be new readings that equal the last ones


def copies_of(log: Path) -> list[Path]:
    """As logrotate names them, oldest first. One that is being compressed counts once.

    Before the extension only `.1` or a date will do, since `log-2.csv` may be another sensor's.
    """
    name, stem, suffix = map(re.escape, (log.name, log.stem, log.suffix))
    pattern = re.compile(rf"{name}[.-].*\d|{stem}(\.\d+|[-._]20\d\d-?\d\d-?\d\d[-_\d]*){suffix}")
    found: dict[str, Path] = {}
    for path in sorted(log.parent.iterdir()):
        if pattern.fullmatch(plain := path.stem if path.suffix in UNPACKERS else path.name):
            found.setdefault(plain, path)
    return sorted(found.values(), key=lambda copy: copy.stat().st_mtime_ns)


def opened(copy: Path) -> io.BufferedIOBase:
    return UNPACKERS[copy.suffix](copy) if copy.suffix in UNPACKERS else copy.open("rb")


def end_of_kept(content: bytes, recent: bytes, checksum: int) -> int:
    """Where the lines already read end in a log that was trimmed to its last ones; 0 if it has none.

    `recent` is the last bytes read. After a restart only their `checksum` is known.
    """
    if zlib.crc32(recent) != checksum:
        ends = accumulate(map(len, content.splitlines(keepends=True)))
        return max((end for end in ends if zlib.crc32(checked(content, end)) == checksum), default=0)
    if len(recent) == CHECKED_BYTES and (at := content.rfind(recent)) >= 0:
        return at + len(recent)
    for cut in accumulate(map(len, recent.splitlines(keepends=True))):
        for start in (0, content.find(b"\n") + 1):  # its header may have been kept too
            if len(kept := recent[cut:]) >= _LEAST_KEPT_BYTES and content.startswith(kept, start):
                return start + len(kept)
    return 0


def checked(content: bytes, end: int) -> bytes:
    """The bytes that a position's checksum covers."""
    return content[max(end - CHECKED_BYTES, 0) : end]
