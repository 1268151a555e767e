"""Consensus LMS: combine and adapt at once. It can diverge at a step where diffusion is stable.

Source: Yu (2017), chapter 2.
Update: w = Σ weight · w + step · g(w), with g taken at the estimate from before the combination.
Sends: w, every round.
On loss: the missing weight goes to the node itself. An idle node combines, but skips the adaptation.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.linear.bases.lms import Learner, Lms, LmsState
from node_agent.arrays import Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View


class ConsensusLms(Lms, frozen=True, kw_only=True):
    name: ClassVar[str] = "consensus-lms"
    strategy: ClassVar[str] = "consensus"

    def prepare(self, data: Sequence[Plain], view: View) -> Learner:
        """The step comes out of the weight that a node gives itself, so the default never exceeds that."""
        local = Learner.of(data, view, self.step_size)
        if self.step_size:
            return local
        own_weights = 1.0 - np.bincount(view.receivers, view.weights, len(data))
        excess = local.steps * local.samples.peak_power / own_weights
        return local._replace(steps=local.steps / np.maximum(excess, 1.0))

    def emit(self, local: Learner, state: LmsState, tick: BatchTick) -> tuple[LmsState, Broadcast]:
        return state, Broadcast(state.estimates)

    def absorb(self, local: Learner, state: LmsState, inbox: Inbox, tick: BatchTick) -> LmsState:
        own = state.estimates
        return LmsState(inbox.mix(own) + (self.adapted(local, own, tick) - own))
