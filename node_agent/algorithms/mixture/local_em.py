"""Every node goes it alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import msgspec

from node_agent.algorithm import NEVER, Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.maths.local_data import LocalData, Tolerance
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.maths.solver import Centre
from node_agent.arrays import NO_VALUES, Plain, convert
from node_agent.network.topology import View


class OwnFit(msgspec.Struct):
    selection: Selection | None = None
    steps: int = 0
    done: bool = False


class LoneData(LocalData):
    @cached_property
    def centre(self) -> Centre:
        centre = Centre(self.alone())
        centre.summarise()
        return centre


class LocalEM(NodeAlgorithm[LoneData, OwnFit], frozen=True, kw_only=True):
    """The thesis's baseline without cooperation: `tree-em`'s search and refinement on a node's own rows, one
    step a round.

    It sends nothing, so loss does not touch it. A node without rows has no estimate.
    """

    name: ClassVar[str] = "local-em"
    problem: ClassVar[str] = "mixture"

    tolerance: Tolerance = 1e-8

    def prepare(self, data: Plain, view: View) -> LoneData:
        return LoneData.of_nodes([data | {"mixing": "shared"}], view)

    def init(self, local: LoneData) -> OwnFit:
        return OwnFit(local.centre.begin()) if len(local.tables[0]) else OwnFit(done=True)

    def load(self, local: LoneData, saved: Plain, format: int) -> OwnFit:
        if format > 1:
            return convert(saved, OwnFit)
        leader = migration.local_leader(saved)
        return self.init(local) if leader is None else OwnFit(Selection.of(leader))

    def absorb(self, local: LoneData, state: OwnFit, inbox: Sequence[Message], tick: Tick) -> OwnFit:
        if tick.new_data:
            return self.init(local)
        if state.selection and not (tick.idle or state.done):
            local.centre.step(state.selection)
            state.steps, state.done = state.steps + 1, state.selection.ended(self.tolerance)
        return state

    def wake_at(self, local: LoneData, state: OwnFit, tick: Tick) -> int:
        return NEVER if state.done else tick.round + 1

    def report(self, local: LoneData, state: OwnFit) -> Report:
        if state.selection is None:
            return Report(NO_VALUES, True, 0)
        best = state.selection.leader or state.selection.current
        return Report(local.alone().estimate(best.proposal).ravel(), state.done, state.steps)
