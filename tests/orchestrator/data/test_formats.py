import gzip
import io
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from node_agent.errors import InputError
from orchestrator.data import memory
from orchestrator.data.layouts import read_edges, read_positions
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.data.tables import read_table
from tests.orchestrator.data.conftest import by_node

FRAME = pd.DataFrame({"topic": ["lab/a", "lab/b", "lab/a"], "temp": [20.5, 0.1 + 0.2, None]})
EXPECTED = {"lab/a": [[20.5]], "lab/b": [[0.1 + 0.2]]}
ROWS = [("lab/a", 20.5), ("lab/b", 0.1 + 0.2), ("lab/a", None)]


def lines(form):
    return "".join(form(topic, json.dumps({"temp": temp})) + "\n" for topic, temp in ROWS)


def parquet(frame):
    frame.to_parquet(saved := io.BytesIO())
    return saved.getvalue()


SAVED = {
    "flat": lines(lambda topic, payload: f'{{"topic": "{topic}", {payload[1:]}'),
    "nested payload": lines(lambda topic, payload: f'{{"topic": "{topic}", "payload": {payload}}}'),
    "payload as text": lines(lambda topic, payload: json.dumps({"topic": topic, "payload": payload})),
    "after the topic": "lab/a/LWT Online\n" + lines(lambda topic, payload: f"{topic} {payload}"),
    "after a time": lines(lambda topic, payload: f"2024-05-01 10:00:00 {topic} {payload}"),
    "two kinds of sensor": lines(lambda topic, payload: f'{topic} {{"{topic[-1]}2301": {payload}}}'),
    "two spellings": lines(
        lambda topic, payload: f"{topic} {payload.title() if 'b' in topic[4:] else payload}"
    ),
    "c's nan": lines(lambda topic, payload: f"{topic} {payload.replace('null', 'nan')}"),
    "cut short": lines(lambda topic, payload: f"{topic} {payload}") + 'lab/c {"temp": 2',
    "gzip": gzip.compress(lines(lambda topic, payload: f"{topic} {payload}\r").encode("utf-16"), mtime=0),
    "an array": json.dumps([{"topic": topic, "temp": temp} for topic, temp in ROWS], indent=2),
    "parquet": parquet(FRAME),
    "parquet with an index": parquet(
        FRAME.astype({"topic": "category", "temp": "Float64"}).set_index("topic")
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_json_and_parquet(load, form):
    readings = load(SAVED[form], node_column="topic", columns=["temp"])
    assert (by_node(readings), readings.skipped["missing value"]) == (EXPECTED, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"temp": 1}\n{"temp": \n{"temp": 2}\n', "line 2: is not whole JSON"),
        ('{"temp": 1}\n\n{"temp": "hot"}\n', "line 3, column 'temp': 'hot' is not a number"),
        ('{"in": {"temp": 1}, "out": {"temp": 2}}\n', "could be 'in.temp' or 'out.temp'"),
        (parquet(FRAME)[:-20], "is not a Parquet file that can be read"),
        (parquet(pd.DataFrame({"temp": np.float32([1, -999.9])})), "-999.9 looks like"),
    ],
    ids=range(5),
)
def test_bad_json_and_parquet(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content, columns=["temp"])


@pytest.mark.parametrize("keys", [["topic"], ["day", "topic"], ["day"]])
def test_a_partitioned_parquet_folder(tmp_path, keys):
    frame = pd.DataFrame(
        {"topic": ["lab/a", "NA", "lab/a", None], "day": [1, 1, 2, 2], "temp": [1.5, 2, 3, 4]}
    )
    frame.to_parquet(tmp_path / "readings", partition_cols=keys)
    (tmp_path / "readings" / "_SUCCESS").touch()
    readings = load_readings(
        TableSpec(data="readings", node_column="topic", columns=["temp", "day"]), tmp_path
    )
    assert by_node(readings) == {"lab/a": [[1.5, 1], [3, 2]], "NA": [[2, 1]]}


def test_json_in_a_column_of_a_table_is_only_text(load):
    assert by_node(load('id t note\n1 20.5 {"a":1}\n', node_column="id", columns=["t"])) == {"1": [[20.5]]}


def test_a_topic_may_have_spaces(load):
    assert load('z2m/Living Room {"t": 1}\n', node_column="topic", columns=["t"]).nodes == ["z2m/Living Room"]


def test_other_tables_may_be_json_too(save):
    path = save('{"id": 7, "x": 1.5, "y": 2}\n{"id": 8, "x": 3, "y": 4, "note": "Bad"}\n')
    assert (read_positions(path)[0], read_positions(path)[1].tolist()) == (["7", "8"], [[1.5, 2], [3, 4]])
    assert np.isnan(read_table(path, ["note"]).numbers("note", lenient=True)).all()


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_networkx_writes(tmp_path, delimiter):
    graph = nx.Graph([(0, 1), (1, 2, {"weight": 7, "delivery": np.float64(0.5)}), (2, "a", {"kind": "x, y"})])
    nx.write_edgelist(graph, tmp_path / "edges", delimiter=delimiter)
    assert read_edges(tmp_path / "edges") == [("0", "1", None), ("1", "2", 0.5), ("2", "a", None)]
    nx.write_edgelist(nx.grid_2d_graph(1, 2), tmp_path / "edges", delimiter=delimiter)
    assert read_edges(tmp_path / "edges") == [("(0, 0)", "(0, 1)", None)]


def in_memory(data, tmp_path, **keys):
    """Data that are held read as they do once saved."""
    (table, own_keys), path = memory.table_of(data), tmp_path / "kept.npz"
    spec = TableSpec(data=str(path), **own_keys | keys)
    with memory.holding(table, path):
        held = load_readings(spec, Path())
    memory.save(table, path)
    np.testing.assert_equal(vars(held), vars(load_readings(spec, Path())))
    return held


def test_arrays_come_back_bit_for_bit(tmp_path):
    draw = np.random.default_rng(0)
    ids = ["NA", "007", "#x", "Total", 'a,"b"\nc', "1.10", 12, (0, 1)]
    data = {id: draw.normal(size=(9, 2)) * 10.0 ** draw.integers(-300, 9, (9, 2)) for id in ids}
    data["relay"] = np.empty((0, 2))
    readings = in_memory(data, tmp_path)
    assert {node: rows.tobytes() for node, rows in zip(readings.nodes, readings.rows, strict=True)} == {
        str(id): rows.tobytes() for id, rows in data.items()
    }
    assert readings.columns == ["x1", "x2"]


def test_a_frame_with_the_usual_types(tmp_path):
    index = pd.date_range("2024-05-01", periods=4, freq="h", tz="Europe/Paris")[::-1]
    columns = {
        "id": [7, 7, 8, None],
        "n": pd.array([1, 2, None, 4]),
        "on": [True, False] * 2,
        "tags": [[1]] * 4,
    }
    readings = in_memory(
        pd.DataFrame(columns, index), tmp_path, node_column="id", columns=("n", "on"), time_column="time"
    )
    assert by_node(readings) == {"7": [[2, 0], [1, 1]], "8": []}
    assert readings.times[0].tolist() == [index[1].timestamp(), index[0].timestamp()]
    assert by_node(in_memory(pd.DataFrame([[1, 2], [3, 4]]), tmp_path, wide=True)) == {
        "0": [[1], [3]],
        "1": [[2], [4]],
    }


def test_frames_by_node_are_matched_by_name(tmp_path):
    data = {"a": pd.DataFrame({"t": [1], "u": [2]}), "b": pd.DataFrame({"u": [4], "t": [3]})}
    assert by_node(in_memory(data, tmp_path, columns=("t", "u"))) == {"a": [[1, 2]], "b": [[3, 4]]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [3, -9999, 4]}, "-9999 looks like"),
        ({"a": [3, np.inf]}, "'inf' is not a number"),
        ({"North": [1], "north": [2]}, "one node or two"),
        ({"a": [[1, 2]], "b": [[1]]}, "2 at node 'a', 1 at node 'b'"),
        ({"a": ["x"]}, "is not an array of numbers"),
        ([1, 2], "expected a DataFrame, or a dict"),
    ],
)
def test_data_in_memory_get_the_same_checks(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        in_memory(data, tmp_path)
