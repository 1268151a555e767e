"""Users' files: any of them as text, and small tables by column name."""

import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables.body import Body, cell_problems
from node_agent.data.tables.files import Source, is_workbook, read_bytes, refuse
from node_agent.data.tables.header import Header, choose_header
from node_agent.errors import InputError
from orchestrator.data.workbook import read_sheets

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_WHOLE = re.compile(r"(\d+)(?:[.,]0+)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(\.\d{1,30})?[eE]\+\d\d", re.ASCII)


def read_text(path: Path | str) -> str:
    """A user's file as text, with Unix line ends."""
    content = read_bytes(Path(path))
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content), "replace").read()


def read_table(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    missing: Sequence[str] = (),
    positional: bool = False,
) -> "Table":
    """The named columns of a table. With `positional`, a file with no header has them in this order."""

    def find(source: Source) -> Header:
        header = choose_header(source.name, source.head, required, optional, positional=positional)
        header.locate(source.name, required)
        return header

    source, header = open_table(Path(path), find)
    return Table(source, header, header.locate(source.name, required, optional), missing)


def open_table(
    path: Path, find: Callable[[Source], Header], sheet: str | None = None
) -> tuple[Source, Header]:
    """A text table, or the one sheet of a workbook in which `find` finds its header."""
    content = read_bytes(path)
    if not is_workbook(content):
        source = Source(str(path), content, _encoding(content))
        return source, find(source)
    found = {}
    problems: list[str] = []
    for name, text in read_sheets(path, content, sheet).items():
        source = Source(f"{path}, sheet {name!r}", text.encode(), "utf-8")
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
        refuse(problems)
    return found.popitem()[1]


class Table:
    """Columns of text. An optional column that the file lacks reads as missing in every row."""

    def __init__(
        self, source: Source, header: Header, at: dict[str, int], missing: Sequence[str] = ()
    ) -> None:
        body = Body(source.name, header, {}, list(at.values()), missing=missing)
        self.file = source.name
        self.lines: list[int] = []
        self._format = body.format
        self._cells: dict[str, list[str]] = {name: [] for name in at}
        for block in body.read(source):
            self.lines += block.lines.tolist()
            for cells, more in zip(self._cells.values(), block.texts, strict=True):
                spellings = {cell: cell.strip() for cell in set(more)}  # repeated cells share one string
                cells += map(spellings.__getitem__, more)
        if not header.in_file:
            self._cells = {name: cells for name, cells in self._cells.items() if any(cells)}

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    def __len__(self) -> int:
        return len(self.lines)

    def texts(self, column: str) -> list[str]:
        """The cells without padding, and "" where missing."""
        cells = self._cells.get(column, [""] * len(self))
        absent = {cell for cell in set(cells) if self._format.is_missing(cell)}
        return ["" if cell in absent else cell for cell in cells]

    def ids(self, column: str) -> list[str]:
        """As `texts`, with one spelling for each id. Match them to other files' with `id_key`."""
        cells = self.texts(column)
        spelling = one_spelling(f"{self.file}, column {column!r}", cells)
        return [spelling[cell] for cell in cells]

    def numbers(self, column: str, suffix: str = "") -> Floats:
        """The column's values, NaN where missing. A cell may end with `suffix`."""
        if column not in self:
            return np.full(len(self), np.nan)
        cells = [cell.removesuffix(suffix) for cell in self._cells[column]]
        self._format.learn([cells], settle=False)
        if self._format.mark is None:
            self._format.learn(list(self._cells.values()), settle=False)
            self._format.learn([cells])
        values, causes = self._format.convert(cells)
        refuse(cell_problems(self.file, column, self.lines, causes))
        return values


def id_key(id: str) -> str:
    """The key under which ids from different places meet: `007`, `7` and `7.0` share one."""
    text = unicodedata.normalize("NFC", id.strip())
    if _SCIENTIFIC.fullmatch(text) and (number := Decimal(text)) == int(number):  # numpy.savetxt's way
        return str(int(number))
    whole = _WHOLE.fullmatch(text)
    return whole[1].lstrip("0") or "0" if whole else text


def one_spelling(where: str, ids: Iterable[str]) -> dict[str, str]:
    """Each id of one file, mapped to its first spelling there.

    `7` and `7.0` are one number saved by two programs. `007` beside `7` may be two sensors.
    """
    firsts: dict[str, str] = {}
    spelling = {id: firsts.setdefault(id_key(id), id) for id in dict.fromkeys(ids)}
    problems = [
        f"{where}: ids {first!r} and {id!r} may be one node or two; spell them alike, or rename one"
        for id, first in spelling.items()
        if id != first and _leading_zeros(id) != _leading_zeros(first)
    ]
    refuse(problems)
    return spelling


def _leading_zeros(id: str) -> int:
    return len(id) - len(id.lstrip("0"))


def _encoding(content: bytes) -> str:
    import chardet

    return (
        chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
