"""Least squares on the pooled data: the reference for the linear family.

Source: the textbook.
Update: a table is solved at once. On a generator, each round adds every node's sample to the fit.
Sends: nothing; it runs in one place.
On loss: no fault reaches it.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.linear.maths.least_squares import Forgetting, OwnSamples, RunningFactor, solve
from node_agent.arrays import NO_VALUES, Plain
from node_agent.network.topology import View
from node_agent.status import Status


class CentralLs(NodeAlgorithm[OwnSamples, RunningFactor], frozen=True, kw_only=True):
    name: ClassVar[str] = "central-ls"
    problem: ClassVar[str] = "linear"
    central: ClassVar[bool] = True

    forgetting: Forgetting = None

    def prepare(self, data: Plain, view: View) -> OwnSamples:
        return OwnSamples.of(data, view, np.arange(len(data.get("sensor", ()))), self.forgetting)

    def init(self, local: OwnSamples) -> RunningFactor:
        return RunningFactor()

    def absorb(
        self, local: OwnSamples, state: RunningFactor, inbox: Sequence[Message], tick: Tick
    ) -> RunningFactor:
        state.round = tick.round
        return state

    def report(self, local: OwnSamples, state: RunningFactor) -> Report:
        if not state.round:
            return Report(NO_VALUES)
        coefficients, unique = solve(local.until(state.round, state))
        if local.generator:
            return Report(coefficients)
        return Report(coefficients, settled=True, status=None if unique else Status.UNOBSERVABLE)
