"""Who is in a fleet and who hears whom, as nodes are added and removed."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np

from orchestrator.network.graph import Network

#: For each node's id, the ids of its neighbours.
Links = dict[str, set[str]]


class Edit(msgspec.Struct):
    kind: Literal["add", "remove"]
    node: str
    neighbours: list[str]  # that it gets, or that it had


def links_of(network: Network) -> Links:
    links: Links = {node: set() for node in network.ids}
    for sender, receiver in zip(network.senders.tolist(), network.receivers.tolist(), strict=True):
        links[network.ids[receiver]].add(network.ids[sender])
    return links


def network_of(links: Links) -> Network:
    numbers = {node: number for number, node in enumerate(links)}
    ends = [(numbers[one], numbers[two]) for one, two in pairs_in(links)]
    return Network.of(list(links), np.array(ends, np.int64).reshape(-1, 2))


def pairs_in(links: Links) -> list[tuple[str, str]]:
    return sorted((one, two) for one in links for two in links[one] if one < two)


def edited(links: Links, edits: Iterable[Edit]) -> Links:
    """The edits may have been made to another network. No edit disconnects this one."""
    links = {node: set(neighbours) for node, neighbours in links.items()}
    for edit in edits:
        if edit.kind == "add":
            others = [node for node in links if node != edit.node]
            links.setdefault(edit.node, set())
            for neighbour in [node for node in edit.neighbours if node in others] or others[:1]:
                _join(links, edit.node, neighbour)
        elif edit.node in links:
            around = sorted(links.pop(edit.node))
            for neighbour in around:
                links[neighbour].discard(edit.node)
            for one, two in pairwise(around):
                _join(links, one, two)
    return links


def widened(links: Links, more: Links) -> Links:
    """The same nodes, with any further links that `more` has between them."""
    return {node: links[node] | (more.get(node, set()) & links.keys()) for node in links}


def _join(links: Links, one: str, two: str) -> None:
    links[one].add(two)
    links[two].add(one)
