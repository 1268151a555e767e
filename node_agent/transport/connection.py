"""One MQTT 3.1.1 session with one broker, from CONNECT until it is lost. The only module that imports paho.

Everything is QoS 0: QoS 1 costs twice as much and is not end to end, so the protocol retries by itself.
"""

import secrets
import select
import socket
import ssl
import time
from collections.abc import Collection
from contextlib import suppress
from typing import cast

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from node_agent.transport.access import Access, Endpoint
from node_agent.transport.base import Publication, Will

CONNECT_S = 5.0
FILTERS_AT_ONCE = 8  # the most that AWS IoT takes in one SUBSCRIBE
READS_AT_ONCE = 1000
#: Past this much that its owner has not collected, the connection stops reading.
MAX_HELD_BYTES = 64 << 20
_IDENTIFIER_REJECTED, _SERVER_UNAVAILABLE = 0x85, 0x88
_UNSUPPORTED_VERSION = 0x84


class Unreachable(Exception):
    """No session came about. Its text says why."""


class Absent(Unreachable):
    """Nothing listens at that address, or there is no such host."""


class Refused(Unreachable):
    """Trying again with the same settings will not help."""


class KeepaliveRefused(Refused):
    """MQTT 3.1.1 has no code for this, so Mosquitto rejects the client's identifier instead."""


class Connection:
    """It never blocks once `open` has returned. One thread at a time may use it."""

    def __init__(
        self,
        endpoint: Endpoint,
        client_id: str,
        access: Access,
        tls: ssl.SSLContext | None,
        will: Will | None,
    ) -> None:
        self.endpoint, self.session = endpoint, secrets.token_hex(4)
        self.inbox: list[Publication] = []
        self.unconfirmed: dict[int | None, list[str]] = {}  # filters, by the request's packet id
        self.denied: list[str] = []
        self._held_bytes = 0
        self._connack: ReasonCode | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        client.connect_timeout = CONNECT_S
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_subscribe = client.on_unsubscribe = self._on_confirmation
        if access.username:
            client.username_pw_set(access.username, access.password)
        if endpoint.tls:
            client.tls_set_context(tls)
        if will:
            topic, payload, retain = will(self.session)
            client.will_set(topic, payload, retain=retain)

    @property
    def socket(self) -> socket.socket | None:
        """None once the session is over."""
        return cast(socket.socket | None, self._client.socket())

    @property
    def congested(self) -> bool:
        return self._client.want_write()

    def open(self, keepalive_s: int) -> None:
        """Raises `Unreachable`."""
        try:
            self._client.connect(self.endpoint.host, self.endpoint.port, keepalive_s)
            if self.socket:  # Nagle's algorithm would hold each frame back for 40 ms
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            deadline = time.monotonic() + CONNECT_S
            while self._connack is None and self.socket and self._wait(deadline):
                self.exchange()
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"its certificate is not trusted: {error.verify_message}") from error
        except ssl.SSLError as error:
            raise Unreachable(f"TLS failed ({error.reason}); {_TLS_ADVICE}") from error
        except (ConnectionRefusedError, socket.gaierror) as error:
            raise Absent(error.strerror) from error
        except OSError as error:
            raise Unreachable(error.strerror or "it does not answer") from error
        if self._connack is None or self._connack.is_failure:
            failure = self._failure()
            self.abort()
            raise failure

    def subscribe(self, filters: Collection[str]) -> None:
        ordered = sorted(filters)
        for start in range(0, len(ordered), FILTERS_AT_ONCE):
            batch = ordered[start : start + FILTERS_AT_ONCE]
            self.unconfirmed[self._client.subscribe([(filter, 0) for filter in batch])[1]] = batch

    def unsubscribe(self, filters: Collection[str]) -> None:
        ordered = sorted(filters)
        for start in range(0, len(ordered), FILTERS_AT_ONCE):
            self.unconfirmed[self._client.unsubscribe(ordered[start : start + FILTERS_AT_ONCE])[1]] = []

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        self._client.publish(topic, payload, retain=retain)

    def exchange(self) -> None:
        """Read what has come, and write what is queued."""
        for _ in range(READS_AT_ONCE):  # paho reads one packet a call
            before = len(self.inbox)
            if self._held_bytes < MAX_HELD_BYTES:
                self._client.loop_read()
            if len(self.inbox) == before:
                break
        if self.congested:
            self._client.loop_write()

    def ping_if_due(self) -> None:
        """It also ends a session whose last ping has gone unanswered for the keepalive time."""
        self._client.loop_misc()

    def collect(self) -> list[Publication]:
        arrived, self.inbox, self._held_bytes = self.inbox, [], 0
        return arrived

    def watch(self, poller: "select.poll") -> bool:
        """Have `poller` wait on this connection. False if there is no need to wait."""
        opened = self.socket
        if opened is None or self.inbox or (isinstance(opened, ssl.SSLSocket) and opened.pending()):
            return False
        poller.register(opened, select.POLLIN | select.POLLOUT if self.congested else select.POLLIN)
        return True

    def close(self, timeout_s: float) -> None:
        """Closing with unread input resets the connection, and the broker may then drop what came last.

        So it first waits for the answer to a last request.
        """
        self.confirm()
        deadline = time.monotonic() + timeout_s
        while self.socket and self.unconfirmed and self._wait(deadline):
            self.exchange()
            self.collect()
        self._client.disconnect()
        self.abort()

    def confirm(self) -> None:
        """Ask for an answer, by a request that changes nothing."""
        self.unsubscribe(["consensor/none"])

    def abort(self) -> None:
        """Hang up with no DISCONNECT, so that the broker publishes the will."""
        if self.socket:
            self.socket.close()
        client = self._client  # with no cycle, its buffers are freed at once
        client.on_connect = client.on_message = client.on_subscribe = client.on_unsubscribe = None

    def _wait(self, deadline: float) -> bool:
        poller, left_s = select.poll(), deadline - time.monotonic()
        return left_s > 0 and (not self.watch(poller) or bool(poller.poll(1000 * left_s)))

    def _failure(self) -> Unreachable:
        if self._connack is None:
            if self.socket:
                return Unreachable("it does not answer")
            advice = _TLS_ADVICE if self.endpoint.tls else "does it need mqtts://?"
            return Unreachable(f"it hung up without answering as an MQTT broker; {advice}")
        reason = str(self._connack).lower()
        if self._connack.value == _SERVER_UNAVAILABLE:
            return Unreachable(reason)
        if self._connack.value == _IDENTIFIER_REJECTED:
            return KeepaliveRefused(f"{reason}; check its max_keepalive and its rules for client ids")
        if self._connack.value == _UNSUPPORTED_VERSION:
            return Refused(f"{reason}; it must accept MQTT 3.1.1")
        return Refused(f"{reason}; check the user name and password")

    def _on_connect(self, client: Client, data: object, flags: object, reason: ReasonCode, _: object) -> None:
        self._connack = reason

    def _on_confirmation(
        self, client: Client, data: object, packet: int, reasons: list[ReasonCode], _: object
    ) -> None:
        filters = self.unconfirmed.pop(packet, [])
        self.denied += [filter for filter, reason in zip(filters, reasons, strict=False) if reason.is_failure]

    def _on_message(self, client: Client, data: object, message: MQTTMessage) -> None:
        self._held_bytes += len(message.payload) + 256
        with suppress(UnicodeDecodeError):
            self.inbox.append(Publication(message.topic, bytes(message.payload), bool(message.retain)))


_TLS_ADVICE = "does it require a client certificate (CONSENSOR_CERTIFICATE), or another one?"
