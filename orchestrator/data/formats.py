"""Opening a table in any format, whatever its file is called."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np

from node_agent.data.tables import files, records
from node_agent.data.tables.header import Header, name_key
from node_agent.errors import InputError
from orchestrator.data import memory
from orchestrator.data.sources import Source as Source
from orchestrator.data.sources import TextSource, TypedSource
from orchestrator.data.text import as_utf8
from orchestrator.data.workbook import read_sheets


def open_table(
    path: Path, find: Callable[[Source], Header], sheet: str | None = None
) -> tuple[Source, Header]:
    """A table, or the one sheet of a workbook in which `find` finds its header."""
    source: Source
    if (held := memory.held_at(path)) is not None:
        source = TypedSource(str(path), held)
        return source, find(source)
    content = files.read_bytes(path)
    if memory.is_saved_table(content) or not files.is_workbook(content):
        source = _source(str(path), content)
        return source, find(source)
    found: dict[str, tuple[Source, Header]] = {}
    problems: list[str] = []
    for name, text in read_sheets(path, content, sheet).items():
        source = TextSource(f"{path}, sheet {name!r}", text.encode())
        try:
            found[name] = source, find(source)
        except InputError as error:
            problems += error.problems
    if len(found) > 1:
        names = ", ".join(map(repr, found))
        raise InputError(
            f"{path}: sheets {names} could each be the table; keep one, or set `sheet` for readings"
        )
    if not found:
        files.refuse(problems)
    return found.popitem()[1]


def _source(name: str, content: bytes) -> Source:
    if content.startswith(b"PAR1") and b"\0" in content:
        return _from_parquet(name, content)
    if memory.is_saved_table(content):
        return TypedSource(name, memory.load_columns(name, content))
    text = TextSource(name, as_utf8(content))
    if not any(map(records.is_json, [*text.head[:20], "".join(text.head[:3])])):
        return text
    with suppress(msgspec.DecodeError, RecursionError):  # the quick way, where each line is one object
        objects = msgspec.json.Decoder(records.Fields).decode_lines(text.content)
        if len(objects) == text.row_count + (not text.content.endswith(b"\n")):
            is_flat = text.content.count(b"{") == len(objects) and b"[" not in text.content
            return _from_records(name, objects if is_flat else list(map(records.flatten, objects)))
    return _from_json(name, text.content.decode(errors="replace"))


def _from_json(name: str, text: str) -> TypedSource:
    """JSON Lines, or one array of objects."""
    rows, numbers, skipped, problems = list[records.Fields](), list[int](), [], []
    is_array = re.match(r"\s*\[\s*\{.*\]\s*$", text[:999] + text[-99:], re.S)
    lines = [text] if is_array else text.split("\n")
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            rows += records.records_in(line) if line else []
            numbers += [number] * (len(rows) - len(numbers))
        except ValueError:
            if number == len(lines) > 1:
                skipped.append("last line cut short")
            elif records.is_json(line):
                problems.append(f"{name}, line {number}: is not whole JSON; mend the line or remove it")
            else:
                skipped.append("not a data row")
    files.refuse(problems)
    return _from_records(name, rows, numbers, skipped)


def _from_records(
    name: str, rows: list[records.Fields], lines: Sequence[int] = (), skipped: Sequence[str] = ()
) -> TypedSource:
    """Adds `Temperature` where one device sends `AM2301.Temperature` and another `BME280.Temperature`."""
    import pandas as pd

    files.check_shape(name, len(rows), len(set(chain.from_iterable(rows))))
    frame, paths = pd.DataFrame(rows, dtype=object), defaultdict(list)
    for column in frame.columns:
        paths[name_key(column.rpartition(".")[2])].append(column)
    for leaf, columns in paths.items():
        if len(columns) > 1 and not leaf.isdigit() and frame[columns].count(axis=1).max() == 1:
            merged = frame[columns].to_numpy()[
                np.arange(len(frame)), frame[columns].notna().to_numpy().argmax(1)
            ]
            frame = frame.assign(**dict.fromkeys([c for c in columns if "." not in c] or [leaf], merged))
    return TypedSource(name, memory.columns_of(frame.infer_objects()), lines, skipped)


def _from_parquet(name: str, content: bytes) -> TypedSource:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        files.check_shape(name, file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().flatten().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name}: is not a Parquet file that can be read ({error})") from None
    folders = takewhile(lambda folder: "=" in folder, reversed(Path(name).parent.parts))
    for key, _, value in (folder.partition("=") for folder in folders):
        if (key := unquote(key)) not in frame:  # a partition keeps its column in the folder's name
            frame[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return TypedSource(name, memory.columns_of(frame))
