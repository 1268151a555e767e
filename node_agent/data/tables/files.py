"""Opening a user's file, plain or gzipped, and the limits on what it may hold."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from node_agent.errors import InputError

MAX_FILE_BYTES = 256 << 20
MAX_LINE_CHARACTERS = 1 << 20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000  # of a file that is unpacked whole
MAX_PROBLEMS = 10
HEAD_LINES, HEAD_BYTES = 200, 2 * MAX_LINE_CHARACTERS


def refuse(problems: Sequence[str]) -> None:
    """Raise the first few problems, if there are any."""
    if problems:
        more = ["… and more"] if len(problems) > MAX_PROBLEMS else []
        raise InputError(*problems[:MAX_PROBLEMS], *more)


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    with _reporting(path):
        if "\0" in str(path):
            raise FileNotFoundError
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is {'a folder' if path.is_dir() else 'a pipe or device'}, not a file")
        check_size(path, path.stat().st_size)
        content = path.read_bytes()
        if not content.startswith(b"\x1f\x8b"):
            return content
        with gzip.open(path) as packed:
            content = packed.read(MAX_FILE_BYTES + 1)
        check_size(path, len(content))
        return content


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: holds more than {MAX_FILE_BYTES >> 20} MiB, the limit for one file")


def check_shape(name: str, rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name}: has more than {MAX_ROWS:,} rows, the limit for one file")
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(f"{name}: has over {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells, the limit")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
