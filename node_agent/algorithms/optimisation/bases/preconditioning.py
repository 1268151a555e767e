"""The initialiser of the gradient methods: two waves that bound the curvature in every direction.

The first adds up the Hessians at the start, H. The second finds the largest curvature L of any one node's
cost, measured in H. Its result is L H, whose inverse times a gradient is a step that no node's cost
overshoots there.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import Report, Tick
from node_agent.algorithms.optimisation.maths.local_cost import cost_of
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.hessians import inverse_root
from node_agent.network.topology import View


class OwnHessian(NamedTuple):
    hessian: Floats
    view: View


class CurvatureBound(msgspec.Struct):
    triangle: Floats = NO_VALUES


class Preconditioning(TreeAlgorithm[OwnHessian, CurvatureBound], frozen=True, kw_only=True):
    once: ClassVar[bool] = True

    def prepare(self, data: Plain, view: View) -> OwnHessian:
        cost = cost_of(data)
        return OwnHessian(cost.hessian(np.asarray(cost.start(data), float), data), view)

    def remember(self, local: OwnHessian) -> CurvatureBound:
        return CurvatureBound()

    def convergecast(
        self,
        local: OwnHessian,
        memory: CurvatureBound,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        theirs = [answer.values for answer in answers.values()]
        if broadcast is None:
            return Payload(sum(theirs, triangles.packed(local.hessian)))
        root = inverse_root(triangles.symmetric(broadcast.values))
        own = np.abs(np.linalg.eigvalsh(root.T @ local.hessian @ root)).max(keepdims=True)
        return Payload(np.max([own, *theirs], axis=0))

    def decide(
        self, local: OwnHessian, memory: CurvatureBound, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if broadcast is None:
            return Payload(total.values)
        return Payload(broadcast.values * (total.values[0] or 1.0), final=True)

    def descend(
        self, local: OwnHessian, memory: CurvatureBound, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        if broadcast.final:
            memory.triangle = broadcast.values
        return broadcast

    def estimate(self, local: OwnHessian, memory: CurvatureBound) -> Report:
        return Report(memory.triangle)
