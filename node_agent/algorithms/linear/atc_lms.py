"""Diffusion LMS: adapt, then combine.

Source: Yu (2017), chapter 2. Under `link_loss` = 1 − p and `idle` = 1 − q it is the asynchronous form.
Update: ψ = w + step · g(w); then w = Σ weight · ψ over the node and its neighbours.
Sends: ψ, every round.
On loss: the missing weight goes to the node itself. An idle node skips the adaptation, but combines.
"""

from typing import ClassVar

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.linear.bases.lms import Learner, Lms, LmsState
from node_agent.network.inbox import Inbox


class AtcLms(Lms, frozen=True, kw_only=True):
    name: ClassVar[str] = "atc-lms"
    strategy: ClassVar[str] = "atc"

    def emit(self, local: Learner, state: LmsState, tick: BatchTick) -> tuple[LmsState, Broadcast]:
        adapted = self.adapted(local, state.estimates, tick)
        return LmsState(adapted), Broadcast(adapted)

    def absorb(self, local: Learner, state: LmsState, inbox: Inbox, tick: BatchTick) -> LmsState:
        return LmsState(inbox.mix(state.estimates))
