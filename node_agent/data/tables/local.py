"""A device's own readings as arrays, from a file or from a stream of lines."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables import files
from node_agent.data.tables.cells import Numbers
from node_agent.data.tables.header import Header
from node_agent.data.tables.stream import UNREADABLE, LineReader, SkippedError
from node_agent.errors import InputError


def read_rows(
    path: Path | str,
    columns: Sequence[str],
    missing: Sequence[str] = (),
    decimal: str | None = None,
    skipped: Counter[str] | None = None,
) -> Floats:
    """The file's complete rows, (rows, columns). `skipped` counts the other lines by reason."""
    content = files.read_bytes(Path(path))
    text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace")
    return np.reshape(list(stream_rows(text, columns, missing, decimal, skipped)), (-1, len(columns)))


def stream_rows(
    stream: TextIO,
    columns: Sequence[str],
    missing: Sequence[str] = (),
    decimal: str | None = None,
    skipped: Counter[str] | None = None,
) -> Iterator[Floats]:
    """Each complete row as soon as its line arrives. A stream whose first hundred are bad is refused."""
    skipped = Counter() if skipped is None else skipped
    reader, has_worked = LineReader(columns, Numbers(missing, decimal)), False
    while line := stream.readline(files.MAX_LINE_CHARACTERS):
        try:
            for fields in reader.read(line):
                header = Header(",", list(fields), 0)
                cells = [str(fields[header.names[at]]) for at in header.locate("a line", columns).values()]
                reader.format.learn([cells])
                if np.isnan(row := np.array(list(map(reader.format.value, cells)))).any():
                    raise SkippedError("missing value")
                has_worked = True
                yield row
        except (SkippedError, ValueError) as error:
            skipped[getattr(error, "reason", UNREADABLE)] += 1
            if not has_worked and skipped[UNREADABLE] >= 100:
                raise InputError(getattr(error, "cause", str(error))) from None
