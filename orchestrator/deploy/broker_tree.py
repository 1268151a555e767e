"""A fleet's brokers: where each listens, which one it is bridged to, and which nodes it serves.

A broker's parent comes before it in the list, so bridges always form a tree and never loop.
"""

import ipaddress
import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from node_agent.errors import InputError
from orchestrator.common.section import Section, convert
from orchestrator.deploy.membership import Links
from orchestrator.deploy.placement import place
from orchestrator.network.graph import Network
from orchestrator.network.names import Names, listing
from orchestrator.scenario.loading import read_toml
from orchestrator.scenario.schema import NodeId

PORT = 8883


class BrokerSpec(Section, frozen=True):
    address: str
    parent: str | None = None  # by default, the first broker
    nodes: list[NodeId] = []  # the first broker also serves every node that is not listed


class LayoutSpec(Section, frozen=True):
    brokers: list[BrokerSpec]


class Address(msgspec.Struct, frozen=True):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, where: str, problems: list[str]) -> "Address":
        try:
            parts = urlsplit(text if "://" in text else f"mqtts://{text}")
            address = cls(parts.hostname or "", PORT if parts.port is None else parts.port)
            if (
                parts.scheme == "mqtts"
                and not (parts.path.strip("/") or parts.username)
                and address.is_usable
            ):
                return address
        except ValueError:
            pass
        problems.append(f"{where}: expected the HOST or HOST:PORT at which devices reach a broker over TLS")
        return cls(text, 0)

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_usable(self) -> bool:
        is_host = not self.ip.is_unspecified if self.ip else re.fullmatch(r"[a-z0-9][a-z0-9._-]*", self.host)
        return bool(is_host and self.port)

    @property
    def is_loopback(self) -> bool:
        return self.ip.is_loopback if self.ip else self.host == "localhost"

    @property
    def url(self) -> str:
        return (
            f"mqtts://[{self.host}]:{self.port}" if ":" in self.host else f"mqtts://{self.host}:{self.port}"
        )


class Broker(msgspec.Struct):
    address: Address
    parent: int | None
    nodes: list[str]


def from_addresses(texts: list[str], network: Network) -> list[Broker]:
    """The others are bridged to the first, and each serves one region of the network."""
    problems: list[str] = []
    addresses = [Address.parse(text, f"--broker {index}", problems) for index, text in enumerate(texts, 1)]
    if len(texts) > network.size:
        problems.append(f"--broker: {len(texts)} brokers are too many for {network.size} nodes")
    _refuse_any(problems, addresses, "--broker")
    regions = place(network, len(addresses)).values()
    return [
        Broker(address, 0 if index else None, [network.ids[node] for node in region])
        for index, (address, region) in enumerate(zip(addresses, regions, strict=True))
    ]


def from_layout(path: Path, network: Network) -> list[Broker]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    problems: list[str] = []
    layout = convert(read_toml(path), LayoutSpec, "", problems)
    brokers: list[Broker] = []
    for spec in layout.brokers if layout else []:
        brokers.append(_broker(spec, brokers, network.ids, problems))
    served = Counter(node for broker in brokers for node in broker.nodes)
    if twice := [node for node, count in served.items() if count > 1]:
        problems.append(f"brokers: a node has one broker, but these are listed again: {listing(twice)}")
    if layout and not brokers:
        problems.append("brokers: there must be at least one")
    _refuse_any([f"{path}: {problem}" for problem in problems], [one.address for one in brokers], str(path))
    brokers[0].nodes.extend(node for node in network.ids if node not in served)
    return brokers


def serving(brokers: list[Broker], links: Links) -> list[Broker]:
    """The same brokers for these nodes. None moves, and a new one joins a neighbour."""
    homes = {node: index for index, broker in enumerate(brokers) for node in broker.nodes if node in links}
    for node in links:
        if node not in homes:
            homes[node] = min((homes[other] for other in links[node] if other in homes), default=0)
    return [
        Broker(broker.address, broker.parent, sorted(node for node in homes if homes[node] == index))
        for index, broker in enumerate(brokers)
    ]


def standbys(texts: list[str], brokers: list[Broker]) -> list[Address]:
    problems: list[str] = []
    addresses = [Address.parse(text, f"--standby {index}", problems) for index, text in enumerate(texts, 1)]
    _refuse_any(problems, [*(broker.address for broker in brokers), *addresses], "--standby")
    return addresses


def nodes_below(brokers: list[Broker]) -> list[set[str]]:
    """For each broker, the nodes that it or its descendants serve."""
    below = [set(broker.nodes) for broker in brokers]
    for index in range(len(brokers) - 1, 0, -1):
        below[brokers[index].parent or 0] |= below[index]
    return below


def _broker(spec: BrokerSpec, earlier: list[Broker], ids: list[str], problems: list[str]) -> Broker:
    where, parent = f"brokers[{len(earlier) + 1}]", 0 if earlier else None
    address = Address.parse(spec.address, f"{where}.address", problems)
    if spec.parent is not None:
        wanted = Address.parse(spec.parent, f"{where}.parent", [])
        parent = next((index for index, broker in enumerate(earlier) if broker.address == wanted), None)
        if parent is None:
            problems.append(f"{where}.parent: {spec.parent!r} is not the address of an earlier broker")
    numbers = Names(ids).numbers(spec.nodes, f"{where}.nodes", problems)
    return Broker(address, parent, [ids[number] for number in numbers])


def _refuse_any(problems: list[str], addresses: list[Address], where: str) -> None:
    repeated = [address for address, count in Counter(addresses).items() if count > 1 and address.port]
    problems += [f"{where}: {address.url} appears twice" for address in repeated]
    if problems:
        raise InputError(*problems)
