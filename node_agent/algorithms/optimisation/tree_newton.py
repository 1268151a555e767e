"""The exact minimum, by Newton's method on the self-healing tree.

Source: ours.
Update: the root broadcasts a point, and each subtree returns its loss, gradient and Hessian there. The root
    takes a Newton step, and halves it while the loss rises. From a saddle it follows the negative curvature.
Sends: the point down, and (dimension + 1)(dimension + 2) / 2 values up, for some ten waves.
On loss: repeats until acknowledged. After a crash or a heal it goes on from the latest point.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import Report, Tick
from node_agent.algorithms.optimisation.maths.local_cost import LocalCost, cost_of
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.hessians import inverse_root, way_down
from node_agent.network.topology import View
from node_agent.status import Status

#: It has converged when a step would lower the loss by less than this share, or move the point by less.
LOSS_ROUNDING, POINT_ROUNDING = 1e-17, 1e-11
#: A loss that rises by less than this share has risen by rounding alone.
RISE_ROUNDING = 1e-13
#: Or by less than this, if the step promised no more, as where a column has a large offset.
NOISY_LOSS = 1e-10
MOST_EVALUATIONS = 300


class NewtonMemory(msgspec.Struct):
    point: Floats = NO_VALUES  # the latest that was broadcast
    stalled: bool = False
    # The root's alone:
    best: Floats = NO_VALUES
    best_loss: float = np.inf
    promised: float = np.inf  # twice the fall in the loss that the step from there should bring
    evaluations: int = 0


class TreeNewton(TreeAlgorithm[LocalCost, NewtonMemory], frozen=True, kw_only=True):
    """A final broadcast's tag says whether the search stalled. An answer is tagged if a sum overflowed."""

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
        if any(answer.tags for answer in answers.values()):
            return Payload(tags=(1,))
        sums = sum((answer.values for answer in answers.values()), np.concatenate(parts))
        return Payload(sums) if np.isfinite(sums).all() else Payload(tags=(1,))

    def decide(
        self, local: LocalCost, memory: NewtonMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if broadcast is None:
            memory.best = (
                memory.point if len(memory.point) else np.asarray(local.cost.start(local.data), float)
            )
            memory.best_loss, memory.promised, memory.evaluations = np.inf, np.inf, 0
            return Payload(memory.best)
        memory.evaluations += 1
        point, loss = broadcast.values, np.inf if total.tags else float(total.values[0])
        if memory.evaluations > MOST_EVALUATIONS:
            return Payload(memory.best, (1,), final=True)
        if total.tags or loss > memory.best_loss + RISE_ROUNDING * abs(loss):
            if max(memory.promised, loss - memory.best_loss) < NOISY_LOSS * abs(memory.best_loss):
                return Payload(point, (0,), final=True)
            return Payload((memory.best + point) / 2)
        memory.best, memory.best_loss = point, loss
        return _step(memory, total.values[1 : 1 + len(point)], total.values[1 + len(point) :])

    def descend(
        self, local: LocalCost, memory: NewtonMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        memory.point, memory.stalled = broadcast.values, any(broadcast.tags)
        return broadcast

    def estimate(self, local: LocalCost, memory: NewtonMemory) -> Report:
        return Report(memory.point, status=Status.STALLED if memory.stalled else None)

    def row_count(self, local: LocalCost, memory: NewtonMemory) -> int | None:
        return len(local.data["rows"]) if "rows" in local.data else None


def _step(memory: NewtonMemory, gradient: Floats, triangle: Floats) -> Payload:
    point, hessian, size = memory.best, triangles.symmetric(triangle), np.abs(memory.best).max()
    root = inverse_root(hessian)
    step = root @ (root.T @ gradient)
    memory.promised = float(gradient @ step)
    if memory.promised > LOSS_ROUNDING * abs(memory.best_loss) and np.abs(step).max() > POINT_ROUNDING * size:
        return Payload(point - step)
    if (down := way_down(hessian)) is None:
        return Payload(point - step, (0,), final=True)
    memory.promised = np.inf
    return Payload(point + max(size, 1.0) * down)
