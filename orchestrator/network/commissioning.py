"""What an installer would tell the nodes before switching them on: weights, ranks and time-outs."""

import math

import numpy as np

from node_agent.arrays import Floats, Mask
from node_agent.cooperation.weights import Rule, edge_weights
from node_agent.network.topology import BEACON_INTERVAL, Topology
from node_agent.runtime.link_faults import in_reach
from node_agent.runtime.node_faults import NodeFaults, rates_for
from node_agent.runtime.plan import FaultPlan
from orchestrator.network.graph import Network, matrix_of

#: The chance, for the whole network, that calls to a live neighbour go unanswered for `patience` rounds.
FALSE_ALARM = 1e-6
#: Links on which a call and its reply succeed less often are left out of trees, unless they are needed.
WEAK_LINK = 0.1
#: Real radios lose what no plan foresaw, so free-running agents assume no better than this.
FREE_SUCCESS = 0.3
LEAST_PATIENCE, MOST_PATIENCE = 8, 1_000_000
SAMPLES = 64


def commission(network: Network, rule: Rule, plan: FaultPlan, seed: int) -> Topology:
    delivery = _delivery(network, plan, seed)
    success = delivery * delivery[network.reverse]
    steady = _steady(network, success)
    return Topology(
        offsets=np.concatenate([[0], np.cumsum(network.degrees)]),
        senders=network.senders,
        weights=edge_weights(rule, network.senders, network.receivers, network.degrees),
        steady=steady,
        ranks=network.ranks,
        walk=np.empty(0, np.int64),
        patience=_patience(plan, float(success[steady].min(initial=1.0)), network.size),
        round_trip=2 + plan.delay,
        beacon_interval=max(BEACON_INTERVAL, 3 * int(network.ranks.max())),
    )


def _delivery(network: Network, plan: FaultPlan, seed: int) -> Floats:
    """For each edge, the share of rounds in which a message would get through."""
    senders, receivers, nodes = network.senders, network.receivers, np.arange(network.size)
    awake = (1.0 - rates_for(plan.sleep, nodes)) * (1.0 - plan.clock_skew)
    delivery = (1.0 - plan.link_loss) * awake[senders] * awake[receivers]
    if plan.duty_cycle:
        rounds, faults = _spread(plan.duty_cycle.period), NodeFaults(plan, seed, nodes)
        delivery *= sum(on[senders] & on[receivers] for on in map(faults.on_duty, rounds)) / len(rounds)
    if plan.movement:
        rounds = _spread(8 * plan.movement.period)
        delivery *= sum(in_reach(plan.movement, seed, round, senders, receivers) for round in rounds) / len(
            rounds
        )
    return delivery


def _spread(period: int) -> list[int]:
    return np.unique(np.linspace(1, period, SAMPLES).astype(int)).tolist()


def _steady(network: Network, success: Floats) -> Mask:
    """The good links, and as many weak ones as it takes to join all that can be joined."""
    if success.min(initial=1.0) >= WEAK_LINK:
        return np.ones(len(success), bool)
    from scipy.sparse.csgraph import minimum_spanning_tree

    works = success > 0
    costs = matrix_of(network.senders[works], network.receivers[works], network.size, 1.0 / success[works])
    dearest = max(float(minimum_spanning_tree(costs).max()), 1.0 / WEAK_LINK)
    return success * dearest >= 1.0 - 1e-9


def _patience(plan: FaultPlan, success: float, size: int) -> int:
    success = min(success, FREE_SUCCESS) if plan.free_running else success
    calls = math.log(FALSE_ALARM / size) / math.log1p(-success) if success < 1 else 0.0
    outage = max((event.rounds for event in plan.events), default=0)
    outage += plan.duty_cycle.period if plan.duty_cycle else 0
    outage += 2 * plan.movement.period if plan.movement else 0
    outage += math.ceil(-math.log(FALSE_ALARM) * plan.burst_length)
    return min(
        math.ceil(max(calls, LEAST_PATIENCE) * (1 + plan.delay / 2)) + 2 * plan.delay + outage, MOST_PATIENCE
    )
