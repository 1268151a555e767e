"""A broker in memory, by MQTT's rules, so that agents can meet in a test without sockets or processes."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterable

from node_agent.transport.base import Publication, Will
from node_agent.transport.topics import Rights

#: As Mosquitto does, it drops what a client has no room for.
MAX_QUEUED = 100_000


def matches(filter: str, topic: str) -> bool:
    """Whether a topic filter, in which + stands for one level and # for the rest, covers a topic."""
    for wanted, level in itertools.zip_longest(filter.split("/"), topic.split("/")):
        if wanted == "#":
            return True
        if level is None or wanted not in ("+", level):
            return False
    return True


def _any_matches(filters: Iterable[str], topic: str) -> bool:
    return any(matches(filter, topic) for filter in filters)


class MemoryBroker:
    def __init__(self) -> None:
        self.running = True
        self.retained: dict[str, bytes] = {}
        self.log: list[Publication] = []  # all that it accepted
        self.clients: list[MemoryTransport] = []
        self.changed = threading.Condition()
        self.session_ids = map(str, itertools.count(1))

    def connect(self, will: Will | None = None, rights: Rights | None = None) -> "MemoryTransport":
        """The session begins at the first `poll`. What `rights` forbid is dropped without a word."""
        client = MemoryTransport(self, will, rights or Rights(["#"], ["#"]))
        with self.changed:
            self.clients.append(client)
        return client

    def stop(self) -> None:
        """Die, publishing no will and forgetting what was retained."""
        with self.changed:
            self.running = False
            self.retained.clear()
            for client in self.clients:
                client.connected = False
            self.changed.notify_all()

    def start(self) -> None:
        with self.changed:
            self.running = True
            self.changed.notify_all()

    def route(self, publication: Publication) -> None:
        topic, payload, retain = publication
        self.log.append(publication)
        if retain and payload:
            self.retained[topic] = payload
        elif retain:
            self.retained.pop(topic, None)
        for client in self.clients:
            if _any_matches(client.filters, topic):
                client.deliver(Publication(topic, payload))
        self.changed.notify_all()


class MemoryTransport:
    """A `Transport` whose network a test can `cut` and `mend`."""

    broker, problem, congested = "memory", "the connection was lost", False

    def __init__(self, server: MemoryBroker, will: Will | None, rights: Rights) -> None:
        self._server, self._will, self._rights = server, will, rights
        self.session, self.connected = "", False  # as the client and as the broker see it
        self.counts: Counter[str] = Counter()
        self.filters: set[str] = set()
        self._inbox: deque[Publication] = deque()
        self._reachable, self._woken = True, False

    @property
    def ready(self) -> bool:
        return bool(self.session)

    def subscribe(self, topics: Iterable[str]) -> None:
        with self._server.changed:
            old, self.filters = self.filters, set(topics)
            self._deliver_retained(self.filters - old)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        if self.session:
            self.counts.update(published=1, published_bytes=len(payload))
            self._send(Publication(topic, payload, retain))

    def poll(self, timeout_s: float) -> list[Publication]:
        with self._server.changed:
            self._server.changed.wait_for(self._has_news, min(timeout_s, threading.TIMEOUT_MAX))
            if not self.connected:
                self.connected = self._can_connect()
                self.session = next(self._server.session_ids) if self.connected else ""
                self._deliver_retained(self.filters)
            arrived, self._inbox, self._woken = list(self._inbox), deque(), False
        self.counts.update(received=len(arrived), received_bytes=sum(len(one.payload) for one in arrived))
        return arrived

    def wake(self) -> None:
        with self._server.changed:
            self._woken = True
            self._server.changed.notify_all()

    def close(self) -> None:
        with self._server.changed:
            self.session, self.connected, self._reachable = "", False, False
            self._server.clients = [client for client in self._server.clients if client is not self]

    def cut(self) -> None:
        """Lose the network, or the power: the broker publishes the will."""
        with self._server.changed:
            if self._will:
                self._send(self._will(self.session))
            self.connected = self._reachable = False
            self._server.changed.notify_all()

    def mend(self) -> None:
        self._reachable = True
        self.wake()

    def deliver(self, publication: Publication) -> None:
        allowed = _any_matches(self._rights.read, publication.topic)
        if self.connected and allowed and len(self._inbox) < MAX_QUEUED:
            self._inbox.append(publication)

    def _send(self, publication: Publication) -> None:
        with self._server.changed:
            if self.connected and _any_matches(self._rights.write, publication.topic):
                self._server.route(publication)

    def _deliver_retained(self, filters: set[str]) -> None:
        for topic, payload in self._server.retained.items():
            if _any_matches(filters, topic):
                self.deliver(Publication(topic, payload, retain=True))

    def _can_connect(self) -> bool:
        return self._reachable and self._server.running

    def _has_news(self) -> bool:
        session_changes = not self.connected and (bool(self.session) or self._can_connect())
        return bool(self._inbox) or self._woken or session_changes
