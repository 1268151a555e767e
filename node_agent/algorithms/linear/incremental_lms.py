"""Incremental LMS: one estimate travels round the network, and each node adapts it in turn.

Source: Yu (2017), chapter 2.
Update: ψ = ψ + step · g(ψ) on the holder's sample of that round. A node keeps the ψ that it passed on.
Sends: ψ, one hop a round, and an acknowledgement.
On loss: repeats until acknowledged; an idle holder waits. A dead node stops the token.
"""

from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.linear.bases.lms import Learner, StepSize
from node_agent.arrays import Floats, Plain
from node_agent.cooperation.ring import TokenAlgorithm
from node_agent.network.topology import View


class Passed(msgspec.Struct):
    estimate: Floats


class IncrementalLms(TokenAlgorithm[Learner, Passed], frozen=True, kw_only=True):
    name: ClassVar[str] = "incremental-lms"
    problem: ClassVar[str] = "linear"
    strategy: ClassVar[str] = "incremental"

    step_size: StepSize = None

    def default_rounds(self, nodes: int) -> int:
        return max(2000, 10 * nodes)

    def prepare(self, data: Plain, view: View) -> Learner:
        return Learner.of([data], view, self.step_size)

    def remember(self, local: Learner) -> Passed:
        return Passed(np.zeros(local.samples.dimension))

    def visit(
        self, local: Learner, memory: Passed, token: Floats, lap: int, tick: Tick
    ) -> tuple[Floats, bool]:
        received = token if len(token) else memory.estimate
        memory.estimate = local.adapted(received[None], tick.round, True)[0]
        return memory.estimate, False

    def estimate(self, local: Learner, memory: Passed) -> Report:
        return Report(memory.estimate)
