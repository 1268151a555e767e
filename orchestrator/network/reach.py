"""Which links can physically carry a message. Only scoring and checks may ask: no node is told."""

import numpy as np

from node_agent.arrays import Mask
from node_agent.runtime.node_faults import NodeFaults, rates_for
from node_agent.runtime.plan import FaultPlan
from orchestrator.network.graph import Network


def two_way_edges(network: Network, plan: FaultPlan, seed: int) -> Mask:
    """The edges whose link works in both directions, however rarely. Events are left out.

    Moving nodes have a link only if their circles bring them within range, which in time they do.
    """
    nodes = np.arange(network.size)
    wakes = rates_for(plan.sleep, nodes) < 1
    works = (plan.link_loss < 1) & wakes[network.senders] & wakes[network.receivers]
    if cycle := plan.duty_cycle:
        shifts = NodeFaults(plan, seed, nodes).duty_shifts
        # From the start of the sender's window to the start of the receiver's next one.
        gap = (shifts[network.senders] - shifts[network.receivers]) % cycle.period
        latest = plan.delay + (plan.duplicate > 0) + (plan.clock_skew > 0)
        works &= (gap < cycle.awake + latest) | (cycle.period - gap < cycle.awake)
    return works & works[network.reverse]


def is_connected(network: Network, plan: FaultPlan, seed: int) -> bool:
    works = two_way_edges(network, plan, seed)
    return not network.parts_over(works).any()
