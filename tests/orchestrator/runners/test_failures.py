import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

import orchestrator
from broker.local import LocalBroker
from orchestrator.conformance import assert_same_result
from tests.orchestrator.runners.rig import BROKERS, Rig, ring, until


def kill(rig):
    rig.process("1").kill()


def test_a_killed_agent_is_revived_and_nothing_changes():
    live = Rig(ring(), {20: kill}).run()[0]
    assert_same_result(orchestrator.run(ring())[0], live)
    assert "Agent 1 died" in live.notes[0] and "killed by signal 9" in live.notes[0]


@pytest.mark.parametrize("kind", BROKERS)
def test_a_killed_broker_comes_back_and_nothing_changes(kind, monkeypatch):
    monkeypatch.setenv("CONSENSOR_LOCAL_BROKER", kind)
    live = Rig(ring(), {20: lambda rig: rig.broker.kill()}, agents=2).run()[0]
    assert_same_result(orchestrator.run(ring())[0], live)
    assert "connection to the broker was lost" in live.notes[0]


def test_an_agent_that_stays_dead_is_a_crash_that_outlasts_a_planned_restart():
    faults = {"link_loss": 0.2, "events": [{"round": 250, "restart": ["1"]}]}
    rig = Rig(ring("tree-average", runtime={"revive": False}, faults=faults, rounds=2000), {5: kill})
    live = rig.run()[0]
    assert live.status == "converged" and live.metrics["reference_gap"] < 1e-12
    assert live.details.nodes["alive"] == [True, False, True]
    assert "node 1 crashed in round 17" in live.notes[0]
    rig.assert_replays()


@pytest.mark.slow
def test_a_frozen_agent_is_lost_and_rejoins_when_it_thaws():
    def thaw(rig):
        rig.process("1").send_signal(signal.SIGCONT)
        rig.pace_s = 0.01

    actions = {5: lambda rig: rig.process("1").send_signal(signal.SIGSTOP), 20: thaw}
    scenario = ring(runtime={"revive": False, "timeout_s": 3}, faults={"link_loss": 0.2, "delay": 1})
    rig = Rig(scenario, actions)
    live = rig.run()[0]
    assert "silent for 3 s" in live.notes[0] and "rejoined" in live.notes[1]
    assert [event["kind"] for event in live.details.events] == ["crash", "restart"]
    assert all(live.details.nodes["alive"])
    rig.assert_replays()


def test_an_agent_whose_checkpoint_is_damaged_stays_out():
    def spoil(rig):
        kill(rig)
        for file in rig.children.folder.glob("consensor-agent-1-*/*.checkpoint"):
            file.write_bytes(file.read_bytes()[:-1] + b"?")

    rig = Rig(ring(), {5: spoil})
    live = rig.run()[0]
    assert "without its checkpoint" in live.notes[1]
    assert live.details.nodes["alive"] == [True, False, True]
    rig.assert_replays()


def test_a_broker_that_stays_away_fails_the_run_and_keeps_its_results(broker):
    scenario = ring(runtime={"timeout_s": 2})
    live = Rig(scenario, {5: lambda rig: broker.kill()}, agents=1, broker=broker.url).run()[0]
    assert (live.status, live.rounds) == ("failed", 16)
    assert "The broker has been away for 2 s" in str(live.notes)


@pytest.mark.slow
def test_a_frozen_broker_is_blamed_and_not_the_agents(mosquitto, children):
    port = mosquitto()
    freeze = {5: lambda rig: children.processes[str(port)].send_signal(signal.SIGSTOP)}
    live = Rig(ring(runtime={"timeout_s": 3}), freeze, agents=1, broker=f"127.0.0.1:{port}").run()[0]
    assert (
        live.status == "failed" and live.notes[0] == "The broker has been away for 3 s: it does not answer."
    )


@pytest.mark.slow
def test_a_run_moves_to_the_standby_broker_and_nothing_changes(children):
    main, standby = LocalBroker(children), LocalBroker(children)
    live = Rig(ring(), {20: lambda rig: main.kill()}, agents=2, broker=f"{main.url},{standby.url}").run()[0]
    assert_same_result(orchestrator.run(ring())[0], live)
    assert "connection to the broker was lost" in live.notes[0]


def descendants(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_orchestrator_leaves_nothing_behind(ending, tmp_path):
    (tmp_path / "long.toml").write_text(tomli_w.dumps(ring(rounds=10**8)))
    (scratch := tmp_path / "scratch").mkdir()
    command = [
        Path(sys.executable).with_name("consensor"),
        "run",
        "long.toml",
        "--on=mqtt",
        "--agents=2",
        "--out=out",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        try:
            until(lambda: list(scratch.glob("*/*/lockstep-b.checkpoint")))
            started = descendants(process.pid)
            process.send_signal(ending)
            process.wait(90)
        finally:
            process.kill()
    assert len(started) == 5  # two shells that clear up, a broker and two agents
    until(lambda: not any(map(is_running, started)) and not list(scratch.iterdir()))
    if ending == signal.SIGINT:
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        assert summary["interrupted"] and summary["results"][0]["rounds"] >= 16


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["lockstep", "free"])
def test_frames_that_the_broker_withholds_end_the_run_with_their_sender_named(mosquitto, children, mode):
    (children.folder / "acl").write_text("topic readwrite #\ntopic deny consensor/+/node/2/frame\n")
    port = mosquitto(f"acl_file {children.folder}/acl")
    live = Rig(ring(runtime={"timeout_s": 5, "mode": mode}), broker=f"127.0.0.1:{port}").run()[0]
    assert live.status == "failed" and "hears nothing from node 2" in live.notes[0]


@pytest.mark.slow
def test_a_refused_subscription_fails_a_free_run(mosquitto, children):
    rules = [{"acltype": "subscribePattern", "topic": "consensor/+/node/2/frame", "allow": False}]
    accounts = {
        "defaultACLAccess": dict.fromkeys(("publishClientSend", "publishClientReceive", "subscribe"), True),
        "roles": [{"rolename": "all", "acls": rules}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "all"}]}],
        "anonymousGroup": "all",
    }
    (children.folder / "accounts").write_text(json.dumps(accounts))
    port = mosquitto(
        "plugin mosquitto_dynamic_security.so", f"plugin_opt_config_file {children.folder}/accounts"
    )
    live = Rig(ring(runtime={"mode": "free"}), broker=f"127.0.0.1:{port}").run()[0]
    assert live.status == "failed" and "refused the subscription to consensor/" in live.notes[0]
