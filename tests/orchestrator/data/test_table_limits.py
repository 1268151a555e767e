import gzip
import sys

import pytest

from node_agent.data.tables import files
from node_agent.errors import InputError
from orchestrator.data import parts
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.data.tables import read_table, read_text


def test_a_huge_file_is_refused_unread(save):
    with (path := save("")).open("r+b") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="more than 256 MiB"):
        read_text(path)


def test_a_gzip_bomb(save):
    with pytest.raises(InputError, match="more than 256 MiB"):
        read_text(save(gzip.compress(bytes(1 << 20)) * 4000))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped on Linux only")
def test_a_workbook_with_one_cell_in_the_far_corner(save, workbook):
    with pytest.raises(InputError, match="is too large"):
        read_table(save(workbook(Data={"A1": "t", "CU1000000": 1})), ["t"])


def test_a_workbook_that_unpacks_too_large(save, workbook, monkeypatch):
    content = workbook(Data=[["t"]] + [[1]] * 2000)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(content))
    with pytest.raises(InputError, match="the limit for one file"):
        read_table(save(content), ["t"])


@pytest.mark.parametrize(
    ("start", "repeated", "message"),
    [
        ("t\n", "\n", "more than 10,000,000 rows"),
        ("t\n", "1", "a line has over"),
        ("t\n" + "1\n" * 999, "1", "a line has over"),
    ],
    ids=["rows", "long first line", "long later line"],
)
def test_too_many_rows_or_characters(save, start, repeated, message):
    with pytest.raises(InputError, match=message):
        read_table(save(start + repeated * (files.MAX_ROWS + 1000)), ["t"])


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_VALUES"])
def test_too_many_nodes_or_values(save, monkeypatch, limit):
    monkeypatch.setattr(parts, limit, 50)
    path = save("id,t\n" + "".join(f"{row},1\n" for row in range(60)))
    with pytest.raises(InputError, match=r"over 50 .*the limit"):
        load_readings(TableSpec(data=path.name, node_column="id", columns=("t",)), path.parent)


def test_a_file_of_nonsense_gives_a_short_message(save):
    path = save("t,u\n" + "".join(f"{row}{'x' * 99},1\n" for row in range(5000)))
    with pytest.raises(InputError) as error:
        load_readings(TableSpec(data=path.name, columns=("t",)), path.parent)
    assert len(error.value.problems) == files.MAX_PROBLEMS + 1
