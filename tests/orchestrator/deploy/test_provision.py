"""What `consensor provision` writes, and what it refuses."""

import json
import re
import shutil
import subprocess
import tomllib

import numpy as np
import pytest
from typer.testing import CliRunner

from node_agent.agent.checkpoints import unseal
from node_agent.errors import InputError
from node_agent.transport.protocol import Assign
from orchestrator import cli
from orchestrator.deploy import engine as docker_engine

TABLE = """
problem = { kind = "average", data = "data.csv", node_column = "site", columns = ["t"], missing = [-99] }
faults = { link_loss = 0.5, duty_cycle = { period = 4, awake = 2 }, events = [{ round = 9, crash = ["a"] }] }
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("site,t\na,1.25\nb,2.5\nc,3.75\n")
    (tmp_path / "table.toml").write_text(TABLE)


def provision(*arguments):
    command = ["provision", *(arguments or ["table.toml"]), "--out", "fleet"]
    done = CliRunner().invoke(cli.build(), command, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_the_folder_is_private_and_a_kit_holds_only_its_own_secrets_and_readings(tmp_path):
    said = provision()
    folder = tmp_path / "fleet"
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.rglob("*")])
    files = contents(folder)
    authority = json.loads(files.pop("authority.json"))

    def holders(secret):
        return [name for name, content in files.items() if secret in content]

    for node, reading in zip("abc", (1.25, 2.5, 3.75), strict=True):
        password = authority["passwords"][f"agent-{node}"]
        assert holders(password.encode()) == [f"devices/{node}/credentials.toml"] and password not in said
        assert holders(np.float64(reading).tobytes()) == [f"devices/{node}/job.bin"]
    assert holders(b"PRIVATE KEY") == ["brokers/1/server.key"]
    assert b"\nlistener 8883 127.0.0.1\n" in files["brokers/1/mosquitto.conf"]
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert b"fleet" not in subprocess.check_output(["git", "status", "--porcelain", "-uall"])


def test_the_standing_job_keeps_the_duty_cycle_and_injects_no_fault(tmp_path):
    provision()
    faults = unseal((tmp_path / "fleet/devices/a/job.bin").read_bytes(), Assign).job.faults
    assert faults.kinds() == {"duty_cycle", "free_running"}


def test_a_device_with_its_own_data_is_given_none(tmp_path):
    provision("table.toml", "--data", "/var/log/readings.csv", "--broker", "hub.example:9000")
    kit = tmp_path / "fleet/devices/a"
    config = tomllib.loads((kit / "agent.toml").read_text())
    assert (config["data"], config["columns"]) == ("/var/log/readings.csv", ["t"])
    assert list(map(float, config["missing"])) == [-99] and config["broker"] == "mqtts://hub.example:9000"
    assert unseal((kit / "job.bin").read_bytes(), Assign).data[0]["rows"].shape == (0, 1)


def test_an_algorithm_that_needs_a_common_clock_is_not_left_running(tmp_path):
    provision("testbed")
    options = ["testbed", "--force", "--set", "faults={}", "--set", 'algorithms=[{name="consensus-em"}]']
    assert "the devices wait for one" in provision(*options)
    assert "job" not in tomllib.loads((tmp_path / "fleet/devices/0/agent.toml").read_text())
    assert not (tmp_path / "fleet/standing.toml").exists()
    with pytest.raises(InputError, match="cannot work with free_running"):
        provision(*options, "--algorithm", "consensus-em")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--broker mqtt://hub", "over TLS"),
        ("--broker 0.0.0.0", "at which devices reach"),
        ("--broker hub:99999", "HOST:PORT"),
        ("--broker me:secret@hub", "HOST:PORT"),
        ("--broker hub --broker HUB:8883", "appears twice"),
        ("--broker a --broker b --broker c --broker d", "too many for 3 nodes"),
        ("--layout nowhere.toml", "no such file"),
        ("--algorithm tree-avrage", "did you mean 'tree-average'"),
        ("--data - --columns t,u", "--columns: "),
        ("--columns t", "needs --data"),
        ("--renew d", "no node is called 'd'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, expected):
    with pytest.raises(InputError, match=expected) as refusal:
        provision("table.toml", *options.split())
    assert "secret" not in str(refusal.value) and not (tmp_path / "fleet").exists()


def test_all_of_a_layouts_problems_are_named_at_once(tmp_path):
    (tmp_path / "layout.toml").write_text("""brokers = [
        { address = "one", parent = "two", nodes = ["a"] },
        { address = "two", parent = "one", nodes = ["a", "z"] },
    ]""")
    with pytest.raises(InputError) as refusal:
        provision("table.toml", "--layout", "layout.toml")
    loop, unknown, twice = refusal.value.problems
    assert loop == "layout.toml: brokers[1].parent: 'two' is not the address of an earlier broker"
    assert "brokers[2].nodes: no node is called 'z'" in unknown and twice.endswith("listed again: a")


def test_an_earlier_fleet_is_never_lost(tmp_path):
    provision()
    folder = tmp_path / "fleet"
    (folder / "devices/a/sensor").write_text("mine")
    before = contents(folder)
    with pytest.raises(InputError, match="already holds a fleet"):
        provision()
    assert contents(folder) == before
    provision("table.toml", "--force")
    for name in ("authority.json", "devices/a/credentials.toml", "devices/a/sensor"):
        assert (folder / name).read_bytes() == before[name]
    (folder / "authority.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2; this release reads 1"):
        provision("table.toml", "--force")
    (folder / "authority.json").unlink()
    with pytest.raises(InputError, match=r"authority\.json: No such file"):
        provision("table.toml", "--force")


@pytest.mark.parametrize("options", [[], ["--data", "-"]])
def test_systemd_accepts_the_units(tmp_path, options):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    provision("table.toml", *options)
    for unit in ("devices/a/consensor-agent.service", "brokers/1/consensor-broker.service"):
        copy = tmp_path / "copy.service"  # whose program exists on this machine
        text = (tmp_path / "fleet" / unit).read_text()
        copy.write_text(re.sub(r"ExecStart=\S+", "ExecStart=/bin/sh", text))
        done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
        assert done.returncode == 0 and "copy.service" not in done.stderr, done.stderr


#: Stands in for systemd: starts a unit's command, in its folder and as its user.
SYSTEMCTL = b"""#!/bin/sh
[ "$1" = restart ] || exit 0
unit=/etc/systemd/system/$2.service
value() { sed -n "s/^$1=//p" "$unit"; }
[ -z "$(value StateDirectory)" ] || install -d -o "$(value User)" "/var/lib/$(value StateDirectory)"
cd "/$(value WorkingDirectory)"
runuser -u "$(value User)" -- sh -c "$(value ExecStart)" >"/tmp/$2.log" 2>&1 &
"""


@pytest.mark.slow
def test_the_install_scripts_set_up_a_device_that_estimates_from_its_sensor(tmp_path, engine, project):
    (tmp_path / "one.toml").write_text('network = { nodes = 1 }\nproblem = { kind = "average" }')
    provision("one.toml", "--data", "-", "--columns", "t")
    files = contents(tmp_path / "fleet") | {"systemctl": SYSTEMCTL}
    files["devices/0/sensor"] = b"#!/bin/sh\nprintf 't\\n1\\n2\\n6\\n'; sleep 600"
    script = """set -e; cd /opt; chmod +x systemctl devices/0/sensor; PATH=/opt:$PATH
        command -v mosquitto_sub || { apt-get update && apt-get install -y mosquitto mosquitto-clients; }
        sh brokers/1/install.sh; sh devices/0/install.sh
        cd viewer; sleep 2; XDG_CONFIG_HOME=. mosquitto_sub -t '#' -C 4 -W 60 || tail /tmp/*.log"""
    base = re.search(r"^FROM (.*)", (project / "Dockerfile").read_text(), re.M)[1]
    device = engine.containers.create(base, ["sh", "-c", script])
    try:
        device.put_archive("/opt", docker_engine.archive(files))
        device.start()
        device.wait(timeout=600)
        output = device.logs().decode()
    finally:
        device.remove(force=True)
    assert '"estimate":{"mean":[3.0]' in output, output
