"""Decentralised gradient descent. It nears the minimum only as its step decays.

Source: Nedić and Ozdaglar, "Distributed subgradient methods for multi-agent optimization" (2009).
Update: x ← mix(x) − step ∇f(x), where the step halves after `decay_rounds` updates and then falls as 1 / k.
Sends: the point, every round.
On loss: a lost neighbour's weight stays with the node.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import BatchReport, BatchTick, Broadcast, Report
from node_agent.algorithms.optimisation.bases.descent import (
    LONGEST_STEP,
    Costs,
    GradientMethod,
    Iterates,
    bounds_of,
    reaches_of,
)
from node_agent.network.inbox import Inbox


class Dgd(GradientMethod[Iterates], frozen=True, kw_only=True):
    name: ClassVar[str] = "dgd"

    decay_rounds: Annotated[int, msgspec.Meta(ge=1)] = 200  # a very large number keeps the step constant

    def init(self, local: Costs) -> Iterates:
        return self.first_iterates(local)

    def start(self, local: Costs, state: Iterates, initialisers: Mapping[int, Report]) -> Iterates:
        state.preconditioners = state.preconditioners.copy()
        state.preconditioners[list(initialisers)] = LONGEST_STEP * np.linalg.inv(bounds_of(initialisers))
        return state

    def emit(self, local: Costs, state: Iterates, tick: BatchTick) -> tuple[Iterates, Broadcast]:
        return state, Broadcast(state.points)

    def absorb(self, local: Costs, state: Iterates, inbox: Inbox, tick: BatchTick) -> Iterates:
        shares = tick.working / (1 + state.updates / self.decay_rounds)
        steps = shares[:, None] * self.steps(state, local.gradients(state.points), reaches_of(state))
        state.points, state.updates = inbox.mix(state.points) - steps, state.updates + tick.working
        return state

    def report(self, local: Costs, state: Iterates) -> BatchReport:
        return BatchReport(state.points, iterations=state.updates)
