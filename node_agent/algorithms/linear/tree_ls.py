"""The exact least-squares fit, in one wave of triangular factors on the self-healing tree.

Source: ours.
Update: each subtree answers with the factor of its rows; the root solves. A stream never ends, so there
    each question brings the last fit and asks for all samples up to the root's present round.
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
from node_agent.cooperation.tree import Parcel, TreeAlgorithm
from node_agent.network.topology import View


class TreeLs(TreeAlgorithm, frozen=True, kw_only=True):
    """A question's tags: whether its fit is unique, the last round in that fit, and the last to ask for."""

    name: ClassVar[str] = "tree-ls"
    problem: ClassVar[str] = "linear"

    forgetting: Forgetting = None

    def prepare(self, data: Plain, view: View) -> Evidence:
        return Evidence.of(data, view, view.nodes, self.forgetting)

    def answer(
        self,
        local: Evidence,
        memory: Plain,
        question: Parcel | None,
        answers: Mapping[int, Parcel],
        tick: Tick,
    ) -> Parcel:
        memory["round"] = tick.round
        if local.stream and question is None:
            return Parcel()
        factor = local.until(question.tags[-1] if question else 0, memory)
        if answers:
            theirs = [_unpacked(answer.values, len(factor)) for answer in answers.values()]
            factor = merged(factor, [np.concatenate(theirs)])
        return Parcel(factor[_upper(len(factor))])

    def decide(self, local: Evidence, memory: Plain, question: Parcel | None, total: Parcel) -> Parcel:
        coefficients, unique = NO_VALUES, False
        if total.values.any():  # else only relays are within reach
            coefficients, unique = solve(_unpacked(total.values, len(local.factor)))
        if local.stream:
            return Parcel(coefficients, (int(unique), question.tags[-1] if question else 0, memory["round"]))
        return Parcel(coefficients, (int(unique), 0, 0), final=True)

    def descend(self, local: Evidence, memory: Plain, question: Parcel, children: Sequence[int]) -> Parcel:
        if len(question.values):
            memory.update(fit=question.values, unique=question.tags[0], until=question.tags[1])
        elif question.final:
            memory.pop("fit", None)
        return question

    def estimate(self, local: Evidence, memory: Plain) -> Report:
        if "fit" not in memory:
            return Report(NO_VALUES)
        if local.stream:
            return Report(memory["fit"], details={"until": memory["until"]})
        return Report(memory["fit"], status="" if memory["unique"] else "unobservable")


@cache
def _upper(size: int) -> Mask:
    return ~np.tri(size, k=-1, dtype=bool)


def _unpacked(values: Floats, size: int) -> Floats:
    factor = np.zeros((size, size))
    factor[_upper(size)] = values
    return factor
