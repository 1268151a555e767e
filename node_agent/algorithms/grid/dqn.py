"""The thesis's distributed quasi-Newton method, with a distributed Armijo search."""

from typing import ClassVar

import numpy as np

from node_agent.algorithms.grid.bases.objective import Count, Gossiping, Objective, move
from node_agent.algorithms.grid.maths import bfgs
from node_agent.arrays import Floats, Plain


class Dqn(Gossiping, frozen=True, kw_only=True):
    """Yu (5.19–5.22). The thesis announces the search but does not give it; this one is ours.

    Update, in three stages of gossip: average the state; average the gradients there, and update H by BFGS;
    average the rises in cost at twenty halving steps along −H g, and take the longest that Armijo allows.
    Sends: the whole grid's state, then its gradient, then the twenty rises.
    A lost message leaves its weight with the receiver, which biases that stage's average.
    """

    name: ClassVar[str] = "dqn"

    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses, then 10.
    memory: Count | None = None

    def default_rounds(self, nodes: int) -> int:
        return 1500 * self.exchanges

    def numbers_held(self, states: int, area_states: int) -> int:
        return 10 * states + bfgs.numbers_held(states, self.memory)

    def init(self, local: Objective) -> Plain:
        state = super().init(local)
        return {**state, "inverse": bfgs.start(local.size, self.memory), "last": None, "way": None}

    def advance(self, local: Objective, state: Plain, stage: int) -> Floats:
        averaged = state["gossip"]
        if stage % 3 == 1:
            if stage > 1:
                move(state, averaged)
            return local.widened(local.gradient(state["x"][local.states]))
        if stage % 3 == 2:
            return self._try_steps(local, state, averaged)
        if not stage:
            return state["x"]
        return state["x"] + bfgs.armijo(averaged, state["last"][1] @ state["way"]) * state["way"]

    def _try_steps(self, local: Objective, state: Plain, gradient: Floats) -> Floats:
        x = state["x"]
        if state["last"]:
            bfgs.learn(state["inverse"], x - state["last"][0], gradient - state["last"][1])
        state.update(last=[x, gradient], way=bfgs.direction(state["inverse"], gradient))
        here, way = x[local.states], state["way"][local.states]
        return np.array([local.cost(here + step * way) for step in bfgs.TRIAL_STEPS]) - local.cost(here)
