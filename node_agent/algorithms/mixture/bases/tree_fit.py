"""A mixture fitted on the tree: the root searches on a summary, and a few exact waves finish the best fit.

    wave      down                                   up
    first     nothing                                the column summary; a tag on the total asks for a search
    second    the whole network's column summary     the cells
    later     a mixture                              its objective and sufficient statistics, tagged if
                                                     any rows have changed since the last wave
    final     the fixed point                        nothing

`tree_root` has the root's decisions, and `tree_messages` the encoding. After a repair or new data a first
wave comes again, and the fit goes on from the estimate, with no second wave unless a search is due.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import floor, log2
from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.bases.tree_batch import Batch, Batches, Standing, WaveStep
from node_agent.algorithms.mixture.bases.tree_messages import (
    WaveRequest,
    absolute_sums,
    packed_point,
)
from node_agent.algorithms.mixture.bases.tree_root import FitProgress
from node_agent.algorithms.mixture.bases.tree_summary import summed_cells, summed_columns
from node_agent.algorithms.mixture.maths import packing
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.curvature import DYING
from node_agent.algorithms.mixture.maths.local_data import LocalData, Tolerance
from node_agent.algorithms.mixture.maths.moments import Components, Whitening
from node_agent.algorithms.mixture.maths.solver import Solver
from node_agent.algorithms.mixture.maths.streaming import Refit
from node_agent.algorithms.mixture.traits import MixtureTraits
from node_agent.arrays import NO_VALUES, Floats, Plain, convert
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.network.topology import View

#: The root knows just how a mixture was rounded, so that may be coarser than the answers, up to a limit.
COARSER, COARSEST = 16, 0.02


class FitMemory(msgspec.Struct):
    columns: Floats = NO_VALUES  # the whole network's summary
    estimate: Floats = NO_VALUES  # a table in the data's units, with the network's weights
    weights: Floats = NO_VALUES  # the node's own, where they are local
    chosen: bool = False  # the search has settled on this estimate's optimum
    on_floor: list[int] = []
    # The wave.
    point: tuple[Floats, Floats] = (NO_VALUES, NO_VALUES)  # its mixture's counts and Cholesky factors
    counts: Floats = NO_VALUES  # the node's own under it
    objective: float = 0.0
    steps: Floats = NO_VALUES  # the change in its sufficient statistics, in whole steps of the rounding
    sent: Floats = NO_VALUES  # those statistics, relative to the mixture, once that change has been sent
    fingerprint: float = 0.0  # of the rows in the last answer
    changed: bool = False  # they differ from those in the answer before
    # At the root.
    progress: FitProgress | None = None
    leading: bool = False  # the coming broadcast is this node's
    stream: Refit | None = None


class TreeData(LocalData):
    """With what is dear to work out again from the memory."""

    held: Components | None = None
    batches: Batches | None = None  # where its host has other nodes
    _batch: Batch | None = None
    _row = 0
    _solver: Solver | None = None

    @cached_property
    def fingerprint(self) -> float:
        return len(self.tables[0]) + float(self.tables[0].sum())

    def point(self, memory: FitMemory) -> Components:
        counts, back = memory.point
        if self.held is None or self.held.whitening.back is not back:
            self.held = Components(counts, Whitening(back))
        return self.held

    def join_batch(self, columns: Floats) -> None:
        if self.batches and not (self._batch and np.array_equal(columns, self._batch.columns.values)):
            self._batch, self._row = self.batches.join(self, columns)

    def summary(self, memory: FitMemory) -> ColumnSummary:
        return self._batch.columns if self._batch else self.under(memory.columns).columns

    def step(self, memory: FitMemory, request: WaveRequest, final: bool) -> tuple[WaveStep, int]:
        """A broadcast's E-step, and this node's row in it."""
        held = None if request.afresh else memory.point[1]
        if self._batch and (step := self._batch.step(request, final, held)):
            return step, self._row
        before = None if request.afresh else Standing(self.point(memory), memory.counts, memory.sent[None])
        return WaveStep(self.under(memory.columns), request, final, before), 0

    def solver(self, progress: FitProgress, cells: Cells | None) -> Solver:
        fitting = self.under(progress.columns)
        if self._solver is None or self._solver.fitting is not fitting or self._solver.cells is not cells:
            self._solver = Solver(fitting, cells, progress.holders)
        return self._solver


class TreeFit(TreeAlgorithm[TreeData, FitMemory], MixtureTraits, frozen=True, kw_only=True):
    problem: ClassVar[str] = "mixture"
    searches: ClassVar[bool] = True

    tolerance: Tolerance = 1e-7

    def stop_at(self, local: TreeData, memory: FitMemory) -> float:
        """Asked of the root: the step, in standard deviations, below which the fit ends."""
        return self.tolerance

    def prepare(self, data: Plain, view: View) -> TreeData:
        return TreeData.of_nodes([data], view, self.prior(data))

    def prepare_each(self, data: Sequence[Plain], views: Sequence[View]) -> list[TreeData]:
        prepared, batches = super().prepare_each(data, views), Batches() if len(data) > 1 else None
        for local in prepared:
            local.batches = batches
        return prepared

    def remember(self, local: TreeData) -> FitMemory:
        return FitMemory(estimate=NO_VALUES if local.settings.start is None else local.settings.start)

    def load_memory(self, local: TreeData, saved: Plain, format: int) -> FitMemory:
        return convert(migration.tree_fit(saved) if format == 1 else saved, FitMemory)

    def row_count(self, local: TreeData, memory: FitMemory) -> int:
        return len(local.tables[0])

    def estimate(self, local: TreeData, memory: FitMemory) -> Report:
        table = memory.estimate
        if len(memory.weights):
            table = table.copy()
            table[:, 0] = memory.weights
        return Report(table.ravel(), details={"on_floor": memory.on_floor} if memory.on_floor else {})

    # Every node's part

    def descend(
        self, local: TreeData, memory: FitMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        request = WaveRequest.of(broadcast)
        memory.progress, memory.leading = memory.progress if memory.leading else None, False
        if len(request.columns):
            memory.columns = request.columns
            local.join_batch(request.columns)
        if request.components:
            self._take_mixture(local, memory, request, broadcast.final)
        return broadcast

    def _take_mixture(self, local: TreeData, memory: FitMemory, request: WaveRequest, final: bool) -> None:
        step, row = local.step(memory, request, final)
        local.held, counts, sent = step.after
        memory.point, memory.counts = (local.held.counts, local.held.whitening.back), counts[row : row + 1]
        memory.steps, memory.sent, memory.objective = step.steps[row], sent[row], step.objectives.item(row)
        if not request.on_trial:
            memory.estimate, memory.chosen = step.estimate, not request.choosing
            memory.on_floor = step.on_floor if final else []
            memory.weights = step.weights[row] if local.local_weights and len(local.tables[0]) else NO_VALUES
        memory.changed, memory.fingerprint = memory.fingerprint != local.fingerprint, local.fingerprint

    def convergecast(
        self,
        local: TreeData,
        memory: FitMemory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is None:
            memory.fingerprint = local.fingerprint
            return Payload(summed_columns(local, answers.values()))
        request = WaveRequest.of(broadcast)
        if not request.components:
            return summed_cells(local, local.summary(memory), answers.values(), memory.progress is not None)
        steps, objective, changed = memory.steps, memory.objective, memory.changed
        for child in answers.values():
            steps = steps + packing.unpacked(child.packed, *steps.shape)
            objective, changed = objective + child.values[0], changed or bool(child.tags)
        return Payload(np.array([objective]), (1,) if changed else (), packed=packing.packed(steps))

    # The root's part

    def decide(
        self, local: TreeData, memory: FitMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        progress = memory.progress = memory.progress or FitProgress(memory.columns)
        memory.leading, members = True, total.coverage.members
        if broadcast is None:
            return self._after_columns(local, memory, progress, total)
        request = WaveRequest.of(broadcast)
        if not request.components:
            if not total.packed:  # the rows have gone since the first wave
                return WaveRequest().payload(final=True)
            progress.take_cells(local.solver(progress, Cells.decoded(total.packed, local.dimension)))
            return self._ask(local, memory, progress, members, afresh=True)
        point, step, before = local.point(memory), 2.0**request.exponent, progress.current
        progress.sums = progress.sums + step * packing.unpacked(total.packed, *progress.sums.shape)
        result = absolute_sums(point, progress.sums, step * (members * (1 + local.dimension)) ** 0.5)
        solver = local.solver(progress, progress.cells)
        statistics = solver.fitting.inference.statistics_of(point.counts, *point.whitening.moments())
        objective, changed = float(total.values[0]), bool(total.tags)
        if progress.take_sums(solver, statistics, result, objective, changed, self.stop_at(local, memory)):
            return WaveRequest().payload()
        afresh = progress.current is not before or progress.current.change > 1
        return self._ask(local, memory, progress, members, afresh)

    def _after_columns(
        self, local: TreeData, memory: FitMemory, progress: FitProgress, total: Payload
    ) -> Payload:
        columns, holders = ColumnSummary(total.values), total.coverage.contributors
        if not columns.count:
            return WaveRequest().payload(final=True)
        same = len(progress.columns) and columns.matches(ColumnSummary(progress.columns))
        if total.tags or not (same and progress.selection) or progress.disturbed:
            estimate = memory.estimate if memory.chosen else NO_VALUES
            progress.take_columns(local.under(columns.values), holders, estimate, search=bool(total.tags))
        progress.holders = holders
        if progress.selection is None:
            return WaveRequest(progress.columns).payload()
        return self._ask(local, memory, progress, total.coverage.members, True, progress.columns)

    def _ask(
        self,
        local: TreeData,
        memory: FitMemory,
        progress: FitProgress,
        members: int,
        afresh: bool,
        columns: Floats = NO_VALUES,
    ) -> Payload:
        assert progress.selection
        selection, tolerance = progress.selection, progress.current.narrowed(self.stop_at(local, memory))
        proposal = selection.current.proposal
        if afresh:
            progress.sums = np.zeros(proposal.shape)
        progress.resolution = tolerance / 30 if progress.done else selection.current.resolution(tolerance)
        fitting = local.under(progress.columns)
        point = fitting.inference.point(proposal)
        precision = progress.resolution if progress.done else min(COARSER * progress.resolution, COARSEST)
        # On the floor the objective has a slope, so rounding there would hide a step's gain.
        precisions = np.where(point.whitening.clears(fitting.columns.floor), precision, precision / 100)
        precisions *= fitting.inference.data_share(point.counts + DYING)
        change = packed_point(point, None if afresh else local.point(memory), precisions)
        exponent = floor(log2(2 * progress.resolution / members**0.5))
        on_trial = selection.leader is not None
        request = WaveRequest(
            columns, len(proposal), exponent, change, afresh, not selection.decided, on_trial
        )
        return request.payload(progress.done)
