"""What every transport does. Mosquitto is the reference for the broker in memory."""

import threading
from contextlib import ExitStack, closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from node_agent.transport.access import Access
from node_agent.transport.base import Publication
from node_agent.transport.memory import MemoryBroker, matches
from node_agent.transport.mqtt import MqttTransport
from node_agent.transport.topics import Rights
from tests.orchestrator.runners.rig import until


def settle(transport):
    """All that has come, once the transport is ready and its own last word has come back."""
    arrived = []
    while not transport.ready:
        arrived += transport.poll(1)
    transport.publish(f"echo/{id(transport)}", b"")
    until(lambda: arrived.extend(transport.poll(1)) or any(one.topic[:5] == "echo/" for one in arrived), 20)
    return [one for one in arrived if one.topic[:5] != "echo/"]


def subscribe(transport, *filters):
    transport.subscribe([f"echo/{id(transport)}", *filters])
    return settle(transport)


@pytest.fixture(params=["memory", "mosquitto"])
def connect(request):
    memory = MemoryBroker()
    port = request.getfixturevalue("mosquitto")() if request.param == "mosquitto" else None

    def connect(will=None):
        transport = MqttTransport(Access(f"127.0.0.1:{port}"), will) if port else memory.connect(will)
        subscribe(stack.enter_context(closing(transport)))
        return transport

    with ExitStack() as stack:
        yield connect


def test_filters_and_retained_messages(connect):
    sender, early, late = connect(), connect(), connect()
    subscribe(early, "a/+", "old")
    subscribe(early, "a/+")
    for message in [
        ("a/kept", b"1", True),
        ("a/b/c", b"2"),
        ("old", b"3"),
        ("a/gone", b"4", True),
        ("a/gone", b"", True),
    ]:
        sender.publish(*message)
    settle(sender)
    assert settle(early) == [("a/kept", b"1", False), ("a/gone", b"4", False), ("a/gone", b"", False)]
    assert subscribe(late, "a/#") == [("a/kept", b"1", True)]


def test_only_a_session_that_dies_has_its_will_published_and_closing_loses_nothing(connect):
    def will(session):
        return Publication("will", session.encode(), retain=True)

    listener, leaves, dies = connect(), connect(will), connect(will)
    subscribe(listener, "will", "last")
    for number in range(300):
        leaves.publish("last", b"%d" % number + bytes(1000))
    leaves.close()
    session = dies.session.encode()
    dies.cut() if hasattr(dies, "cut") else dies._connection.abort()
    arrived = []
    until(lambda: arrived.extend(listener.poll(1)) or arrived[-1:] == [("will", session, False)], 20)
    assert [one.topic for one in arrived] == ["last"] * 300 + ["will"]
    assert subscribe(connect(), "will") == [("will", session, True)]


def test_another_thread_can_end_a_wait(connect):
    transport = connect()
    waiter = threading.Thread(target=transport.poll, args=[float("inf")], daemon=True)
    waiter.start()
    transport.wake()
    waiter.join(20)
    assert not waiter.is_alive()


def test_in_memory_an_outage_begins_a_new_session_and_rights_are_kept_silently():
    broker = MemoryBroker()
    one, limited = broker.connect(), broker.connect(rights=Rights(write=["own"], read=["open"]))
    for transport in (one, limited):
        transport.subscribe(["#"])
        transport.poll(0)
    first = one.session
    broker.stop()
    one.publish("open", b"lost")
    assert one.poll(0) == [] and not one.ready
    broker.start()
    assert one.poll(0) == limited.poll(0) == [] and one.session not in ("", first)
    for transport in (one, limited):
        transport.publish("open", b"")
        transport.publish("own", b"")
    assert [message.topic for message in one.poll(0)] == ["open", "own", "own"]
    assert [message.topic for message in limited.poll(0)] == ["open"]


def levels(*words):
    return st.lists(st.sampled_from(words), min_size=1, max_size=4).map("/".join)


@settings(derandomize=True, database=None, deadline=None)
@given(levels("a", "b", "+", ""), st.sampled_from(["", "/#"]), levels("a", "b", ""))
def test_filters_match_as_pahos_do(start, end, topic):
    assert matches(start + end, topic) == topic_matches_sub(start + end, topic)
