import json
import random
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.data.sources import Intake
from node_agent.data.tables import files
from node_agent.errors import InputError

NOW = datetime(2024, 5, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def in_paris(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def fed(text, columns=("t", "u"), **keys):
    intake = Intake(columns, clock=lambda: NOW, **keys)
    for line in text.split("\n"):
        intake.line(line.encode())
    return intake


def values(intake):
    return [list(reading.values) for reading in intake.take()]


@pytest.mark.parametrize(
    "text",
    [
        "t,u\n1.5,2\n3,4",
        "\ufeffLogger 2.1\r\ntime;U;T\r\ns;%;°C\r\n10:00;2;1,5\r\n12:00;4;3\r\nTotal;6;4,5\r\n",
        "1.5 2\n3\t4",
        "1,5;2\n\n3;4;",
        '"1,5","2"\n"3","4"',
        "t,u\n1.5,2\nu,t\n4,3",
        "1.5,2\nu;x;t\n4;0;3",
        '{"t": 1.5, "u": 2}\n{"U": "4", "T": 3, "battery": null}',
        'lab/one {"air": {"t": 1.5, "u": 2}}\n{"payload": "{\\"t\\": 3, \\"u\\": 4}"}',
        '[{"t": 1.5, "u": 2}, {"t": 3, "u": 4}]',
        "[1.5, 2]\n(3, 4)",
        "id,t,u\na,1.5,2\nt,u,7\na,3,4",
        "# t=9 u=9\nt=1.5 u=2\nu:4,t:3",
        "2024-05-01T10:00:00Z,1.5,2\n2024-05-01 10:01:00 3 4",
        "1714557600,1.5,2\n1714557660000 3 4",
        "10:00:00.123 -> 1.5,2\n[2024-05-01 10:01:00] 3,4",
        "Starting the t and u sensor\nnan,nan\n1.5,2\nfailed to read t or u\n3,4",
        "t u\n1.5 2\nfailed to read t or u\n3 4",
        "# t,u\n1.5,2\n# u was recalibrated\n3,4",
        "id,T (°C),u [%]\na,1.5,2\na,3,4",
    ],
)
def test_lines_as_sensors_print_them(text):
    assert values(fed(text)) == [[1.5, 2], [3, 4]]


def test_bad_lines_are_counted_and_end_nothing(monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 50)
    bad = ["3,x", '"5,6', "1" * 49 + "7,8", "1,2,3", "inf,2", '{"t": 1, "u"', '{"t": "on", "u": 2}']
    intake = fed(
        "\n".join(["t,u", *["nan,nan"] * 200, "mq,1", "-999.0,1", *bad, "9,10"]), missing=["mq", -999]
    )
    assert (values(intake), intake.counts()) == ([[9, 10]], {"missing value": 202, "unreadable line": 7})
    assert intake.last_problem == "column 't': 'on' is not a number"


def test_a_header_that_loses_a_column_is_not_read_by_the_old_one():
    intake = fed("t,u\n1,2\nt,p\n3,1013\nu,t\n6,5")
    assert (values(intake), intake.counts()) == ([[1, 2], [5, 6]], {"no such column": 1})
    assert intake.last_problem == "no 'u' among 't', 'p'"


def test_a_row_with_other_cells_is_never_guessed_at():
    intake = fed("5021,1,2\n1,2,3,4")
    assert (values(intake), intake.counts()) == ([], {"unreadable line": 2})


def test_a_garbled_first_line_does_not_fix_the_decimal_mark():
    assert values(fed("t;u\n1,5;2\n" + "2.5;3\n" * 8))[-1] == [2.5, 3]


@pytest.mark.parametrize(
    ("text", "age"),
    [
        ("1,2", 0),
        ("2024-05-01T11:00:00Z,1,2", 3600),
        ("2024-05-01 13:00:00,1,2", 3600),  # local time
        ("2024-05-01 11:59:55,1,2", 5),  # UTC, since it means now
        ("date,time,t,u\n01/05/2024,13:30,1,2", 1800),
        ("date,time,t,u\n05/01/2024,1:30 PM,1,2", 1800),
        (json.dumps({"ts": (NOW - 7) * 1000, "t": 1, "u": 2}), 7),
        ('2024-05-01T11:59:00Z tele/a {"Time": "2024-05-01T03:00:00", "t": 1, "u": 2}', 60),
        ("time,t,u\n5021,1,2", 0),  # a counter
        ("1970-01-01T00:00:09,1,2", 0),  # a clock that was never set
        ("2031-01-01T00:00:00Z,1,2", 0),
    ],
)
def test_the_time_of_a_line(text, age):
    (reading,) = fed(text).take()
    assert (reading.time, reading.received) == (NOW - age, NOW)


def test_a_named_time_must_be_readable():
    intake = fed("at,t,u\n02/03/2024 10:00,1,2", time_column="at")
    assert (values(intake), intake.counts()) == ([], {"unreadable time": 1})
    assert "day_first" in intake.last_problem


TASMOTA = {
    "Time": "2024-05-01T09:00:00",
    "AM2301": {"Temperature": 21.4, "Humidity": 55.0, "DewPoint": 12.0},
    "TempUnit": "C",
}


@pytest.mark.parametrize(
    "messages",
    [
        [("tele/hall/STATE", '{"Uptime": "0T01:00:00"}'), ("tele/hall/SENSOR", json.dumps(TASMOTA))],
        [
            (
                "zigbee2mqtt/hall",
                '{"battery": 97, "humidity": 55, "device_temperature": 30, "temperature": 21.4}',
            )
        ],
        [("zigbee2mqtt/hall", '{"humidity": 55}'), ("zigbee2mqtt/hall", '{\n  "temperature": 21.4\n}')],
        [
            ("hall/status", "online"),
            ("hall/sensor/temperature/state", "nan"),
            ("hall/sensor/temperature/state", "21.4"),
            ("hall/sensor/pressure/state", "1013.2"),
            ("hall/sensor/humidity/state", "55.0"),
        ],
        [("hall", "21.4,55")],
    ],
    ids=["tasmota", "zigbee2mqtt", "in parts", "esphome", "delimited"],
)
def test_mqtt_sensors_as_they_are(messages):
    intake = Intake(["temperature", "humidity"], clock=lambda: NOW)
    intake.message("zigbee2mqtt/hall", b'{"temperature": 5, "humidity": 5}', retained=True)
    for topic, payload in messages:
        intake.message(topic, payload.encode())
    assert [(reading.time, reading.values) for reading in intake.take()] == [(NOW, (21.4, 55))]


def test_paths_choose_between_fields_of_one_name():
    payload = json.dumps(TASMOTA | {"ESP32": {"Temperature": 53.3}, "ENERGY": {"Power": [7, 9]}})
    vague = Intake(["temperature"])
    vague.message("tele/hall/SENSOR", payload)
    assert (values(vague), "could be 'AM2301.Temperature' or 'ESP32" in vague.last_problem) == ([], True)
    exact = Intake(["t", "p"], paths={"t": "AM2301.Temperature", "p": "$.ENERGY.Power[1]"})
    exact.message("tele/hall/SENSOR", payload)
    assert values(exact) == [[21.4, 9]]


def test_a_bare_value_of_another_quantity_is_not_taken():
    intake = Intake(["temperature"])
    intake.message("hall/sensor/humidity/state", "55")
    intake.message("hall/sensor/temperature/state", "21.4")
    assert values(intake) == [[21.4]]


def test_an_old_value_is_not_joined_to_a_new_one():
    now = [NOW]
    intake = Intake(["t", "u"], clock=lambda: now[0])
    intake.message("hall/t", "1")
    now[0] += 3600
    intake.message("hall/u", "2")
    intake.message("hall/t", "3")
    assert values(intake) == [[3, 2]]


def test_pushed_values():
    intake = Intake(["t", "u"], clock=lambda: NOW)
    assert intake.reading_of({"U": 55, "t": "21.4"}).values == (21.4, 55)
    assert intake.reading_of([1, 2], time=5.0).time == 5
    assert intake.reading_of({"t": float("nan"), "u": 1}) is intake.reading_of([10**400, 1]) is None
    with pytest.raises(InputError, match="no 'u' among 't'"):
        intake.reading_of({"t": 1})
    intake.push((3, 4))
    assert (values(intake), intake.counts()) == ([[3, 4]], {"missing value": 1, "unreadable line": 1})


def test_the_queue_is_bounded():
    intake = fed("\n".join(f"{row},0" for row in range(10)), capacity=3)
    assert not intake.wait_for_room(0)
    assert (values(intake), intake.counts()) == ([[7, 0], [8, 0], [9, 0]], {"queue full": 7})


def test_other_columns_under_the_same_header():
    intake = fed("t,u,p\n1,2,3")
    intake.select(["p", "t"])
    intake.line("4,5,6")
    assert values(intake) == [[6, 4]]


def test_where():
    assert values(fed("kind,t,u\nair,1,2\nsoil,3,4", where={"kind": "Air"})) == [[1, 2]]


def test_records_keep_every_field():
    text = (
        'kind,bus,value,tag\nvm,1,1.02,A\nkind,bus,value,tag\np,2,Bad\n[{"kind": "q", "bus": 3, "value": 1}]'
    )
    assert [
        record.fields for record in fed(text, ["kind", "bus", "value"], numeric=False).take_records()
    ] == [
        {"kind": "vm", "bus": "1", "value": "1.02", "tag": "A"},
        {"kind": "p", "bus": "2", "value": "Bad", "tag": ""},
        {"kind": "q", "bus": 3, "value": 1},
    ]


def test_no_input_raises_or_gives_a_value_that_is_not_finite():
    pieces = [
        *b'{}[]",;:= \t\0\xff#/',
        b"t",
        b"u",
        b"time",
        b"1",
        b"2.5",
        b"1e999",
        b"nan",
        b"NaN",
        b'{"t":',
        b'"u":',
    ]
    pieces = [bytes([piece]) if isinstance(piece, int) else piece for piece in pieces]
    pieces += [b"2024-05-01", b"10:00", b"9" * 400, b'{"t":' + b"[" * 2000, b"Infinity", b"1,2"]
    draw = random.Random(0)
    for keys in ({}, {"time_column": "time"}, {"where": {"time": 1}}):
        intake = Intake(["t", "u"], **keys)
        for _ in range(500):
            text = b"".join(draw.choices(pieces, k=draw.randint(0, 8)))
            intake.line(text)
            intake.message(draw.choice(["a/t", "a/u", "", "a"]), text)
        taken = values(intake)
        assert taken
        assert all(abs(value) < float("inf") for row in taken for value in row)


def test_a_device_needs_no_table_library():
    code = (
        "import sys, node_agent.data.sources; print({'chardet', 'orchestrator', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "set()\n"


LAYOUTS = [
    "{0},{1}",
    "{1} {0}",
    "{2},{0},{1}",
    "t={0} u={1} rssi=-{3}",
    "{0};{1}",
    '{{"time": {2}, "AM2301": {{"t": {0}, "u": "{1}"}}, "7": {3}}}',
    '{{"u": {1}, "t": {0}, "ts": {3}}}',
]
CELLS = ["21.5", "-3", "0", "1.234", "55.25", "-99", "007", "1e3", "21,5", "nan", "", "7", "21.5"]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(seed=st.integers(0, 10**6), layout=st.sampled_from(LAYOUTS), oddness=st.sampled_from([0, 0.02, 0.2]))
def test_a_burst_of_lines_is_read_as_they_are_one_by_one(seed, layout, oddness):
    draw, lines = random.Random(seed), []
    for number in range(100):
        cells = [draw.choice(CELLS) if draw.random() < oddness else f"{draw.gauss(9, 9):.2f}" for _ in "tu"]
        stamp = 5 if draw.random() < oddness else 1_799_999_000.5 + number
        odd = draw.choice(["u,t", "t u", draw.choice(LAYOUTS)]) if draw.random() < oddness / 2 else layout
        lines.append(f"{odd.format(*cells, stamp, number)}\n".encode())
    burst, single = (Intake(["t", "u"], missing=[-99], clock=lambda: 1.8e9) for _ in range(2))
    burst.lines(lines)
    for line in lines:
        single.line(line)
    assert (burst.take(), burst.counts(), burst.accepted) == (single.take(), single.counts(), single.accepted)
