"""A user's file as text."""

import io
from pathlib import Path

from node_agent.data.tables.files import read_bytes

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_text(path: Path | str) -> str:
    """The text, with Unix line ends."""
    return io.TextIOWrapper(io.BytesIO(as_utf8(read_bytes(Path(path)))), "utf-8", "replace").read()


def as_utf8(content: bytes) -> bytes:
    import chardet

    sample = 256 if content.isascii() else len(content) + 1  # a lone é may come on the last line
    encoding = chardet.detect(content, max_bytes=sample, include_encodings=_ENCODINGS)["encoding"]
    return content if encoding == "utf-8" else content.decode(encoding or "utf-8", "replace").encode()
