"""A table that has been opened: its first lines, to find the header in, and then its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from node_agent.data.tables import files
from node_agent.data.tables.cells import NO_READING, Numbers, is_number
from node_agent.data.tables.header import SAMPLE_ROWS, Header, rows_under
from node_agent.data.tables.rows import RowFilter
from node_agent.errors import InputError
from orchestrator.data.cells import FileColumns
from orchestrator.data.columns import Column, Columns, Labels
from orchestrator.data.lines import RegularRows, check_line_length
from orchestrator.data.workbook import as_csv

_STRAY = re.compile(rb"(?m)^[\0\x1a]+|[\0\x1a]+(?=\r?$)")  # as a power cut or DOS leaves them
_NO_MARK = "\x01"  # as the decimal mark, this fails every number that has a mark


class TextSource:
    """Delimited text, in UTF-8."""

    header: Header | None = None  # it has to be found

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.take(content)

    def take(self, content: bytes) -> None:
        if b"\r" in content and _count(b"\r", content) != _count(b"\n", content):  # pyarrow takes CRLF
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\xef" in content:
            content = content.replace("\ufeff".encode(), b"")  # where files were joined
        if b"\0" in content or b"\x1a" in content:
            content = _STRAY.sub(b"", content)
        name, self.content, self.row_count = self.name, content, _count(b"\n", content)
        files.check_shape(name, self.row_count - files.HEAD_LINES)
        start = content[: files.HEAD_BYTES].split(b"\n", files.HEAD_LINES)
        lines = start[:-1] if len(start) > files.HEAD_LINES or not start[-1] else start
        if any(b"\0" in line for line in lines[:10]):
            raise InputError(f"{name}: is not a text file or a workbook")
        check_line_length(name, max(map(len, lines), default=0))
        self.head = [line.decode(errors="replace").strip("\r") for line in lines]

    def read(
        self, header: Header, numbers: Sequence[int], texts: Sequence[int], format: Numbers
    ) -> FileColumns:
        """The columns at these places. If any number is not plainly one, they are all left as text."""
        sample = rows_under(header, self.head)
        format.glance(chain.from_iterable(sample))
        format.learn([[row[at] for row in sample if at < len(row)] for at in numbers[:50]])
        for judge_all in (False, True):  # a stray quote can hide from the quick look
            rows = RegularRows(self.name, self.content, header, RowFilter(header, numbers, format), judge_all)
            for plain in (sorted({*numbers} - {*texts}), []):
                with suppress(ValueError):
                    columns = _parse(rows, header.delimiter, plain, {*numbers, *texts} - {*plain}, format)
                    return FileColumns(self.name, columns, rows.lines, format, rows.skipped)
        raise InputError(f"{self.name}: cannot be split into rows; is a quote left open?")


class TypedSource:
    """A table that names its own columns: JSON, Parquet or a DataFrame."""

    def __init__(
        self, name: str, columns: Columns, lines: Sequence[int] = (), skipped: Sequence[str] = ()
    ) -> None:
        self.name, self.row_count = name, len(columns[0][1]) if columns else 0
        self.header: Header | None = Header("\t", [title.strip() for title, _ in columns], 1)
        self._columns, self._skipped = [column for _, column in columns], skipped
        self._lines = np.array(lines) if lines else np.arange(1, self.row_count + 1)
        sample = zip(*(column[:SAMPLE_ROWS].tolist() for column in self._columns), strict=True)
        self.head = as_csv([self.header.names, *sample]).split("\n")

    def read(
        self, header: Header, numbers: Sequence[int], texts: Sequence[int], format: Numbers
    ) -> FileColumns:
        columns = {at: self._columns[at] for at in (*numbers, *texts)}
        return FileColumns(self.name, columns, self._lines, format, Counter(self._skipped), is_typed=True)


Source = TextSource | TypedSource


def _parse(
    rows: RegularRows, delimiter: str, numbers: list[int], texts: set[int], format: Numbers
) -> dict[int, Column]:
    """The columns by place. Raises `ValueError`. pyarrow's `to_numpy` is avoided, since it imports pandas."""
    import pyarrow
    from pyarrow import csv

    if not rows.texts:
        return {at: Labels(rows.lines, []) for at in (*numbers, *texts)}
    label = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    kinds = {str(at): pyarrow.float64() for at in numbers} | {str(at): label for at in texts}
    gaps = [word for word in (*format.markers, *NO_READING) if not is_number(word)]
    names, mark = list(map(str, range(rows.width))), format.mark or _NO_MARK
    options = (
        csv.ReadOptions(use_threads=False, block_size=files.HEAD_BYTES, column_names=names),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=rows.has_quotes),
        csv.ConvertOptions(
            column_types=kinds, include_columns=[*kinds], null_values=gaps, decimal_point=mark
        ),
    )
    table = pyarrow.concat_tables(csv.read_csv(pyarrow.BufferReader(text), *options) for text in rows.texts)
    if len(table) != len(rows.lines):
        raise ValueError("some lines ran together")
    columns: dict[int, Column] = {}
    if numbers:
        batches = table.select(range(len(numbers))).to_batches()
        blocks = [np.asarray(batch.to_tensor(null_to_nan=True, row_major=False)).T for batch in batches]
        columns.update(zip(numbers, np.concatenate(blocks, axis=1), strict=True))
    for at in texts:
        column = table[str(at)].combine_chunks()
        columns[at] = Labels(np.from_dlpack(column.indices), column.dictionary.to_pylist())
    return columns


def _count(byte: bytes, content: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))
