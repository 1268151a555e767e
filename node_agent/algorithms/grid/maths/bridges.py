"""The branches whose opening alone would cut off buses at which no reading shows life."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order

from node_agent.arrays import Ints, Mask


class Bridges(NamedTuple):
    """The buses behind a bridge are `order[start:stop]`. Two such spans are nested or apart."""

    order: Ints  # the buses that are not live, but are joined to one that is
    branch: Ints  # (bridges,)
    spans: Ints  # (bridges, 2)


def bridges(ends: Ints, live: Mask) -> Bridges:
    """By a depth-first search from all the live buses, merged into one."""
    root = len(live)
    ends = np.where(live[ends], root, ends)
    branches = np.flatnonzero(ends[:, 0] != ends[:, 1])
    graph = sparse.csr_array((np.ones(len(branches)), tuple(ends[branches].T)), (root + 1, root + 1))
    order, parent = depth_first_order(graph, root, directed=False)
    place = np.full(root + 1, -1)
    place[order] = np.arange(len(order))
    branches = branches[place[ends[branches, 0]] >= 0]
    above, below = np.sort(place[ends[branches]]).T
    stop, parents = list(range(1, len(order) + 1)), place[parent[order[1:]]].tolist()
    for at in range(len(order) - 1, 0, -1):
        stop[parents[at - 1]] = max(stop[parents[at - 1]], stop[at])
    spans = np.column_stack([below, np.array(stop)[below]])
    upward = np.bincount(below, minlength=len(order)) - np.bincount(above, minlength=len(order))
    alone = sums(upward, spans) == 1  # no other branch leaves the subtree
    return Bridges(order[1:].astype(np.int64), branches[alone], spans[alone] - 1)


def sums(values: np.ndarray, spans: Ints) -> np.ndarray:
    """Of the values in each span."""
    running = np.append(0, values.cumsum())
    return np.asarray(running[spans[:, 1]] - running[spans[:, 0]])


def covered(size: int, spans: Ints) -> Ints:
    """How many of the spans each place is in."""
    starts, stops = (np.bincount(side, minlength=size + 1) for side in spans.T)
    return (starts - stops).cumsum()[:size]


def presumed_live(ends: Ints, live: Mask) -> Mask:
    """The buses that are not `live`, and have fewer than two separate paths to those that are."""
    presumed = ~live
    if presumed.any():
        found = bridges(ends, live)
        presumed[found.order] = covered(len(found.order), found.spans) > 0
    return presumed
