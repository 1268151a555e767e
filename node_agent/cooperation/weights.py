"""Rules for the weight that a node gives each neighbour. What is left of 1 stays with the node."""

from typing import Literal

import numpy as np

from node_agent.arrays import Floats, Ints

Rule = Literal["metropolis", "laplacian", "uniform"]


def edge_weights(rule: Rule, senders: Ints, receivers: Ints, degrees: Ints) -> Floats:
    """One weight for each directed edge. Only `uniform` is not symmetric."""
    if rule == "metropolis":
        return 1.0 / (1 + np.maximum(degrees[senders], degrees[receivers]))
    if rule == "uniform":
        return 1.0 / (1 + degrees[receivers])
    # The thesis's 1 / d_max oscillates on regular bipartite graphs.
    return np.full(len(senders), 1.0 / (1 + degrees.max()))
