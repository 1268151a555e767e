"""Connections to a fleet's first broker and to each standby, since devices may be on any of them."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from node_agent.errors import InputError
from node_agent.transport.mqtt import CONNECT_S, MqttTransport
from node_agent.transport.protocol import HEARTBEAT_S, Heartbeat, Order, Watch, pieces_of
from node_agent.transport.topics import Topics, level
from orchestrator.deploy.fleet_folder import Manifest, orchestrator_access

POLL_S = 0.05


class Heard(NamedTuple):
    status: Heartbeat
    at: float


class FleetConnection:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.heard: dict[str, Heard] = {}  # by node
        self._topics, self._ask_at = Topics(manifest.name), 0.0
        self._nodes: dict[str, str] = {}  # by the topic of their status
        urls = manifest.broker.split(",")
        self._transports = {url: MqttTransport(orchestrator_access(folder, url)) for url in urls}
        self._refusals: dict[str, str] = {}
        for transport in self._transports.values():
            transport.subscribe([self._topics.status("+")])

    @property
    def connected(self) -> list[str]:
        return [url for url, transport in self._transports.items() if transport.ready]

    @property
    def problem(self) -> str:
        return "; ".join(
            self._refusals.get(url) or f"broker {url}: {transport.problem}"
            for url, transport in self._transports.items()
            if not transport.ready
        )

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def connect(self) -> None:
        """Wait until each broker has answered, or is known not to."""
        deadline = time.monotonic() + CONNECT_S
        while time.monotonic() < deadline and not all(
            one.ready or one.absent or url in self._refusals for url, one in self._transports.items()
        ):
            self.listen([])

    def send(self, node: str, order: Order | None, retain: bool = False) -> None:
        """A broker can retain only an order of one piece. Any other, and None, clears what it has."""
        pieces, topic = pieces_of(order) if order else [], self._topics.order(level(node))
        for transport in self._transports.values():
            if retain and len(pieces) != 1:
                transport.publish(topic, b"", retain=True)
            for piece in pieces:
                transport.publish(topic, piece, retain and len(pieces) == 1)

    def listen(self, nodes: Iterable[str]) -> None:
        """Take in what comes in a moment, and keep asking these nodes how they are."""
        if self.connected and time.monotonic() >= self._ask_at and (asked := list(nodes)):
            self._ask_at = time.monotonic() + HEARTBEAT_S
            for node in asked:
                self._nodes[self._topics.status(level(node))] = node
                self.send(node, Watch())
        for url, transport in self._transports.items():
            try:
                arrived = transport.poll(POLL_S / len(self._transports))
            except InputError as refusal:
                self._refusals[url], arrived = str(refusal), []
                time.sleep(POLL_S)
            for topic, payload, _ in arrived:
                self._take(topic, payload)

    def _take(self, topic: str, payload: bytes) -> None:
        try:
            self.heard[self._nodes[topic]] = Heard(
                msgspec.json.decode(payload, type=Heartbeat), time.monotonic()
            )
        except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
            return
