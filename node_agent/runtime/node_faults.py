"""Which nodes are awake, and which are idle, in a round."""

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.runtime.keyed import Escapes, Keyed
from node_agent.runtime.plan import FaultPlan


def rates_for(rates: Floats, indices: Ints) -> Floats:
    """A plan's rate at each of these nodes or edges."""
    return rates[indices] if len(rates) > 1 else np.broadcast_to(rates, len(indices))


def escapes(rates: Floats, seed: int, purpose: str, ids: Ints, indices: Ints) -> Escapes | None:
    """None if the fault never strikes these nodes or edges."""
    return Escapes(seed, purpose, ids, own) if (own := rates_for(rates, indices)).any() else None


class NodeFaults:
    """Keyed by round and node number. All arrays follow `nodes`."""

    def __init__(self, plan: FaultPlan, seed: int, nodes: Ints) -> None:
        self._plan = plan
        self._sleep = escapes(plan.sleep, seed, "sleep", nodes, nodes)
        self._idle = escapes(plan.idle, seed, "idle", nodes, nodes)
        clock = Keyed(seed, "clock", nodes)
        self._phases = clock.uniform(0)
        self._speeds = 1.0 - plan.clock_skew * clock.uniform(1)
        spread = plan.duty_cycle.period if plan.duty_cycle and not plan.duty_cycle.aligned else 0
        #: How many rounds each node's duty cycle is ahead.
        self.duty_shifts: Ints = (self._phases * spread).astype(np.int64)
        self._nobody, self._everybody = np.zeros(len(nodes), bool), np.ones(len(nodes), bool)

    def awake(self, round: int) -> Mask:
        """Not to be changed in place."""
        awake = self._sleep.at(round) if self._sleep else self._everybody
        if cycle := self._plan.duty_cycle:
            return awake & ((round - 1 + self.duty_shifts) % cycle.period < cycle.awake)
        return awake

    def idle(self, round: int) -> Mask:
        return ~self._idle.at(round) if self._idle else self._nobody

    def lagging(self, rounds: Ints | int, rows: Ints | slice = slice(None)) -> Mask:
        """Where a slow clock has no tick in the round. Mail waits for the next, which always has one."""
        speeds, phases = self._speeds[rows], self._phases[rows]
        return np.floor(rounds * speeds + phases) == np.floor((rounds - 1) * speeds + phases)
