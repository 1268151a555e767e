"""What the gradient methods share: their start, and how a gradient becomes a step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar, NamedTuple, TypeVar

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import BatchAlgorithm, NodeAlgorithm, Report
from node_agent.algorithms.optimisation.bases.preconditioning import Preconditioning
from node_agent.algorithms.optimisation.maths.local_cost import cost_of
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.hessians import definite
from node_agent.network.topology import View

#: The longest step, as a share of the safe one that the initialiser finds.
LONGEST_STEP = 0.25
#: A flat start makes even that too long. So a step is at most this share of the point's largest entry, or
#: of 1, and the share halves after so many updates.
REACH, REACH_UPDATES = 0.3, 30


class Costs(NamedTuple):
    cost: SumOfCosts
    data: Sequence[Plain]
    gradients: Callable[[Floats], Floats]  # at the nodes' points
    start: Floats  # (nodes, dimension)
    degrees: Floats  # likewise
    weights: Floats  # (edges, dimension)
    switches: Floats  # a row of zeros and a row of ones
    view: View

    def spread(self, mask: Mask) -> Floats:
        """As ones and zeros (rows, dimension). With few nodes, broadcasting costs more than arithmetic."""
        return self.switches.take(mask, 0)


class Iterates(msgspec.Struct):
    points: Floats
    updates: Ints
    preconditioners: Floats  # (nodes, dimension, dimension); empty with a `step_size`


IteratesT = TypeVar("IteratesT", bound=Iterates)


class GradientMethod(BatchAlgorithm[Costs, IteratesT], frozen=True, kw_only=True):
    problem: ClassVar[str] = "optimisation"
    spares_sleepers: ClassVar[bool] = True

    #: Given, each step is this times the gradient, as in the textbooks, and there is no initialiser.
    step_size: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def initialiser(self, data: Plain) -> NodeAlgorithm | None:
        return None if self.step_size else Preconditioning()

    def prepare(self, data: Sequence[Plain], view: View) -> Costs:
        cost = cost_of(data[0])
        start = np.array([cost.start(own) for own in data], float)
        tables = (np.outer(one, np.ones(start.shape[1])) for one in (view.degrees, view.weights, (0, 1)))
        degrees, weights, switches = tables
        return Costs(cost, data, cost.gradients(data), start, degrees, weights, switches, view)

    def first_iterates(self, local: Costs) -> Iterates:
        nodes, dimension = local.start.shape
        size = 0 if self.step_size else dimension
        return Iterates(local.start, np.zeros(nodes, np.int64), np.zeros((nodes, size, size)))

    def steps(self, state: Iterates, gradients: Floats, reaches: Floats) -> Floats:
        if self.step_size:
            return self.step_size * gradients
        steps = (state.preconditioners @ gradients[:, :, None]).reshape(gradients.shape)
        excess = np.abs(steps) / reaches
        if excess.item(excess.argmax()) > 1:
            steps /= excess.max(axis=1, keepdims=True, initial=1.0)
        return steps


def reaches_of(state: Iterates) -> Floats:
    """(nodes, 1): the longest step that each node may take now."""
    sizes = np.abs(state.points).max(axis=1, initial=1.0)
    return (REACH * sizes / (1 + state.updates / REACH_UPDATES))[:, None]


def bounds_of(initialisers: Mapping[int, Report]) -> Floats:
    """The matrix that bounds every node's curvature, as each of these nodes heard it."""
    return definite(np.array([triangles.symmetric(report.estimate) for report in initialisers.values()]))
