import io

import pytest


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
