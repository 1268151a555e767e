"""Gossip-based Gauss–Newton."""

from typing import ClassVar

import numpy as np

from node_agent.algorithms.grid.bases.objective import Gossiping, Objective, Positive, move
from node_agent.algorithms.grid.maths.waves import symmetric, triangle
from node_agent.arrays import Floats, Plain


class Ggn(Gossiping, frozen=True, kw_only=True):
    """Li and Scaglione, as the thesis runs it in section 5.6.

    Update: average the areas' JᵀJ and Jᵀr by gossip, then x += step_size × (JᵀJ)⁻¹ Jᵀr.
    Sends: the whole grid's gradient and a triangle of its dense normal matrix, every round.
    A lost message leaves its weight with the receiver, which biases that average; nothing then draws the
    areas' states back together.
    """

    name: ClassVar[str] = "ggn"

    step_size: Positive = 0.5
    tolerance: Positive = 1e-7  # errors of gossip keep the areas drifting a little

    def numbers_held(self, states: int, area_states: int) -> int:
        return 3 * states**2

    def default_rounds(self, nodes: int) -> int:
        return 100 * self.exchanges

    def advance(self, local: Objective, state: Plain, stage: int) -> Floats:
        if stage:
            side, gain = state["gossip"][: local.size], symmetric(state["gossip"][local.size :])
            gain += np.diag(1e-12 * abs(gain.diagonal()) + 1e-12)  # for buses not heard of yet
            move(state, state["x"] + self.step_size * np.linalg.solve(gain, side))
        here, gain = state["x"][local.states], np.zeros((local.size, local.size))
        gain[np.ix_(local.states, local.states)] = local.gain(here).toarray()
        return np.concatenate([local.widened(-local.gradient(here)), triangle(gain)])
