"""Consensus plus innovations: a first-order method."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid.bases.objective import Descent, GridIterate, Objective, Positive, mix


class McseState(GridIterate, kw_only=True):
    curvature: float  # the largest that any area is known to have


class Mcse(Descent, frozen=True, kw_only=True):
    """Xie, Choi, Kar and Poor's modified coordinated state estimation, on the AC model.

    Update: x = Σ weight × x + gain × Jᵀr, where gain = step_size / (largest curvature) / (1 + t / 10⁴)^decay.
    The fading gain removes the bias in the end. Areas learn the largest curvature by passing it on.
    Sends: that curvature and the whole grid's state, every round.
    A lost message leaves its weight with the receiver.
    """

    name: ClassVar[str] = "mcse"

    step_size: Positive = 1.0
    decay: Annotated[float, Meta(ge=0, le=1)] = 0.5

    def default_rounds(self, nodes: int) -> int:
        return 10_000

    def init(self, local: Objective) -> McseState:
        bound = abs(local.gain(np.zeros(len(local.states)))).sum(axis=1).max(initial=1e-12)  # Gershgorin's
        return McseState(x=np.zeros(local.size), curvature=float(bound))

    def emit(self, local: Objective, state: McseState, tick: Tick) -> tuple[McseState, Sequence[Message]]:
        return state, [Message(np.append(state.x, state.curvature))]

    def absorb(self, local: Objective, state: McseState, inbox: Sequence[Message], tick: Tick) -> McseState:
        x = mix(np.append(state.x, 0), inbox, local.view, None)[:-1]
        state.curvature = max([state.curvature, *(float(message.values[-1]) for message in inbox)])
        if tick.idle:
            state.x = x
            return state
        gain = self.step_size / state.curvature / (1 + state.iterations / 1e4) ** self.decay
        x[local.states] -= gain * local.gradient(state.x[local.states])
        state.move(x)
        return state
