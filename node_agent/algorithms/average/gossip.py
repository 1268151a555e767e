"""Randomised pairwise averaging on Poisson clocks.

Source: Yu (2017), chapter 2. Here the clocks belong to the links, and both ends draw them from the seed.
Update: time passes in slots. A node with exactly one link that ticks in a slot offers its mass; if the
    other end does too, both take the mean of the two. A slot lasts one round until a message comes too late
    for it. The node then starts again from its own rows, with a slot of the next power of two that would do.
Sends: 1 + dimension values for each offer. With a longer slot the weight w goes as −1 − w, and the round
    tells the length: slots of 2, 4, 8 … rounds begin at the odd multiples of 1, 2, 4 …
On loss: the node keeps its mass. If only one offer of a pair is lost, the network's mean shifts for good.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, structs

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.average.bases.masses import (
    SHORT_SILENCE,
    UNATTENDED,
    Averaging,
    Holdings,
    Masses,
    first_masses,
)
from node_agent.arrays import Ints, Mask, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View
from node_agent.runtime.keyed import Keyed

#: A weight below this marks an offer in a slot of several rounds.
MARKED_BELOW = -0.5


class GossipState(Masses):
    edge_offered: Ints  # the round of this node's open offer, or −1
    slot: Ints  # its length in rounds


class Gossip(Averaging[GossipState], frozen=True, kw_only=True):
    name: ClassVar[str] = "gossip"
    refuses: ClassVar[Mapping[str, str]] = UNATTENDED | {
        "free_running": "both ends of a link must agree on the slot"
    }

    rate: Annotated[float, Meta(ge=0.001, le=1)] = 0.5  # the most ticks that a node expects in a slot

    def default_rounds(self, nodes: int) -> int:
        return 100_000

    def prepare(self, data: Sequence[Plain], view: View) -> Holdings:
        receivers = view.nodes[view.receivers]
        links = np.minimum(view.senders, receivers) * view.size + np.maximum(view.senders, receivers)
        rates = self.rate / np.maximum(view.sender_degrees, view.degrees[view.receivers])
        waits = np.ones(len(data))  # a link pairs in at least `rate · exp(−2 self.rate)` of the slots
        np.maximum.at(waits, view.receivers, np.exp(2 * self.rate) / rates * SHORT_SILENCE)
        clocks = Keyed(view.seed, "gossip", links), -np.expm1(-rates)
        return super().prepare(data, view)._replace(waits=waits.astype(np.int64), clocks=clocks)

    def init(self, local: Holdings) -> GossipState:
        offered, slot = np.full(len(local.view.senders), -1), np.ones(len(local.masses), np.int64)
        return GossipState(**structs.asdict(first_masses(local)), edge_offered=offered, slot=slot)

    def emit(self, local: Holdings, state: GossipState, tick: BatchTick) -> tuple[GossipState, Broadcast]:
        assert local.clocks
        view, (clocks, chances) = local.view, local.clocks
        slot, values = state.slot, state.masses.copy()
        begins = tick.round % slot == slot // 2
        ticks = clocks.chance(tick.round, chances)
        offering = begins & (np.bincount(view.receivers[ticks], minlength=len(view.nodes)) == 1)
        offered = np.where(begins[view.receivers], -1, state.edge_offered)
        offered[ticks & offering[view.receivers]] = tick.round
        values[slot > 1, 0] = -1.0 - values[slot > 1, 0]
        state.edge_offered = offered
        return state, Broadcast(values, offering)

    def absorb(self, local: Holdings, state: GossipState, inbox: Inbox, tick: BatchTick) -> GossipState:
        paired = inbox.arrived & (inbox.sent == state.edge_offered)
        if (inbox.arrived & (inbox.sent < tick.round)).any() or (state.slot > 1).any():
            paired = _fit_slots(local, state, inbox, tick.round)
        elif paired.any():
            paired[paired] = inbox.values[paired, 0] >= MARKED_BELOW
        offers, count = inbox.total(paired.astype(np.float64))
        offers[:, 0] = np.where(state.slot > 1, -count - offers[:, 0], offers[:, 0])
        state.masses = (1 - count[:, None] / 2) * state.masses + offers / 2
        state.edge_offered = np.where(paired, -1, state.edge_offered)
        self.finish_round(local, state, inbox, tick.round, state.slot)
        return state


def _fit_slots(local: Holdings, state: GossipState, inbox: Inbox, round: int) -> Mask:
    """Lengthen slots that are too short for a delay, or than a neighbour's. Returns the paired edges."""
    receivers, before = local.view.receivers, state.slot
    marked = inbox.values[:, 0] < MARKED_BELOW
    theirs = np.where(marked, 2 * (inbox.sent & -inbox.sent), 1)
    needed = 1 << np.frexp(round - inbox.sent)[1].astype(np.int64)
    needed = np.where(before[receivers] > 1, np.maximum(needed, theirs), needed)  # else the mark may be noise
    slot = before.copy()
    np.maximum.at(slot, receivers[inbox.arrived], needed[inbox.arrived])
    again = slot > before
    state.slot, state.edge_offered = slot, np.where(again[receivers], -1, state.edge_offered)
    state.masses = np.where(again[:, None], state.own, state.masses)
    return inbox.arrived & (inbox.sent == state.edge_offered) & (theirs == slot[receivers])
