"""Weighted least squares on the pooled measurements: the reference for every grid algorithm."""

from collections.abc import Sequence
from typing import ClassVar

from node_agent.algorithm import Message, Report, Tick
from node_agent.algorithms.grid.bases.least_squares import (
    WeightedLeastSquares,
    WlsLocal,
    WlsMemory,
    report_of,
)
from node_agent.algorithms.grid.wls.messages import Do, WlsCommand
from node_agent.arrays import convert


class CentralWlsState(WlsMemory, kw_only=True):
    command: WlsCommand  # obeyed, and not yet replied to


class CentralWls(WeightedLeastSquares[CentralWlsState], frozen=True, kw_only=True):
    """Gauss–Newton on the thesis's cost (5.3), with standard errors, bad data, topology and observability.

    Update: x += (JᵀJ)⁻¹ Jᵀr, for residuals r and Jacobian J divided by sigma. It is `tree-wls` on a tree of
    one area, a wave each round. It sends nothing, so nothing can be lost.
    """

    name: ClassVar[str] = "central-wls"
    central: ClassVar[bool] = True

    def default_rounds(self, nodes: int) -> int:
        return 1_000_000  # it always ends by itself

    def init(self, local: WlsLocal) -> CentralWlsState:
        memory = local.area.remember()
        return _start(local, CentralWlsState(memory, command=local.area.first_command(memory)))

    def load(self, local: WlsLocal, saved: object, format: int) -> CentralWlsState:
        """Format 1's results lack too much, so its job's snapshots are estimated again."""
        return self.init(local) if format == 1 else convert(saved, CentralWlsState)

    def absorb(
        self, local: WlsLocal, state: CentralWlsState, inbox: Sequence[Message], tick: Tick
    ) -> CentralWlsState:
        if Do.REST not in state.command.do:
            total = local.area.reply(state.area, state.command, [])
            state.command = local.control.next_command(state.progress, state.command, total)
        elif local.area.has_work(state.area):
            state.command = local.area.first_command(state.area)
        else:
            return state
        return _start(local, state)

    def report(self, local: WlsLocal, state: CentralWlsState) -> Report:
        return report_of(local.area, state.area)


def _start(local: WlsLocal, state: CentralWlsState) -> CentralWlsState:
    local.area.obey(state.area, state.command)
    return state
