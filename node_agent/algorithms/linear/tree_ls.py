"""The exact least-squares fit, in one wave of triangular factors on the self-healing tree.

Source: ours.
Update: each subtree answers with the factor of its rows; the root solves. A stream never ends, so there
    each broadcast brings the last fit and asks for all samples up to the root's present round.
Sends: (dimension + 1)(dimension + 2) / 2 values up, and the coefficients down.
On loss: repeats until acknowledged. New data, a crash or a heal starts another wave.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.linear.maths.least_squares import Evidence, Forgetting, merged, solve
from node_agent.arrays import NO_VALUES, Floats, Mask, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.network.topology import View
from node_agent.status import Status


class TreeLs(TreeAlgorithm, frozen=True, kw_only=True):
    """A question's tags: whether its fit is unique, the last round in that fit, and the last to ask for."""

    name: ClassVar[str] = "tree-ls"
    problem: ClassVar[str] = "linear"

    forgetting: Forgetting = None

    def prepare(self, data: Plain, view: View) -> Evidence:
        return Evidence.of(data, view, view.nodes, self.forgetting)

    def convergecast(
        self,
        local: Evidence,
        memory: Plain,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        memory["round"] = tick.round
        if local.stream and broadcast is None:
            return Payload()
        factor = local.until(broadcast.tags[-1] if broadcast else 0, memory)
        if answers:
            theirs = [_unpacked(answer.values, len(factor)) for answer in answers.values()]
            factor = merged(factor, [np.concatenate(theirs)])
        return Payload(factor[_upper(len(factor))])

    def decide(self, local: Evidence, memory: Plain, broadcast: Payload | None, total: Payload) -> Payload:
        coefficients, unique = NO_VALUES, False
        if total.values.any():  # else only relays are within reach
            coefficients, unique = solve(_unpacked(total.values, len(local.factor)))
        if local.stream:
            return Payload(
                coefficients, (int(unique), broadcast.tags[-1] if broadcast else 0, memory["round"])
            )
        return Payload(coefficients, (int(unique), 0, 0), final=True)

    def descend(self, local: Evidence, memory: Plain, broadcast: Payload, children: Sequence[int]) -> Payload:
        if len(broadcast.values):
            memory.update(fit=broadcast.values, unique=broadcast.tags[0], until=broadcast.tags[1])
        elif broadcast.final:
            memory.pop("fit", None)
        return broadcast

    def estimate(self, local: Evidence, memory: Plain) -> Report:
        if "fit" not in memory:
            return Report(NO_VALUES)
        if local.stream:
            return Report(memory["fit"], details={"until": memory["until"]})
        return Report(memory["fit"], status=None if memory["unique"] else Status.UNOBSERVABLE)


@cache
def _upper(size: int) -> Mask:
    return ~np.tri(size, k=-1, dtype=bool)


def _unpacked(values: Floats, size: int) -> Floats:
    factor = np.zeros((size, size))
    factor[_upper(size)] = values
    return factor
