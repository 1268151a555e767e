"""The transport over MQTT: it keeps a session with the most preferred broker that will have it.

All clients list the brokers in one order. Each uses the first that accepts it, and while on a standby keeps
trying those before it. So they meet on the standby when the main broker dies, and on the main one when it
is back, without a word between them.

Messages are read and written in the owner's thread, which is three times cheaper than paho's own loop.
One thread connects, so that `poll` never waits for that, and one pings while the owner is computing.
"""

import hmac
import secrets
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from node_agent.errors import InputError, RunError
from node_agent.transport.access import Access, Endpoint
from node_agent.transport.base import Publication, SubscriptionRefused, Will
from node_agent.transport.connection import (
    CONNECT_S,
    Absent,
    Connection,
    KeepaliveRefused,
    Refused,
    Unreachable,
)

__all__ = ["CONNECT_S", "MqttTransport"]

KEEPALIVE_S = 20
SHORTEST_KEEPALIVE_S = 10  # the lowest limit that Mosquitto can set
FIRST_RETRY_S, LAST_RETRY_S = 0.05, 1.0
FAIL_BACK_S = 5.0
PING_CHECK_S = 1.0
FLUSH_S = 2.0
LONGEST_POLL_S = 3600.0


class PacketLimit:
    """MQTT 3.1.1 cannot announce a limit on size: the broker hangs up. This tells that from an outage."""

    SMALLEST, STRIKES, PROOF_S, MEMORY_S = 4096, 3, 2.0, 60.0

    def __init__(self) -> None:
        self._accepted = self.SMALLEST
        self._on_trial, self._sent_at = 0, 0.0
        self._fatal: list[int] = []  # the sizes after which sessions ended, one after another

    def check(self, size: int, broker: str) -> None:
        if size <= max(self._accepted, self._on_trial):
            return
        if len(self._fatal) >= self.STRIKES and size >= min(self._fatal):
            if time.monotonic() < self._sent_at + self.MEMORY_S:
                raise RunError(
                    f"broker {broker} hangs up on messages of {size:,} bytes; raise its limit on a "
                    "packet's size (max_packet_size) to 2,000,000, or else its memory_limit"
                )
            self._fatal = []
        self._on_trial, self._sent_at = size, time.monotonic()

    def session_lasts(self) -> None:
        if self._on_trial and time.monotonic() > self._sent_at + self.PROOF_S:
            self._accepted, self._on_trial = self._on_trial, 0
            self._fatal = [size for size in self._fatal if size > self._accepted]

    def session_ended(self) -> None:
        if self._on_trial:
            self._fatal.append(self._on_trial)
        self._on_trial = 0

    def broker_was_down(self) -> None:
        self._fatal = []


def _client_id(access: Access, will: Will | None) -> str:
    """A new session ends any old one with the same id, whose will then comes first and not a minute later.

    That matters for a retained will, so its id outlasts a reboot. It is secret, since taking it evicts.
    """
    if will and access.password and (last_word := will("")).retain:
        return "agent" + hmac.digest(access.password.encode(), last_word.topic.encode(), "sha256")[:9].hex()
    return f"agent{secrets.token_hex(9)}"


class MqttTransport:
    """A `Transport`. A broker that falls silent is left within twice `keepalive_s`."""

    def __init__(self, access: Access, will: Will | None = None, keepalive_s: int = KEEPALIVE_S) -> None:
        self._access, self._will, self._keepalive_s = access, will, keepalive_s
        self._endpoints = access.endpoints
        self._client_id = _client_id(access, will)
        self._tls = access.tls_context() if any(endpoint.tls for endpoint in self._endpoints) else None
        self.session, self.broker, self.problem = "", access.url, "it does not answer"
        self.absent = False  # nothing listens at any of the addresses
        self.counts: Counter[str] = Counter()
        self._filters: set[str] = set()
        self._connection: Connection | None = None
        self._offered: Connection | None = None  # for the next `poll` to adopt
        self._refusal, self._limit = "", PacketLimit()
        self._lock, self._closed, self._redial = threading.RLock(), threading.Event(), threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        for work in (self._keep_connected, self._keep_alive):
            threading.Thread(target=work, daemon=True).start()

    @property
    def ready(self) -> bool:
        return self._connection is not None and not self._connection.unconfirmed

    @property
    def congested(self) -> bool:
        return self._connection is not None and self._connection.congested

    def subscribe(self, topics: Iterable[str]) -> None:
        with self._lock:
            old, self._filters = self._filters, set(topics)
            if self._connection:
                self._connection.unsubscribe(old - self._filters)
                self._connection.subscribe(self._filters - old)

    def confirm(self) -> None:
        """Ask the broker for a sign of life. Until it comes, the transport is not `ready`."""
        with self._lock:
            if self._connection and self.ready:
                self._connection.confirm()

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        with self._lock:
            if self._connection:
                self._limit.check(len(payload), self.broker)
                self._connection.publish(topic, payload, retain)
                self.counts["published"] += 1
                self.counts["published_bytes"] += len(payload)

    def poll(self, timeout_s: float) -> list[Publication]:
        self._wait(timeout_s)
        with self._lock:
            arrived = self._read(self._connection) if self._connection else []
            if self._offered:
                self._adopt(self._offered)
            if self._refusal and not self._connection:
                raise InputError(f"broker {self.broker}: refused the connection: {self._refusal}")
        return arrived

    def wake(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._bell.send(b"!")

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._redial.set()
            for connection in filter(None, (self._connection, self._offered)):
                connection.close(FLUSH_S)
            self.session, self._connection, self._offered = "", None, None
            self._bell.close()
            self._alarm.close()

    # In the owner's thread

    def _wait(self, timeout_s: float) -> None:
        poller = select.poll()
        poller.register(self._alarm, select.POLLIN)
        with self._lock:
            if self._connection and not self._connection.watch(poller):
                return
        for descriptor, _ in poller.poll(1000 * min(max(timeout_s, 0), LONGEST_POLL_S)):
            if descriptor == self._alarm.fileno():
                self._alarm.recv(4096)

    def _read(self, connection: Connection) -> list[Publication]:
        connection.exchange()
        if connection.denied:
            denied, connection.denied = connection.denied[0], []
            raise SubscriptionRefused(
                f"broker {self.broker}: refused the subscription to {denied}; check its access rules"
            )
        if arrived := connection.collect():
            self.counts["received"] += len(arrived)
            self.counts["received_bytes"] += sum(len(one.payload) for one in arrived)
        if connection.socket is None:
            self.session, self.broker, self._connection = "", self._access.url, None
            self.problem = "the connection was lost"
            self._limit.session_ended()
            self._redial.set()
        elif not connection.congested:
            self._limit.session_lasts()
        return arrived

    def _adopt(self, connection: Connection) -> None:
        if self._connection:
            self._connection.abort()  # the will tells those who stay on the standby
        self._connection, self._offered = connection, None
        self.session, self.broker = connection.session, connection.endpoint.url
        connection.subscribe(self._filters)

    # In the background

    def _keep_alive(self) -> None:
        while not self._closed.wait(PING_CHECK_S):
            with self._lock:
                for connection in filter(None, (self._connection, self._offered)):
                    unconfirmed = len(connection.unconfirmed)
                    connection.exchange()
                    connection.ping_if_due()
                    if connection.inbox or not connection.socket or len(connection.unconfirmed) < unconfirmed:
                        self.wake()

    def _keep_connected(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._closed.is_set():
            with self._lock:
                self._redial.clear()
                held = self._offered or self._connection
            preferred = self._endpoints[: self._endpoints.index(held.endpoint) if held else None]
            connected = self._try(preferred, report=not held) or held
            if connected and not self._redial.wait(FAIL_BACK_S):  # sessions that do not last are paced too
                retry_s = FIRST_RETRY_S
            self._closed.wait(retry_s)
            retry_s = min(2 * retry_s, LAST_RETRY_S)

    def _try(self, endpoints: list[Endpoint], report: bool) -> bool:
        """Offer a connection to the first of these that accepts."""
        failures: list[Unreachable] = []
        for endpoint in endpoints:
            try:
                self._offer(self._open(endpoint))
                return True
            except Unreachable as failure:
                failures.append(failure)
                self._limit.broker_was_down()
        if report:
            self.problem = "; ".join(map(str, failures))
            self.absent = all(isinstance(failure, Absent) for failure in failures)
            self._refusal = self.problem if all(isinstance(failure, Refused) for failure in failures) else ""
            if self._refusal:
                self.wake()
        return False

    def _open(self, endpoint: Endpoint) -> Connection:
        connection = Connection(endpoint, self._client_id, self._access, self._tls, self._will)
        try:
            connection.open(self._keepalive_s)
        except KeepaliveRefused:
            connection = Connection(endpoint, self._client_id, self._access, self._tls, self._will)
            connection.open(SHORTEST_KEEPALIVE_S)
        return connection

    def _offer(self, connection: Connection) -> None:
        with self._lock:
            if self._offered:
                self._offered.close(0)
            if self._closed.is_set():
                connection.close(0)
            else:
                self._offered, self._refusal, self.absent = connection, "", False
                self.problem = "it does not answer"
                self.wake()
