"""The thesis's distributed quasi-Newton method, with a distributed Armijo search."""

from typing import ClassVar

import numpy as np

from node_agent.algorithms.grid.bases.objective import Count, Gossiping, Objective, StagedIterate
from node_agent.algorithms.grid.maths import bfgs
from node_agent.arrays import Floats


class DqnState(StagedIterate, kw_only=True):
    inverse: bfgs.InverseHessian
    last: tuple[Floats, Floats] | None = None  # the last state and gradient
    way: Floats | None = None  # −H g there
    stepped: bool = True  # false if the area was idle when the last step was due


class Dqn(Gossiping[DqnState], frozen=True, kw_only=True):
    """Yu (5.19–5.22). The thesis announces the search but does not give it; this one is ours.

    Update, in three stages of gossip: average the state; average the gradients there, and update H by BFGS;
    average the rises in cost at twenty halving steps along −H g, and take the longest that Armijo allows.
    Sends: the whole grid's state, then its gradient, then the twenty rises.
    A lost message leaves its weight with the receiver, which biases that stage's average.
    An area that is idle when the step is due offers its state without it.
    """

    name: ClassVar[str] = "dqn"

    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses, then 10.
    memory: Count | None = None

    def default_rounds(self, nodes: int) -> int:
        return 1500 * self.exchanges

    def numbers_held(self, states: int, area_states: int) -> int:
        return 10 * states + bfgs.numbers_held(states, self.memory)

    def init(self, local: Objective) -> DqnState:
        return DqnState(x=np.zeros(local.size), inverse=bfgs.start(local.size, self.memory))

    def advance(self, local: Objective, state: DqnState, idle: bool) -> Floats:
        averaged = state.gossip
        if state.stage % 3 == 1:
            if state.stage > 1 and state.stepped:
                state.move(averaged)
            elif state.stage > 1:
                state.x = averaged
            return local.widened(local.gradient(state.x[local.states]))
        if state.stage % 3 == 2:
            return _try_steps(local, state, averaged)
        state.stepped = not idle
        if idle or state.last is None or state.way is None:
            return state.x
        return state.x + bfgs.armijo(averaged, float(state.last[1] @ state.way)) * state.way


def _try_steps(local: Objective, state: DqnState, gradient: Floats) -> Floats:
    if state.last:
        bfgs.learn(state.inverse, state.x - state.last[0], gradient - state.last[1])
    state.last, state.way = (state.x, gradient), bfgs.direction(state.inverse, gradient)
    here, way = state.x[local.states], state.way[local.states]
    return np.array([local.cost(here + step * way) for step in bfgs.TRIAL_STEPS]) - local.cost(here)
