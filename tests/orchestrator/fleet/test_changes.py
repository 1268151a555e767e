"""`consensor fleet` against real brokers and agents."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from broker.access import Account, secured
from broker.certificates import issue, new_authority
from broker.local import free_port
from node_agent.agent.checkpoints import read_job
from node_agent.errors import InputError
from orchestrator.deploy.planning import ProvisionRequest
from orchestrator.fleet import changes
from orchestrator.fleet.health import Monitor
from tests.orchestrator.deploy.test_access import Client
from tests.orchestrator.fleet.rig import Reader

SENSORS = 'network = { kind = "ring", nodes = 3 }\nproblem = { kind = "average", columns = ["t"] }\n'
STORED = Path(__file__).parents[2] / "stored/format-1/fleet"


def password_of(fleet, username):
    return json.loads((fleet.folder / "authority.json").read_text())["passwords"][username]


def all_hold(monitor, nodes, mean, status="current"):
    found = {device.id: device for device in monitor.look().devices}
    return all(
        node in found
        and found[node].status == status
        and np.allclose(found[node].estimate["mean"], mean, 0, 1e-9)
        for node in nodes
    )


def test_a_revoked_device_is_cut_off_at_once_on_every_broker(new_fleet, tmp_path, until):
    standby = free_port()
    with new_fleet(tmp_path, SENSORS, "--data=-", f"--standby=127.0.0.1:{standby}") as fleet:
        ports, ca = [fleet.ports[0], standby], fleet.kit("1") / "ca.crt"
        fleet.start_broker(1)
        fleet.start_broker(2)
        login = "agent-1", password_of(fleet, "agent-1")
        thieves = [fleet.enter_context(Client(port, ca, *login)) for port in ports]
        for thief in thieves:
            thief.paho.publish("consensor/scenario/node/1/estimate", b"{}", 1, retain=True).wait_for_publish(
                30
            )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("orchestrator.fleet.delivery.CONFIRM_S", 0)  # no agent runs
            assert changes.remove(fleet.folder, "1", revoke=True).failures == []
        for thief in thieves:  # it is disconnected, tries again, and is refused
            assert thief.events.get(timeout=30) == "Not authorized"
        reader = Reader(fleet.folder, ports)
        fleet.callback(reader.close)
        until(lambda: len(reader.latest) >= 2, "what the brokers retain")
        assert reader.latest == {(port, "1", "availability"): "offline" for port in ports}


@pytest.mark.slow
def test_a_broker_that_missed_a_change_is_named_and_can_be_brought_up_to_date(
    new_fleet, tmp_path, monkeypatch
):
    monkeypatch.setattr("orchestrator.fleet.delivery.CONFIRM_S", 0)
    with new_fleet(tmp_path, SENSORS, "--data=-") as fleet:
        login, accounts = ("agent-1", password_of(fleet, "agent-1")), fleet.folder / "brokers/1/accounts.json"
        installed = accounts.read_bytes()
        assert "may still have its old accounts" in changes.remove(fleet.folder, "1", revoke=True).failures[0]
        assert changes.add(fleet.folder, "roof/1", ["0"]).failures
        accounts.write_bytes(installed)
        fleet.start_broker()
        assert changes.apply(fleet.folder, None).failures == []
        for _ in range(4):  # Mosquitto miscounts its memory with each change
            assert not changes.add(fleet.folder, "9", ["0", "2"]).failures
            assert not changes.remove(fleet.folder, "9", revoke=True).failures
        newcomer = "agent-roof~2F1", password_of(fleet, "agent-roof~2F1")
        for (username, password), reason in ((login, "Not authorized"), (newcomer, "Success")):
            with Client(fleet.ports[0], fleet.kit("0") / "ca.crt", username, password) as client:
                assert client.reason == reason


def test_bad_changes_are_refused_and_change_nothing(new_fleet, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from node_agent.algorithms.average.tree_average import TreeAverage\n"
        "class Mine(TreeAverage, frozen=True, kw_only=True):\n    name = 'mine'\n"
    )
    with new_fleet(tmp_path, SENSORS, "--data=-") as fleet:
        folder, scenario = fleet.folder, str(tmp_path / "scenario.toml")
        before = (folder / "fleet.json").read_bytes()
        for change, expected in [
            (lambda: changes.add(folder, "01", ["0"]), "already has a node"),
            (lambda: changes.add(folder, "a\nb", ["0"]), "printable"),
            (lambda: changes.add(folder, "3", []), "--neighbours: missing"),
            (lambda: changes.add(folder, "3", ["7"]), "no node is called '7'"),
            (lambda: changes.remove(folder, "7", revoke=True), "no node is called '7'"),
            (
                lambda: changes.apply(
                    folder, ProvisionRequest(scenario, ['algorithms=[{name="consensus"}]'])
                ),
                "cannot",
            ),
            (
                lambda: changes.apply(
                    folder, ProvisionRequest(scenario, ['algorithms=[{name="mine",file="mine.py"}]'])
                ),
                "no message can carry code",
            ),
            (lambda: changes.apply(tmp_path / "nowhere", None), "expected what `consensor provision` wrote"),
        ]:
            with pytest.raises(InputError, match=expected):
                change()
        assert (folder / "fleet.json").read_bytes() == before


def revive(folder, port):
    """Give the stored kit the secrets that were taken out of it, and a free port. Its ACL stays."""
    shutil.rmtree(folder)
    shutil.copytree(STORED, folder)
    authority, stored = new_authority("stored"), json.loads((folder / "authority.json").read_text())
    stored |= {"certificate": authority.certificate.decode(), "key": authority.key.decode()}
    (folder / "authority.json").write_text(json.dumps(stored))
    for home in (*folder.glob("devices/*"), folder / "brokers/1", folder / "viewer", folder / "orchestrator"):
        (home / "ca.crt").write_bytes(authority.certificate)
    server, accounts = (
        issue(authority, "127.0.0.1"),
        [Account(n, [], [], p) for n, p in stored["passwords"].items()],
    )
    files = {
        "server.crt": server.certificate,
        "server.key": server.key,
        "passwords": secured(accounts, [])["passwords"],
    }
    for name, content in files.items():
        (folder / "brokers/1" / name).write_bytes(content)
    for path in (*folder.rglob("agent.toml"), folder / "fleet.json", folder / "brokers/1/mosquitto.conf"):
        path.write_text(path.read_text().replace("8883", str(port)))


def test_a_format_1_fleet_runs_and_is_changed_on_a_broker_with_its_old_access_rules(
    new_fleet, tmp_path, until
):
    with new_fleet(tmp_path, SENSORS, "--data=-") as fleet:
        revive(fleet.folder, fleet.ports[0])
        rows = np.array([read_job(fleet.kit(node) / "job.bin").data[0]["rows"][0] for node in "012"])
        fleet.start_broker()
        agents = [fleet.start_agent(node, stdin=subprocess.DEVNULL) for node in "012"]
        reader = Reader(fleet.folder, fleet.ports)
        fleet.callback(reader.close)
        with Monitor(fleet.folder) as monitor:
            until(lambda: all_hold(monitor, "012", rows.mean(0)), "the stored job's mean")
            assert monitor.look().problems == []
            receipt = changes.remove(fleet.folder, "0", revoke=False)
            assert receipt.failures == [] and "2 of 2 devices have confirmed their job." in receipt.notes
            until(lambda: all_hold(monitor, "12", rows[1:].mean(0)), "the mean of the other two")
        assert agents[0].wait(60) == 0 and reader.latest[fleet.ports[0], "0", "estimate"] == ""
        shown = fleet.consensor("fleet", "status", "fleet", "--check")
        assert shown.returncode == 0 and "2 of 2 devices are online" in shown.stdout, shown.stdout
        for agent in agents:
            agent.terminate()
            agent.wait(60)
