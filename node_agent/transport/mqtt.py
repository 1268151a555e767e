"""One connection to a broker, driven by its owner's loop. The only module that imports paho.

Everything is QoS 0: QoS 1 costs twice as much and is not end to end, so the protocol retries by itself.
After a loss the link reconnects and subscribes again, and `session` changes.
"""

import secrets
import select
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from node_agent.errors import InputError
from node_agent.transport.access import Access

KEEPALIVE_S = 60
CONNECT_S = 5.0
FIRST_RETRY_S, LAST_RETRY_S = 0.05, 1.0
MOST_AT_ONCE = 1000  # messages from one `poll`, and topics in one subscription
_SERVER_UNAVAILABLE = 0x88

Mail = list[tuple[str, bytes]]


class Link:
    """`will` gives the topic and payload that the broker is to publish if this session dies."""

    def __init__(self, access: Access, will: Callable[[str], tuple[str, bytes]] | None = None) -> None:
        self.access, self._will = access, will
        self.session = ""  # empty while there is none
        self.problem = "no answer"  # why there is none
        self.absent = False  # nothing listens at that address, or there is no such host
        self.counts: Counter[str] = Counter()
        self._topics: set[str] = set()
        self._unconfirmed: set[int | None] = set()
        self._mail: Mail = []
        self._next_session = self._refusal = ""
        self._retry_at, self._retry_s, self._upkeep_at = 0.0, FIRST_RETRY_S, 0.0
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"agent{secrets.token_hex(9)}")
        client.connect_timeout = CONNECT_S
        client.on_socket_open = lambda _, __, opened: _send_at_once(opened)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_subscribe = lambda _, __, number, *rest: self._unconfirmed.discard(number)
        if access.username:
            client.username_pw_set(access.username, access.password)
        if access.address.tls:
            client.tls_set_context(_verifying_context(access))

    @property
    def ready(self) -> bool:
        """Connected, and the broker has confirmed every subscription."""
        return bool(self.session) and not self._unconfirmed

    def listen_to(self, topics: Iterable[str]) -> None:
        """Subscribe to these, and to no others."""
        old, self._topics = self._topics, set(topics)
        if self.session:
            if unwanted := old - self._topics:
                self._client.unsubscribe(sorted(unwanted))
            self._subscribe(self._topics - old)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Without a session the message is lost."""
        if self.session:
            self._client.publish(topic, payload, retain=retain)
            self.counts["published"] += 1
            self.counts["published_bytes"] += len(payload)

    @property
    def congested(self) -> bool:
        """Earlier messages have yet to leave. What can be skipped should be, to keep the queue bounded."""
        return self._client.want_write()

    def poll(self, timeout_s: float) -> Mail:
        """What has arrived, waiting up to `timeout_s` for something. Raises `InputError` if refused."""
        if self._client.socket() is None:
            self.session = ""
            self._connect(timeout_s)
        else:
            self._exchange(timeout_s)
        if self._client.socket() is None:
            self.session = ""
        if self._refusal:
            raise InputError(f"broker {self.access.url}: refused the connection: {self._refusal}")
        mail, self._mail = self._mail, []
        return mail

    def close(self) -> None:
        self._client.disconnect()
        if (opened := self._client.socket()) is not None:
            opened.close()

    def _connect(self, timeout_s: float) -> None:
        if (wait_s := self._retry_at - time.monotonic()) > 0:
            time.sleep(min(wait_s, timeout_s))
            return
        self._next_session = secrets.token_hex(4)
        if self._will:
            self._client.will_set(*self._will(self._next_session))
        try:
            self._client.connect(*self.access.address[:2], KEEPALIVE_S)
            self.problem, self.absent = "it did not answer as an MQTT broker; does it need mqtts://?", False
        except ssl.SSLCertVerificationError as error:
            self._refusal = f"its certificate is not trusted: {error.verify_message}"
        except OSError as error:
            self.problem = error.strerror or str(error)
            self.absent = isinstance(error, ConnectionRefusedError | socket.gaierror)
        self._retry_at = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)

    def _exchange(self, timeout_s: float) -> None:
        client = self._client
        opened: Any = client.socket()
        buffered = isinstance(opened, ssl.SSLSocket) and opened.pending()
        waiting = select.poll()
        waiting.register(opened, select.POLLIN | (select.POLLOUT if client.want_write() else 0))
        if buffered or waiting.poll(1000 * timeout_s):
            for _ in range(MOST_AT_ONCE):  # paho reads one packet a call
                before = len(self._mail)
                client.loop_read()
                if len(self._mail) == before:
                    break
            if client.want_write():
                client.loop_write()
        if (now := time.monotonic()) > self._upkeep_at:
            self._upkeep_at = now + 1
            client.loop_misc()

    def _subscribe(self, topics: set[str]) -> None:
        filters = [(topic, 0) for topic in sorted(topics)]
        for start in range(0, len(filters), MOST_AT_ONCE):
            self._unconfirmed.add(self._client.subscribe(filters[start : start + MOST_AT_ONCE])[1])

    def _on_connect(self, client: Client, _: object, flags: object, reason: Any, properties: object) -> None:
        if not reason.is_failure:
            self.session, self._retry_s, self._unconfirmed = self._next_session, FIRST_RETRY_S, set()
            self.problem = "the connection was lost"
            self._subscribe(self._topics)
        elif reason.value == _SERVER_UNAVAILABLE:
            self.problem = str(reason)
        else:
            self._refusal = f"{str(reason).lower()}; check the user name and password"

    def _on_message(self, client: Client, _: object, message: MQTTMessage) -> None:
        self.counts["received"] += 1
        self.counts["received_bytes"] += len(message.payload)
        with suppress(UnicodeDecodeError):
            self._mail.append((message.topic, bytes(message.payload)))


def _send_at_once(opened: Any) -> None:
    """Nagle's algorithm would hold each frame back for 40 ms."""
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _verifying_context(access: Access) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=access.ca)
    except OSError as error:
        raise InputError(f"{access.ca}: not a readable CA certificate: {error.strerror}") from error
