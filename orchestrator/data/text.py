"""A user's file as text."""

import io
from pathlib import Path

from node_agent.data.tables.files import read_bytes

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_text(path: Path | str) -> str:
    """The text, with Unix line ends."""
    content = read_bytes(Path(path))
    return io.TextIOWrapper(io.BytesIO(content), encoding_of(content), "replace").read()


def encoding_of(content: bytes) -> str:
    import chardet

    telling = 1 << 12 if content.isascii() else len(content) + 1  # a lone é may come on the last line
    return chardet.detect(content, max_bytes=telling, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
