"""The exact minimum, by Newton's method on the self-healing tree.

Source: ours.
Update: the root broadcasts a point, and each subtree returns its loss, gradient and Hessian there. The root
    takes a Newton step, and halves it while the loss rises.
Sends: the point down, and (dimension + 1)(dimension + 2) / 2 values up, for some ten waves.
On loss: repeats until acknowledged. After a crash or a heal it goes on from the latest point.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import Report, Tick
from node_agent.algorithms.optimisation.maths.local_cost import LocalCost, cost_of, inverse_root
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.network.topology import View
from node_agent.status import Status

#: It has converged when a step would lower the loss by less than this share, or move the point by less.
LOSS_ROUNDING, POINT_ROUNDING = 1e-17, 1e-11
#: A loss that rises by less than this share has risen by rounding alone.
RISE_ROUNDING = 1e-13
MOST_EVALUATIONS = 300


class NewtonMemory(msgspec.Struct):
    point: Floats = NO_VALUES  # the latest that was broadcast
    stalled: bool = False
    # The root's alone:
    best: Floats = NO_VALUES
    best_loss: float = np.inf
    evaluations: int = 0


class TreeNewton(TreeAlgorithm[LocalCost, NewtonMemory], frozen=True, kw_only=True):
    """A final broadcast has one tag, which says whether the search stalled."""

    name: ClassVar[str] = "tree-newton"
    problem: ClassVar[str] = "optimisation"

    def prepare(self, data: Plain, view: View) -> LocalCost:
        return LocalCost(cost_of(data), data, view)

    def remember(self, local: LocalCost) -> NewtonMemory:
        return NewtonMemory()

    def convergecast(
        self,
        local: LocalCost,
        memory: NewtonMemory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is None:
            return Payload()
        cost, data, point = local.cost, local.data, broadcast.values
        parts = (
            [cost.loss(point, data)],
            cost.gradient(point, data),
            triangles.packed(cost.hessian(point, data)),
        )
        return Payload(sum((answer.values for answer in answers.values()), np.concatenate(parts)))

    def decide(
        self, local: LocalCost, memory: NewtonMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if broadcast is None:
            memory.best = (
                memory.point if len(memory.point) else np.asarray(local.cost.start(local.data), float)
            )
            memory.best_loss, memory.evaluations = np.inf, 0
            return Payload(memory.best)
        memory.evaluations += 1
        point, loss = broadcast.values, float(total.values[0])
        if memory.evaluations > MOST_EVALUATIONS:
            return Payload(memory.best, (1,), final=True)
        if not np.isfinite(total.values).all() or loss > memory.best_loss + RISE_ROUNDING * abs(loss):
            return Payload((memory.best + point) / 2)
        memory.best, memory.best_loss = point, loss
        gradient, hessian = (
            total.values[1 : 1 + len(point)],
            triangles.symmetric(total.values[1 + len(point) :]),
        )
        root = inverse_root(hessian)
        step = root @ (root.T @ gradient)
        if (
            gradient @ step <= LOSS_ROUNDING * abs(loss)
            or (np.abs(step) <= POINT_ROUNDING * np.abs(point).max()).all()
        ):
            return Payload(point - step, (0,), final=True)
        return Payload(point - step)

    def descend(
        self, local: LocalCost, memory: NewtonMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        memory.point, memory.stalled = broadcast.values, any(broadcast.tags)
        return broadcast

    def estimate(self, local: LocalCost, memory: NewtonMemory) -> Report:
        return Report(memory.point, status=Status.STALLED if memory.stalled else None)

    def row_count(self, local: LocalCost, memory: NewtonMemory) -> int | None:
        return len(local.data["rows"]) if "rows" in local.data else None
