"""The thesis's asynchronous diffusion EM-gradient algorithm."""

from typing import Annotated, ClassVar

from msgspec import Meta

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.mixture.bases.mesh_em import MeshState, fitting_of, where
from node_agent.algorithms.mixture.bases.parameter_mesh import (
    ParameterMesh,
    Parameters,
    combined,
    common_part,
    first_parameters,
    own_statistics,
    valid,
)
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.traits import Theory
from node_agent.arrays import Floats
from node_agent.network.inbox import Inbox


class DiffusionEM(ParameterMesh[Parameters], frozen=True, kw_only=True):
    """Thesis (4.44–4.49). Adapt, ψ = θ + a P ∇L on the node's own rows; then combine, θ = Σ b ψ.

    It broadcasts ψ, without the weights where those are local. A lost neighbour's weight goes to oneself.
    It survives any fault, and keeps a bias that grows with the step and with how much the nodes differ.
    """

    name: ClassVar[str] = "diffusion-em"
    theory: ClassVar[Theory] = Theory.DIFFUSION

    step_size: Annotated[float, Meta(gt=0, le=1)] = 0.05

    def state_at(self, local: LocalData, columns: ColumnSummary, common: MeshState) -> Parameters:
        return first_parameters(columns, common)

    def adapt(self, fitting: Fitting, parameters: Floats) -> Floats:
        gaussians = valid(fitting.columns, parameters)
        step = moments.gradient_step(gaussians, own_statistics(fitting, gaussians))
        return moments.to_table(gaussians) + self.step_size * step

    def speak(self, local: LocalData, state: Parameters, tick: BatchTick) -> tuple[Parameters, Broadcast]:
        if tick.working.any():
            adapted = self.adapt(fitting_of(local, state), state.parameters)
            state.parameters, state.steps = (
                where(tick.working, adapted, state.parameters),
                state.steps + tick.working,
            )
        return state, Broadcast(common_part(local, state.parameters))

    def listen(self, local: LocalData, state: Parameters, inbox: Inbox, tick: BatchTick) -> Parameters:
        state.parameters = combined(local, state.parameters, inbox)
        return state
