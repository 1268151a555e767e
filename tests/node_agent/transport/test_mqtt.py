"""The MQTT transport against standby brokers, and against brokers that are not set up as ours are."""

import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from broker.local import LocalBroker
from node_agent.errors import InputError, RunError
from node_agent.transport import mqtt
from node_agent.transport.access import Access
from node_agent.transport.base import Publication
from tests.orchestrator.runners.rig import until


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(mqtt, "FAIL_BACK_S", 0.1)
    monkeypatch.setattr(mqtt, "PING_CHECK_S", 0.1)

    def connect(url, *topics, will=None, keepalive_s=20, **access):
        transport = mqtt.MqttTransport(Access(url, **access), will, keepalive_s)
        stack.enter_context(closing(transport)).subscribe(topics)
        return transport

    with ExitStack() as stack:
        yield connect


def poll_until(condition, *transports):
    def check():
        for transport in transports:
            transport.poll(0.01)
        return condition()

    until(check, 40)


def meet(url, one, other):
    poll_until(lambda: all(each.ready and each.broker == url for each in (one, other)), one, other)
    one.publish("greeting", url.encode())
    until(lambda: ("greeting", url.encode(), False) in other.poll(0.1), 20)


def test_clients_meet_on_the_standby_and_come_back_together_leaving_their_wills(children, connect):
    main, standby = LocalBroker(children), LocalBroker(children)
    urls = f"{main.url}, {standby.url}"
    one, other = connect(urls, will=lambda _: Publication("will", b"offline")), connect(urls, "greeting")
    meet(main.url, one, other)
    main.kill()
    meet(standby.url, one, other)
    stays = connect(standby.url, "will")
    poll_until(lambda: stays.ready, stays)
    main.start()
    meet(main.url, one, other)
    assert until(lambda: stays.poll(0.1), 20) == [("will", b"offline", False)]


@pytest.mark.slow
def test_a_frozen_broker_is_left_for_the_standby(mosquitto, children, connect, monkeypatch):
    monkeypatch.setattr("node_agent.transport.connection.CONNECT_S", 1.0)
    main, standby = mosquitto(), mosquitto()
    transport = connect(f"127.0.0.1:{main},127.0.0.1:{standby}", keepalive_s=1)
    poll_until(lambda: transport.broker == f"127.0.0.1:{main}", transport)
    children.processes[str(main)].send_signal(signal.SIGSTOP)
    poll_until(lambda: transport.broker == f"127.0.0.1:{standby}", transport)


def test_the_will_of_a_session_that_only_the_client_knew_was_dead_comes_before_the_next_session(
    mosquitto, connect
):
    url = f"127.0.0.1:{mosquitto()}"
    listener, device = connect(url, "state"), connect(url, will=lambda _: Publication("state", b"offline"))
    poll_until(lambda: listener.ready and device.ready, listener, device)
    first = device.session
    with device._connection.socket.dup():  # keeps the broker's end open
        device._connection.abort()
        device.publish("state", b"lost")
        poll_until(lambda: device.session not in ("", first), device)
        device.publish("state", b"online")
        arrived = []
        until(lambda: arrived.extend(listener.poll(0.1)) or len(arrived) == 2, 10)
    assert [one.payload for one in arrived] == [b"offline", b"online"]


def test_a_device_that_reboots_is_not_shown_offline_by_its_old_session(mosquitto, connect):
    def will(session):
        return Publication("state", b"offline", retain=True)

    url, login = f"127.0.0.1:{mosquitto()}", {"username": "device", "password": "secret"}
    listener, before = connect(url, "state"), connect(url, will=will, **login)
    poll_until(lambda: listener.ready and before.ready, listener, before)
    after = connect(url, will=will, **login)  # `before` is never polled again, as if its power had gone
    poll_until(lambda: after.ready, after)
    after.publish("state", b"online", retain=True)
    arrived = []
    until(lambda: arrived.extend(listener.poll(0.1)) or len(arrived) == 2, 10)
    assert [one.payload for one in arrived] == [b"offline", b"online"]


@pytest.mark.slow
def test_a_step_far_longer_than_the_keepalive_keeps_its_session_and_its_messages(mosquitto, connect):
    transport = connect(f"127.0.0.1:{mosquitto()}", "own", keepalive_s=2)
    poll_until(lambda: transport.ready, transport)
    session = transport.session
    transport.publish("own", b"before")
    time.sleep(12)  # Mosquitto looks for silent clients every 5 s
    transport.publish("own", b"after")
    arrived = []
    until(lambda: arrived.extend(transport.poll(0.1)) or len(arrived) == 2, 20)
    assert transport.session == session


def test_a_limit_on_packets_is_named(mosquitto, connect):
    transport = connect(f"127.0.0.1:{mosquitto('max_packet_size 131072')}")
    with pytest.raises(RunError, match=r"hangs up on messages of 200,000 bytes.*max_packet_size"):
        poll_until(lambda: transport.publish("large", bytes(200_000)), transport)
    transport.subscribe(["small"])
    poll_until(lambda: transport.ready, transport)
    transport.publish("small", bytes(100_000))
    assert until(lambda: transport.poll(0.1), 20)[0].topic == "small"


@pytest.mark.slow
def test_outages_are_not_taken_for_a_limit_on_packets(broker, connect):
    transport = connect(broker.url)
    for _ in range(5):
        poll_until(lambda: transport.ready, transport)
        transport.publish("large", bytes(200_000))
        broker.kill()
        poll_until(lambda: transport.absent, transport)
        broker.start()
    poll_until(lambda: transport.ready, transport)
    assert transport.counts["published"] == 5


@pytest.fixture
def scripted():
    """Starts a broker that answers each packet of under 128 bytes as `answer(type, body)` says."""

    def serve(server, answer):
        with suppress(OSError):
            while True:
                with server.accept()[0] as client, client.makefile("rb") as stream:
                    while head := stream.read(2):
                        client.sendall(answer(head[0] >> 4, stream.read(head[1])))

    def start(answer):
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=serve, args=[server, answer], daemon=True).start()
        return f"127.0.0.1:{server.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


def connack(code):
    return bytes([0x20, 2, 0, code])


def unsuback(kind, body):
    return b"\xb0\x02" + body[:2] if kind == 10 else b""


def test_a_refused_subscription_is_named(scripted, connect):
    def answer(kind, body):
        return {1: connack(0), 8: b"\x90\x04" + body[:2] + b"\x00\x80"}.get(kind) or unsuback(kind, body)

    transport = connect(scripted(answer), "allowed", "forbidden")
    with pytest.raises(InputError, match="refused the subscription to forbidden"):
        poll_until(lambda: transport.ready, transport)


def test_a_limit_on_keepalive_is_met(scripted, connect):
    """From 2.0.12, Mosquitto answers a keepalive over its max_keepalive with `identifier rejected`."""

    def answer(kind, body):
        return connack(2 if int.from_bytes(body[8:10]) > 10 else 0) if kind == 1 else unsuback(kind, body)

    transport = connect(scripted(answer))
    poll_until(lambda: transport.ready, transport)


@pytest.mark.parametrize(
    "reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"SSH-2.0-x\r\n", b"\x20\x00", b"\x30\x01x"]
)
def test_something_that_is_no_broker_is_passed_over(reply, scripted, broker, connect, monkeypatch):
    monkeypatch.setattr("node_agent.transport.connection.CONNECT_S", 0.3)
    transport = connect(f"{scripted(lambda kind, body: reply)},{broker.url}")
    poll_until(lambda: transport.broker == broker.url, transport)


def test_a_refusal_is_final_only_if_every_broker_gives_it(scripted, broker, connect):
    refuses = scripted(lambda kind, body: connack(5))
    transport = connect(f"{refuses},{broker.url}")
    poll_until(lambda: transport.broker == broker.url, transport)
    transport = connect(refuses)
    with pytest.raises(InputError, match="not authorized; check the user name and password"):
        poll_until(lambda: transport.ready, transport)


@pytest.fixture
def recipe(children):
    """Certificates as mosquitto-tls(7) makes them: the CA states no key usage."""
    if not shutil.which("openssl"):
        pytest.skip("OpenSSL is not installed")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    script = f"""set -e; umask 022
        openssl req -new -x509 -extensions v3_ca {key} -keyout ca.key -out ca.crt -subj /CN=authority
        for name in localhost client; do
            openssl req -new {key} -keyout $name.key -out $name.csr -subj /CN=$name
            openssl x509 -req -in $name.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out $name.crt
        done; chmod a+r *.key"""
    subprocess.run(["sh", "-c", script], cwd=children.folder, check=True, capture_output=True)
    return children.folder


def test_a_required_client_certificate_is_asked_for_and_works(mosquitto, recipe, connect, monkeypatch):
    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    files = {"cafile": "ca.crt", "certfile": "localhost.crt", "keyfile": "localhost.key"}
    port = mosquitto("require_certificate true", *(f"{key} {recipe / name}" for key, name in files.items()))
    url, ca = f"mqtts://localhost:{port}", recipe / "ca.crt"
    without = connect(url, ca=ca)
    poll_until(lambda: "client certificate" in without.problem, without)
    transport = connect(url, ca=ca, certificate=recipe / "client.crt", key=recipe / "client.key")
    poll_until(lambda: transport.ready, transport)
    with pytest.raises(InputError, match="not a client certificate and its unencrypted key"):
        connect(url, ca=ca, certificate=recipe / "client.crt", key=recipe / "ca.key")
    stranger = connect(url, ca=recipe / "client.crt")
    with pytest.raises(InputError, match="its certificate is not trusted"):
        poll_until(lambda: stranger.ready, stranger)


def test_a_standby_without_tls_is_refused_where_a_ca_is_given(tmp_path):
    with pytest.raises(InputError, match="broker spare: a CA is given"):
        Access("mqtts://main,spare", ca=tmp_path / "ca.crt")
