import csv
import io
import random
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.data.tables import files
from node_agent.errors import InputError
from orchestrator.data import lines
from orchestrator.data.layouts import read_edges, read_positions
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.data.tables import read_table

SEEDS = st.integers(0, 2**32)
ODD_CELLS = [
    "",
    " ",
    "mq",
    "NA",
    "-",
    "nan",
    "-999",
    "1,5",
    "1.234",
    "1,234",
    "inf",
    "1_0",
    " 2 ",
    '"3"',
    ' "a b"',
]
ODD_CELLS += ['"a\nb"', '"', '6"', "#x", "#7", "t", "EOF", "\0", "\xa0", "\u22121", "NANTES", "1e3", "\x0c"]
PIECES = [
    *ODD_CELLS,
    *",;\t |\n\n\n\r",
    "id",
    "x",
    "y",
    "from",
    "to",
    "lat",
    "lon",
    "1",
    "2.5",
    "°",
    "%",
    "Total",
    "(m)",
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


def outcome(path, **keys):
    try:
        readings = load_readings(TableSpec(data=path.name, missing=("mq", "-999"), **keys), path.parent)
    except InputError as error:
        return error.problems
    rows = {node: rows.tolist() for node, rows in zip(readings.nodes, readings.rows, strict=True)}
    return rows, readings.skipped


def as_table(path):
    try:
        table = read_table(path, ["id", "t"], ["u"])
    except InputError as error:
        return error.problems
    return table.lines, [table.texts(column) for column in ("id", "t", "u")]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS)
def test_what_the_csv_module_writes_is_read_back_exactly(path, seed):
    draw = random.Random(seed)
    delimiter, mark = draw.choice(",;\t|"), draw.choice(".,")
    notes = draw.choice([[""], ["ok", 'the 6" probe', "two\nlines", "a;b,c"]])
    text, expected = io.StringIO(), {}
    writer = csv.writer(text, delimiter=delimiter, quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer.writerow(["t", "id", "note"])
    for _ in range(draw.choice([1, 30, 500])):
        node, value = draw.choice(["007", "a.b", "c,d"]), draw.gauss(0, 10 ** draw.randint(-9, 9))
        expected.setdefault(node, []).append([value])
        writer.writerow([repr(value).replace(".", mark), node, draw.choice(notes)])
    path.write_bytes(text.getvalue().encode())
    with patch.object(lines, "_BLOCK_BYTES", 999):
        assert outcome(path, node_column="id", columns=("t",)) == (expected, {})


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS)
def test_judging_every_line_changes_nothing(path, seed):
    draw = random.Random(seed)
    delimiter, value, end = (
        draw.choice(",;\t "),
        draw.choice(["2.5", "2.5", "7", "2,5"]),
        draw.choice(["", "", ","]),
    )
    rows = [["id", "t", "note", "u"]] + [[f"n{row % 3}", value, "ok", str(row)] for row in range(130)]
    for _ in range(draw.randint(1, 2)):
        row = rows[draw.choice([1, 120, draw.randrange(1, 130)])]
        if draw.random() < 0.1:
            row[:] = rows[0]
        elif draw.random() < 0.2:
            row[:] = [draw.choice(ODD_CELLS)] + [""] * draw.choice([0, 3, 4])
        else:
            row[draw.randrange(len(row))] = draw.choice(ODD_CELLS)
    text = "".join(delimiter.join(row) + delimiter * len(end) + "\n" for row in rows)
    path.write_text(text, "utf-8", newline=draw.choice(["\n", "\r\n"]))
    keys = {"node_column": draw.choice(["id", None]), "columns": ("t", "u")}
    with (
        patch.object(files, "HEAD_LINES", 20),
        patch.object(lines, "_BLOCK_BYTES", draw.choice([400, 9999])),
    ):
        fast = outcome(path, **keys), as_table(path)
        with patch.object(lines, "_starts_oddly", lambda block, starts, header: starts >= 0):
            assert fast == (outcome(path, **keys), as_table(path))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SEEDS)
def test_any_text_gives_finite_numbers_or_a_message(path, seed):
    draw = random.Random(seed)
    start = draw.choice(["", "", "id,x,y\n", "from to\n", "id;lat;lon\n"])
    text = start + "".join(draw.choices(PIECES, k=draw.randint(0, 25)))
    path.write_text(text, "utf-8")
    readers = [
        lambda: read_positions(path)[1],
        lambda: [[chance or 0] for _, _, chance in read_edges(path)],
        lambda: load_readings(TableSpec(data=path.name, wide=True), path.parent).rows[0],
        lambda: load_readings(TableSpec(data=path.name, node_column="id", columns=("x",)), path.parent).rows[
            0
        ],
    ]
    for reader in readers:
        with suppress(InputError):
            assert all(abs(value) < float("inf") for row in reader() for value in row)
