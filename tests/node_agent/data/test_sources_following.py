import bz2
import gzip
import lzma
import os
import sys
import time

import pytest

from node_agent.data.sources import Intake, LogFile, Program, SourceState, StandardInput, log, threads
from node_agent.processes import Supervisor


@pytest.fixture
def started(monkeypatch):
    for module in (log, threads):
        monkeypatch.setattr(module, "POLL_S", 0.01)
    monkeypatch.setattr(log, "_SETTLE_S", 0.01)
    monkeypatch.setattr(Supervisor, "FIRST_PAUSE_S", 0.05)
    sources = []

    def start(source):
        sources.append(source.start())
        return source

    yield start
    for source in sources:
        source.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def next_readings(intake, count):
    taken = []
    until(lambda: taken.extend(intake.take()) or len(taken) >= count)
    return taken


def next_values(intake, count):
    return [reading.values for reading in next_readings(intake, count)]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_log_that_appears_grows_rotates_and_is_emptied(tmp_path, started):
    path, intake = tmp_path / "log.csv", Intake(["t", "u"])
    source = started(LogFile(path, intake))
    until(lambda: source.state == SourceState.WAITING)
    append(path, "u,t\n2,1\n4,3")
    assert next_values(intake, 1) == [(1, 2)]
    append(path, ".75\n")
    assert next_values(intake, 1) == [(3.75, 4)]
    path.rename(old := tmp_path / "log.csv.1")
    path.touch()
    append(old, "6,5\n")  # its writer has not yet been told
    append(path, "8,7\n")
    assert next_values(intake, 2) == [(5, 6), (7, 8)]
    path.write_text("t,u\n9,10\n11,12\n")
    assert next_values(intake, 2) == [(9, 10), (11, 12)]
    assert (source.state, intake.counts()) == (SourceState.RUNNING, {})


@pytest.mark.parametrize("meanwhile", ["grown", "rotated", "copied"])
def test_a_restart_reads_nothing_twice_and_loses_nothing(tmp_path, started, meanwhile):
    path, intake = tmp_path / "log.csv", Intake(["t", "u"])
    append(path, "u,t\n2,1\n4,3\n")
    source = started(LogFile(path, intake))
    kept = next_readings(intake, 2)[0]
    source.close()
    if meanwhile == "rotated":
        path.rename(tmp_path / "log.csv.1")
    if meanwhile == "copied":
        (tmp_path / "copy").write_bytes(path.read_bytes())
        (tmp_path / "copy").replace(path)
    append(path, "6,5\n")
    intake = Intake(["t", "u"])
    assert started(LogFile(path, intake, resume=kept.position)).caught_up.wait(60)
    assert next_values(intake, 2) == [(3, 4), (5, 6)]


def test_a_log_rotated_twice_while_nobody_read_it(tmp_path, started):
    path, intake = tmp_path / "log", Intake(["t"])
    append(path, "1\n")
    source = started(LogFile(path, intake))
    position = next_readings(intake, 1)[0].position
    source.close()
    path.rename(tmp_path / "log.2")
    for age, (name, text) in enumerate(
        {"log": "4\n", "log.1": "3\n", "log.2": "2\n", "log.3": "0\n"}.items()
    ):
        append(tmp_path / name, text)
        os.utime(tmp_path / name, (0, 1000 - age))
    assert started(LogFile(path, intake, position)).caught_up.wait(60)
    assert next_values(intake, 3) == [(2,), (3,), (4,)]


@pytest.mark.parametrize("names", [("log.2", "log.1"), ("log.2.gz", "log.1"), ("log-0101.gz", "log-0102.gz")])
@pytest.mark.parametrize("emptied", [True, False])
def test_unread_lines_are_found_in_logrotates_copies(tmp_path, started, names, emptied):
    """With `copytruncate` or `compress`, the file that was being read is no more."""
    path, intake = tmp_path / "log", Intake(["t"])
    append(path, "1\n")
    source = started(LogFile(path, intake))
    position = next_readings(intake, 1)[0].position
    source.close()
    for age, (name, text) in enumerate(zip(["log.3", *names], [b"0\n", b"1\n2\n", b"3\n"], strict=True)):
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
        os.utime(tmp_path / name, (0, 1000 + age))
    if not emptied:  # and its inode has gone to another sensor's log
        path.rename(tmp_path / "other").write_text("99\n")
    path.write_text("4\n")
    assert started(LogFile(path, intake, position)).caught_up.wait(60)
    readings = intake.take()
    assert [one.values for one in readings] == [(2,), (3,), (4,)]
    for at, reading in enumerate(readings):  # wherever the agent is killed
        again = Intake(["t"])
        assert started(LogFile(path, again, reading.position)).caught_up.wait(60)
        assert [one.values for one in again.take()] == [one.values for one in readings[at + 1 :]]


@pytest.mark.parametrize(
    "pack", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_a_finished_table(save, started, pack):
    intake = Intake(["°c"])
    assert started(LogFile(save(pack("°C\r\n1,5\r\n2,5")), intake)).caught_up.wait(60)
    assert next_values(intake, 2) == [(1.5,), (2.5,)]


def test_a_last_line_that_lacks_cells_or_ends_a_buffer_is_not_a_reading(save, started):
    for name, text in {
        "cut": "t,u,note\n1,2,ok\n3,4",
        "buffered": "t,u\n1,2\n".ljust(4093, "\n") + "3,4",
    }.items():
        intake = Intake(["t", "u"])
        assert started(LogFile(save(text, name), intake)).caught_up.wait(60)
        assert next_values(intake, 1) == [(1, 2)]


def test_a_backlog_larger_than_the_queue_is_not_lost(save, started):
    intake = Intake(["t"], capacity=50)
    started(LogFile(save("".join(f"{row}\n" for row in range(500))), intake))
    assert (next_values(intake, 500), intake.counts()) == ([(row,) for row in range(500)], {})


def test_a_workbook_is_named(save, workbook, started):
    source = started(LogFile(save(workbook(Data=[["t"], [1]])), Intake(["t"])))
    assert source.caught_up.wait(60)
    assert "save it as CSV" in source.detail


def test_a_pipe_with_an_endless_line(started):
    reading, writing = os.pipe()
    intake = Intake(["t", "u"])
    source = started(StandardInput(intake, reading))
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(b"1,2\n" + b"7" * 3_000_000 + b",8\n3,4")
    until(lambda: source.state == SourceState.ENDED)
    os.close(reading)
    assert (next_values(intake, 2), intake.counts()) == ([(1, 2), (3, 4)], {"unreadable line": 1})


def test_a_program_that_buffers_then_crashes_then_hangs(tmp_path, started, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = (
        "import os, time; start = len(os.listdir()); open(str(start), 'w'); print('u,t');"
        "print(f'9,{start}'); time.sleep(600) if start else os._exit(3)"
    )
    intake = Intake(["t", "u"])
    source = started(Program([sys.executable, "-S", "-c", code], intake, tmp_path))
    assert next_values(intake, 2) == [(0, 9), (1, 9)]
    source._supervisor.silent_s = 0.1
    assert next_values(intake, 1)[0] == (2, 9)


@pytest.mark.parametrize(
    "names",
    [
        ("log-20270103.csv", "log-20270104.csv"),
        ("log.2.csv.gz", "log.1.csv"),
        ("log.csv.2.xz", "log.csv.1.bz2"),
        ("log.csv.2", "log.csv.1.xz"),
    ],
)
def test_copies_by_other_names_and_compressors(tmp_path, started, names):
    path, intake = tmp_path / "log.csv", Intake(["t"])
    append(path, "1\n")
    source = started(LogFile(path, intake))
    position = next_readings(intake, 1)[0].position
    source.close()
    path.rename(tmp_path / names[0])
    packers = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}
    for age, (name, text) in enumerate(zip([*names, "log-2.csv"], [b"1\n2\n", b"3\n", b"99\n"], strict=True)):
        copy = tmp_path / name
        copy.write_bytes(packers.get(copy.suffix, bytes)(text))
        os.utime(copy, (0, 1000 + age))
    append(path, "4\n")
    assert started(LogFile(path, intake, position)).caught_up.wait(60)
    assert [one.values for one in intake.take()] == [(2,), (3,), (4,)]


@pytest.mark.parametrize(("kept", "is_off"), [(25, False), (5, False), (25, True)])
@pytest.mark.parametrize("header", ["", "u,t\n"])
def test_a_log_trimmed_to_its_last_lines(tmp_path, started, kept, is_off, header):
    path, intake = tmp_path / "log.csv", Intake(["t", "u"])
    lines = [f"55.125,{row}.25\n" for row in range(60)]
    append(path, "u,t\n" + "".join(lines))
    source = started(LogFile(path, intake))
    position = next_readings(intake, 60)[-1].position
    if is_off:
        source.close()
    append(tmp_path / "new", header + "".join(lines[-kept:]) + "2,1\n")
    (tmp_path / "new").replace(path)
    if is_off:
        started(LogFile(path, intake := Intake(["t", "u"]), position))
    assert next_values(intake, 1) == [(1, 2)]


def test_a_row_with_an_unreadable_time_is_new_only_if_it_was_seen_to_come(tmp_path, started):
    path, intake = tmp_path / "log.csv", Intake(["t"])
    append(path, "time,t\n10:00:00,1\n")
    assert started(LogFile(path, intake)).caught_up.wait(60)
    append(path, "10:01:00,2\n")
    assert (next_values(intake, 1), intake.counts()) == ([(2,)], {"unreadable time": 1})
    assert "time_column" in intake.last_problem
