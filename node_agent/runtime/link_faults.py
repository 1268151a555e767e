"""What a link does to the messages on it: loss, delay, repeats, noise and quantisation.

All that one node sends on one edge in one round is one transmission, and shares one fate.
"""

import math

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.network.topology import View
from node_agent.runtime.keyed import ALL, Keyed, Pick
from node_agent.runtime.node_faults import NodeFaults, escapes, rates_for
from node_agent.runtime.plan import FaultPlan, Job, Movement
from node_agent.runtime.timeline import Timeline


def quantise(values: Floats, bits: int) -> Floats:
    """Round each row to `bits`-bit steps between minus and plus its largest magnitude."""
    if bits >= 64 or not values.size:
        return values
    step = np.abs(values).max(axis=-1, keepdims=True) / (2.0 ** (bits - 1) - 1)
    return np.round(values / np.where(step > 0, step, 1.0)) * step


class Orbits:
    """The circles on which nodes move, each from its own angle and at its own pace."""

    def __init__(self, movement: Movement, seed: int) -> None:
        keyed = Keyed(seed, "movement", np.arange(len(movement.homes)))
        self._movement, self._starts, self._paces = movement, keyed.uniform(0), 0.5 + keyed.uniform(1)

    def positions(self, round: int) -> Floats:
        angles = 2 * np.pi * (self._starts + self._paces * round / self._movement.period)
        return self._movement.homes + self._movement.radius * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )

    def in_reach(self, round: int, senders: Ints, receivers: Ints) -> Mask:
        positions = self.positions(round)
        return np.hypot(*(positions[senders] - positions[receivers]).T) <= self._movement.reach


def positions_at(movement: Movement, seed: int, round: int) -> Floats:
    return Orbits(movement, seed).positions(round)


def in_reach(movement: Movement, seed: int, round: int, senders: Ints, receivers: Ints) -> Mask:
    return Orbits(movement, seed).in_reach(round, senders, receivers)


class LinkFaults:
    """The fate of transmissions on a view's in-edges, keyed by round, sender and receiver."""

    def __init__(self, job: Job, view: View, timeline: Timeline, node_faults: NodeFaults) -> None:
        self.plan: FaultPlan = job.faults
        #: Every message arrives once, unchanged, in the round it was sent, or not at all.
        self.prompt = not (self.plan.delay or self.plan.duplicate or self.plan.clock_skew or self.plan.noise)
        #: The most rounds by which a copy can be late.
        self.latest = self.plan.delay + (self.plan.duplicate > 0) + (self.plan.clock_skew > 0)
        self._orbits = Orbits(self.plan.movement, job.seed) if self.plan.movement else None
        self._seed, self._view, self._timeline, self._node_faults = job.seed, view, timeline, node_faults
        self._receivers = view.nodes[view.receivers]
        self._ids = view.senders * view.size + self._receivers
        edges = job.topology.in_edges(view.nodes)[0]
        self._loss = rates_for(self.plan.link_loss, edges)
        self._survivals = escapes(self.plan.link_loss, job.seed, "loss", self._ids, edges)
        self._keyed: dict[str, Keyed] = {}
        self._joined, self._joined_version = np.ones(len(self._ids), bool), 0
        self._bad, self._bad_round = np.zeros(len(self._ids), bool), -1

    @property
    def are_perfect(self) -> bool:
        """Whether every message passes at once, as things stand."""
        return self.prompt and not (self._survivals or self._orbits or self._timeline.version)

    def passes(self, round: int, edges: Pick = ALL) -> Mask:
        """Not to be changed in place."""
        if self._joined_version != self._timeline.version:
            self._joined = self._timeline.joined(self._view.senders, self._receivers)
            self._joined_version = self._timeline.version
        if not self._survivals:
            passes = self._joined[edges]
        else:
            passes = (
                ~self._in_burst(round)[edges] if self.plan.burst_length else self._survivals.at(round, edges)
            )
            if self._joined_version:
                passes = passes & self._joined[edges]
        if self._orbits:
            passes = passes & self._orbits.in_reach(round, self._view.senders[edges], self._receivers[edges])
        return passes

    def arrivals(self, round: int, edges: Ints) -> tuple[Ints, Ints]:
        """For each copy that arrives: which of `edges` it travels on, and the round in which it is due."""
        copies = np.arange(len(edges))
        due = round + (self._draws("delay").uniform(round, edges) * (self.plan.delay + 1)).astype(np.int64)
        if self.plan.duplicate:
            twice = self._draws("duplicate").chance(round, self.plan.duplicate, edges)
            copies, due = np.concatenate([copies, copies[twice]]), np.concatenate([due, due[twice] + 1])
        if self.plan.clock_skew:
            due = due + self._node_faults.lagging(due, self._view.receivers[edges[copies]])
        return copies, due

    def add_noise(self, round: int, edges: Ints, values: Floats) -> Floats:
        """`values` (edges, width) as their receivers hear them."""
        if not self.plan.noise or not values.size:
            return values
        keyed = Keyed(self._seed, "noise", self._ids[edges], values.shape[1])
        return values + self.plan.noise * keyed.normal(round)

    def _in_burst(self, round: int) -> Mask:
        """Gilbert–Elliott: each round, with chance `renewal`, a link draws afresh whether it is bad.

        That keeps the loss rate, and ends a burst with chance renewal · (1 − loss) = 1 / burst_length.
        The chain forgets its past, so a host that joins late need only look back a bounded way.
        """
        renewal = 1.0 / np.maximum(self.plan.burst_length * (1.0 - self._loss), 1.0)
        first = max(self._bad_round + 1, round - math.ceil(40 * self.plan.burst_length))
        for step in range(first, round + 1):
            renewed = self._draws("burst").chance(step, renewal if step else 1.0)
            self._bad = np.where(renewed, self._draws("loss").chance(step, self._loss), self._bad)
        self._bad_round = round
        return self._bad

    def _draws(self, purpose: str) -> Keyed:
        if purpose not in self._keyed:
            self._keyed[purpose] = Keyed(self._seed, purpose, self._ids)
        return self._keyed[purpose]
