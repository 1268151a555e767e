"""A closed walk over real links that visits every node, for token algorithms."""

from itertools import pairwise

import networkx as nx
import numpy as np

from node_agent.arrays import Ints
from orchestrator.network.graph import Network, parts_of

ROTATIONS_PER_NODE = 30


def walk_of(network: Network) -> Ints:
    """Where it can, it keeps to the links between nodes that stand within range of each other."""
    links = network.links
    if network.positions is not None and network.radio_range is not None:
        lengths = np.hypot(*(network.positions[links[:, 0]] - network.positions[links[:, 1]]).T)
        near = links[(lengths <= network.radio_range) | np.isclose(lengths, network.radio_range)]
        if not parts_of(near[:, 0], near[:, 1], network.size).any():
            links = near
    return closed_walk(links, network.size)


def closed_walk(links: Ints, size: int) -> Ints:
    """A Hamiltonian cycle where a short search finds one. Otherwise some nodes repeat, as relays."""
    graph = nx.Graph(links.tolist())
    graph.add_nodes_from(range(size))
    order = _visiting_order(graph)
    legs = (nx.shortest_path(graph, *ends)[:-1] for ends in pairwise([*order, order[0]]))
    return np.array([node for leg in legs for node in leg] or order)


def _visiting_order(graph: nx.Graph) -> list[int]:
    """Go to the neighbour with the fewest ways on (Warnsdorff). At a dead end, rotate the last unbroken
    segment so that it ends elsewhere (Pósa); when that fails, jump to the nearest node not yet seen."""
    random = np.random.default_rng(0)
    order, unseen, segment = [0], set(graph) - {0}, 0
    rotations = ROTATIONS_PER_NODE * min(len(graph), 300)
    while unseen or (rotations and len(order) > 2 and not graph.has_edge(order[-1], order[0])):
        if ways := unseen.intersection(graph[order[-1]]):
            order.append(min(ways, key=lambda node: (len(unseen.intersection(graph[node])), node)))
        elif rotations and (
            pivots := [at for at in range(segment, len(order) - 2) if order[at] in graph[order[-1]]]
        ):
            pivot = pivots[random.integers(len(pivots))]
            order[pivot + 1 :] = order[:pivot:-1]
            rotations -= 1
            if unseen and rotations % ROTATIONS_PER_NODE == 0:
                segment = len(order)
        elif unseen:
            segment = len(order)
            order.append(next(node for _, node in nx.bfs_edges(graph, order[-1]) if node in unseen))
        else:
            break
        unseen.discard(order[-1])
    return order
