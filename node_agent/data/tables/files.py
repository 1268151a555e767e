"""Opening a user's file, plain or gzipped, and the limits on what it may hold."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from node_agent.errors import InputError

MAX_FILE_BYTES = 256 << 20
MAX_LINE_CHARACTERS = 1 << 20
MAX_ROWS = 10_000_000
MAX_PROBLEMS = 10
HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 18


class Source:
    """A table's lines, without their ends. The first few are kept, to find the header in."""

    def __init__(self, name: str, content: bytes, encoding: str) -> None:
        self.name = name
        self.line_count = content.count(b"\n" if b"\n" in content else b"\r")
        if self.line_count > MAX_ROWS + HEAD_LINES:
            raise InputError(f"{name}: has more than {MAX_ROWS:,} rows, the limit for one file")
        self.ends_with_newline = content.rstrip(b"\0").endswith((b"\n", b"\r"))
        self._text = io.TextIOWrapper(io.BytesIO(content), encoding, "replace")
        self.head = list(self._first_lines())
        if any("\0" in line.strip("\0") for line in self.head[:10]):
            raise InputError(f"{name}: is not a text file or a workbook")

    def blocks(self, start: int) -> Iterator[list[str]]:
        """The lines from `start` on, in blocks. They can be read once."""
        lines = self.head[start:]
        while text := self._text.read(BLOCK_CHARACTERS) + self._line():
            yield lines + text.removesuffix("\n").split("\n")
            lines = []
        self._text.close()
        if lines:
            yield lines

    def _first_lines(self) -> Iterator[str]:
        characters = 0
        for count, line in enumerate(iter(self._line, ""), 1):
            yield line.removesuffix("\n")
            characters += len(line)
            if count == HEAD_LINES or (count >= 8 and characters > MAX_LINE_CHARACTERS // 4):
                return

    def _line(self) -> str:
        line = self._text.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{self.name}: a line has over {MAX_LINE_CHARACTERS:,} characters, the limit")
        return line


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
            size = packed.seek(MAX_FILE_BYTES + 1)  # measures without keeping anything
            check_size(path, size)
            packed.seek(0)
            return packed.read(size)


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: holds more than {MAX_FILE_BYTES >> 20} MiB, the limit for one file")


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
