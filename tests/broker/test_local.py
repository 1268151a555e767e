import fcntl
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import broker as package
from broker.local import LocalBroker
from node_agent.errors import RunError
from tests.orchestrator.runners.rig import bystander, until


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_a_mosquitto_that_may_not_read_our_settings_gives_way_to_amqtt(children, tmp_path, monkeypatch):
    program(tmp_path, "mosquitto", "echo 'Error: Unable to open config file.'; exit 3")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CONSENSOR_LOCAL_BROKER", raising=False)
    broker = LocalBroker(children)
    with bystander(broker.url, "any"):
        assert broker.kind == "amqtt"
    with pytest.raises(RunError, match="mosquitto did not start: exit status 3: Error: Unable to open"):
        LocalBroker(children, "mosquitto")


def test_composes_broker_ends_with_the_orchestrator_and_never_asks_to_create_its_lock(children, tmp_path):
    """fs.protected_regular refuses that, so here flock refuses a path."""
    (handover := tmp_path / "handover").mkdir()
    for name in ("mosquitto.conf", "passwords", "acl", "lock"):
        (handover / name).touch()
    program(tmp_path, "flock", 'case $1 in */*) exit 66;; esac; touch waiting; command -p flock "$@"')
    program(tmp_path, "mosquitto", "exec sleep 600")
    script = Path(package.__file__).with_name("start.sh").read_text()
    script = script.replace("/handover", str(handover)).replace("/usr/sbin/", "")
    with (handover / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        children.start("broker", ["sh", "-c", f"cd {tmp_path}\n{script}"], path)
        until((tmp_path / "waiting").exists, 20)
        with pytest.raises(subprocess.TimeoutExpired):
            children.processes["broker"].wait(1.2)
    assert children.processes["broker"].wait(20) == -signal.SIGTERM


@pytest.mark.slow
def test_a_subscriber_that_does_not_read_cannot_exhaust_the_brokers_memory(mosquitto, children):
    port = mosquitto()
    url, piece = f"127.0.0.1:{port}", bytes(1_000_000)
    with bystander(url, "flood"), bystander(url) as sender, suppress(RunError):
        for _ in range(900):
            sender.publish("flood", piece)
            while sender.congested or not sender.ready:
                sender.poll(0.01)
    with bystander(url, "it still serves"):
        status = Path(f"/proc/{children.processes[str(port)].pid}/status").read_text()
    assert 100_000 < int(status.partition("VmHWM:")[2].split()[0]) < 500_000  # kB
