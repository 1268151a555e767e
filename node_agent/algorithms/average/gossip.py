"""Randomised pairwise averaging on Poisson clocks.

Source: Yu (2017), chapter 2. Here the clocks belong to the links, and both ends draw them from the seed.
Update: time passes in slots, each long enough for a delayed message. A node with exactly one link that
    ticks in a slot offers its mass; if the other end does too, both take the mean of the two.
Sends: 1 + dimension values for each offer.
On loss: the node keeps its mass. If only one offer of a pair is lost, the network's mean shifts for good.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from node_agent.algorithm import BatchState, BatchTick, Broadcast
from node_agent.algorithms.average.bases.masses import UNATTENDED, Averaging, Holdings
from node_agent.arrays import Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View
from node_agent.runtime.keyed import Keyed


class Gossip(Averaging, frozen=True, kw_only=True):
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
        np.maximum.at(waits, view.receivers, np.exp(2 * self.rate) / rates * view.patience)
        clocks = Keyed(view.seed, "gossip", links), -np.expm1(-rates)
        return super().prepare(data, view)._replace(waits=waits.astype(np.int64) * _slot(view), cache=clocks)

    def init(self, local: Holdings) -> BatchState:
        return super().init(local) | {"edge_offered": np.full(len(local.view.senders), -1)}

    def emit(self, local: Holdings, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        view, (clocks, chances) = local.view, local.cache
        if tick.round % _slot(view):
            return state, Broadcast(state["masses"], np.zeros_like(tick.awake))
        ticks = clocks.chance(tick.round, chances)
        offering = np.bincount(view.receivers[ticks], minlength=len(view.nodes)) == 1
        offered = np.where(ticks & offering[view.receivers], tick.round, -1)
        return state | {"edge_offered": offered}, Broadcast(state["masses"], offering)

    def absorb(self, local: Holdings, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        paired = inbox.arrived & (inbox.sent == state["edge_offered"])
        masses, offered = (
            inbox.mix(state["masses"], 0.5 * paired),
            np.where(paired, -1, state["edge_offered"]),
        )
        return self.finish_round(
            local, state | {"masses": masses, "edge_offered": offered}, inbox, tick.round
        )


def _slot(view: View) -> int:
    return view.round_trip - 1
