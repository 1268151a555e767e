from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from node_agent.errors import InputError
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.data.tables import read_table
from tests.orchestrator.data.conftest import by_node

MOMENTS = [datetime(2024, 2, 12, 23, 30, tzinfo=UTC) + timedelta(hours=hours) for hours in (13, 0, 1)]
SECONDS = sorted(moment.timestamp() for moment in MOMENTS)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d %H:%M:%S.000000000 +0000 UTC",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S,0",
        "%d-%b-%Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%B %d, %Y %I:%M%p",
        lambda moment: f"{moment.timestamp():.0f}",
        lambda moment: f"{moment.timestamp():.0f}000",
        lambda moment: f"{moment.timestamp():.0f}000000000",
        lambda moment: f"{moment.timestamp():.0f},0",
        lambda moment: (moment - timedelta(hours=5.5)).strftime("%Y-%m-%dT%H:%M:%S-05:30"),
        lambda moment: (moment + timedelta(hours=2)).strftime(
            "%Y-%m-%dT%H:%M:%S.000000Z+0200"
        ),  # Mosquitto's
        lambda moment: (moment + timedelta(hours=1)).strftime("%Y-%m-%d %H:%M:%S CET"),
    ],
)
def test_times_as_people_write_them(load, form):
    texts = [form(moment) if callable(form) else moment.strftime(form) for moment in MOMENTS]
    text = "at;t\n" + "".join(f"{time};{row}\n" for row, time in enumerate(texts))
    readings = load(text, columns=["t"], time_column="at")
    assert (readings.times[0].tolist(), readings.is_counter) == (SECONDS, False)
    assert by_node(readings) == {"table": [[1], [2], [0]]}
    assert [readings.spell(moment.timestamp()) for moment in MOMENTS] == texts


@pytest.mark.parametrize(
    ("header", "form", "names"),
    [
        ("date,time", "%Y-%m-%d,%H:%M:%S", ["date", "time"]),
        ("date,time", "%d/%m/%Y,%H:%M", ["time", "date"]),
        ("date,time", "%Y-%m-%d,%H:%M", "date"),
        ("Date,Time", "%Y-%m-%d 00:00:00,%H:%M", "time"),
        ("date,time", "%d/%m/%Y,%H.%M.%S", ["date", "time"]),
        ("UTC_DATE,UTC_TIME", "%Y%m%d,%H%M", ["utc_date", "utc_time"]),
        ("y,m,d,h,min", "%Y,%m,%d,%H,%M", ["y", "m", "d", "h", "min"]),
    ],
)
def test_a_time_in_several_columns(load, header, form, names):
    text = f"{header},t\n" + "".join(f"{moment:{form}},1\n" for moment in MOMENTS)
    assert load(text, columns=["t"], time_column=names).times[0].tolist() == SECONDS


def test_day_and_month_are_asked_for_unless_some_file_shows_them(save, load):
    text, keys = "at,t\n01/02/2024,1\n02/01/2024,2\n", {"columns": ["t"], "time_column": "at"}
    with pytest.raises(InputError, match=r"line 2, column 'at': '01/02/2024' could .* set `day_first`"):
        load(text, **keys)
    assert by_node(load(text, day_first=False, **keys))["table"] == [[1], [2]]
    save("at,t\n13/02/2024,3\n", "later.csv")
    assert by_node(load(text, data="*.csv", **keys))["table"] == [[2], [1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-02-12", "2024-02-30"], "line 3, column 'at': '2024-02-30' is not a date"),
        (["1", "2", "soon"], "line 4, column 'at': 'soon' is not a number"),
        (["13/01/2024", "01/13/2024"], "some dates have the day first and some the month"),
        (["23:50", "00:10"], "has no date, and the times pass midnight"),
    ],
)
def test_bad_times(load, cells, message):
    with pytest.raises(InputError, match=message):
        load("at,t\n" + "".join(f"{cell},1\n" for cell in cells), columns=["t"], time_column="at")


@pytest.mark.parametrize("name", ["date", "time"])
def test_a_spreadsheets_day_numbers(load, name):
    readings = load(f"{name},t\n45334.9791666667,1\n", columns=["t"], time_column=name)
    assert (readings.times[0].tolist(), readings.is_counter) == (SECONDS[:1], False)


@pytest.mark.parametrize("seconds", ["45334.25", "45334.123456"])
def test_seconds_since_midnight_are_no_day_numbers(load, seconds):
    assert load(f"time,t\n{seconds},1\n", columns=["t"], time_column="time").is_counter


def test_a_counter_orders_each_node_before_every_thins_it(load):
    text = "n,id,t\n10,a,4\n2,a,2\n,a,9\n1,b,5\n1,a,1\n2,a,3\n"
    readings = load(text, node_column="id", columns=["t"], time_column="n", every=2)
    assert (by_node(readings), readings.is_counter) == ({"a": [[1], [3]], "b": [[5]]}, True)
    assert (readings.skipped["no time"], readings.spell(2), readings.spell(2.5)) == (1, "2", "2.5")


def test_a_wide_table_keeps_each_cell_at_its_time(load):
    text = "when,a,b\n2024-01-02,3,\n2024-01-01,1,2.5\n2024-01-03,,4\n"
    readings = load(text, wide=True, time_column="when")
    assert [readings.spell(time, 1) for time in readings.times[1]] == ["2024-01-01", "2024-01-03"]
    assert [times.tolist() for times in load(text, wide=True, keep_invalid=True).times] == [[1, 2], [2, 3]]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S.%f", "%Y%m%d%H%M%S", "%d/%m/%y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%FT%T%z"]
)
def test_a_long_column_of_times(save, form):
    start = datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=2)) if "%z" in form else UTC)
    moments = [start + timedelta(seconds=row * 4001) for row in range(600)]
    text = "at,t\n" + "".join(f"{moment:{form}},1\n" for moment in moments)
    assert read_table(save(text), ["at"]).times("at").tolist() == [moment.timestamp() for moment in moments]


def test_published_times(shared):
    def load(data, **keys):
        return load_readings(TableSpec(data=data, **keys), shared / "data")

    molene = load("molene/stations/*2201*", columns=("t",), missing=("mq",), time_column="date")
    assert (molene.times[0][0], np.median(np.diff(molene.times[0]))) == (1388534400, 3600)
    assert molene.spell(1388534400) == "20140101000000"
    intel = load("intel-lab/sensor1.csv", columns=("temp",), time_column=("date", "time"))
    assert intel.spell(intel.times[0][0]) == "2004-02-28 00:59:16.02785"
    assert load("telosb/singlehop.csv", columns=("humidity",), time_column="reading").is_counter
