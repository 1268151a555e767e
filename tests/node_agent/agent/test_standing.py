"""What devices say and keep while they run their stored job, on a broker in memory."""

import json
import shutil

import msgspec
import numpy as np
import pytest

from node_agent.agent.health import ailment
from node_agent.transport.protocol import Install, Retire, Stop, Watch
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.membership import Edit
from tests.node_agent.agent.rig import MemoryFleet, scenario

READINGS = {"0": [1.0, 2.5], "1": [4.0, 8.0, 6.5], "2": [3.0], "3": [7.0, 5.5]}


def mean_of(nodes):
    return np.mean([value for node in nodes for value in READINGS[node]])


def fill(fleet, nodes):
    for node in nodes:
        fleet.push(node, *([value] for value in READINGS[node]))


def holds(fleet, nodes, status="current", over=None):
    over = over or nodes
    for node in nodes:
        found = fleet.retained(node)
        assert (found["status"], found["contributors"]) == (status, len(over)), found
        assert found["rows"] == sum(len(READINGS[one]) for one in over)
        assert found["estimate"]["mean"] == [pytest.approx(mean_of(over), abs=1e-12)]


@pytest.fixture
def fleet(tmp_path):
    with MemoryFleet(tmp_path, scenario(4)) as fleet:
        fleet.start()
        fill(fleet, "0123")
        fleet.run(15)
        yield fleet


def test_an_estimate_says_what_it_covers_on_the_broker_and_in_the_local_file(fleet):
    holds(fleet, "0123")
    found = fleet.retained("2")
    assert (found["columns"], found["expected"], found["newest"]) == (["t"], 4, 1.8e9 + 1000)
    assert found.keys() >= {"node", "algorithm", "round", "time", "settled"} and "generated" not in found
    assert json.loads((fleet.home / "device-2/state/estimate.json").read_text()) == found
    assert fleet.broker.retained[fleet.topics.availability("2")] == b"online"
    current = [one["estimate"]["mean"][0] for one in fleet.estimates() if one["status"] == "current"]
    assert current == pytest.approx([mean_of("0123")] * len(current))


def test_the_halves_of_a_split_ring_say_so_and_the_dead_are_not_left_current(fleet):
    fleet.kill("1")
    fleet.kill("3")
    fleet.run(40)
    holds(fleet, "0", "partial")
    holds(fleet, "2", "partial")
    assert fleet.retained("1")["status"] == "stale"
    assert fleet.broker.retained[fleet.topics.availability("1")] == b"offline"
    fleet.start("1", "3")
    fleet.run(30)
    holds(fleet, "0123")


def test_a_device_that_was_cut_off_does_not_call_its_old_value_current(fleet):
    fleet.cut("0")
    fleet.run(1)
    assert json.loads((fleet.home / "device-0/state/estimate.json").read_text())["status"] == "stale"
    fleet.push("2", [9.0])
    fleet.run(4)
    since = len(fleet.broker.log)
    fleet.mend("0")
    fleet.run(30)
    rows = {one["rows"] for one in fleet.estimates(since) if one["status"] == "current"}
    assert rows == {9} and fleet.retained("0")["status"] == "current"


def test_devices_that_were_suspended_do_not_call_their_expired_readings_current(fleet):
    since = len(fleet.broker.log)
    fleet.clock.now += 2 * 86_400
    fleet.run(30)
    assert {one["status"] for one in fleet.estimates(since)} == {"stale"}


def test_windows_that_fill_faster_than_news_travels_are_not_called_current(tmp_path):
    """The sensors read unlike levels, and start one after another. Then the readings stop."""
    random, readings = np.random.default_rng(3), []
    with MemoryFleet(tmp_path, scenario(6, more='stream = { window = "1h" }')) as fleet:
        fleet.start()
        for step in range(160):
            for node in range(6):
                if (step + node) % 4 == 0 and (step < 4 or step > 30 * node):
                    readings.append((fleet.clock.time(), 10 * node + random.uniform(-15, 15)))
                    fleet.push(str(node), [readings[-1][1]])
            fleet.run(0.25)
        fleet.run(15)
        times, values = np.transpose(readings)
        for one in fleet.estimates():
            if one["status"] == "current":
                window = values[times <= one["time"] + 1.5]  # when a reader might have it
                assert one["estimate"]["mean"][0] == pytest.approx(window.mean(), abs=0.05 * window.std())
        assert fleet.retained("2")["status"] == "current"


def test_a_node_with_no_readings_is_not_a_contributor(tmp_path):
    with MemoryFleet(tmp_path, scenario(3, more='stream = { window = "30s" }')) as fleet:
        fleet.start()
        fill(fleet, "012")
        fleet.run(20)
        holds(fleet, "012")
        fill(fleet, "01")
        fleet.run(25)
        holds(fleet, "012", "partial", over="01")
        fleet.run(30)
        assert {fleet.retained(node)["status"] for node in "012"} == {"stale"}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_window_survives_a_restart(fleet, ending):
    fleet.push("1", [5.0])  # too late to have reached the disk by itself
    for node in "0123":
        getattr(fleet, ending)(node)
    fleet.broker.stop()
    fleet.broker.start()
    since = len(fleet.broker.log)
    fleet.start()
    fleet.run(20)
    assert {one["rows"] for one in fleet.estimates(since) if one["status"] == "current"} == {9}
    assert fleet.retained("3")["estimate"]["mean"] == [pytest.approx((8 * mean_of("0123") + 5) / 9)]


@pytest.mark.parametrize(("settings", "seconds"), [({}, 10), ({"flush_s": 2}, 2)])
def test_a_power_cut_loses_only_the_last_seconds(fleet, settings, seconds):
    fleet.stop("1")
    fleet.start("1", **settings)
    fleet.push("1", [5.0])
    fleet.run(seconds + 0.25)
    fleet.push("1", [6.0])
    fleet.kill("1")
    shutil.rmtree((fleet.home / "device-1/state/volatile").readlink())
    fleet.start("1")
    assert fleet.loops["1"].sensor.feed.rows[:, 0].tolist() == [*READINGS["1"], 5.0]


def test_a_device_says_little_until_it_is_watched(fleet):
    fleet.run(100)
    since = len(fleet.broker.log)
    fleet.run(60)
    assert not fleet.said("status", since) and not fleet.said("report", since)
    assert len(fleet.said("estimate", since)) <= 8 and len(fleet.said("frame", since)) <= 4 * 10
    fleet.order("0", Watch())
    fleet.run(30)
    statuses = [json.loads(one.payload) for one in fleet.said("status", since)]
    assert 9 <= len(statuses) <= 11 and 9 <= len(fleet.said("report", since)) <= 11
    assert statuses[-1]["health"]["hears"] == ["1", "3"]
    assert statuses[-1]["health"]["sensor"]["readings"] == 2


def test_garbage_raises_an_alert_that_waits_for_the_broker_and_never_counts(fleet):
    fleet.broker.stop()
    fleet.run(1)
    alerts = fleet.push("0", [1e308], [1e308], [float("nan")], [4294967295])
    fleet.broker.start()
    fleet.run(13)
    assert [json.loads(one.payload)["kind"] for one in fleet.said("alert")] == ["invalid"] * 3
    assert [(one.node, one.column) for one in alerts] == [("0", "t")] * 3
    holds(fleet, "0123")


def test_a_silent_sensor_is_alerted_and_fails_the_health_check(fleet):
    state = fleet.home / "device-0/state"
    assert ailment(state) == ""
    fleet.run(30)
    assert ailment(state) == "silent"
    assert ("0", "silent") in {
        (one["node"], one["kind"]) for one in (json.loads(o.payload) for o in fleet.said("alert"))
    }
    fleet.stop("0")
    assert "not running" in ailment(state)


def test_devices_take_a_new_job_keep_it_and_ignore_an_older_one(fleet, caplog):
    old = fleet_folder.job_of(fleet.folder, "0")
    fleet.edit(Edit("remove", "3", []))
    fleet.install("0", "1")
    fleet.run(30)
    holds(fleet, "01", "partial")
    assert "neighbour 2 runs another job" in caplog.text
    fleet.install("2")
    fleet.order("3", Retire(fleet.manifest.revision))
    fleet.run(20)
    holds(fleet, "012")
    assert fleet.retained("3") is None and "3" not in fleet.loops
    fleet.stop("0")
    fleet.order("0", Install(old), retain=True)
    fleet.start("0", "3")
    fleet.run(20)
    holds(fleet, "012")
    assert "3" not in fleet.loops


def test_a_longer_window_takes_back_what_the_journal_still_holds(tmp_path):
    with MemoryFleet(tmp_path, scenario(2, more='stream = { window = "10s" }')) as fleet:
        fleet.start()
        fill(fleet, "01")
        fleet.run(20)
        fleet.provision(scenario(2, more='stream = { window = "1h" }'))
        fleet.install()
        fleet.run(15)
        holds(fleet, "01")


def test_a_new_job_can_read_other_columns_and_solve_another_problem(tmp_path):
    with MemoryFleet(tmp_path, scenario(2)) as fleet:
        fleet.start()
        fleet.push("0", {"t": 1, "u": 100})
        fleet.provision(scenario(2, 'kind = "linear", columns = ["t"], target = "u"'))
        fleet.install()
        fleet.run(1)
        for restarted in (False, True):
            for node in "01":
                fleet.push(node, {"u": 6, "t": 2}, {"u": 9, "t": 3})
            fleet.run(20)
            found = fleet.retained("1")
            assert (found["status"], found["columns"], found["rows"]) == (
                "current",
                ["t", "u"],
                4 + 4 * restarted,
            )
            assert found["estimate"]["coefficients"] == [pytest.approx(3)]
            fleet.kill("0")
            fleet.start("0")


@pytest.mark.parametrize("change", [{"algorithm": "os.system"}, {"parameters": {"nonsense": 1}}])
def test_a_job_that_cannot_run_is_refused_and_the_old_one_goes_on(fleet, change):
    assign = fleet_folder.job_of(fleet.folder, "0")
    assign.job, assign.standing.revision = msgspec.structs.replace(assign.job, **change), 2**40
    fleet.order("0", Install(assign))
    fleet.run(20)
    holds(fleet, "0123")
    assert json.loads(fleet.said("status")[-1].payload)["health"]["problem"]
    assert not (fleet.home / "device-0/state/installed-job.bin").exists()


def test_a_borrowed_device_marks_its_estimate_stale_until_it_is_given_back(fleet):
    assign = fleet_folder.job_of(fleet.folder, "0")
    assign.run = "trial"
    fleet.order("0", assign)
    fleet.run(2)
    assert fleet.retained("0")["status"] == "stale"
    fleet.order("0", Stop("trial"))
    fleet.run(20)
    holds(fleet, "0123")


def test_generated_data_are_labelled(tmp_path):
    with MemoryFleet(tmp_path, scenario(2, 'kind = "average"'), data="") as fleet:
        fleet.start(pushed=False)
        fleet.run(10)
        assert fleet.retained("0")["generated"] is True
