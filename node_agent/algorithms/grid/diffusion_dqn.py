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

    Update: ψ = x + one BFGS step, with a local Armijo search, on the area's cost plus |ψ − x|² / (2 step_size);
    then x = Σ weight × ψ over the neighbours. The extra term gives a Hessian to an area that is not observable
    alone. Like all diffusion it settles near the least-squares point, and nearer with a smaller `step_size`.
    Sends: ψ for the whole grid, every round. A lost message leaves its weight with the receiver.
    """

    name: ClassVar[str] = "diffusion-dqn"

    step_size: Positive = 0.1
    #: Pairs of changes to keep in place of the full matrix. Left out: the matrix up to 500 buses an area, then 10.
    memory: Count | None = None

    def numbers_held(self, states: int, area_states: int) -> int:
        return 6 * states + bfgs.numbers_held(area_states, self.memory)

    def init(self, local: Objective) -> Plain:
        state = super().init(local)
        return {
            **state,
            "adapted": state["x"],
            "inverse": bfgs.start(len(local.states), self.memory, self.step_size),
        }

    def emit(self, local: Objective, state: Plain, tick: Tick) -> tuple[Plain, Sequence[Message]]:
        x = state["x"]
        state["adapted"] = x if tick.idle else x + local.widened(self._adapt(local, state, x[local.states]))
        return state, [Message(state["adapted"])]

    def absorb(self, local: Objective, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        before = state["moved"]
        move(state, mix(state["adapted"], inbox, local.view, None))
        if tick.idle:
            state["moved"] = max(before, state["moved"])
        return state

    def _adapt(self, local: Objective, state: Plain, here: Floats) -> Floats:
        gradient, cost = local.gradient(here), local.cost(here)
        way = bfgs.direction(state["inverse"], gradient)
        stiffness = way @ way / (2 * self.step_size)
        rises = (local.cost(here + step * way) - cost + step**2 * stiffness for step in bfgs.TRIAL_STEPS)
        taken: Floats = np.multiply(bfgs.armijo(rises, gradient @ way), way)
        bfgs.learn(state["inverse"], taken, local.gradient(here + taken) - gradient + taken / self.step_size)
        return taken
