"""A device's own readings, from a file or from a stream of lines."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from node_agent.arrays import Floats
from node_agent.errors import InputError
from node_agent.tables import files
from node_agent.tables.body import Body, Source
from node_agent.tables.cells import is_number
from node_agent.tables.header import Header, choose_header, named_header, sniffed_header, without_header

_MAX_LINES_BEFORE_DATA = 100


def read_rows(
    path: Path | str, columns: Sequence[str], missing: Sequence[str] = (), decimal: str | None = None
) -> Floats:
    """The file's complete rows, (rows, columns). With no header it must hold just those columns."""
    content = files.read_bytes(Path(path))
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: a device reads text tables, not workbooks; save it as CSV")
    source = Source(
        str(path), io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace")
    )
    header = choose_header(source.name, source.head, columns, positional=True)
    body = Body(source.name, header, header.locate(source.name, columns), missing=missing, decimal=decimal)
    blocks = [_complete(block.values) for block in body.read(source)]
    return np.concatenate([np.empty((0, len(set(columns)))), *blocks])


def stream_rows(
    stream: TextIO,
    columns: Sequence[str],
    missing: Sequence[str] = (),
    decimal: str | None = None,
    skipped: Counter[str] | None = None,
) -> Iterator[Floats]:
    """Each complete row, (columns,), as soon as its line arrives.

    The stream starts with a header, or holds just those columns. A bad line, which serial links
    produce now and then, does not end it: `skipped` counts such lines by reason.
    """
    skipped = Counter() if skipped is None else skipped
    name = str(getattr(stream, "name", "the stream"))
    lines = _bounded_lines(stream, skipped)
    header, first = _stream_header(name, lines, columns)
    if header is None:
        return
    body = Body(name, header, header.locate(name, columns), missing=missing, decimal=decimal)
    body.skipped = skipped
    for line in (line for part in (first, lines) for line in part):
        try:
            values = body.read_line(line).values
        except InputError:
            skipped["unreadable line"] += 1
            continue
        if np.isnan(values).any():
            skipped["missing value"] += 1
        else:
            yield from values


def _complete(values: Floats) -> Floats:
    return values[~np.isnan(values).any(axis=1)]


def _bounded_lines(stream: TextIO, skipped: Counter[str]) -> Iterator[str]:
    overlong = False
    while line := stream.readline(files.MAX_LINE_CHARACTERS):
        was_overlong, overlong = overlong, len(line) == files.MAX_LINE_CHARACTERS and line[-1] != "\n"
        if overlong and not was_overlong:
            skipped["unreadable line"] += 1
        if not (overlong or was_overlong):
            yield line.lstrip("\ufeff")


def _stream_header(
    name: str, lines: Iterator[str], columns: Sequence[str]
) -> tuple[Header | None, list[str]]:
    """The stream's header, and its first row if that had to be read to learn that there is none."""
    seen = 0
    for seen, line in enumerate(lines, 1):
        if header := named_header([line], columns):
            return header, []
        if any(map(str.isdigit, line)) and not line.lstrip().startswith(("#", "//")):
            row = sniffed_header(name, [line], len(columns))
            if len(row.names) == len(columns) and all(map(is_number, row.names)):
                return without_header(row, columns), [line]
        if seen == _MAX_LINES_BEFORE_DATA:
            break
    if seen:
        wanted = ", ".join(columns)
        raise InputError(
            f"{name}: no line of the first {seen} is a header with {wanted}, or a row of just those"
        )
    return None, []
