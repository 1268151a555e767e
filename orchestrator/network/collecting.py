"""What it would cost simply to send every reading to one node.

A value takes 4 bytes and has no header. It follows the cheapest path to the best-placed node, and is sent on
each link as often as it takes, on average, to arrive. A sleeping sender waits, which costs nothing.
"""

import numpy as np
from scipy.sparse import csgraph, csr_array

from node_agent.arrays import Floats, Ints
from node_agent.runtime.link_faults import in_reach
from node_agent.runtime.node_faults import rates_for
from node_agent.runtime.plan import FaultPlan
from orchestrator.network.graph import Network, matrix_of, members_of

VALUE_BYTES = 4
#: Every node is tried as the sink while nodes × edges stays below this; beyond, only the likeliest are.
SEARCH_WORK, LEAST_CANDIDATES = 2_000_000, 4
MOVEMENT_SAMPLES = 64


def collect_bytes(network: Network, plan: FaultPlan, seed: int, values: Ints) -> int:
    """`values` says how many each node holds. Parts that no link joins each have a sink of their own."""
    delivery = _delivery(network, plan, seed)
    works = delivery > 0
    senders, receivers = network.senders[works], network.receivers[works]
    tries = matrix_of(senders, receivers, network.size, 1 / delivery[works])  # a row for each receiver
    parts = [part for part in members_of(network.parts_over(works)) if len(part) > 1]
    within = (tries if len(part) == network.size else tries[part][:, part] for part in parts)
    return round(VALUE_BYTES * sum(map(_least_tries, within, (values[part] for part in parts))))


def _delivery(network: Network, plan: FaultPlan, seed: int) -> Floats:
    """For each edge, the chance that one transmission arrives."""
    delivery = (1 - plan.link_loss) * (1 - rates_for(plan.sleep, np.arange(network.size)))[network.receivers]
    if plan.duty_cycle and not plan.duty_cycle.aligned:
        delivery *= plan.duty_cycle.awake / plan.duty_cycle.period
    if plan.movement:
        rounds = np.linspace(1, 8 * plan.movement.period, MOVEMENT_SAMPLES).astype(int).tolist()
        ends = network.senders, network.receivers
        delivery *= sum(in_reach(plan.movement, seed, round, *ends) for round in rounds) / len(rounds)
    return delivery


def _least_tries(tries: csr_array, values: Ints) -> float:
    """At the sink that the most values can reach, and among those the cheapest."""
    holders = values.nonzero()[0]
    if not len(holders):
        return 0.0
    distances = csgraph.dijkstra(tries, indices=_candidates(tries, values))[:, holders]
    cut_off = np.isinf(distances)
    totals = np.where(cut_off, 0.0, distances) @ values[holders]
    return float(totals[np.lexsort((totals, cut_off @ values[holders]))[0]])


def _candidates(tries: csr_array, values: Ints) -> Ints:
    """The nodes that are nearest to an even sample of the values."""
    count = max(SEARCH_WORK // tries.nnz, LEAST_CANDIDATES)
    if count >= len(values):
        return np.arange(len(values))
    sample = np.searchsorted(np.cumsum(values), (np.arange(count) + 0.5) / count * values.sum())
    return np.argsort(csgraph.dijkstra(tries.T, indices=sample).sum(axis=0))[:count]
