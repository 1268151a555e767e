"""The exact mean, in one wave of sums on the self-healing tree.

Source: ours.
Update: each subtree answers with its count of rows and their sum; the root divides.
Sends: 1 + dimension values up, and the mean down.
On loss: repeats until acknowledged. New data, a crash or a heal starts another wave.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from node_agent.algorithm import Local, Report, Tick
from node_agent.algorithms.average.bases.masses import mass_of
from node_agent.arrays import NO_VALUES, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm


class TreeAverage(TreeAlgorithm, frozen=True, kw_only=True):
    name: ClassVar[str] = "tree-average"
    problem: ClassVar[str] = "average"

    def convergecast(
        self,
        local: Local,
        memory: Plain,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        return Payload(sum((answer.values for answer in answers.values()), mass_of(local.data)))

    def decide(self, local: Local, memory: Plain, broadcast: Payload | None, total: Payload) -> Payload:
        count, sums = total.values[0], total.values[1:]
        return Payload(sums / count if count else NO_VALUES, final=True)

    def descend(self, local: Local, memory: Plain, broadcast: Payload, children: Sequence[int]) -> Payload:
        memory["mean"] = broadcast.values
        return broadcast

    def estimate(self, local: Local, memory: Plain) -> Report:
        return Report(memory.get("mean", NO_VALUES))
