"""Which nodes are awake, and which are idle, in a round."""

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.runtime.keyed import Keyed
from node_agent.runtime.plan import FaultPlan


def rates_for(rates: Floats, indices: Ints) -> Floats:
    """A plan's rate at each of these nodes or edges."""
    return rates[indices] if len(rates) > 1 else np.broadcast_to(rates, len(indices))


class NodeFaults:
    """Keyed by round and node number. All arrays follow `nodes`."""

    def __init__(self, plan: FaultPlan, seed: int, nodes: Ints) -> None:
        self._plan = plan
        self._sleep_rates = rates_for(plan.sleep, nodes) if plan.sleep.any() else None
        self._idle_rates = rates_for(plan.idle, nodes) if plan.idle.any() else None
        self._sleep = Keyed(seed, "sleep", nodes)
        self._idle = Keyed(seed, "idle", nodes)
        clock = Keyed(seed, "clock", nodes)
        self._phases = clock.uniform(0)
        self._speeds = 1.0 - plan.clock_skew * clock.uniform(1)
        spread = plan.duty_cycle.period if plan.duty_cycle and not plan.duty_cycle.aligned else 0
        #: How many rounds each node's duty cycle is ahead.
        self.duty_shifts: Ints = (self._phases * spread).astype(np.int64)
        self._nobody = np.zeros(len(nodes), bool)

    def awake(self, round: int) -> Mask:
        awake = self.on_duty(round)
        if self._sleep_rates is not None:
            awake &= ~self._sleep.chance(round, self._sleep_rates)
        return awake

    def on_duty(self, round: int) -> Mask:
        cycle = self._plan.duty_cycle
        if cycle is None:
            return ~self._nobody
        return (round - 1 + self.duty_shifts) % cycle.period < cycle.awake

    def idle(self, round: int) -> Mask:
        return self._nobody if self._idle_rates is None else self._idle.chance(round, self._idle_rates)

    def lagging(self, rounds: Ints | int, rows: Ints | slice = slice(None)) -> Mask:
        """Where a slow clock has no tick in the round. Mail waits for the next, which always has one."""
        speeds, phases = self._speeds[rows], self._phases[rows]
        return np.floor(rounds * speeds + phases) == np.floor((rounds - 1) * speeds + phases)
