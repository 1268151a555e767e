"""Decentralised gradient descent. It nears the minimum only as its step decays.

Source: Nedić and Ozdaglar, "Distributed subgradient methods for multi-agent optimization" (2009).
Update: x ← mix(x) − step ∇f(x), where the step halves after `decay_rounds` updates and then falls as 1 / k.
Sends: the point, every round.
On loss: a lost neighbour's weight stays with the node.
"""

from typing import Annotated, ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import BatchReport, BatchState, BatchTick, Broadcast
from node_agent.algorithms.optimisation.bases.descent import Costs, GradientMethod
from node_agent.network.inbox import Inbox


class Dgd(GradientMethod, frozen=True, kw_only=True):
    name: ClassVar[str] = "dgd"
    relative_step: ClassVar[float] = 0.25

    decay_rounds: Annotated[int, msgspec.Meta(ge=1)] = 200  # a very large number keeps the step constant

    def init(self, local: Costs) -> BatchState:
        return super().init(local) | {"updates": np.zeros(len(local.start), np.int64)}

    def emit(self, local: Costs, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        return state, Broadcast(state["points"])

    def absorb(self, local: Costs, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        shares = tick.working / (1 + state["updates"] / self.decay_rounds)
        steps = shares[:, None] * self.steps(state, local.gradients(state["points"]))
        return state | {
            "points": inbox.mix(state["points"]) - steps,
            "updates": state["updates"] + tick.working,
        }

    def report(self, local: Costs, state: BatchState) -> BatchReport:
        return BatchReport(state["points"], iterations=state["updates"])
