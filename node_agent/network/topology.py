"""Who hears whom, and the part of that which a node or a batch may see."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints

BEACON_INTERVAL = 24


class Topology(msgspec.Struct, frozen=True, kw_only=True):
    """Nodes are numbered from 0. Each link is two directed edges, sorted by receiver, then sender."""

    offsets: Ints  # (nodes + 1,) where each node's in-edges begin
    senders: Ints  # (edges,)
    weights: Floats  # (edges,) the weight that the receiver gives the sender
    ranks: Ints  # (nodes,) hops from the centre of the network, which is the preferred root of a tree
    walk: Ints  # a closed walk through all nodes, for algorithms that ask for one
    #: Rounds between an idle node's beacons. A crash goes unnoticed for about as long.
    beacon_interval: int = BEACON_INTERVAL

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def in_edges(self, nodes: Ints) -> tuple[Ints, Ints]:
        """The indices of these nodes' in-edges, and where each node's begin among them."""
        first = self.offsets[nodes]
        degrees = self.offsets[nodes + 1] - first
        offsets = np.concatenate([[0], np.cumsum(degrees)])
        return np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], degrees), offsets


@dataclass(frozen=True)
class View:
    """What some nodes know of the network: their own links, and a few commissioning constants.

    Rows follow `nodes`. Edge arrays follow these nodes' in-edges.
    """

    nodes: Ints
    offsets: Ints  # (rows + 1,)
    senders: Ints  # (edges,) global numbers
    sender_degrees: Ints
    weights: Floats
    ranks: Ints  # (rows,)
    size: int  # nodes in the whole network
    walk: Ints
    beacon_interval: int
    seed: int

    @classmethod
    def of(cls, topology: Topology, nodes: Ints, seed: int) -> "View":
        edges, offsets = topology.in_edges(nodes)
        senders = topology.senders[edges]
        return cls(
            nodes=nodes,
            offsets=offsets,
            senders=senders,
            sender_degrees=topology.offsets[senders + 1] - topology.offsets[senders],
            weights=topology.weights[edges],
            ranks=topology.ranks[nodes],
            size=topology.size,
            walk=topology.walk,
            beacon_interval=topology.beacon_interval,
            seed=seed,
        )

    def each(self) -> list["View"]:
        """A view for each of the nodes."""
        shared = self.size, self.walk, self.beacon_interval, self.seed
        bounds = np.column_stack([np.zeros_like(self.degrees), self.degrees])
        edges = map(slice, self.offsets.tolist(), self.offsets[1:].tolist())
        return [
            View(node, bound, self.senders[own], self.sender_degrees[own], self.weights[own], rank, *shared)
            for node, bound, own, rank in zip(
                self.nodes[:, None], bounds, edges, self.ranks[:, None], strict=True
            )
        ]

    @cached_property
    def degrees(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def receivers(self) -> Ints:
        """(edges,) the row that each in-edge leads to."""
        return np.repeat(np.arange(len(self.nodes)), self.degrees)

    def sum_by_receiver(self, values: Floats) -> Floats:
        """Each node's sum of `values` (edges, width) over its in-edges."""
        if len(self._firsts) == len(self.nodes):
            return np.add.reduceat(values, self._firsts)
        sums = np.zeros((len(self.nodes), values.shape[1]))
        sums[self.degrees > 0] = np.add.reduceat(values, self._firsts)
        return sums

    @cached_property
    def _firsts(self) -> Ints:
        """The first in-edge of each node that has one."""
        return self.offsets[:-1][self.degrees > 0]

    @cached_property
    def node(self) -> int:
        """The number of the only node."""
        return self.nodes.item()

    @cached_property
    def neighbours(self) -> dict[int, float]:
        """The only node's neighbours, each with its mixing weight."""
        return dict(zip(self.senders.tolist(), self.weights.tolist(), strict=True))

    @cached_property
    def rank(self) -> int:
        """The only node's."""
        return self.ranks.item()
