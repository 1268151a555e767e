"""What a provisioned fleet's real brokers allow and refuse. Nodes 0 to 5 form a ring, on two brokers."""

import json
import queue
import re
import resource
import ssl
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import paho.mqtt.client as mqtt
import pytest

from broker.certificates import new_authority
from node_agent.transport.topics import level

RING = """
network = { kind = "ring", nodes = 6 }
problem = { kind = "average" }
"""
PREFIX = "consensor/scenario"
NODES = [str(node) for node in range(6)]


class Client:
    def __init__(self, port, ca, username, password, host="127.0.0.1"):
        self.events, self.heard = queue.Queue(), []
        self.paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.paho.on_connect = lambda client, _, flags, reason, properties: self.events.put(reason)
        self.paho.on_subscribe = lambda *_: self.events.put("subscribed")
        self.paho.on_message = lambda client, _, message: self.heard.append((message.topic, message.payload))
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        self.paho.tls_set_context(context)
        self.paho.username_pw_set(username, password)
        self.paho.connect(host, port)
        self.paho.loop_start()
        self.reason = self.events.get(timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def listen(self):
        self.paho.subscribe("#")
        assert self.events.get(timeout=30) == "subscribed"

    def say(self, topic, payload=b"hello"):
        self.paho.publish(f"{PREFIX}/{topic}", payload, qos=1).wait_for_publish(30)

    def topics(self, payload=b"hello"):
        return {topic.removeprefix(f"{PREFIX}/") for topic, body in self.heard if body == payload}


@pytest.fixture(scope="module")
def fleet(new_fleet, tmp_path_factory, until):
    with new_fleet(tmp_path_factory.mktemp("access"), RING, brokers=2) as fleet:
        fleet.start_broker(1)
        fleet.start_broker(2)
        until(lambda: "u'bridge-" in fleet.log("broker-1"), "the bridge")
        yield fleet


def port_of(fleet, node):
    return urlsplit(tomllib.loads((fleet.kit(node) / "agent.toml").read_text())["broker"]).port


def log_in(fleet, username, port=None):
    password = json.loads((fleet.folder / "authority.json").read_text())["passwords"][username]
    port = port or (port_of(fleet, username[6:]) if username.startswith("agent-") else fleet.ports[0])
    return Client(port, fleet.kit("0") / "ca.crt", username, password)


@contextmanager
def everyone(fleet):
    names = [*(f"agent-{node}" for node in NODES), "orchestrator", "viewer"]
    clients = {name: log_in(fleet, name) for name in names}
    for client in clients.values():
        client.listen()
    yield clients
    for client in clients.values():
        client.__exit__()


def test_each_account_writes_only_its_own_topics_and_reads_only_what_is_meant_for_it(fleet, until):
    """Everybody subscribes to everything, and publishes its own name to every topic."""
    topics = [f"node/{node}/{leaf}" for node in NODES for leaf in ("frame", "estimate", "echo", "other")]
    topics += [f"agent/{node}/{leaf}" for node in NODES for leaf in ("status", "report", "echo")]
    topics += [f"order/{node}" for node in NODES]
    expected = {
        "orchestrator": {(f"agent/{n}/{leaf}", f"agent-{n}") for n in NODES for leaf in ("status", "report")},
        "viewer": {(f"node/{node}/estimate", f"agent-{node}") for node in NODES},
    }
    for node in range(6):
        own = {(f"{kind}/{node}/echo", f"agent-{node}") for kind in ("node", "agent")}
        frames = {(f"node/{other % 6}/frame", f"agent-{other % 6}") for other in (node - 1, node + 1)}
        expected[f"agent-{node}"] = own | frames | {(f"order/{node}", "orchestrator")}

    def heard():
        return {
            name: {(topic.removeprefix(f"{PREFIX}/"), body.decode()) for topic, body in list(client.heard)}
            for name, client in clients.items()
        }

    with everyone(fleet) as clients:
        # Twice: whatever the first pass let through is ahead of the second in every queue.
        for repeats in (1, 2):
            for name, client in clients.items():
                for topic in topics:
                    client.say(topic, name.encode())
            least = {name: repeats * len(pairs) for name, pairs in expected.items()}
            until(lambda least=least: all(len(clients[name].heard) >= least[name] for name in least), "mail")
        assert heard() == expected
        assert {name: len(client.heard) for name, client in clients.items()} == least
    assert {port_of(fleet, node) for node in NODES} == set(fleet.ports)


def test_a_bridge_speaks_only_for_the_nodes_behind_it(fleet, until):
    near, far = ([node for node in NODES if port_of(fleet, node) == port] for port in fleet.ports)
    bridge = log_in(fleet, f"bridge-{level('127.0.0.1')}-{fleet.ports[1]}")
    with bridge, log_in(fleet, "viewer") as viewer:
        viewer.listen()
        for node in near + far:
            bridge.say(f"node/{node}/estimate")
        until(lambda: f"node/{far[-1]}/estimate" in viewer.topics(), "the last estimate")
        assert viewer.topics() == {f"node/{node}/estimate" for node in far}


@pytest.mark.parametrize(("username", "password"), [("agent-0", "wrong"), ("agent-0", ""), (None, None)])
def test_a_wrong_password_or_none_is_refused(fleet, username, password):
    with Client(port_of(fleet, "0"), fleet.kit("0") / "ca.crt", username, password) as client:
        assert client.reason == "Not authorized"


def test_one_nodes_password_does_not_open_anothers_account(fleet):
    password = tomllib.loads((fleet.kit("0") / "credentials.toml").read_text())["password"]
    with Client(port_of(fleet, "1"), fleet.kit("0") / "ca.crt", "agent-1", password) as client:
        assert client.reason == "Not authorized"


def refusal(fleet, tmp_path, *options):
    agent = fleet.start(
        tmp_path.name,
        [sys.executable, "-m", "node_agent", "--config", "agent.toml", *options],
        fleet.kit("0"),
        stdin=subprocess.DEVNULL,
    )
    assert agent.wait(60) == 2
    return fleet.log(tmp_path.name)


def test_an_agent_with_a_wrong_password_says_so_without_showing_it(fleet, tmp_path):
    (tmp_path / "wrong.toml").write_text('username = "agent-0"\npassword = "open-sesame"')
    said = refusal(fleet, tmp_path, "--credentials", tmp_path / "wrong.toml")
    assert "refused" in said and "open-sesame" not in said


def test_an_agent_that_claims_another_node_finds_that_it_has_no_right_to(fleet, tmp_path):
    assert "Traceback" not in refusal(fleet, tmp_path, "--node", "1")


def test_an_agent_refuses_a_broker_that_another_authority_vouches_for(fleet, tmp_path):
    (tmp_path / "other.crt").write_bytes(new_authority("another fleet").certificate)
    assert "certificate" in refusal(fleet, tmp_path, "--ca", tmp_path / "other.crt")


def test_an_agent_refuses_a_certificate_for_another_host_name(fleet, tmp_path):
    assert "certificate" in refusal(fleet, tmp_path, "--broker", f"mqtts://localhost:{port_of(fleet, '0')}")


def test_a_bridge_refuses_a_parent_that_it_cannot_verify(new_fleet, tmp_path, until):
    with new_fleet(tmp_path, RING, brokers=2) as fleet:
        (fleet.folder / "brokers/2/ca.crt").write_bytes(new_authority("another fleet").certificate)
        fleet.start_broker(1)
        fleet.start_broker(2)
        until(lambda: "certificate verify failed" in fleet.log("broker-2"), "the refusal")
        assert "u'bridge-" not in fleet.log("broker-1")


def test_provisioning_again_keeps_old_kits_working_except_the_renewed(new_fleet, tmp_path):
    with new_fleet(tmp_path, RING) as fleet:
        old = {node: tomllib.loads((fleet.kit(node) / "credentials.toml").read_text()) for node in "015"}
        (tmp_path / "old.crt").write_bytes((fleet.kit("0") / "ca.crt").read_bytes())
        fleet.provision("--force", "--renew", "1", "--set", "network.nodes=5")
        fleet.start_broker()
        for node, expected in {"0": "Success", "1": "Not authorized", "5": "Not authorized"}.items():
            with Client(fleet.ports[0], tmp_path / "old.crt", **old[node]) as client:
                assert client.reason == expected
        with log_in(fleet, "agent-1") as client:
            assert client.reason == "Success"


@pytest.mark.slow
def test_a_viewer_that_does_not_read_cannot_exhaust_the_memory_of_a_fleets_broker(new_fleet, tmp_path, until):
    """The broker runs under the limit that its service has."""
    with new_fleet(tmp_path, RING) as fleet:
        unit = (fleet.folder / "brokers/1/consensor-broker.service").read_text()
        limit, broker = int(re.search(r"LimitDATA=(\d+)M", unit)[1]) << 20, fleet.start_broker()
        resource.prlimit(broker.pid, resource.RLIMIT_DATA, (limit, limit))
        passwords = json.loads((fleet.folder / "authority.json").read_text())["passwords"]
        login = tomllib.loads((fleet.kit("0") / "credentials.toml").read_text())
        where = fleet.ports[0], fleet.kit("0") / "ca.crt"
        with Client(*where, "viewer", passwords["viewer"]) as viewer, Client(*where, **login) as device:
            viewer.listen()
            viewer.paho.loop_stop()
            for _ in range(700):
                with suppress(RuntimeError):  # the broker hangs up when it finds no room
                    device.paho.publish(f"{PREFIX}/node/0/alert", bytes(10**6)).wait_for_publish(1)
            viewer.paho.socket().close()
        status = Path(f"/proc/{broker.pid}/status").read_text()
        assert 200_000 < int(status.partition("VmHWM:")[2].split()[0]) < 450_000  # kB
        with Client(*where, "viewer", passwords["viewer"]) as viewer, Client(*where, **login) as device:
            viewer.listen()
            device.say("node/0/alert")
            until(lambda: viewer.topics() == {"node/0/alert"}, "the broker to serve again")
