"""Finds the start from which the mixture algorithms without a tree run."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.bases.tree_summary import summed_cells, summed_columns
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import LocalData
from node_agent.algorithms.mixture.maths.solver import Solver
from node_agent.arrays import NO_VALUES, Floats, Plain, convert
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.network.topology import View


class Start(msgspec.Struct):
    """The whole network's column summary, and the statistics (J, F) of a mixture in its standard units."""

    columns: Floats = NO_VALUES
    statistics: Floats = NO_VALUES

    @classmethod
    def of(cls, report: Report) -> "Start | None":
        """None where no node within reach has a row."""
        return convert(report.details, cls) if report.details else None


class Initialiser(TreeAlgorithm[LocalData, Start], frozen=True, kw_only=True):
    """Ours. The first two waves of `tree-em`, and its root's search on the summary, with no refinement.

    It sends the column summary and the cells up the tree, and the start down. Lost messages are repeated.
    Its report's estimate is the start, as a table in the data's units, and its details are a `Start`.
    """

    problem: ClassVar[str] = "mixture"
    once: ClassVar[bool] = True

    concentration: float | None = None

    def prepare(self, data: Plain, view: View) -> LocalData:
        return LocalData.of_nodes([data], view, self.concentration)

    def remember(self, local: LocalData) -> Start:
        return Start()

    def load_memory(self, local: LocalData, saved: Plain, format: int) -> Start:
        return convert(migration.initialiser(saved) if format == 1 else saved, Start)

    def convergecast(
        self,
        local: LocalData,
        memory: Start,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is None:
            return Payload(summed_columns(local, answers.values()))
        return summed_cells(local, ColumnSummary(memory.columns), answers.values(), at_root=False)

    def decide(self, local: LocalData, memory: Start, broadcast: Payload | None, total: Payload) -> Payload:
        """A node that comes late hears only the final payload, so that one repeats the column summary."""
        fitting = local.under(total.values if broadcast is None else memory.columns)
        if not total.coverage.rows:
            return Payload(final=True)
        if local.settings.start is not None:
            statistics = fitting.statistics_behind(local.settings.start)
        elif broadcast is None:
            return Payload(total.values)
        else:
            solver = Solver(
                fitting, Cells.decoded(total.packed, local.dimension), total.coverage.contributors
            )
            statistics = solver.search().current.proposal
        return Payload(np.concatenate([fitting.columns.values, statistics.ravel()]), final=True)

    def descend(
        self, local: LocalData, memory: Start, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        memory.columns, numbers = np.split(broadcast.values, [ColumnSummary.length(local.dimension)])
        memory.statistics = numbers.reshape(-1, local.features)
        return broadcast

    def row_count(self, local: LocalData, memory: Start) -> int:
        return len(local.tables[0])

    def estimate(self, local: LocalData, memory: Start) -> Report:
        if not len(memory.statistics):
            return Report(NO_VALUES)
        table = local.under(memory.columns).estimate(memory.statistics)
        return Report(table.ravel(), details=msgspec.structs.asdict(memory))
