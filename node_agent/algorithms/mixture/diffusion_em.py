"""The thesis's asynchronous diffusion EM-gradient algorithm."""

from typing import Annotated, ClassVar

from msgspec import Meta

from node_agent.algorithm import BatchState, BatchTick, Broadcast
from node_agent.algorithms.mixture.bases.mesh_em import fitting_of, updated
from node_agent.algorithms.mixture.bases.parameter_mesh import (
    ParameterMesh,
    combined,
    common_part,
    own_statistics,
    valid,
)
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.traits import Theory
from node_agent.arrays import Floats
from node_agent.network.inbox import Inbox


class DiffusionEM(ParameterMesh, frozen=True, kw_only=True):
    """Thesis (4.44–4.49). Adapt, ψ = θ + a P ∇L on the node's own rows; then combine, θ = Σ b ψ.

    It broadcasts ψ, without the weights where those are local. A lost neighbour's weight goes to oneself.
    It survives any fault, and keeps a bias that grows with the step and with how much the nodes differ.
    """

    name: ClassVar[str] = "diffusion-em"
    theory: ClassVar[Theory] = Theory.DIFFUSION

    step_size: Annotated[float, Meta(gt=0, le=1)] = 0.05

    def adapt(self, fitting: Fitting, parameters: Floats) -> Floats:
        gaussians = valid(fitting.columns, parameters)
        step = moments.gradient_step(gaussians, own_statistics(fitting, gaussians))
        return moments.to_table(gaussians) + self.step_size * step

    def speak(self, local: LocalData, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        if tick.working.any():
            adapted = self.adapt(fitting_of(local, state), state["parameters"])
            state = updated(state, tick.working, parameters=adapted, steps=state["steps"] + 1)
        return state, Broadcast(common_part(local, state["parameters"]))

    def listen(self, local: LocalData, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        return state | {"parameters": combined(local, state["parameters"], inbox)}
