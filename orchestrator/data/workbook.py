"""Workbooks, turned into one CSV text for each sheet.

A workbook of a few kilobytes can ask for more memory than the machine has, and the reader then
aborts. So it runs in a child process, this file as a script, under caps on memory and time.
"""

import csv
import io
import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_MEMORY_BYTES = 1 << 30
MAX_CHARACTERS = 128 << 20
TIMEOUT_S = 120
_TOO_LARGE = f"is too large: a workbook must fit {MAX_MEMORY_BYTES >> 30} GiB of memory; save it as CSV"


def read_sheets(path: Path, content: bytes, sheet: str | None) -> dict[str, str]:
    """The named sheet, or else every visible one that is not empty. Line numbers are row numbers."""
    import zipfile

    from node_agent.data.tables.files import check_size
    from node_agent.errors import InputError
    from node_agent.processes import run_limited

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    command = [sys.executable, "-P", __file__, json.dumps(sheet)]
    try:
        child = run_limited(command, content, TIMEOUT_S, MAX_MEMORY_BYTES)
    except subprocess.TimeoutExpired:
        raise InputError(f"{path}: the workbook took over {TIMEOUT_S} s to read; save it as CSV") from None
    answer = json.loads(child.stdout) if child.returncode == 0 else _TOO_LARGE
    if isinstance(answer, str):
        raise InputError(f"{path}: {answer}")
    return answer


def _convert(content: bytes, wanted: str | None) -> dict[str, str] | str:
    """The sheets as text, or why not."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            names = [
                name for name in book.sheet_names if name.strip().casefold() == wanted.strip().casefold()
            ]
        if not names:
            return f"no sheet {wanted!r}; its sheets are {', '.join(map(repr, book.sheet_names))}"
        texts = {name: as_csv(book.get_sheet_by_name(name).to_python(False)) for name in names}
    except CalamineError as error:
        return f"is not a workbook that can be read ({error})"
    if sum(map(len, texts.values())) > MAX_CHARACTERS:
        return _TOO_LARGE
    return {name: text for name, text in texts.items() if text} or "the workbook is empty"


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0") if value == value else ""
    return " ".join(str(value).split())


if __name__ == "__main__":
    sys.stdout.write(json.dumps(_convert(sys.stdin.buffer.read(), json.loads(sys.argv[1]))))
