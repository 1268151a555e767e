import gzip
import re

import numpy as np
import pytest

from node_agent.errors import InputError
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from tests.orchestrator.data.conftest import by_node

CLEAN = "station,t,p\nBréhat,12.5,1013.25\nBréhat,-3,998\nK10,0.5,1002.5\nK2,7.25,1021\n"
EXPECTED = {"Bréhat": [[12.5, 1013.25], [-3, 998]], "K2": [[7.25, 1021]], "K10": [[0.5, 1002.5]]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"([^;\n]+)", r'"\1"', EUROPEAN).replace(";", ","),
    "thousands": EUROPEAN.replace("1013", "1.013").replace("1002", "1\u202f002").replace("1021", "1.021"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": re.sub("(?m)^", "  ", CLEAN.replace(",", " \t  ")),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "padding": CLEAN.replace(",", " , "),
    "markdown": re.sub(r"(?m)^(.+)$", r"| \1 |", CLEAN.replace("p\n", "p\n-,-,-\n").replace(",", " | ")),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "header case": CLEAN.replace("station,t,p", " STATION, T ,P"),
    "commented header": "# " + CLEAN,
    "titles": "sep=,\nEach station t p\nExported:,2024\n,,\n" + CLEAN,
    "units": CLEAN.replace("p\n", "p\n,°C,hPa\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "comments": CLEAN.replace("K10", '# the 6" probe,"3,4\nK10'),
    "concatenated": CLEAN.replace("K10", "\ufeffstation,t,p\nK10"),
    "footers": CLEAN + "Total,17.25,4034.75\nMax,12.5,1021\nEOF,,\n\x1a",
    "cut short": CLEAN.replace("\n", ",ok\n") + "K2,7.5,10",
    "unicode minus": CLEAN.replace("-3", "\u22123"),
    "two-line note": CLEAN.replace("p\n", "p,note\n").replace("998", '998,"wind,\nthen rain"'),
}


def read(path, extra=(), **keys):
    keys = keys if keys.get("wide") else {"node_column": "station", "columns": ("t", "p")} | keys
    return load_readings(TableSpec(**{"data": path.name} | keys), path.parent, extra)


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_gives_the_clean_result(save, form):
    readings = read(save(SAVED[form]))
    assert list(by_node(readings).items()) == list(EXPECTED.items())
    assert (readings.rows_used, readings.columns) == (4, ["t", "p"])


def test_skipped_rows_are_counted_and_an_empty_node_is_kept(save):
    text = "station,t,p\na,1,2\na,,2\nb,MQ,2\nb,-999.0,2\n,1,2\n# note\nEOF\n"
    readings = read(save(text), missing=("mq", -999))
    assert by_node(readings) == {"a": [[1, 2]], "b": []}
    assert readings.rows[1].shape == (0, 2)
    assert readings.skipped == {"missing value": 3, "no node id": 1, "comment": 1, "not a data row": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("station,t,p\na,1,2\na,mq,2\n", "line 3, column 't': 'mq' is not a number.*`missing`"),
        ("station,t,p\na,1,2\na,inf,1_0\n", "(?s)'inf' is not a number.*'1_0' is not a number"),
        ("station,t,p\na,1,2\na,1e999,2\n", "line 3, column 't'"),
        ("station;t;p\na;1,234;2\n", "line 2, column 't': '1,234' could be 1.234 or 1234.*`decimal`"),
        ("station;t;p\na;1;987\na;2;1.013\n", "'1.013' could be"),
        ("station;t;p\na;1,5;1.013\n", "'1.013' could be"),
        ("station;u;t;p\na;0,5;2;1.013\n", "'1.013' could be"),
        ("station;t;p\na;1,5;2.5\n", "'2.5' is not a number with a decimal comma"),
        ("station,t,p\na,1,5,2\n", "line 2: 4 cells for 3 columns; is a decimal comma unquoted"),
        ('station,t,p,note\na,1,2,"open\nb,3,4,\n', "line 2: a quote opens and never closes"),
        ("stations,t,q\na,1,2\n", "(?s)no column 'p'; its columns are.*did you mean 'stations'"),
        ("station,t,t,p\na,1,2,3\n", "columns 2 and 3 are both called 't'"),
        ("station,t,p\n007,1,2\n7,1,2\n", "'007' and '7' may be one node or two"),
        ("station,t,p\na,,2\n", "no usable rows: 1 skipped \\(missing value\\)"),
        ("a,1,2\nb,3,4\n", "has no header; name its 3 columns in `column_names`"),
        ("\n\n", "the file is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\x02", "is not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged or cut short"),
        (b"PK\x03\x04 and no more", "is not a workbook that can be read"),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(save, text, message):
    with pytest.raises(InputError, match=message) as error:
        read(save(text))
    assert "table.csv" in str(error.value)


@pytest.mark.parametrize(("decimal", "row"), [(",", [1.234, 5678]), (".", [1234, 5.678])])
def test_decimal_settles_an_ambiguous_file(save, decimal, row):
    assert by_node(read(save("station;t;p\na;1,234;5.678\n"), decimal=decimal)) == {"a": [row]}


def test_ids_keep_their_spelling(save):
    text = "station,t,p\n1.10,1,1\n1.1,2,2\n007,3,3\n8,4,4\n8.0,5,5\nMax,6,6\n#3,7,7\n"
    readings = read(save(text))
    assert readings.nodes == ["1.1", "1.10", "007", "8", "#3", "Max"]
    assert by_node(readings)["8"] == [[4, 4], [5, 5]]


def test_ids_that_are_all_numbers_keep_their_spelling(save):
    assert read(save("station,t,p\n1.10,1,1\n1.1,2,2\n007,3,3\n")).nodes == ["1.1", "1.10", "007"]


def test_an_exact_name_wins_over_another_case(save):
    assert by_node(read(save("station,T,t,p\na,1,2,3\n"))) == {"a": [[2, 3]]}


def test_spaces_cannot_show_which_cell_is_absent(save):
    readings = read(save("station u t p\na 1 2 3\na 2 3\na 4 5 6\n"))
    assert (by_node(readings), readings.skipped) == ({"a": [[2, 3], [5, 6]]}, {"too few cells": 1})


def test_every_counts_each_nodes_own_rows(save):
    text = "station,t,p\n" + "".join(f"{'ab'[row % 2]},{row},0\n" for row in range(10))
    readings = read(save(text), every=2, columns=("t",))
    assert by_node(readings) == {"a": [[0], [4], [8]], "b": [[1], [5], [9]]}
    assert readings.skipped == {"left out by `every`": 4}


def test_extra_columns_come_last(save):
    readings = read(save(CLEAN), extra=["t"], columns=("p",))
    assert (readings.columns, by_node(readings)["K2"]) == (["p"], [[1021, 7.25]])


def test_column_names_stand_in_for_a_header(save):
    readings = read(save("a,1,\na,2,3\nb,4,5\n"), column_names=("station", "t", "p"))
    assert (by_node(readings), readings.skipped) == ({"a": [[2, 3]], "b": [[4, 5]]}, {"missing value": 1})


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["n10.csv", "n2.csv.gz"], "*.csv*"),
        (["n10/log.csv", "n2/log.csv"], "**/log.csv"),
        (["logs [old]/n10.txt", "logs [old]/n2.txt"], "logs [old]"),
    ],
)
def test_each_file_is_a_node(save, tmp_path, names, pattern):
    save("t\n1,5\n", names[0])
    save("p;t\n0;2\n", names[1])
    readings = load_readings(TableSpec(data=pattern, columns=("t",)), tmp_path)
    assert list(by_node(readings).items()) == [("n2", [[2]]), ("n10", [[1.5]])]


def test_problems_in_all_files_come_at_once(save):
    save("station,t\na,1\n", "a.csv")
    with pytest.raises(InputError, match=r"(?s)a.csv: no column 'p'.*b.csv, line 3"):
        read(save("station,t,p\na,1,2\na,x,2\n", "b.csv"), data="*.csv")
    with pytest.raises(InputError, match="no file matches"):
        read(save(""), data="*.tsv")


@pytest.mark.parametrize(
    ("text", "keys", "nodes"),
    [
        ("time,a,T\n10:00,1.5,2\n11:00,,4\n", {}, ["a", "T"]),
        ("Lab log\nt;a;b;note\ns;°C;°C;\n0;1,5;2;ok\n1;;4;ok\n", {}, ["a", "b"]),
        ("date,7,8\n2024-01-02,1.5,2\n2024-01-03,,4\n", {}, ["7", "8"]),
        ("7,8\n1.5,2\n,4\n", {"header": True}, ["7", "8"]),
        ("1.5 2\nNaN 4\n", {}, ["1", "2"]),
        ("10:00\t1.5\t2\n11:00\t\t4\n", {}, ["2", "3"]),
        ("1.5,2\n,4\n", {"column_names": ("5..6",)}, ["5", "6"]),
        ("a,x,b\n1.5,9,2\n,9,4\n", {"columns": ("A", "b")}, ["a", "b"]),
    ],
)
def test_wide_tables(save, text, keys, nodes):
    readings = read(save(text), wide=True, **keys)
    assert by_node(readings) == {nodes[0]: [[1.5]], nodes[1]: [[2], [4]]}
    assert readings.columns == ["value"]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("7,8\n1,2\n", {}, "ids or their first readings; set `header`"),
        ("".join(f"{row / 2},3.5\n" for row in range(9)), {}, "counts up like a clock"),
        ("1.5,2\n", {"column_names": ("1..3",)}, "has 2 columns, but `column_names` gives 3"),
        ("1.5,2\n", {"column_names": ("1..999999999",)}, "at most 100,000"),
        ("a,b\n1,err\n2,err\n", {}, "column 'b': 'err' is not a number"),
    ],
)
def test_doubtful_wide_tables(save, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(save(text), wide=True, **keys)


def test_workbooks(save, workbook):
    rows = [[], [None, "Lab log"], [None, "Station", "t", "p"], [None, 7, 1.234, 2], [None, "a", "3.5", 4]]
    assert by_node(read(save(workbook(About=[["notes"]], Data=rows)))) == {"7": [[1.234, 2]], "a": [[3.5, 4]]}
    two = save(workbook(May=rows, June=[*rows, [None, 8, "low", 1]]))
    with pytest.raises(InputError, match=r"sheets 'May', 'June' could each be the table"):
        read(two)
    with pytest.raises(InputError, match="sheet 'June', line 6, column 't': 'low'"):
        read(two, sheet="june")


def test_molene_equals_pandas(shared):
    pandas = pytest.importorskip("pandas")
    columns, folder = ["t", "u", "ff"], shared / "data/molene/stations"
    spec = TableSpec(data="*.txt", node_column="numer_sta", columns=tuple(columns), missing=("mq",))
    readings = load_readings(spec, folder)
    assert (len(readings.nodes), readings.rows_used) == (55, 27_041)
    for path, rows in zip(sorted(folder.iterdir()), readings.rows, strict=True):
        frame = pandas.read_csv(path, usecols=columns, na_values="mq", index_col=False)
        np.testing.assert_allclose(rows, frame[columns].dropna().to_numpy(float), rtol=1e-15)


def test_intel_and_telosb(shared):
    def load(data, **keys):
        return load_readings(TableSpec(data=data, **keys), shared / "data")

    wide = load("intel-lab/subsfin.txt.gz", wide=True, every=30, column_names=("1..4", "6..14", "16..54"))
    assert wide.nodes == [str(mote) for mote in range(1, 55) if mote not in (5, 15)]
    np.testing.assert_array_equal(
        np.hstack(wide.rows), np.loadtxt(shared / "data/intel-lab/subsfin.txt.gz")[::30]
    )
    mote = load("intel-lab/sensor1.csv", node_column="moteid", columns=("temp",))
    assert (mote.nodes, mote.rows_used) == (["1.0"], 43_047)
    motes = load("telosb/singlehop.csv", node_column="mote_id", columns=("humidity", "temperature"))
    assert (motes.nodes, motes.rows_used) == (["1", "2", "3", "4"], 18_914)


def test_a_fault_that_many_files_share_is_named_once(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text("t\n1\n")
    with pytest.raises(InputError, match=r"a\.csv.*'u'.*and in 2 more of the files") as caught:
        load_readings(TableSpec(data="*.csv", columns=["u"]), tmp_path)
    assert len(caught.value.problems) == 1
