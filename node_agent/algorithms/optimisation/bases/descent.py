"""What the gradient methods share: their start, and how a gradient becomes a step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import BatchAlgorithm, BatchState, NodeAlgorithm, Report
from node_agent.algorithms.optimisation.bases.preconditioning import Preconditioning
from node_agent.algorithms.optimisation.maths.local_cost import cost_of
from node_agent.arrays import Floats, Plain
from node_agent.network.topology import View


class Costs(NamedTuple):
    gradients: Callable[[Floats], Floats]
    start: Floats  # (nodes, dimension)
    view: View


class GradientMethod(BatchAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "optimisation"
    #: The step as a share of the safe one that the initialiser finds.
    relative_step: ClassVar[float]

    #: Given, each step is this times the gradient, as in the textbooks, and there is no initialiser.
    step_size: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def initialiser(self, data: Plain) -> NodeAlgorithm | None:
        return None if self.step_size else Preconditioning()

    def prepare(self, data: Sequence[Plain], view: View) -> Costs:
        cost = cost_of(data[0])
        return Costs(cost.gradients(data), np.array([cost.start(own) for own in data], float), view)

    def init(self, local: Costs) -> BatchState:
        nodes, dimension = local.start.shape
        size = 0 if self.step_size else dimension
        return {"points": local.start, "preconditioners": np.zeros((nodes, size, size))}

    def start(self, local: Costs, state: BatchState, initialisers: Mapping[int, Report]) -> BatchState:
        preconditioners = state["preconditioners"].copy()
        for row, report in initialisers.items():
            preconditioners[row] = self.relative_step * triangles.symmetric(report.estimate)
        return state | {"preconditioners": preconditioners}

    def steps(self, state: BatchState, gradients: Floats) -> Floats:
        if self.step_size:
            return self.step_size * gradients
        return np.einsum("nij,nj->ni", state["preconditioners"], gradients)
