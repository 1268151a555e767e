"""LMS with no cooperation: the baseline that each node could reach alone.

Source: Yu (2017), chapter 2.
Update: w = w + step · g(w).
Sends: nothing.
On loss: unaffected.
"""

from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.linear.bases.lms import Learner, Lms, LmsState
from node_agent.network.inbox import Inbox


class LocalLms(Lms, frozen=True, kw_only=True):
    name: ClassVar[str] = "local-lms"
    strategy: ClassVar[str] = "local"

    def emit(self, local: Learner, state: LmsState, tick: BatchTick) -> tuple[LmsState, Broadcast]:
        return state, Broadcast(state.estimates, sending=np.zeros_like(tick.awake))

    def absorb(self, local: Learner, state: LmsState, inbox: Inbox, tick: BatchTick) -> LmsState:
        return LmsState(self.adapted(local, state.estimates, tick))
