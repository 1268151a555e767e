"""Diffusion LMS: combine, then adapt.

Source: Yu (2017), chapter 2.
Update: ψ = Σ weight · w over the node and its neighbours; then w = ψ + step · g(ψ).
Sends: w, every round.
On loss: the missing weight goes to the node itself. An idle node combines, but skips the adaptation.
"""

from typing import ClassVar

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.linear.bases.lms import Learner, Lms, LmsState
from node_agent.network.inbox import Inbox


class CtaLms(Lms, frozen=True, kw_only=True):
    name: ClassVar[str] = "cta-lms"
    strategy: ClassVar[str] = "cta"

    def emit(self, local: Learner, state: LmsState, tick: BatchTick) -> tuple[LmsState, Broadcast]:
        return state, Broadcast(state.estimates)

    def absorb(self, local: Learner, state: LmsState, inbox: Inbox, tick: BatchTick) -> LmsState:
        return LmsState(self.adapted(local, inbox.mix(state.estimates), tick))
