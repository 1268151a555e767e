"""Tables that parse, but mean something other than they seem to."""

import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from node_agent.errors import InputError
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from tests.orchestrator.data.conftest import by_node

CASES = Path(__file__).parent / "cases"
PIVOT = {"names": "parameter", "values": "value"}


def case(name, **keys):
    problem = tomllib.loads((CASES / name / "scenario.toml").read_text())["problem"]
    del problem["kind"]
    return load_readings(msgspec.convert(problem | keys, TableSpec), CASES / name)


@pytest.mark.parametrize(
    ("name", "keys", "nodes", "rows", "mean"),
    [
        ("sentinel", {"missing": [-9999]}, 2, 4, [3.5]),
        ("sentinel", {"valid": {"T": [-60, 60]}}, 2, 4, [3.5]),
        ("long-format", {"where": {"parameter": "no2"}}, 2, 2, [32]),
        ("long-format", {"pivot": PIVOT, "columns": ["pressure", "no2"]}, 2, 2, [1012, 32]),
        ("long-format", {"pivot": PIVOT, "columns": [], "time_column": "date"}, 2, 2, [32, 1012]),
        ("long-format", {"pivot": PIVOT}, 2, 2, [32, 1012]),
        ("wide-counter", {}, 2, 12, [21.25]),
        ("hobo", {}, 2, 12, [12.25]),
        ("hobo", {"columns": ["Temp*"], "valid": {"Temp*": [0, 40]}}, 2, 12, [12.25]),
        ("hobo", {"time_column": "Date Time*", "day_first": False}, 2, 12, [12.25]),
        ("json-lines", {}, 2, 2, [21]),
    ],
)
def test_cases(name, keys, nodes, rows, mean):
    readings = case(name, **keys)
    assert (len(readings.nodes), readings.rows_used) == (nodes, rows)
    assert np.concatenate(readings.rows).mean(axis=0).tolist() == mean


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sentinel", r"line 2, column 't': -9999 looks like .* missing = \[-9999\].* valid = "),
        ("long-format", "'parameter' holds 'no2', 'pressure'.* where = .* pivot = "),
    ],
)
def test_cases_that_stop(name, message):
    with pytest.raises(InputError, match=message):
        case(name)


def table(values):
    return "id,x\n" + "".join(f"n{row % 3},{value}\n" for row, value in enumerate(values))


def uniform(low, high, count=300, decimals=1):
    return np.random.default_rng(0).uniform(low, high, count).round(decimals).tolist()


@pytest.mark.parametrize(
    ("code", "low", "high"),
    [
        *[(code, -10, 30) for code in (-9999, -999, -99.9, -99, 99.9, 999.9, 9999.9, -6999, 7999, -888)],
        *[(code, 15, 25) for code in (85, -127, 255, 65535, 6553.5, 327.67, -32768, 4294967295, 9.96921e36)],
        (-200, 2, 1400),  # UCI's air quality
        (999, 0, 360),
        (99, 0, 25),
        (99.99, 0, 3),
        (99999, 950, 1040),
        (-9999, -5000, 5000),
        (-1, 0, 80),
        (-555, -10, 30),
        (123456, 15, 25),
    ],
)
def test_a_code_stops_the_run(load, code, low, high):
    honest = uniform(low, high)
    text, keys = table([*honest[:7], code, *honest[7:], code]), {"node_column": "id", "columns": ["x"]}
    with pytest.raises(InputError, match=r"line 9, column 'x': .* looks like a missing-value code") as error:
        load(text, **keys)
    advice = tomllib.loads(str(error.value).split("skip it with ")[1].split(", or")[0])
    assert load(text, **keys, **advice).ranges == {"x": (min(honest), max(honest))}
    assert load(text, **keys, valid={"x": [low, high]}).skipped == {"outside `valid`": 2}


@pytest.mark.parametrize(
    "values",
    [
        [999, 999.9, 1013.2, 1021],
        [999, 999, 999],
        [*uniform(990, 1030, decimals=0), 999, 1023],
        [*uniform(40, 100, decimals=0), 99, 85, 99.9],
        [*uniform(-30, 5, decimals=0), -9, -1, -9.9],
        [*uniform(-110, -60, decimals=0), -99, -127],
        [*uniform(0, 255, decimals=0), 255, 255, 127],
        [*uniform(400, 430), 0, 0, 0],
        [*uniform(18, 25), *[122.153] * 60],
        [*uniform(99000, 102000, decimals=0), 99999],
        [*np.random.default_rng(0).lognormal(3, 1.2, 2000).round(), 999, 255],
        [-1, 1, 1, -1],
        [0, 255, 0, 255],
        [45, 60, 72, 99],
    ],
    ids=lambda values: f"{min(values)} to {max(values)}",
)
def test_honest_values_are_untouched(load, values):
    readings = load(table(values), node_column="id", columns=["x"])
    assert (readings.rows_used, readings.ranges) == (len(values), {"x": (min(values), max(values))})


@pytest.mark.parametrize("values", [[21.5, 85, 22], [99.0] * 9, [-9999, -9999]])
def test_a_code_among_few_other_values(load, values):
    with pytest.raises(InputError, match="looks like a missing-value code"):
        load(table(values), node_column="id", columns=["x"])


def test_a_code_that_another_node_really_reads(load):
    rows = [f"boiler,{t}" for t in [*uniform(60, 95), 85]] + [f"hall,{t}" for t in [85, *uniform(18, 22)]]
    with pytest.raises(InputError, match=r"line 303, .* 85 looks like"):
        load("\n".join(["id,t", *rows]), node_column="id", columns=["t"])


def test_a_wide_table_names_the_sensor_and_takes_its_range(load):
    text = "a,b\n20.5,21\n20,-127\n22,23\n"
    with pytest.raises(InputError, match="line 3, column 'b': -127"):
        load(text, wide=True)
    for key in ("value", "b", "*"):
        assert by_node(load(text, wide=True, valid={key: [-55, 125]}))["b"] == [[21], [23]]


def test_invalid_readings_can_be_kept_and_marked(load):
    text = "id,t,u\na,20,50\na,65535,51\na,21,ERR\na,,52\na,22,120\na,inf,53\na,23,54\n"
    readings = load(text, keep_invalid=True, node_column="id", columns=["t", "u"], valid={"u": [0, 100]})
    np.testing.assert_array_equal(
        readings.rows[0].T, [[20, 65535, 21, 22, np.inf, 23], [50, 51, np.nan, 120, 53, 54]]
    )
    assert readings.invalid[0].T.tolist() == [[0, 1, 0, 0, 1, 0], [0, 0, 1, 1, 0, 0]]
    assert (readings.rows_used, readings.skipped) == (2, {"missing value": 1})
    assert readings.ranges == {"t": (20, 23), "u": (50, 54)}


INFLUX = """#group,false,false,false,false,true,true
#datatype,string,long,dateTime:RFC3339,double,string,string
#default,_result,,,,,
,result,table,_time,_value,_field,host
,,0,2024-05-01T00:00:00Z,21.5,a,hall
,,0,2024-05-01T01:00:00Z,22.5,a,hall
,,1,2024-05-01T00:00:00Z,22,b,hall
,,1,2024-05-01T01:00:00Z,23,b,hall
"""
HOME_ASSISTANT = """entity_id,state,last_changed
sensor.hall_temperature,21.5,2024-05-01T00:00:00.000Z
sensor.hall_temperature,unavailable,2024-05-01T01:00:00.000Z
sensor.hall_humidity,55,2024-05-01T00:00:00.000Z
sensor.shed_temperature,unknown,2024-05-01T00:00:00.000Z
sensor.shed_temperature,12,2024-05-01T00:10:00.000Z
"""


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (INFLUX, {"node_column": "host", "columns": ["_value"]}, "'_field' holds 'a', 'b'"),
        (HOME_ASSISTANT, {"node_column": "entity_id", "columns": ["state"]}, "nodes include .*hall_humidity"),
        ("id,temp,unit\na,20,°C\nb,68,°F\n", {"columns": ["temp"]}, "'unit' holds '°C', '°F'"),
        ("id,what,value\na,Temperature,20\na,Humidity,22\n", {}, "'what' holds"),
        (
            "id;Zeit;Größe;Wert\na;1;x;20\na;1;y;990\na;2;x;21\na;2;y;991\n",
            {"columns": ["wert"]},
            "'Größe' holds",
        ),
        ("id,channel,value\na,1,20\na,2,990\na,1,21\na,2,991\n", {}, "'channel' holds '1', '2'"),
        (
            "id,parameter,value,unit\na,no2,30,µg/m³\nb,no2,0.02,ppm\n",
            {"where": {"parameter": "no2"}},
            "'unit'",
        ),
        (
            "id,time,parameter,value,unit\na,1,o3,30,ppb\nb,1,o3,0.02,ppm\n",
            {"pivot": PIVOT, "columns": []},
            "'ppb'",
        ),
    ],
)
def test_several_quantities_in_one_column(load, text, keys, message):
    with pytest.raises(InputError, match=message):
        load(text, **{"node_column": "id", "columns": ["value"]} | keys)


@pytest.mark.parametrize(
    "text",
    [
        "id,parameter,value,unit\na,NO2,30,µg/m³\nb,no2,34,ug/m3\n",
        "id,time,state,value\na,1,on,30\na,2,off,0\n",
        "id,city,type,value\na,Rennes,urban,30\nb,Paimpont,rural,3\n",
        "id,unit,value\na,1,30\na,2,3\n",
    ],
)
def test_labels_that_are_no_quantities(load, text):
    assert load(text, node_column="id", columns=["value"]).rows_used == 2


def test_where(load):
    keys = {"node_column": "entity_id", "columns": ["state"]}
    readings = load(HOME_ASSISTANT + "light.hall,on,2024\n", where={"entity_id": "*_temperature"}, **keys)
    assert by_node(readings) == {"sensor.hall_temperature": [[21.5]], "sensor.shed_temperature": [[12]]}
    assert readings.skipped == {"missing value": 2, "left out by `where`": 2}
    text = "depth,ok,t\n5.0,TRUE,1\n10,TRUE,2\n20,TRUE,3\n5,FALSE,4\n"
    assert by_node(load(text, columns=["t"], where={"depth": [5, 10], "ok": True})) == {"table": [[1], [2]]}
    with pytest.raises(InputError, match=r"no row has 50 as its 'depth', only '5.0', '10'"):
        load(text, columns=["t"], where={"depth": [5, 50]})


def test_a_pivot_joins_files_on_node_and_time(save, load):
    save("id,time,parameter,value\na,2024-05-01T02:00+02:00,u,50\nb,2024-05-01T00:00Z,u,60\n", "u.csv")
    text = "id,time,parameter,value\na,2024-05-01 01:00,t,9\na,2024-05-01 00:00,t,1\nb,2024-05-01 00:00,t,2\n"
    keys = {"data": "*.csv", "node_column": "id", "pivot": PIVOT, "time_column": "time"}
    readings = load(
        text + "b,2024-05-01 00:00,t,2\nb,2024-05-01 00:00,sky,cloudy\n", ["t"], columns=["u"], **keys
    )
    assert (readings.columns, by_node(readings)) == (["u"], {"a": [[50, 1]], "b": [[60, 2]]})
    assert readings.skipped == {"missing value": 1, "another quantity": 1}
    with pytest.raises(InputError, match="no row names a quantity"):
        load("id,time,parameter,value\n", **keys | {"data": "table.csv"})
    with pytest.raises(InputError, match="another 't' at the same time"):
        load(text + "b,2024-05-01 00:00,t,3\n", **keys)
    with pytest.raises(InputError, match="'rain' is not one of the names in 'parameter': 't', 'u'"):
        load(text, columns=["t", "rain"], **keys)


TOA5 = """"TOA5","Field","CR1000","1234","CR1000.Std.32","CPU:soil.CR1","5678","Hourly"
"TIMESTAMP","RECORD","T_Avg(1)","T_Avg(2)"
"TS","RN","Deg C","Deg C"
"","","Avg","Avg"
"2024-05-01 00:00:00",0,1.5,2
"2024-05-01 01:00:00",1,"NAN",4
"""


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        (TOA5, ["TIMESTAMP", "RECORD"]),
        ('entry_id,a,b,field3\n7,1.5,2,"118,118,118"\n8,,4,"118,118,118"\n', ["entry_id", "field3"]),
        ('a,b,rgb,Seq No\n1.5,2,"118,118,118",1\n,4,"255,0,0",2\n', ["rgb", "Seq No"]),
    ],
)
def test_a_wide_table_gives_the_sensors_alone(load, text, unused):
    readings = load(text, wide=True)
    assert (list(by_node(readings).values()), readings.unused_columns) == ([[[1.5]], [[2], [4]]], unused)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("a,frames_sent,b", lambda n: f"20.5,{(250 + n) % 256},21", "'frames_sent' counts"),
        ("field1,field2", lambda n: f"20.5,{900 - 15 * n}", "'field2' counts"),
        ("AirTC,BattV", lambda n: "20.5,12.6", "'AirTC' and 'BattV' hold different quantities"),
    ],
)
def test_a_doubtful_sensor_stops_the_run(load, header, row, message):
    with pytest.raises(InputError, match=message):
        load("\n".join([header, *map(row, range(12))]), wide=True)


def test_meters_that_all_count_are_sensors(load):
    assert load("m1,m2\n" + "".join(f"{n},{2 * n}\n" for n in range(9)), wide=True).nodes == ["m1", "m2"]


@pytest.mark.parametrize("other", ["20.5", '"120,121,119"'])
def test_a_list_is_not_a_number(load, other):
    with pytest.raises(InputError, match="'118,118,118' could be one number or a list"):
        load(f'x,y\n{other},1\n"118,118,118",1\n', columns=["x"])
    assert by_node(load('x,y\n"950,000.5",1\n"1,118,118",1\n', columns=["x"])) == {
        "table": [[950000.5], [1118118]]
    }


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("North", "north"),
        ("north", "north."),
        ("Bréhat", "Brehat"),
        ("mote-1", "Mote_01"),
        ("St Malo", "St. Malo"),
    ],
)
def test_ids_that_differ_only_in_spelling(load, one, other):
    text, keys = f"id,t\n{one},1\n{other},2\n", {"node_column": "id", "columns": ["t"]}
    with pytest.raises(InputError, match="may be one node or two; join them with rename"):
        load(text, **keys)
    assert by_node(load(text, rename={other: one}, **keys)) == {one: [[1], [2]]}
    assert len(load(text, rename={other: "z"}, **keys).nodes) == 2


def test_ids_that_differ_in_meaning(load):
    ids = ["1.1", "11", "1-11", "11-1", "-1", "1", "A+", "A-", "A", "n1", "n10", "unknown", "x-1.0", "x-1.00"]
    text = "id,t\n" + "".join(f"{id},1\n" for id in ids)
    assert sorted(load(text, node_column="id", columns=["t"]).nodes) == sorted(ids)


def test_patterns(save, load):
    text = "pm_id,PM10,time,pm2.5,t\na,1,0,2,3\n"
    readings = load(text, node_column="pm_id", columns=["pm*", "t"])
    assert (readings.columns, by_node(readings)) == (["PM10", "pm2.5", "t"], {"a": [[1, 2, 3]]})
    save("pm2.5,t,PM10,pm_id\n5,6,4,b\n", "more.csv")
    rows = by_node(load(text, data="*.csv", node_column="pm_id", columns=["pm*"]))
    assert rows == {"a": [[2, 1]], "b": [[5, 4]]}


def test_a_pattern_does_not_blend_units(save, load):
    save('"Temp, °F (S/N: 2)",n\n68,1\n', "us.csv")
    with pytest.raises(InputError, match=r"'Temp, °F.* has another unit than 'Temp, °C"):
        load('"Temp, °C (S/N: 1)",n\n20,1\n', data="*.csv", columns=["Temp*"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"valid": {"q": [0, 1]}}, "'q' is not among the columns"),
        ({"valid": {"t": [1, 0]}}, "lowest value first"),
    ],
)
def test_slips_in_valid(load, keys, message):
    with pytest.raises(InputError, match=message):
        load("t\n1\n", columns=["t"], **keys)


def test_readings_that_all_round_to_one_32_bit_code_are_readings(load):
    values = 1e9 + np.random.default_rng(0).normal(size=40)
    readings = load("t\n" + "\n".join(map(str, values)) + "\n", columns=["t"])
    assert list(by_node(readings).values()) == [values[:, None].tolist()]
