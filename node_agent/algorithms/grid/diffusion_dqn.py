"""Quasi-Newton diffusion: adapt, then combine."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid import bfgs
from node_agent.algorithms.grid.objective import Count, Descent, Objective, Positive, mix, move
from node_agent.arrays import Floats, Plain


class DiffusionDqn(Descent, frozen=True, kw_only=True):
    """The thesis's future work (section 6.2), which gives no equations; these are ours.

    Update: ψ = x + d, where one BFGS step, from the last round's d, brings d towards the minimum of
    cost(x + d) + |d|² / (2 step_size); then x = Σ weight × ψ over the neighbours. The second term gives a
    Hessian to an area that is not observable alone. Like all diffusion it settles near the least-squares
    point, and nearer with a smaller `step_size`.
    Sends: ψ for the whole grid, every round. A lost message leaves its weight with the receiver.
    """

    name: ClassVar[str] = "diffusion-dqn"

    step_size: Positive = 0.1
    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses an area, then 10.
    memory: Count | None = None

    def numbers_held(self, states: int, area_states: int) -> int:
        return 6 * states + bfgs.numbers_held(area_states, self.memory)

    def init(self, local: Objective) -> Plain:
        inverse = bfgs.start(len(local.states), self.memory, self.step_size)
        return {**super().init(local), "offset": np.zeros(len(local.states)), "inverse": inverse}

    def emit(self, local: Objective, state: Plain, tick: Tick) -> tuple[Plain, Sequence[Message]]:
        if not tick.idle:
            state["offset"] = self._adapt(local, state["inverse"], state["x"][local.states], state["offset"])
        return state, [Message(_adapted(local, state, tick))]

    def absorb(self, local: Objective, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        move(state, mix(_adapted(local, state, tick), inbox, local.view, None))
        return state

    def _adapt(self, local: Objective, inverse: Plain, x: Floats, offset: Floats) -> Floats:
        def cost(offset: Floats) -> float:
            return local.cost(x + offset) + float(offset @ offset) / (2 * self.step_size)

        def gradient(offset: Floats) -> Floats:
            return local.gradient(x + offset) + offset / self.step_size

        return bfgs.descend(inverse, cost, gradient, offset, gradient(offset))[0]


def _adapted(local: Objective, state: Plain, tick: Tick) -> Floats:
    return state["x"] if tick.idle else state["x"] + local.widened(state["offset"])
