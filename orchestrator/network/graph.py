"""An undirected graph of named nodes, and the questions asked of it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from node_agent.arrays import Floats, Ints, Mask


def matrix_of(senders: Ints, receivers: Ints, size: int, values: Floats | None = None) -> csr_array:
    """A row for each receiver."""
    values = np.ones(len(senders)) if values is None else values
    order = np.argsort(receivers * np.int64(size) + senders, kind="stable")
    offsets = np.searchsorted(receivers[order], np.arange(size + 1)).astype(np.int32)
    return csr_array((values[order], senders[order].astype(np.int32), offsets), shape=(size, size))


def parts_of(senders: Ints, receivers: Ints, size: int) -> Ints:
    """For each node, the number of the connected part that it is in."""
    return csgraph.connected_components(matrix_of(senders, receivers, size), directed=False)[1]


def members_of(labels: Ints) -> list[Ints]:
    """The nodes with each label, from 0 upwards; -1 is left out."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(labels.max() + 1)))[1:]


@dataclass
class Network:
    """Each link is two directed edges, sorted by receiver, then sender."""

    ids: list[str]
    senders: Ints
    receivers: Ints
    positions: Floats | None = None
    radio_range: float | None = None
    measured: list[tuple[str, str, float | None]] = field(default_factory=list)  # an edges file's rows
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, ids: list[str], links: Ints, positions: Floats | None = None) -> "Network":
        """`links` (n, 2) may repeat, in either direction."""
        one, two = links[links[:, 0] != links[:, 1]].astype(np.int64).T
        codes = np.sort(np.concatenate([one * len(ids) + two, two * len(ids) + one]))
        receivers, senders = np.divmod(codes[np.diff(codes, prepend=-1) > 0], len(ids))
        return cls(ids, senders, receivers, positions)

    @property
    def size(self) -> int:
        return len(self.ids)

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.receivers, minlength=self.size)

    @cached_property
    def links(self) -> Ints:
        """(links, 2), each once."""
        return np.column_stack([self.receivers, self.senders])[self.receivers < self.senders]

    @cached_property
    def part_of(self) -> Ints:
        return parts_of(self.senders, self.receivers, self.size)

    @cached_property
    def parts(self) -> list[Ints]:
        return members_of(self.part_of)

    def parts_over(self, edges: Mask) -> Ints:
        """`part_of`, if only these edges were there."""
        return (
            self.part_of if edges.all() else parts_of(self.senders[edges], self.receivers[edges], self.size)
        )

    @cached_property
    def reverse(self) -> Ints:
        """For each edge, the index of the one that goes the other way."""
        return np.lexsort((self.receivers, self.senders))

    def edge(self, sender: int, receiver: int) -> int | None:
        first, last = np.searchsorted(self.receivers, [receiver, receiver + 1])
        index = int(first + np.searchsorted(self.senders[first:last], sender))
        return index if index < last and self.senders[index] == sender else None

    @cached_property
    def ranks(self) -> Ints:
        """Each node's hops from the centre of its part: the node nearest to a few far-flung ones."""
        matrix, labels = matrix_of(self.senders, self.receivers, self.size), self.part_of
        firsts = np.searchsorted(np.sort(labels), np.arange(labels.max() + 1))

        def hops_from_least(*keys: Floats | Ints) -> Floats:
            sources = np.lexsort((*keys, labels))[firsts]
            return csgraph.dijkstra(matrix, indices=sources, min_only=True)

        hops = farthest = hops_from_least()
        for sweep in range(7):
            # Alternate between the node farthest from the last, and the best centre so far.
            hops = hops_from_least(farthest if sweep % 2 else -hops)
            farthest = np.maximum(farthest, hops)
        return hops_from_least(-self.degrees, farthest).astype(np.int64)
