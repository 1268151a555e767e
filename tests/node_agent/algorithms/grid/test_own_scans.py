"""Areas on their own: each agent holds its own model, and reads its own scans from a file."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import orchestrator
from node_agent.agent.checkpoints import unseal
from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.maths.data import Conventions
from node_agent.algorithms.grid.scans import feed
from node_agent.algorithms.grid.scans.arrivals import rows_in
from node_agent.errors import InputError
from node_agent.transport.protocol import Assign
from orchestrator.cli.commands.area import command as give_network
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading
from tests.node_agent.agent.rig import MemoryFleet
from tests.node_agent.algorithms.grid.oracle import pypower_case
from tests.node_agent.algorithms.grid.power_flows import scan_of, solved, write_case

AREAS = {"1": [1, 2, 5], "2": [3, 4, 7, 8], "3": [6, 11, 12, 13], "4": [9, 10, 14]}
SCENARIO = """
problem = { kind = "grid", scan_interval = 900, wait = 2 %s }
runtime = { round_s = %s }
"""
MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)


def day(count, switched_at):
    """Stamps stray by seconds. Tie 2-3 opens, which only bus 3's area is told, and one meter fails later."""
    rows, random = [], np.random.default_rng(0)
    for at in range(count):
        scan = scan_of(
            solved("ieee14", [2] if at >= switched_at else [], load=1 - 0.2 * np.sin(at / 30)), seed=at
        )
        if at == switched_at:
            scan.append({"kind": "status", "bus": 3, "to_bus": 2, "value": 0})
        if at == count - 1:
            scan[28]["value"] += 0.5
        for row in scan:
            time = MIDNIGHT + timedelta(
                seconds=900 * at + (0 if row["kind"] == "status" else random.uniform(0, 3))
            )
            if row["kind"][0] in "pq":
                unit = "MW" if row["kind"][0] == "p" else "MVAr"
                row |= {"value": 100 * row["value"], "sigma": 100 * row["sigma"], "unit": unit}
            rows.append(row | {"timestamp": time.isoformat(), "scan": at})
    return pd.DataFrame(rows)


def write_own_files(home):
    """The table of ties, and a case for each area. Returns the scenario's key.

    Area 2 draws its ties and their far ends, area 3 has another base power, and area 4 a slack of its own.
    """
    whole = pypower_case("ieee14")
    area_of = {bus: area for area, buses in AREAS.items() for bus in buses}
    branches = pd.DataFrame(
        whole["branch"][:, [0, 1, 2, 3, 4, 8]], columns=["bus", "to_bus", *"rxb", "ratio"]
    )
    branches = branches.assign(area=branches.bus.map(area_of), to_area=branches.to_bus.map(area_of))
    branches.query("area != to_area").to_csv(home / "ties.csv", index=False)
    for area, buses in AREAS.items():
        inside = np.isin(whole["branch"][:, :2], buses)
        branch = whole["branch"][inside.any(axis=1) if area == "2" else inside.all(axis=1)]
        bus, gen = whole["bus"][np.isin(whole["bus"][:, 0], branch[:, :2])], whole["gen"]
        bus[0, 1] = 3 if area == "4" else bus[0, 1]
        branch[:, 2:5] *= (0.1, 0.1, 10) if area == "3" else 1
        path = write_case(
            home / f"area-{area}.m", {"bus": bus, "gen": gen[np.isin(gen[:, 0], buses)], "branch": branch}
        )
        path.write_text(path.read_text().replace("= 100;", "= 10;" if area == "3" else "= 100;"))
    return ', ties = "ties.csv"'


def append(path, rows, area):
    own = rows[rows.bus.isin(AREAS[area])].drop(columns="scan")
    own.to_csv(path, mode="a", index=False, header=not path.stat().st_size)


def by_snapshot(messages):
    """The newest message of each area, for each scan."""
    found = {}
    for area, message in messages:
        scan = (datetime.fromisoformat(message["snapshot"]) - MIDNIGHT) // timedelta(seconds=900)
        found.setdefault(scan, {})[area] = message
    return found


def is_whole(found, scans):
    return all(
        len(found.get(scan, ())) == 4 and not any(each["late"] for each in found[scan].values())
        for scan in scans
    )


def check_against_central(found, rows, estimate, tmp_path):
    rows.drop(columns="scan").to_csv(tmp_path / "all.csv", index=False)
    central = estimate("central-wls", measurements=tmp_path / "all.csv").tables
    assert len(found) == len(central["snapshots"]["status"]) == rows.scan.max() + 1
    expected = np.reshape(np.transpose([central["buses"]["vm"], central["buses"]["va_deg"]]), (-1, 14, 2))
    for scan, messages in found.items():
        for area, message in messages.items():
            assert (message["status"], message["bus"], message["suspect_branches"]) == (
                "converged",
                AREAS[area],
                [],
            )
            ours = np.transpose([message["vm"], message["va_deg"]])
            assert ours == pytest.approx(expected[scan, np.subtract(AREAS[area], 1)], abs=1e-5)
    last = found[max(found)]
    assert last["4"]["rejected"] == [{"kind": "p", "bus": 10}]
    branches = pd.DataFrame(last["1"]["branches"]).query("not in_service")
    assert branches[["from_bus", "to_bus"]].to_numpy().tolist() == [[2, 3]]


class Areas(MemoryFleet):
    def __init__(self, home, more="", own_files=False):
        super().__init__(
            home, SCENARIO % (write_own_files(home) if own_files else more, 0.25), data="scans.csv"
        )
        for area in AREAS:
            (self.kit(area) / "scans.csv").touch()
            if own_files:
                give_network(self.kit(area), str(home / f"area-{area}.m"))
        self.start(pushed=False)

    def file(self, area):
        return self.home / f"device-{area}/scans.csv"

    def snapshots(self):
        return [(one.topic.split("/")[-2], json.loads(one.payload)) for one in self.said("snapshot")]

    def run_until(self, until, condition):
        """The files are read by threads, in real time."""
        until(lambda: self.run(5) or condition(), "the areas' estimates", 60)


@pytest.fixture
def until():
    from tests.orchestrator.deploy.conftest import _until

    return _until


@pytest.mark.parametrize("own_files", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_areas_follow_a_switching_go_on_without_a_late_one_and_revise(estimate, until, tmp_path, own_files):
    rows = day(8, switched_at=3)
    with Areas(tmp_path, own_files=own_files) as fleet:
        kit = unseal((fleet.kit("4") / "job.bin").read_bytes(), Assign).data[0]
        assert (sorted(kit["assets"]["number"]), kit["value"].size) == ([4, 7, 9, 10, 11, 13, 14], 0)
        assert len(kit["branch"]) == (4 if own_files else 6)
        for area in AREAS:
            append(fleet.file(area), rows if area != "3" else rows[rows.scan < 5], area)
        fleet.run_until(until, lambda: len(by_snapshot(fleet.snapshots()).get(6, ())) == 4)
        without = by_snapshot(fleet.snapshots())[6]
        assert (without["1"]["late"], without["1"]["status"]) == (["3"], "converged")
        assert without["3"]["status"] == "unobservable"
        append(fleet.file("3"), rows[rows.scan >= 5], "3")
        fleet.run_until(until, lambda: is_whole(by_snapshot(fleet.snapshots()), range(8)))
        check_against_central(by_snapshot(fleet.snapshots()), rows, estimate, tmp_path)
        fleet.run(10)
        assert fleet.retained("1")["status"] == "current"
        assert fleet.retained("1")["estimate"]["vm"] == by_snapshot(fleet.snapshots())[7]["1"]["vm"]


@pytest.mark.slow
def test_an_area_that_restarts_takes_up_its_file_again(estimate, until, tmp_path):
    rows = day(6, switched_at=1)
    with Areas(tmp_path, own_files=True) as fleet:
        for area in AREAS:
            append(fleet.file(area), rows[rows.scan < 4], area)
        fleet.run_until(until, lambda: 1 in by_snapshot(fleet.snapshots()))
        fleet.stop("2")
        fleet.start("2", pushed=False)
        for area in AREAS:
            append(fleet.file(area), rows[rows.scan >= 4], area)
        fleet.run_until(until, lambda: is_whole(by_snapshot(fleet.snapshots()), range(6)))
        check_against_central(by_snapshot(fleet.snapshots()), rows, estimate, tmp_path)


def test_a_kit_of_ties_needs_the_network_that_was_made_for_them(tmp_path):
    with MemoryFleet(tmp_path, SCENARIO % (write_own_files(tmp_path), 0.25), data="scans.csv") as fleet:
        kit, other = (unseal((fleet.kit(area) / "job.bin").read_bytes(), Assign).data[0] for area in "12")
        with pytest.raises(InputError, match="only its ties; run `consensor area`"):
            feed.ScanFeed(kit)
        with pytest.raises(InputError, match=r"area-4\.m: it has no bus 2, 5, where a tie of area 1 ends"):
            give_network(fleet.kit("1"), str(tmp_path / "area-4.m"))
        give_network(fleet.kit("1"), "ieee14")  # what lies beyond the ties is left out
        model = (fleet.kit("1") / "model.bin").read_bytes()
        assert feed.ScanFeed(kit, model).update([], 0)["assets"]["number"].tolist() == [1, 2, 5, 3, 4, 6]
        with pytest.raises(InputError, match="made for other ties"):
            feed.ScanFeed(other, model)
    with pytest.raises(InputError, match="no network to run"):
        orchestrator.run(tmp_path / "site.toml")


def test_a_failed_snapshot_is_published_as_failed(until, tmp_path):
    garbage = pd.read_csv(
        Path(__file__).parents[3] / "orchestrator/problems/grid/faults/agent-publishes-failed/scan.csv"
    )
    with Areas(tmp_path) as fleet:
        for area in AREAS:
            append(fleet.file(area), garbage.assign(timestamp=MIDNIGHT.isoformat(), scan=0), area)
        fleet.run_until(until, lambda: is_whole(by_snapshot(fleet.snapshots()), [0]))
        fleet.run(10)
        for area in AREAS:
            message, retained = by_snapshot(fleet.snapshots())[0][area], fleet.retained(area)
            assert (message["status"], retained["status"]) == ("failed", "failed")
            assert set(message["vm"]) == set(retained["estimate"]["vm"]) == {None}


def test_an_area_reads_a_wide_export_by_its_own_part_of_the_tag_map(estimate, until, tmp_path):
    rows = pd.DataFrame(scan_of(solved("ieee14"))).assign(tag=lambda frame: "T" + frame.index.astype(str))
    rows.drop(columns="value").to_csv(tmp_path / "tags.csv", index=False)
    rows.loc[28, "value"] += 0.5
    with Areas(tmp_path, ', tags = "tags.csv"') as fleet:
        for area in AREAS:
            wide = rows[rows.bus.isin(AREAS[area])].set_index("tag")[["value"]].T
            wide.assign(timestamp=MIDNIGHT.isoformat()).to_csv(fleet.file(area), mode="a", index=False)
        fleet.run_until(until, lambda: is_whole(by_snapshot(fleet.snapshots()), [0]))
        message = by_snapshot(fleet.snapshots())[0]["4"]
    assert message["rejected"] == [{"kind": "p", "bus": 10, "tag": "T28"}]
    assert message["vm"] == pytest.approx(solved("ieee14")["bus"][[8, 9, 13], 7], abs=1e-6)


def test_an_agent_knows_the_same_names_for_quality_as_a_run():
    conventions = Conventions(tags={"A": {}, "B": {}})
    assert rows_in({"value": 1, "Validity": "bad"}, 0, conventions)[2] == [{"value": "1", "quality": "bad"}]
    wide = rows_in({"A": 1, "A_quality": "bad", "B": 2}, 0, conventions)[2]
    assert [row["quality"] for row in wide] == ["bad", ""]


def test_a_tie_whose_two_areas_report_different_statuses_is_open_at_one_end(until, tmp_path):
    """To the rest of the grid, line 2-3 is then a shunt at bus 2."""
    from pypower.api import ppoption, runpf

    case = pypower_case("ieee14")
    resistance, reactance, susceptance = case["branch"][2, 2:5]
    shunt = 100 * (0.5j * susceptance + 1 / (resistance + 1j * reactance + 2 / (1j * susceptance)))
    case["branch"][2, 10], case["bus"][1, 4:6] = 0, (shunt.real, shunt.imag)
    truth, _ = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
    rows = [row for row in scan_of(truth) if (row["bus"], row.get("to_bus")) != (2, 3)]
    for row in rows:
        if unit := {"p": "MW", "q": "MVAr"}.get(row["kind"][0]):
            row |= {"value": 100 * row["value"], "sigma": 100 * row["sigma"], "unit": unit}
    rows += [{"kind": "status", "bus": bus, "to_bus": 5 - bus, "value": int(bus == 2)} for bus in (2, 3)]
    with Areas(tmp_path, own_files=True) as fleet:
        for area in AREAS:
            append(fleet.file(area), pd.DataFrame(rows).assign(timestamp=MIDNIGHT.isoformat(), scan=0), area)
        fleet.run_until(until, lambda: is_whole(by_snapshot(fleet.snapshots()), [0]))
        messages = by_snapshot(fleet.snapshots())[0]
    for area in "12":
        tie = pd.DataFrame(messages[area]["branches"]).query("from_bus == 2 and to_bus == 3").iloc[0]
        assert (tie.in_service, messages[area]["suspect_branches"]) == (False, [])
        assert tie.q_from_mvar == pytest.approx(-shunt.imag * truth["bus"][1, 7] ** 2, abs=1e-4)


def test_old_scans_are_forgotten_but_not_their_statuses_or_elements(monkeypatch):
    monkeypatch.setattr(feed, "HISTORY", 3)
    instance = Experiment(
        loading.load({"problem": {"kind": "grid", "areas": 1, "scan_interval": 900}})
    ).first.instance
    intake, algorithm, state, messages = feed.ScanFeed(instance.sensor_data(0)), CentralWls(), None, []
    rows = day(9, switched_at=1)
    load = (rows.kind == "p") & (rows.bus == 3)
    halves = rows[load].assign(value=rows.value[load] / 2)
    rows = pd.concat([rows[~load], halves.assign(element="mill"), halves[:1].assign(element="town")])
    strays = rows[:2].assign(timestamp=["2099-01-01T00:00", MIDNIGHT.isoformat()])
    for at in range(9):
        arriving = pd.concat([rows[rows.scan == at], strays[: 2 if at == 8 else 0]]).to_dict("records")
        records = [SimpleNamespace(time=0, fields=fields) for fields in arriving]
        updates = [intake.update(each, 1.8e9 + 20 * at + late) for each, late in ((records, 0), ([], 3))]
        local = algorithm.prepare([data for data in updates if data][-1], None)
        state = state or algorithm.init(local)
        for _ in range(30):
            state = algorithm.absorb(local, state, (), None)
        messages += intake.results(algorithm.report(local, state))
    assert local.area.data.value.shape == (4, len(day(1, 1)) - 1)
    assert [each["branches"]["in_service"][2] for each in messages] == [True] + [False] * 8
    assert not any(each["suspect_branches"] for each in messages)
    assert intake.skipped == {"far in the future": 1, "too old": 1}


@pytest.mark.slow
def test_four_agents_follow_a_day_over_mqtt(estimate, until, tmp_path):
    from tests.orchestrator.deploy.conftest import BIN, Fleet
    from tests.orchestrator.fleet.rig import Reader

    rows = day(96, switched_at=40)
    with Fleet(tmp_path, SCENARIO % (write_own_files(tmp_path), 0.05), "--data", "scans.csv") as fleet:
        fleet.start_broker()
        reader = Reader(fleet.folder, fleet.ports)
        fleet.callback(reader.close)

        def found():
            return by_snapshot(
                (node, body) for _, _, node, leaf, body in list(reader.messages) if leaf == "snapshot"
            )

        def send(scans, areas):
            for area in areas:
                append(tmp_path / f"device-{area}/scans.csv", rows[rows.scan.isin(scans)], area)

        for area in AREAS:
            device = shutil.copytree(fleet.kit(area), tmp_path / f"device-{area}")
            (device / "scans.csv").touch()
            subprocess.run([BIN / "consensor", "area", device, tmp_path / f"area-{area}.m"], check=True)
            fleet.start(f"agent-{area}", [BIN / "consensor-agent", "--config", "agent.toml"], device)
        until(lambda: sum(leaf == "availability" for _, _, leaf in list(reader.latest)) == 4, "the agents")
        for scans in (range(30), [30], [31], range(32, 60)):
            send(scans, AREAS)
            until(lambda scans=scans: is_whole(found(), scans), f"scans {scans}", 180)
        send(range(60, 64), "124")
        until(lambda: found().get(63, {}).get("1", {}).get("late") == ["3"], "the others to go on", 180)
        send(range(60, 64), "3")
        send(range(64, 96), AREAS)
        until(lambda: is_whole(found(), range(96)), "the whole day", 180)
        check_against_central(found(), rows, estimate, tmp_path)
