"""Which agent hosts which nodes. Links within an agent cost no MQTT traffic, so few should cross."""

import os

import numpy as np
from scipy.sparse import csgraph, csr_array

from node_agent.arrays import Floats, Ints, Mask
from node_agent.transport.topics import level
from orchestrator.network.graph import Network, matrix_of

#: Up to this many nodes, each has an agent of its own by default.
SMALL = 20
MOST_BY_DEFAULT = 8


def place(network: Network, agents: int | None = None) -> dict[str, Ints]:
    """Each agent's nodes, in rising order, by its name."""
    size = network.size
    agents = agents or (size if size <= SMALL else min(max(os.cpu_count() or 2, 2), MOST_BY_DEFAULT))
    if agents >= size:
        return {level(id): np.array([node]) for node, id in enumerate(network.ids)}
    groups = _split(matrix_of(network.senders, network.receivers, size), np.arange(size), agents)
    return {f"group-{number}": nodes for number, nodes in enumerate(groups, 1)}


def _split(matrix: csr_array, nodes: Ints, parts: int) -> list[Ints]:
    """Halve again and again, across the line between two far-flung nodes that cuts the fewest links."""
    if parts == 1:
        return [nodes]
    links, count = matrix[nodes][:, nodes], len(nodes) * (parts // 2) // parts
    sweeps: list[Floats] = []
    for _ in range(5):  # each starts from the node that is farthest from all the earlier starts
        source = np.min(sweeps, axis=0).argmax() if sweeps else 0
        sweeps.append(np.minimum(csgraph.dijkstra(links, indices=source, unweighted=True), len(nodes)))
    sides = [_lowest(links, one - two, count) for index, one in enumerate(sweeps) for two in sweeps[:index]]
    side = min(sides, key=lambda side: (links @ side.astype(float))[~side].sum())
    return _split(matrix, nodes[side], parts // 2) + _split(matrix, nodes[~side], parts - parts // 2)


def _lowest(links: csr_array, heights: Floats, count: int) -> Mask:
    """The `count` lowest nodes, after some smoothing has broken the ties between whole hops."""
    degrees = links.sum(axis=1) + 1
    for _ in range(10):
        heights = (links @ heights + heights) / degrees
    return np.argsort(np.argsort(heights, kind="stable")) < count
