"""What provisioning keeps, says and refuses when devices have sensors, or a fleet is already there."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.errors import InputError
from orchestrator.deploy.fleet_folder import job_of
from orchestrator.deploy.membership import Edit, edited, network_of
from tests.orchestrator.deploy.test_provision import contents, provision

RING = 'network = { kind = "ring", nodes = 4 }\n'
AVERAGE = RING + 'problem = { kind = "average" }\n'
FLEET = Path("fleet")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def provisioned(scenario, options):
    Path("site.toml").write_text(scenario)
    return provision("site.toml", *options.split())


def settings_of(node):
    return tomllib.loads(Path(f"fleet/devices/{node}/agent.toml").read_text())


def test_renewing_a_password_changes_nothing_else():
    options = "--broker hub.example --standby spare.example --data - --columns t --set runtime.round_s=0.1"
    provisioned(AVERAGE, options)
    before = contents(FLEET)
    said = provisioned(AVERAGE, "--force --renew 2")
    after = contents(FLEET)
    assert {name for name in after if after[name] != before[name]} == {
        "authority.json",
        "brokers/1/accounts.json",
        "brokers/2/accounts.json",
        "devices/2/credentials.toml",
    }
    assert "node 2 has a new password" in said and "machines: fleet/devices/2\n" in said
    assert settings_of(2)["broker"] == "mqtts://hub.example:8883,mqtts://spare.example:8883"
    assert settings_of(2)["data"] == "-" and not len(job_of(FLEET, "2").data[0]["rows"])
    assert "Nothing changed." in provisioned(AVERAGE, "--force")


def test_changes_are_printed_and_edits_to_a_kit_are_kept():
    provisioned(AVERAGE + 'stream = { window = "1h" }', "--columns t --set stream.tolerance=0.1")
    with Path("fleet/devices/1/agent.toml").open("a") as file:
        file.write("keep_rows = 50\n")
    revision = job_of(FLEET, "0").standing.revision
    changed = AVERAGE.replace("4", "5") + 'stream = { window = "2h", tolerance = 0.2 }'
    said = provisioned(changed, "--force --topic tele/{node}/SENSOR")
    for change in (
        "nodes added: 4",
        "stream.window: 1h → 2h",
        "stream.tolerance: 0.1 → 0.2",
        "--data: - → not",
    ):
        assert change in said
    kit, job = settings_of(1), job_of(FLEET, "0")
    assert (kit["keep_rows"], kit["topics"], "data" in kit) == (50, ["tele/1/SENSOR"], False)
    assert job.standing.revision > revision and job.standing.expected == 5
    assert (job.job.stream.window, job.job.stream.replay) == (7200, None)


@pytest.mark.parametrize(
    ("problem", "options", "expected"),
    [
        ('kind = "mixture", components = 3', "--columns t,u", {"columns": ["t", "u"], "components": 3}),
        ('kind = "mixture", columns = ["t", "u"]', "", {"columns": ["t", "u"], "components": "auto"}),
        ('kind = "linear", columns = ["t"], target = "u", intercept = true', "", {"intercept": True}),
        ('kind = "linear"', "--columns t,u", {"intercept": False}),
    ],
)
def test_a_problem_needs_no_data_of_its_own_where_devices_have_sensors(problem, options, expected):
    provisioned(f"{RING}problem = {{ {problem} }}", f"--data - {options}")
    job = job_of(FLEET, "3")
    assert job.data[0]["rows"].shape == (0, 2) and job.standing.columns == ["t", "u"]
    assert {key: job.data[0][key] for key in expected} == expected


@pytest.mark.parametrize("name", ["consensus", "gossip", "push-sum"])
def test_a_standing_job_that_a_restart_would_make_wrong_is_refused(name):
    scenario = AVERAGE + f'algorithms = [{{ name = "{name}" }}]'
    for options in ("--data - --columns t", f"--algorithm {name}"):
        with pytest.raises(InputError, match=f"site.toml: {name} cannot"):
            provisioned(scenario, options)
    assert not FLEET.exists()
    assert "the devices wait for one" in provisioned(scenario, "") and "job" not in settings_of(0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--data -", "--columns: missing"),
        ("--data - --columns t,t", "a name of its own"),
        ("--data - --sensor x --columns t", "give only one"),
        ("--topic a/#/b --columns t", "not an MQTT topic"),
        ("--topic # --columns t", "the fleet's own"),
        ("--topic consensor/site/order/1 --columns t", "the fleet's own"),
        ("--topic t --topic-broker mqtt://me:secret@hub --columns t", "may not hold a user"),
        ("--topic-broker mqtt://hub", "needs --topic"),
        ("--sensor ' --columns t", "not a command"),
        ("--data - --columns t --path t", "COLUMN=PATH"),
        ("--standby 127.0.0.1", "appears twice"),
    ],
)
def test_bad_sources_are_refused_before_anything_is_written(options, expected):
    with pytest.raises(InputError, match=expected):
        provisioned(AVERAGE, options)
    assert not FLEET.exists()


def test_the_options_of_a_format_1_fleet_are_found_in_its_kits():
    provisioned(AVERAGE, "--broker hub --broker shed:8884 --data log.csv --columns t --accounts fixed")
    manifest = json.loads(Path("fleet/fleet.json").read_text())
    first = {key: manifest[key] for key in ("format", "name", "broker", "neighbours")}
    Path("fleet/fleet.json").write_text(json.dumps(first))
    shutil.rmtree("fleet/devices/3")
    before = [settings_of(node) for node in range(3)]
    provisioned(AVERAGE, "--force")
    assert [settings_of(node) for node in range(3)] == before and settings_of(3)["data"] == "log.csv"
    assert {one["broker"] for one in before} == {"mqtts://hub:8883", "mqtts://shed:8884"}
    assert Path("fleet/brokers/2/acl").exists()


NODES = st.sampled_from("abcdefgh")


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.builds(Edit, st.sampled_from(["add", "remove"]), NODES, st.lists(NODES, max_size=3))))
def test_no_edits_disconnect_a_network(edits):
    star = {"a": set("bcde")} | {node: {"a"} for node in "bcde"}
    links = edited(star, edits)
    assert all(one in links[two] and one != two for one in links for two in links[one])
    assert not links or len(network_of(links).parts) == 1
