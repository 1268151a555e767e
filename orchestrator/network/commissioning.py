"""What an installer would tell the nodes before switching them on. It follows from the graph alone."""

import numpy as np

from node_agent.cooperation.weights import Rule, edge_weights
from node_agent.network.topology import BEACON_INTERVAL, Topology
from orchestrator.network.graph import Network


def commission(network: Network, rule: Rule) -> Topology:
    return Topology(
        offsets=np.concatenate([[0], np.cumsum(network.degrees)]),
        senders=network.senders,
        weights=edge_weights(rule, network.senders, network.receivers, network.degrees),
        ranks=network.ranks,
        walk=np.empty(0, np.int64),
        # Growing a tree and sending its result down take three times the radius: no use in noticing sooner.
        beacon_interval=max(BEACON_INTERVAL, 3 * int(network.ranks.max())),
    )
