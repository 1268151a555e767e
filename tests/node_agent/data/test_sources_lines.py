"""Messages, times and numbers that a device could misread."""

from datetime import UTC, datetime

import pytest

from node_agent.data.sources import Intake

NOW = datetime(2027, 1, 3, 12, tzinfo=UTC).timestamp()
DAY = 86_400


def fed(text, columns="tu", now=NOW):
    intake = Intake(list(columns), clock=lambda: now)
    for line in text.split("\n"):
        intake.line(line)
    return intake


def values(intake):
    return [reading.values for reading in intake.take()]


@pytest.mark.parametrize(
    "message",
    ["Could not read u or t", "Reading t u", "DHT22 u t test", "ERROR,t,timeout", "error,t", "ERROR,u,t"],
)
@pytest.mark.parametrize("layout", ["|1,2|3,4", "|1 2|3 4", "u,t|2,1|4,3", "u t|2 1|4 3"])
@pytest.mark.parametrize("at", [1, 2])
def test_a_message_is_no_header(message, layout, at):
    lines = layout.split("|")
    lines.insert(at, message)
    assert values(fed("\n".join(lines))) == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    ("text", "columns", "wanted"),
    [
        ("1\nInvalid t\n2\nt read timeout\n3", "t", [(1,), (2,), (3,)]),
        ("time,t,u\n7,1,2\nERROR,t,timeout\n8,3,4", "tu", [(1, 2), (3, 4)]),
        ("x,t,u\n7,1,2\nu,t,error\n4,3,0", "tu", [(1, 2), (3, 4)]),
        ("u,t,note\n2,1\n4,3,ok", "tu", [(1, 2), (3, 4)]),
        ("id,t,u\n5,1\n6,3,4", "tu", [(3, 4)]),
    ],
)
def test_the_next_row_decides_on_a_header(text, columns, wanted):
    assert values(fed(text, columns)) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("t=.5 u=-.5", [(0.5, -0.5)]),
        ("t=0x1F u=5", []),
        ("t=1,234.5 u=5", [(1234.5, 5)]),
        ("t;u;p\n20,034;55;1,5", [(20.034, 55)]),
        ("t;u;p\n20;55;1,5\n20,034;55;1", [(20, 55), (20.034, 55)]),
        ("t;u\n20,5;55\n" + "ERR;1\n" * 5 + "20,034;55", [(20.5, 55), (20.034, 55)]),
        ("t;u;p\n20.5;55;1,5", [(20.5, 55)]),
        ("t;u\n20,034;55", []),
    ],
)
def test_numbers(text, wanted):
    assert values(fed(text)) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "time,t,u\n2027-01-03_10-05-20,1,2",
        "time,t,u\nJan  3 10:05:20,1,2",
        "time=2027-01-03T10:05:20 t=1 u=2",
        "air,room=a t=1,u=2i WHEN000000000",
        '{"data": {"time": WHEN, "t": 1, "u": 2}}',
        *(
            f'{{"{key}": WHEN, "t": 1, "u": 2}}'
            for key in ["@timestamp", "epoch", "unix_time", "received_at"]
        ),
    ],
)
def test_other_ways_to_give_the_time(text):
    when = datetime(2027, 1, 3, 10, 5, 20).timestamp()
    (reading,) = fed(text.replace("WHEN", f"{when:.0f}"), now=NOW + DAY).take()
    assert (reading.time, reading.values) == (when, (1, 2))


@pytest.mark.parametrize(
    ("stamps", "days"),
    [
        (["Dec 31 10:00:00"], [(2026, 12, 31)]),
        (["02/01/2027 10:00"], [(2027, 1, 2)]),  # February has not come
        (["01/12/2026 10:00", "13/12/2026 10:00"], [(2026, 12, 13)]),
        (["01/12/2026 23:00", "02/12/2026 00:00"], [(2026, 12, 2)]),
        (["12/01/2026 23:00", "12/02/2026 00:00"], [(2026, 12, 2)]),
    ],
)
def test_an_old_date_is_settled_or_skipped(stamps, days):
    intake = fed("time,t,u\n" + "".join(f"{stamp},1,2\n" for stamp in stamps))
    assert [datetime.fromtimestamp(one.time).timetuple()[:3] for one in intake.take()] == days
    assert sum(intake.counts().values()) == len(stamps) - len(days)
    assert len(stamps) == len(days) or "day_first" in intake.last_problem


def test_no_row_needs_a_time_that_is_not_used():
    intake = Intake(["t"], clock=lambda: NOW)
    intake.stamps.are_used, intake.stamps.is_backlog = False, True
    intake.lines([b"time,t", b"01/12/2026,1", b"10:00,2"])
    assert values(intake) == [(1,), (2,)]
