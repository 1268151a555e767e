import io

import msgspec
import pytest

from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def workbook():
    """The bytes of an Excel workbook with the given sheets, each a list of rows or a dict of cells."""

    def build(**sheets):
        import openpyxl

        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, content in sheets.items():
            sheet = book.create_sheet(name)
            for item in content:
                if isinstance(content, dict):
                    sheet[item] = content[item]
                else:
                    sheet.append(item)
        book.save(saved := io.BytesIO())
        return saved.getvalue()

    return build


@pytest.fixture
def load(save):
    """Save a table and load its readings."""

    def read(content, extra=(), keep_invalid=False, **keys):
        path = save(content)
        spec = msgspec.convert({"data": path.name} | keys, TableSpec)
        return load_readings(spec, path.parent, extra, keep_invalid=keep_invalid)

    return read


def by_node(readings):
    return {node: rows.tolist() for node, rows in zip(readings.nodes, readings.rows, strict=True)}
