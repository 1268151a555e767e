"""Opening a table in any format, so that its header can be found and its columns read."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from node_agent.data.tables import files, records
from node_agent.data.tables.cells import Numbers
from node_agent.data.tables.header import Header, name_key, rows_under
from node_agent.data.tables.rows import RowFilter
from node_agent.errors import InputError
from orchestrator.data import memory
from orchestrator.data.cells import Cells
from orchestrator.data.lines import Rows, check_line_length, count_of
from orchestrator.data.parsing import parse
from orchestrator.data.text import encoding_of
from orchestrator.data.workbook import as_csv, read_sheets

MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000  # of a file that is unpacked whole

_STRAY = re.compile(rb"(?m)^[\0\x1a]+|[\0\x1a]+(?=\r?$)")  # as a power cut or DOS leaves them
_NULL = "\u2400".encode()  # stands for a null, at which pandas would end the cell


@dataclass(frozen=True)
class Wanted:
    """The places in the header of the columns to read, and how the file writes numbers."""

    numbers: Sequence[int] = ()
    texts: Sequence[int] = ()
    missing: Sequence[object] = ()
    decimal: str | None = None


class TextSource:
    """Delimited text. `head` holds its first lines, to find the header in."""

    header: Header | None = None  # it has to be found

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self._take(content)

    def rewrite(self, change: Callable[[str], str]) -> None:
        self._take(change(self._content.decode(errors="replace").replace("\r", "")).encode())

    def _take(self, content: bytes) -> None:
        name, self._content = self.name, content
        self.row_count = count_of(b"\n", content)
        _check_size(name, self.row_count - files.HEAD_LINES)
        start = content[: 2 * files.MAX_LINE_CHARACTERS].split(b"\n", files.HEAD_LINES)
        lines = start[:-1] if len(start) > files.HEAD_LINES or not start[-1] else start
        if any(_NULL in line for line in lines[:10]):
            raise InputError(f"{name}: is not a text file or a workbook")
        check_line_length(name, max(map(len, lines), default=0))
        self.head = [line.decode(errors="replace").strip("\r") for line in lines]

    def read(self, header: Header, wanted: Wanted) -> Cells:
        format = Numbers(wanted.missing, wanted.decimal, header.delimiter)
        first_rows = rows_under(header, self.head)
        format.glance(chain.from_iterable(first_rows))
        sample = [[row[at] for row in first_rows if at < len(row)] for at in wanted.numbers[:50]]
        format.learn(sample)
        for judge_all in (False, True):  # a stray quote can hide from the quick look
            rows = Rows(
                self.name, self._content, header, RowFilter(header, wanted.numbers, format), judge_all
            )
            frame = parse(rows, header, wanted.numbers, wanted.texts, format, " ".join(chain(*sample)))
            if frame is not None and len(frame) == len(rows.lines):
                return Cells(self.name, frame, rows.lines, format, rows.skipped)
        raise InputError(f"{self.name}: cannot be split into rows; is a quote left open?")


class FrameSource:
    """A table that names its own columns: JSON, Parquet or a DataFrame."""

    def __init__(
        self, name: str, frame: pd.DataFrame, lines: Sequence[int] = (), skipped: Counter[str] | None = None
    ) -> None:
        frame = memory.with_index(frame)
        self.name, self.row_count = name, len(frame)
        self.header: Header | None = Header("\t", [str(column).strip() for column in frame.columns], 1)
        sample = frame.head(20).astype(object)
        self.head = as_csv([frame.columns, *sample.where(sample.notna(), "").to_numpy()]).split("\n")
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1)
        self._lines = np.array(lines) if lines else np.arange(1, len(frame) + 1)
        self._skipped = skipped or Counter()

    def read(self, header: Header, wanted: Wanted) -> Cells:
        frame = self._frame[sorted({*wanted.numbers, *wanted.texts})]
        format = Numbers(wanted.missing, wanted.decimal)
        return Cells(self.name, frame, self._lines, format, self._skipped.copy(), True)


Source = TextSource | FrameSource


def open_table(
    path: Path, find: Callable[[Source], Header], sheet: str | None = None
) -> tuple[Source, Header]:
    """A table, or the one sheet of a workbook in which `find` finds its header."""
    content = files.read_bytes(path)
    if memory.is_saved_frame(content) or not files.is_workbook(content):
        source = _source(str(path), content)
        return source, find(source)
    found = {}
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
        return FrameSource(name, _from_parquet(name, content))
    if memory.is_saved_frame(content):
        return FrameSource(name, memory.load_frame(name, content))
    if (encoding := encoding_of(content)) != "utf-8":
        content = content.decode(encoding, "replace").encode()
    if b"\r" in content and count_of(b"\r", content) != count_of(b"\n", content):  # pandas takes CRLF
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\xef" in content:
        content = content.replace("\ufeff".encode(), b"")  # where files were joined
    if b"\0" in content or b"\x1a" in content:
        content = _STRAY.sub(b"", content).replace(b"\0", _NULL)
    text = TextSource(name, content)
    if any(map(records.is_json, [*text.head[:20], "".join(text.head[:3])])):
        with suppress(ValueError, RecursionError):  # the quick way, where each line is a plain object
            objects = msgspec.json.Decoder(records.Fields).decode_lines(content)
            if len(objects) == text.row_count + (not content.endswith(b"\n")):
                is_flat = content.count(b"{") == len(objects) and b"[" not in content
                return _from_records(name, objects if is_flat else list(map(records.flatten, objects)))
        return _from_json(name, content.decode(errors="replace"))
    return text


def _from_json(name: str, text: str) -> FrameSource:
    """JSON Lines, or one array of objects."""
    rows: list[records.Fields] = []
    numbers: list[int] = []
    skipped: Counter[str] = Counter()
    problems = []
    lines = (
        [text.strip()] if re.match(r"\s*\[\s*\{.*\]\s*$", text[:999] + text[-99:], re.S) else text.split("\n")
    )
    for number, line in enumerate(lines, 1):
        try:
            found = records.records_in(line.strip())
        except ValueError:
            if number == len(lines) > 1 and line.strip():
                skipped["last line cut short"] += 1
            elif records.is_json(line):
                problems.append(f"{name}, line {number}: is not whole JSON; mend the line or remove it")
            elif line.strip():
                skipped["not a data row"] += 1
        else:
            rows += found
            numbers += [number] * len(found)
    files.refuse(problems)
    return _from_records(name, rows, numbers, skipped)


def _from_records(
    name: str, rows: list[records.Fields], numbers: Sequence[int] = (), skipped: Counter[str] | None = None
) -> FrameSource:
    _check_size(name, len(rows), len(set(chain.from_iterable(rows))))
    return FrameSource(
        name, _with_shared_leaves(pd.DataFrame(rows, dtype=object)).infer_objects(), numbers, skipped
    )


def _with_shared_leaves(frame: pd.DataFrame) -> pd.DataFrame:
    """Add `Temperature` where one device sends `AM2301.Temperature` and another `BME280.Temperature`."""
    paths = defaultdict(list)
    for column in frame.columns:
        paths[name_key(column.rpartition(".")[2])].append(column)
    for leaf, columns in paths.items():
        if len(columns) > 1 and not leaf.isdigit() and frame[columns].count(axis=1).max() == 1:
            first = frame[columns].notna().to_numpy().argmax(axis=1)
            merged = frame[columns].to_numpy()[np.arange(len(frame)), first]
            frame = frame.assign(**dict.fromkeys([c for c in columns if "." not in c] or [leaf], merged))
    return frame


def _from_parquet(name: str, content: bytes) -> pd.DataFrame:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        _check_size(name, file.metadata.num_rows, file.metadata.num_columns)
        return file.read().flatten().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name}: is not a Parquet file that can be read ({error})") from None


def _check_size(name: str, rows: int, columns: int = 1) -> None:
    if rows > files.MAX_ROWS:
        raise InputError(f"{name}: has more than {files.MAX_ROWS:,} rows, the limit for one file")
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(f"{name}: has over {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells, the limit")
