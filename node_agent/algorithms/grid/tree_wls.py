"""Exact weighted least squares across control areas, on the self-healing tree."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.grid.bases.least_squares import (
    WeightedLeastSquares,
    WlsLocal,
    WlsMemory,
    report_of,
)
from node_agent.algorithms.grid.wls.messages import COLD, Do, WlsCommand, WlsReply
from node_agent.algorithms.grid.wls.progress import WlsProgress
from node_agent.arrays import convert
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.cooperation.tree.state import TreeState
from node_agent.runtime import wire


class TreeWls(
    WeightedLeastSquares[TreeState[WlsMemory]], TreeAlgorithm[WlsLocal, WlsMemory], frozen=True, kw_only=True
):
    """Ours. Gauss–Newton by nested elimination, so every step is the centralised step.

    Update: each area adds its rows to its children's equations, eliminates the buses that nothing outside its
    subtree touches, and passes up the Schur complement. The root solves; steps and covariances flow down.
    Sends: matrices and vectors on those boundary buses, the status of ties, and the residuals of suspects.
    A lost message is sent again. When areas die, part or return, the new tree starts the snapshot afresh,
    and marks the buses that its members' measurements no longer determine.
    """

    name: ClassVar[str] = "tree-wls"

    def remember(self, local: WlsLocal) -> WlsMemory:
        return WlsMemory(local.area.remember())

    def load_memory(self, local: WlsLocal, saved: object, format: int) -> WlsMemory:
        """Format 1's results lack too much, so its job's snapshots are estimated again."""
        return self.remember(local) if format == 1 else convert(saved, WlsMemory)

    def convergecast(
        self,
        local: WlsLocal,
        memory: WlsMemory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        memory.area = local.area.of_this_model(memory.area)
        if broadcast is None:  # a tree's first wave is that of a cold start
            command = local.area.first_command(memory.area)
            local.area.obey(memory.area, command)
        else:
            command = wire.decode(broadcast.packed, WlsCommand)
        children = [wire.decode(answer.packed, WlsReply) for answer in answers.values()]
        return Payload(packed=wire.encode(local.area.reply(memory.area, command, children)))

    def decide(
        self, local: WlsLocal, memory: WlsMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if broadcast is None:
            memory.progress = WlsProgress(members=total.coverage.checksum)
        asked = WlsCommand(COLD) if broadcast is None else wire.decode(broadcast.packed, WlsCommand)
        return _payload(
            local.control.next_command(memory.progress, asked, wire.decode(total.packed, WlsReply))
        )

    def descend(
        self, local: WlsLocal, memory: WlsMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload | Mapping[int, Payload]:
        memory.area = local.area.of_this_model(memory.area)
        forward = local.area.obey(memory.area, wire.decode(broadcast.packed, WlsCommand))
        if isinstance(forward, WlsCommand):
            return _payload(forward)
        return dict(zip(children, map(_payload, forward), strict=True))

    def estimate(self, local: WlsLocal, memory: WlsMemory) -> Report:
        return report_of(local.area, local.area.of_this_model(memory.area))

    def row_count(self, local: WlsLocal, memory: WlsMemory) -> int:
        """The measurements of the area's newest scan."""
        data = local.area.data
        return int(np.count_nonzero((data.sigma[-1:] < np.inf) & (data.zero_sigma == np.inf)))

    def newest(self, local: WlsLocal, memory: WlsMemory) -> float:
        data = local.area.data
        return float(data.scan[-1] * data.conventions.scan_interval) if data.live and len(data.scan) else 0.0


def _payload(command: WlsCommand) -> Payload:
    return Payload(final=Do.REST in command.do, packed=wire.encode(command))
