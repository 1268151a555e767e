"""A device's window stays right through steps of its clock, new jobs, rotated logs and its cap."""

import gzip
import shutil

import pytest

from node_agent.agent.health import ailment
from node_agent.data.sources import Intake
from node_agent.errors import InputError
from orchestrator.deploy.membership import Edit
from orchestrator.deploy.planning import ProvisionRequest
from orchestrator.fleet import changes
from orchestrator.fleet.delivery import Receipt
from tests.node_agent.agent.rig import ROUND_S, MemoryFleet, scenario
from tests.node_agent.agent.test_inputs import rows_become

MINUTE = 'stream = { window = "60s" }'


def average(columns, more=""):
    return scenario(1, f'kind = "average", columns = {columns}{more}', MINUTE)


def set_clock(fleet, ahead_s):
    fleet.clock.time = lambda: fleet.clock.now + 1.8e9 + ahead_s


def rows(fleet):
    return fleet.loops["0"].sensor.feed.rows.tolist()


def said(fleet, node="0"):
    found = fleet.retained(node)
    return found["status"], found["rows"], pytest.approx(found["estimate"]["mean"])


@pytest.fixture
def apply(monkeypatch):
    monkeypatch.setattr(changes, "deliver", lambda *_: Receipt())

    def apply(fleet, text):
        (fleet.home / "site.toml").write_text(text)
        receipt = changes.apply(fleet.folder, ProvisionRequest(str(fleet.home / "site.toml")))
        fleet.install()
        fleet.run(8)
        return " ".join(receipt.notes)

    return apply


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("wrong_s", [3600, -3600])
def test_readings_keep_their_age_when_the_clock_is_put_right(tmp_path, wrong_s, restart):
    with MemoryFleet(tmp_path, scenario(1, more=MINUTE)) as fleet:
        set_clock(fleet, wrong_s)
        fleet.start()
        fleet.push("0", [1], [2])
        fleet.run(20)
        set_clock(fleet, 0)
        fleet.push("0", [6])
        fleet.run(1)
        if restart:
            fleet.kill("0")
            fleet.start()
        fleet.run(10)
        assert said(fleet) == ("current", 3, [3])
        assert fleet.retained("0")["newest"] == 1.8e9 + 1020
        fleet.run(35)
        assert said(fleet) == ("current", 1, [6])
        fleet.run(90)
        assert fleet.loops["0"].sensor.problem == "silent"


@pytest.mark.parametrize("was_slow", [False, True])
def test_journalled_readings_ahead_of_the_clock_count_only_if_it_proves_slow(tmp_path, was_slow):
    with MemoryFleet(tmp_path, scenario(1, more=MINUTE)) as fleet:
        fleet.start()
        fleet.push("0", [1])
        fleet.stop("0")
        set_clock(fleet, -100)
        fleet.start()
        assert rows(fleet) == []
        set_clock(fleet, 0 if was_slow else -100)
        fleet.run(1 if was_slow else 101)
        fleet.stop("0")
        fleet.start()
        assert rows(fleet) == [[1]] * was_slow


def test_a_new_valid_range_holds_for_the_readings_in_the_window(tmp_path, apply):
    with MemoryFleet(tmp_path, average(["t"], ", valid = { t = [0, 2] }")) as fleet:
        fleet.start()
        fleet.push("0", [1], [2], [3])
        apply(fleet, average(["t"], ", valid = { t = [2, 9] }"))
        assert said(fleet) == ("current", 2, [2.5])


def test_columns_are_chosen_by_name_and_lost_readings_are_announced(tmp_path, apply):
    with MemoryFleet(tmp_path, average(["t", "u"])) as fleet:
        fleet.start()
        fleet.push("0", [20, 50])
        assert "dropped" not in apply(fleet, average(["u", "t"]))
        fleet.stop("0")
        for name in ("agent.toml", "job.bin"):  # the kit is installed again
            shutil.copy(fleet.kit("0") / name, tmp_path / "device-0")
        fleet.start()
        fleet.push("0", [21, 51])
        assert rows(fleet) == [[50, 20], [51, 21]]
        assert "dropped" not in apply(fleet, average(["u"]))
        fleet.push("0", [22, 52], {"u": 53})
        assert rows(fleet) == [[50], [51], [52], [53]]
        assert "lack t, so they are dropped" in apply(fleet, average(["t", "u"]))


def test_an_added_device_reads_unnamed_values_as_the_others_do(tmp_path, apply):
    with MemoryFleet(tmp_path, average(["t", "u"])) as fleet:
        apply(fleet, average(["u", "t"]))
        changes.add(fleet.folder, "1", ["0"])
        fleet.start("1")
        fleet.push("1", [20, 50])
        assert fleet.loops["1"].sensor.feed.rows.tolist() == [[50, 20]]


def test_without_a_stream_table_the_newest_rows_are_the_window(tmp_path):
    with MemoryFleet(tmp_path, scenario(1)) as fleet:
        fleet.start(keep_rows=4)
        fleet.push("0", *([step % 2] for step in range(10)))
        fleet.run(10)
        assert said(fleet) == ("current", 4, [0.5])


def test_a_table_keeps_rows_that_bear_only_a_time_of_day(tmp_path):
    (tmp_path / "table.csv").write_text("time,t\n10:15:00,1\n10:16:00,2\n")
    with MemoryFleet(tmp_path, scenario(1), data=str(tmp_path / "table.csv")) as fleet:
        fleet.start()
        assert rows(fleet) == [[1], [2]]


def test_a_new_kit_with_the_columns_in_another_order_keeps_the_window(tmp_path):
    with MemoryFleet(tmp_path, average(["t", "u"])) as fleet:
        fleet.start()
        fleet.push("0", [20, 50])
    shutil.rmtree(fleet.folder)
    with MemoryFleet(tmp_path, average(["u", "t"])) as fleet:
        shutil.copytree(fleet.kit("0"), tmp_path / "device-0", dirs_exist_ok=True)
        fleet.start()
        assert rows(fleet) == [[50, 20]]


def test_a_kit_with_fewer_columns_finds_the_earlier_journal(tmp_path, apply):
    with MemoryFleet(tmp_path, average(["t", "u"])) as fleet:
        fleet.start()
        fleet.push("0", [20, 50])
        fleet.stop("0")
        apply(fleet, average(["u"]))
        shutil.copy(fleet.kit("0") / "job.bin", tmp_path / "device-0")
        fleet.start()
        assert rows(fleet) == [[50]]


@pytest.mark.parametrize(("columns", "values"), [(["u", "t"], (50, 20)), (["u"], (50,)), (["t"], (20,))])
def test_a_line_with_no_header_keeps_its_layout(columns, values):
    intake = Intake(["t", "u"])
    intake.select(columns, ["t", "u"])
    intake.lines([b"20,50\n"] * 40 + [b"20\n", b"t=20 u=50\n", b"u,t\n", b"50,20\n"])
    assert [reading.values for reading in intake.take()] == [values] * 42


@pytest.mark.parametrize("while_off", [False, True])
def test_a_table_keeps_its_rotated_rows_through_restarts(tmp_path, while_off):
    log, copy = tmp_path / "log.csv", tmp_path / "log.csv.1"
    log.write_text("u,t\n0,1\n0,2\n")
    with MemoryFleet(tmp_path, scenario(1), data=str(log)) as fleet:
        fleet.start()
        if while_off:
            fleet.stop("0")
            copy = tmp_path / "log.csv.1.gz"
            copy.write_bytes(gzip.compress(log.read_bytes()))
        else:
            log.rename(copy)
        log.write_text("0,3\n")
        if while_off:
            fleet.start()
        rows_become(fleet, [1, 2, 3])
        fleet.kill("0")
        copy.unlink()
        fleet.start()
        assert rows(fleet) == [[1], [2], [3]]


def test_a_table_that_was_edited_is_read_anew(tmp_path):
    with MemoryFleet(tmp_path, scenario(1), data=str(tmp_path / "table.csv")) as fleet:
        for value in (1, 2):
            (tmp_path / "table.csv").write_text(f"t\n{value}\n")
            fleet.start()
            assert rows(fleet) == [[value]]
            fleet.stop("0")


@pytest.mark.parametrize(
    "problem",
    [
        'kind = "average", columns = ["t", "u"]',
        'kind = "linear", columns = ["t"], target = "u"',
        'kind = "mixture", columns = ["t", "u"], components = 1',
    ],
)
def test_no_device_is_current_while_a_window_is_capped(tmp_path, problem):
    def run(seconds):
        for step in range(seconds // 5):
            for node in "012":
                fleet.push(node, [step % 5, step % 3])
            fleet.run(5)
        fleet.run(15)
        return {fleet.retained(node)["status"] for node in "012"}

    with MemoryFleet(tmp_path, scenario(3, problem, 'stream = { window = "120s" }')) as fleet:
        fleet.start("0", "2")
        fleet.start("1", keep_rows=30)
        fleet.push("1", *([step % 5, step % 3] for step in range(40)))
        assert run(40) == {"partial"} and "keep_rows" in ailment(tmp_path / "device-1/state")
        assert run(80) == {"current"} and not ailment(tmp_path / "device-1/state")


def test_a_program_that_hangs_before_its_first_reading_is_restarted(tmp_path):
    with MemoryFleet(tmp_path, scenario(1), data="", sensor="sleep 600") as fleet:
        fleet.start()
        for wait_s, restarts in [(290, False), (20, True), (310, False), (310, True)]:
            program = fleet.loops["0"].sensor._source
            fleet.clock.now += wait_s
            fleet.run(1)
            assert (fleet.loops["0"].sensor._source is not program) == restarts


def test_a_sensor_with_a_slow_clock_is_silent_only_when_nothing_arrives(tmp_path):
    with MemoryFleet(tmp_path, scenario(1, more=MINUTE)) as fleet:
        fleet.start()
        for step in range(10):
            fleet.push("0", {"t": step, "time": fleet.clock.time() - 45})
            fleet.run(1)
        assert not fleet.said("alert")
        fleet.run(31)
        assert fleet.loops["0"].sensor.problem == "silent"


def test_changes_that_cannot_be_made_are_refused_in_words(tmp_path):
    with MemoryFleet(tmp_path, scenario(1)) as fleet:
        with pytest.raises(InputError, match="would have 0"):
            fleet.edit(Edit("remove", "0", []))
        with pytest.raises(InputError, match="too long"):
            fleet.edit(Edit("add", "温" * 30, ["0"]))
        with pytest.raises(InputError, match="--path: 'tt' is not a column"):
            fleet.provision(scenario(1), paths={"tt": "a.b"})


def test_the_devices_names_for_the_columns_are_used_throughout(tmp_path):
    (tmp_path / "rows.csv").write_text("id,temp,hum\n" + "".join(f"0,{t},{t % 7}\n" for t in range(30)))
    problem = (
        'kind = "mixture", components = 1, data = "rows.csv", node_column = "id", columns = ["temp", "hum"]'
    )
    text = f"problem = {{ {problem}, valid = {{ hum = [0, 100] }} }}\nruntime = {{ round_s = {ROUND_S} }}"
    with MemoryFleet(tmp_path, text, columns=["t", "u"]) as fleet:
        fleet.start()
        fleet.push("0", [20, 50], [22, 150], [21, 53], [23, 51])
        fleet.run(20)
        found = fleet.retained("0")
        assert (found["columns"], found["estimate"]["columns"], found["rows"]) == (["t", "u"], ["t", "u"], 3)
