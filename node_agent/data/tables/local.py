"""A device's own readings, from a file or from a stream of lines."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables import files
from node_agent.data.tables.body import Body
from node_agent.data.tables.cells import is_number
from node_agent.data.tables.header import (
    Header,
    choose_header,
    is_comment,
    named_header,
    sniffed_header,
    without_header,
)
from node_agent.errors import InputError

_MAX_LINES_BEFORE_DATA = 100


def read_rows(
    path: Path | str,
    columns: Sequence[str],
    missing: Sequence[str] = (),
    decimal: str | None = None,
    skipped: Counter[str] | None = None,
) -> Floats:
    """The file's complete rows, (rows, columns). With no header it must hold just those columns.

    `skipped` counts the other lines by reason.
    """
    _check_columns(str(path), columns)
    content = files.read_bytes(Path(path))
    if files.is_workbook(content):
        raise InputError(f"{path}: a device reads text tables, not workbooks; save it as CSV")
    source = files.Source(str(path), content, json.detect_encoding(content))
    body = _body(
        source.name,
        choose_header(source.name, source.head, columns, positional=True),
        columns,
        missing,
        decimal,
        skipped,
    )
    return np.concatenate([_complete(block.values, body.skipped) for block in body.read(source)])


def stream_rows(
    stream: TextIO,
    columns: Sequence[str],
    missing: Sequence[str] = (),
    decimal: str | None = None,
    skipped: Counter[str] | None = None,
) -> Iterator[Floats]:
    """Each complete row, (columns,), as soon as its line arrives.

    The stream starts with a header, or holds just those columns. A bad line, which serial links
    produce now and then, does not end it: `skipped` counts such lines by reason. A stream whose first
    hundred lines are all bad is refused.
    """
    skipped = Counter() if skipped is None else skipped
    name = str(getattr(stream, "name", "the stream"))
    _check_columns(name, columns)
    lines = _bounded_lines(stream, skipped)
    header, first = _stream_header(name, lines, columns)
    if header is None:
        return
    body = _body(name, header, columns, missing, decimal, skipped)
    has_worked, failure = False, None
    for count, line in enumerate(chain(first, lines), 1):
        try:
            values = body.read_line(line)
        except InputError as error:
            skipped["unreadable line"] += 1
            failure = error
            if count >= _MAX_LINES_BEFORE_DATA and not has_worked:
                break
        else:
            has_worked |= len(values) > 0
            yield from _complete(values, skipped)
    if failure and not has_worked:
        raise failure


def _check_columns(name: str, columns: Sequence[str]) -> None:
    if not columns or len(set(columns)) < len(columns):
        raise InputError(f"{name}: name the columns to read, each once")


def _body(
    name: str,
    header: Header,
    columns: Sequence[str],
    missing: Sequence[str],
    decimal: str | None,
    skipped: Counter[str] | None,
) -> Body:
    body = Body(name, header, header.locate(name, columns), missing=missing, decimal=decimal)
    if skipped is not None:
        body.skipped = skipped
    return body


def _complete(values: Floats, skipped: Counter[str]) -> Floats:
    kept = values[~np.isnan(values).any(axis=1)]
    skipped += Counter({"missing value": len(values) - len(kept)})
    return kept


def _bounded_lines(stream: TextIO, skipped: Counter[str]) -> Iterator[str]:
    overlong = False
    while line := stream.readline(files.MAX_LINE_CHARACTERS):
        was_overlong, overlong = overlong, len(line) == files.MAX_LINE_CHARACTERS and line[-1] != "\n"
        if overlong and not was_overlong:
            skipped["unreadable line"] += 1
        if not (overlong or was_overlong):
            yield line.lstrip("\ufeff").rstrip("\r\n")


def _stream_header(
    name: str, lines: Iterator[str], columns: Sequence[str]
) -> tuple[Header | None, list[str]]:
    """The stream's header, and its first row if that had to be read to learn that there is none."""
    seen = 0
    for seen, line in enumerate(lines, 1):
        if header := named_header([line], columns):
            return header, []
        if any(map(str.isdigit, line)) and not is_comment(line):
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
