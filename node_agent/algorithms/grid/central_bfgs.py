"""The thesis's centralised quasi-Newton method."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid.bases.objective import Count, Descent, GridIterate, Objective
from node_agent.algorithms.grid.maths import bfgs
from node_agent.arrays import Floats


class BfgsState(GridIterate, kw_only=True):
    slope: Floats  # the gradient at x
    inverse: bfgs.InverseHessian


class CentralBfgs(Descent, frozen=True, kw_only=True):
    """Yu (5.8, 5.9), with the current gradient in (5.8) and Armijo's search for the step.

    Update: x −= step × H g, then H learns from the changes of x and g.
    It sends nothing, so nothing can be lost.
    """

    name: ClassVar[str] = "central-bfgs"
    central: ClassVar[bool] = True

    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses, then 10.
    memory: Count | None = None

    def numbers_held(self, states: int, area_states: int) -> int:
        return bfgs.numbers_held(states, self.memory)

    def init(self, local: Objective) -> BfgsState:
        slope, inverse = (
            local.gradient(np.zeros(len(local.states))),
            bfgs.start(len(local.states), self.memory),
        )
        return BfgsState(x=np.zeros(local.size), slope=slope, inverse=inverse)

    def absorb(self, local: Objective, state: BfgsState, inbox: Sequence[Message], tick: Tick) -> BfgsState:
        x = state.x[local.states]
        x, state.slope = bfgs.descend(state.inverse, local.cost, local.gradient, x, state.slope)
        state.move(local.widened(x))
        return state
