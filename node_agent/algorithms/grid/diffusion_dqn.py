"""Quasi-Newton diffusion: adapt, then combine."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, Tick
from node_agent.algorithms.grid.bases.objective import Count, Descent, GridIterate, Objective, Positive, mix
from node_agent.algorithms.grid.maths import bfgs
from node_agent.arrays import Floats


class DiffusionDqnState(GridIterate, kw_only=True):
    adapted: Floats  # ψ, on the area's own states
    inverse: bfgs.InverseHessian


class DiffusionDqn(Descent, frozen=True, kw_only=True):
    """The thesis's future work (section 6.2), which gives no equations; these are ours.

    Update: ψ takes one BFGS step towards the minimum of cost(ψ) + |ψ − x|² / (2 step_size); then
    x = Σ weight × ψ over the neighbours. The second term gives a Hessian to an area that is not observable
    alone. Like all diffusion it settles near the least-squares point, and nearer with a smaller `step_size`.
    Sends: ψ for the whole grid, every round. A lost message leaves its weight with the receiver.
    """

    name: ClassVar[str] = "diffusion-dqn"

    step_size: Positive = 0.1
    #: As for `dqn`, but the matrix covers only the area's buses.
    memory: Count | None = None

    def numbers_held(self, states: int, area_states: int) -> int:
        return 6 * states + bfgs.numbers_held(area_states, self.memory)

    def init(self, local: Objective) -> DiffusionDqnState:
        inverse = bfgs.start(len(local.states), self.memory, self.step_size)
        return DiffusionDqnState(x=np.zeros(local.size), adapted=np.zeros(len(local.states)), inverse=inverse)

    def emit(
        self, local: Objective, state: DiffusionDqnState, tick: Tick
    ) -> tuple[DiffusionDqnState, Sequence[Message]]:
        x, adapted = state.x[local.states], state.adapted

        def cost(point: Floats) -> float:
            return local.cost(point) + float((point - x) @ (point - x)) / (2 * self.step_size)

        def gradient(point: Floats) -> Floats:
            return local.gradient(point) + (point - x) / self.step_size

        if not tick.idle:
            state.adapted = bfgs.descend(state.inverse, cost, gradient, adapted, gradient(adapted))[0]
        return state, [Message(_offered(local, state))]

    def absorb(
        self, local: Objective, state: DiffusionDqnState, inbox: Sequence[Message], tick: Tick
    ) -> DiffusionDqnState:
        combined = mix(_offered(local, state), inbox, local.view, None)
        if tick.idle:
            state.x = combined
        else:
            state.move(combined)
        return state


def _offered(local: Objective, state: DiffusionDqnState) -> Floats:
    whole = state.x.copy()
    whole[local.states] = state.adapted
    return whole
