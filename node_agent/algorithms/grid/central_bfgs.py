"""The thesis's centralised quasi-Newton method."""

from collections.abc import Sequence
from typing import ClassVar

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid import bfgs
from node_agent.algorithms.grid.objective import Count, Descent, Objective, move
from node_agent.arrays import Plain


class CentralBfgs(Descent, frozen=True, kw_only=True):
    """Yu (5.8, 5.9), with the current gradient in (5.8) and Armijo's search for the step.

    Update: x −= step × H g, then H learns from the changes of x and g. It sends nothing, so nothing can be lost.
    """

    name: ClassVar[str] = "central-bfgs"
    central: ClassVar[bool] = True

    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses, then 10.
    memory: Count | None = None

    def numbers_held(self, states: int, area_states: int) -> int:
        return bfgs.numbers_held(states, self.memory)

    def init(self, local: Objective) -> Plain:
        state = super().init(local)
        gradient = local.widened(local.gradient(state["x"][local.states]))
        return {**state, "gradient": gradient, "inverse": bfgs.start(local.size, self.memory)}

    def absorb(self, local: Objective, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        x, gradient = state["x"], state["gradient"]
        way, cost = bfgs.direction(state["inverse"], gradient), local.cost(x[local.states])
        rises = (local.cost((x + step * way)[local.states]) - cost for step in bfgs.TRIAL_STEPS)
        move(state, x + bfgs.armijo(rises, gradient @ way) * way)
        state["gradient"] = local.widened(local.gradient(state["x"][local.states]))
        bfgs.learn(state["inverse"], state["x"] - x, state["gradient"] - gradient)
        return state
