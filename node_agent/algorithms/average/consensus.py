"""Synchronous averaging. Under one-way loss the nodes agree, but not on the true mean.

Source: Yu (2017), chapter 2.
Update: mass = Σ weight · mass over the node and its neighbours.
Sends: 1 + dimension values, every round.
On loss: the missing weight goes to the node itself. The sum of the masses is kept only if the message
    the other way is lost too, as it is when a node sleeps.
"""

from typing import ClassVar

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.average.bases.masses import Averaging, Holdings, Masses, first_masses
from node_agent.network.inbox import Inbox


class Consensus(Averaging[Masses], frozen=True, kw_only=True):
    name: ClassVar[str] = "consensus"
    inexact_under: ClassVar[frozenset[str]] = Averaging.inexact_under | {"duplicate"}

    def init(self, local: Holdings) -> Masses:
        return first_masses(local)

    def emit(self, local: Holdings, state: Masses, tick: BatchTick) -> tuple[Masses, Broadcast]:
        return state, Broadcast(state.masses)

    def absorb(self, local: Holdings, state: Masses, inbox: Inbox, tick: BatchTick) -> Masses:
        state.masses = inbox.mix(state.masses)
        self.finish_round(local, state, inbox, tick.round)
        return state
