import numpy as np
import pytest

from node_agent.errors import InputError
from orchestrator.data.ids import id_key
from orchestrator.data.layouts import read_edges, read_positions
from orchestrator.data.tables import read_table, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_in_any_usual_encoding(save, encoding):
    text = 'columns = ["température", "µg/m³"]\n# ±0.5 °C – 3 €\n'
    assert read_text(save(text.replace("\n", "\r\n").encode(encoding))) == text


def test_what_is_not_a_file(tmp_path):
    for path, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "no", "no such file"),
        (tmp_path / ("x" * 999), ""),
    ]:
        with pytest.raises(InputError, match=message or "cannot be read"):
            read_text(path)


def test_id_keys():
    assert {id_key(id) for id in ["7", "007", "7.0", " 7,00", "7.000000000000000000e+00"]} == {"7"}
    distinct = ["0", "1.1", "1.10", "1e1", "10", "a", "A", "12345678901234567890", "12345678901234567891"]
    assert len(set(map(id_key, distinct))) == len(distinct)


def test_a_table_by_column(save):
    text = "Scan 4\n\nKind; Bus ;To-Bus;Value\nvm;1;;1,006\n\npf;1.0;2;-0,5\nq;2;NA;\nTotal;;;0,506\n"
    table = read_table(save(text), ["kind", "bus", "value"], ["to_bus", "unit"])
    assert (len(table), table.lines, "to_bus" in table, "unit" in table) == (3, [4, 6, 7], True, False)
    assert (table.ids("bus"), table.ids("to_bus"), table.texts("unit")) == (
        ["1", "1", "2"],
        ["", "2", ""],
        [""] * 3,
    )
    np.testing.assert_array_equal(table.numbers("value"), [1.006, -0.5, np.nan])
    with pytest.raises(InputError, match=r"table.csv, line 4, column 'kind': 'vm' is not a number"):
        table.numbers("kind")


def test_a_misspelt_optional_column_is_not_passed_over(save):
    with pytest.raises(InputError, match="'Units' looks like 'unit'"):
        read_table(save("value,Units\n3,MW\n"), ["value"], ["unit"])


@pytest.mark.parametrize(
    "text", ["1 north\n2 south\n", "area,bus\nnorth,1\nsouth,2\n", "Areas\n1;north\n2;south"]
)
def test_positional_columns(save, text):
    table = read_table(save(text), ["bus", "area"], positional=True)
    assert (table.ids("bus"), table.texts("area")) == (["1", "2"], ["north", "south"])


@pytest.mark.parametrize(
    "text",
    [
        "1 21.5 23\n2 -4 0.5\n",
        "1 21,5 23\n2 -4 0,5\n",
        "1;21,5;23\n2;-4;0,5\n",
        "Motes with x and y in metres\n1\t21.5  23\n2\t-4  0.5\n",
        "1,21.5,23\n2,-4,0.5\n1,21.5,23\n",
        "# mote x y\n1 21.5 23\n2 -4 0.5\n",
        "name,Y (m),X (m),Node ID\nhall,23,21.5,1\nlab,0.5,-4,2\n",
        "tag,easting,northing\n1,21.5,23\n2,-4,0.5\n",
    ],
)
def test_positions(save, text):
    ids, points = read_positions(save(text))
    assert (ids, points.tolist()) == (["1", "2"], [[21.5, 23], [-4, 0.5]])


@pytest.mark.parametrize(
    ("text", "kilometres"),
    [
        ("id,lat,lon\nParis,48.8566,2.3522\nLondon,51.5074,-0.1278\n", 343.6),
        ("id;latitude;longitude\nParis;48°51'24\"N;2°21'08\"E\nLondon;51°30'27N;0°07'40W\n", 343.6),
        ("id,lat,lon\nwest,0,179.5\neast,0,-179.5\n", 111.2),
    ],
)
def test_degrees_become_kilometres(save, text, kilometres):
    _, (here, there) = read_positions(save(text))
    assert np.linalg.norm(here - there) == pytest.approx(kilometres, abs=0.2)


def test_published_positions(shared):
    ids, points = read_positions(shared / "data/intel-lab/mote_locs.txt")
    np.testing.assert_array_equal(
        np.c_[np.array(ids, float), points], np.loadtxt(shared / "data/intel-lab/mote_locs.txt")
    )
    stations = shared / "data/molene/weather_stations.csv"
    ids, kilometres = read_positions(stations)
    _, hectometres = read_positions(stations, ["Numéro", "Lambert II X", "Lambert II Y"])
    ours, published = (
        np.linalg.norm(points - points[0], axis=1) for points in (kilometres, hectometres / 10)
    )
    assert len(ids) == 49
    assert np.median(abs(ours - published)) < 0.5


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("1 2\n2 3 0.5\n", [("1", "2", None), ("2", "3", 0.5)]),
        ("a b 0.5\nb c\n", [("a", "b", 0.5), ("b", "c", None)]),
        ("a,b\nb,c\n", [("a", "b", None), ("b", "c", None)]),
        ("hub,1\n1,2\n", [("hub", "1", None), ("1", "2", None)]),
        ("1,2\n2.0,3\n", [("1", "2", None), ("2.0", "3", None)]),
        ("Room A\tRoom B\n", [("Room A", "Room B", None)]),
        ("0 1 {}\n", [("0", "1", None)]),
        ("Target;Source;PRR\nb;a;0,5\nc;b;75%\n", [("a", "b", 0.5), ("b", "c", 0.75)]),
        ("from,to,length\na,b,40\n", [("a", "b", None)]),
    ],
)
def test_edges(save, text, edges):
    def keyed(links):
        return [(id_key(start), id_key(stop), chance) for start, stop, chance in links]

    found = read_edges(save(text))
    assert keyed(found) == keyed(edges)
    assert len({id for link in found for id in link[:2]}) == len(
        {id for link in keyed(edges) for id in link[:2]}
    )


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_positions, "1 2 3\n1 2 4\n", "line 2: node '1' has another position on line 1"),
        (read_positions, "id,x,y\n1,2,\n", "line 2: a position needs an id and two coordinates"),
        (read_positions, "1,2,3,4\n", "has 4 columns and no header to say which are id, x, y"),
        (read_positions, "x,y\n1,2\n", "no column 'id'"),
        (read_positions, "id,lat,lon\n1,120,3\n", "not on the globe"),
        (read_positions, "id,x,y\n", "holds no positions"),
        (read_edges, "1 2 40\n", "line 1: delivery probability 40 is not from 0 to 1"),
        (read_edges, "from,to\n1,2\n3,\n", "line 3: a link needs a node at each end"),
        (read_edges, "from,to,loss\n1,2,0.1\n", "call it 'delivery'"),
        (read_edges, "left,right\n1,2\n", "no column 'from'"),
        (read_edges, "1,02\n2,3\n", "may be one node or two"),
    ],
)
def test_bad_layouts(save, reader, text, message):
    with pytest.raises(InputError, match=message):
        reader(save(text))
