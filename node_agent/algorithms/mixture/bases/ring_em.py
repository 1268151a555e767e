"""What the incremental EM algorithms share: a token that carries the whole network's statistics.

Its holder swaps its old share of them for a new one. On the first lap the token only gathers shares,
all taken under the start. For two laps it also carries that start and its column summary, since a network
that was split during the initialiser has several. The first node of the walk
ends the run when a lap changes almost nothing.
"""

from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.bases.initialiser import Initialiser, Start
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData, Tolerance
from node_agent.algorithms.mixture.traits import MixtureTraits, Theory
from node_agent.arrays import NO_VALUES, Floats, Plain, convert
from node_agent.cooperation.ring import TokenAlgorithm
from node_agent.network.topology import View


class RingMemory(msgspec.Struct):
    columns: Floats = NO_VALUES
    statistics: Floats = NO_VALUES  # the whole network's
    share: Floats = NO_VALUES  # this node's part of them


class RingEM(TokenAlgorithm[LocalData, RingMemory], MixtureTraits, frozen=True, kw_only=True):
    problem: ClassVar[str] = "mixture"
    theory: ClassVar[Theory] = Theory.RING

    tolerance: Tolerance = 1e-9

    def update(self, fitting: Fitting, others: Floats, share: Floats) -> Floats:
        """The holder's new share (J, F), given the rest of the network's statistics and its old share."""
        return fitting.e_step(joined(others, share), share[None, :, 0])[0]

    def initialiser(self, data: Plain) -> Initialiser:
        return Initialiser()

    def default_rounds(self, nodes: int) -> int:
        return 20_000 * nodes

    def prepare(self, data: Plain, view: View) -> LocalData:
        return LocalData.of_nodes([data], view)

    def remember(self, local: LocalData) -> RingMemory:
        return RingMemory()

    def load_memory(self, local: LocalData, saved: Plain, format: int) -> RingMemory:
        return convert(migration.renamed(saved) if format == 1 else saved, RingMemory)

    def begin(self, local: LocalData, memory: RingMemory, initialiser: Report) -> None:
        if start := Start.of(initialiser):
            memory.columns, memory.statistics = start.columns, start.statistics

    def visit(
        self, local: LocalData, memory: RingMemory, token: Floats, lap: int, tick: Tick
    ) -> tuple[Floats, bool]:
        if lap >= 2:
            return self._swap(local, memory, token, lap)
        if not len(token) and len(memory.columns):
            start = memory.statistics.ravel()
            token = np.concatenate([memory.columns, start, np.zeros(len(start))])
        if not len(token):
            return token, False
        origin = token[: (len(token) + ColumnSummary.length(local.dimension)) // 2]
        total = (
            self._swap(local, memory, token, lap)[0] if len(memory.share) else _gather(local, memory, token)
        )
        return np.concatenate([origin, total]), False

    def _swap(self, local: LocalData, memory: RingMemory, token: Floats, lap: int) -> tuple[Floats, bool]:
        before = memory.statistics
        others = token[-before.size :].reshape(before.shape) - memory.share
        if len(local.tables[0]):
            memory.share = self.update(local.under(memory.columns), others, memory.share)
        memory.statistics = total = joined(others, memory.share)
        judge = lap >= 2 and local.view.node == local.view.walk[0]
        return total.ravel(), bool(judge and moments.change(total, before) < self.tolerance)

    def finish(self, local: LocalData, memory: RingMemory, token: Floats) -> None:
        memory.statistics = token.reshape(-1, local.features)

    def estimate(self, local: LocalData, memory: RingMemory) -> Report:
        if not len(memory.columns):
            return Report(NO_VALUES)
        counts = memory.share[:, 0] if len(memory.share) else None
        return Report(local.under(memory.columns).estimate(memory.statistics, counts).ravel())


def joined(others: Floats, share: Floats) -> Floats:
    """Their sum, with a component that rounding has left below nothing set to nothing."""
    total = others + share
    return total * (total[:, :1] > 0)


def _gather(local: LocalData, memory: RingMemory, token: Floats) -> Floats:
    """Take up the token's column summary and start, and add this node's share under them to its sums."""
    memory.columns, rest = np.split(token, [ColumnSummary.length(local.dimension)])
    start, sums = rest.reshape(2, -1, local.features)
    memory.statistics = start
    memory.share = local.under(memory.columns).e_step(start, start[None, :, 0])[0]
    return (sums + memory.share).ravel()
