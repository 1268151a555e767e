"""Gossip-based Gauss–Newton."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid.bases.objective import Gossiping, Objective, Positive, StagedIterate
from node_agent.algorithms.grid.bases.stored import reordered_gossip
from node_agent.arrays import Floats, convert
from node_agent.triangles import packed, symmetric


class GgnState(StagedIterate, kw_only=True):
    owed: Floats | None = None  # steps that fell due while the area was idle


class Ggn(Gossiping[GgnState], frozen=True, kw_only=True):
    """Li and Scaglione, as the thesis runs it in section 5.6.

    Update: average the areas' JᵀJ and Jᵀr by gossip, then x += step_size × (JᵀJ)⁻¹ Jᵀr.
    Sends: the whole grid's gradient and a triangle of its dense normal matrix, every round.
    A lost message leaves its weight with the receiver, which biases that average; nothing then draws the
    areas' states back together. An idle area puts its step off until it next works.
    """

    name: ClassVar[str] = "ggn"

    step_size: Positive = 0.5
    tolerance: Positive = 1e-7  # errors of gossip keep the areas drifting a little

    def numbers_held(self, states: int, area_states: int) -> int:
        return 3 * states**2

    def default_rounds(self, nodes: int) -> int:
        return 100 * self.exchanges

    def init(self, local: Objective) -> GgnState:
        return GgnState(x=np.zeros(local.size))

    def load(self, local: Objective, saved: object, format: int) -> GgnState:
        state = convert(saved, GgnState)
        if format == 1:
            state.gossip = reordered_gossip(state.gossip, local.size)
        return state

    def emit(self, local: Objective, state: GgnState, tick: Tick) -> tuple[GgnState, Sequence[Message]]:
        _catch_up(state, tick.idle)
        return super().emit(local, state, tick)

    def advance(self, local: Objective, state: GgnState, idle: bool) -> Floats:
        if state.stage:
            rhs, gain = state.gossip[: local.size], symmetric(state.gossip[local.size :])
            gain += np.diag(1e-12 * abs(gain.diagonal()) + 1e-12)  # for buses not heard of yet
            step = self.step_size * np.linalg.solve(gain, rhs)
            state.owed = step if state.owed is None else state.owed + step
            _catch_up(state, idle)
        here, gain = state.x[local.states], np.zeros((local.size, local.size))
        gain[np.ix_(local.states, local.states)] = local.gain(here).toarray()
        return np.concatenate([local.widened(-local.gradient(here)), packed(gain)])


def _catch_up(state: GgnState, idle: bool) -> None:
    if state.owed is not None and not idle:
        state.move(state.x + state.owed)
        state.owed = None
