"""What the root of the tree decides: when to search, which mixture to evaluate next, and when to stop.

Its `FitProgress` outlasts repairs of the tree, so a fit goes on from where it was. A new root goes on from
the estimate that it holds like any other node.
"""

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.algorithms.mixture.maths.refinement import Refinement
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.maths.solver import Solver
from node_agent.arrays import NO_VALUES, Floats

#: It searches again when, since the last search, a node with rows has joined, however few;
#: or the number of rows has changed by this share, or by the second while readings keep coming;
MORE_ROWS, MORE_ROWS_MOVING = 0.05, 0.5
#: or the objective has fallen by this much a row;
FALL = 0.25
#: or a component's weight or variance has changed by this factor, or its mean by as many standard deviations.
DRIFT = 3.0
#: A fit ends after this many waves in which rows changed. The tree then begins another.
MOST_DISTURBED = 3
#: A root that has no summary asks for one if its step is this many times the tolerance.
FAR = 1000


class Baseline(msgspec.Struct):
    """The fit to which the last search led, in the data's units."""

    estimate: Floats
    rows: float
    holders: int = 0  # unknown to a new root
    objective: float = -np.inf  # for each row

    def is_outdated(self, rows: float, holders: int, moving: bool) -> bool:
        joined = not moving and holders > self.holders and rows > self.rows + 0.5
        return joined or abs(self.rows / rows - 1) > (MORE_ROWS_MOVING if moving else MORE_ROWS)


class FitProgress(msgspec.Struct):
    columns: Floats = NO_VALUES
    holders: int = 0  # nodes with rows
    cells: Cells | None = None
    baseline: Baseline | None = None  # None until the search's refinement has ended
    selection: Selection | None = None  # None while a search is due
    known: Floats = NO_VALUES  # the mixture from before that search
    done: bool = False
    disturbed: int = 0
    sums: Floats = NO_VALUES  # the whole network's, relative to the mixture, from the answers so far
    resolution: float = 1.0  # of the sums now on their way
    moving: bool = False  # readings keep coming, and would outdate any trials before they ended

    @property
    def current(self) -> Refinement:
        assert self.selection
        return self.selection.current

    def take_columns(self, fitting: Fitting, holders: int, estimate: Floats, search: bool) -> None:
        """After a first wave over other rows than the last. `estimate` is empty unless a search chose it."""
        rows = float(fitting.columns.count)
        if self.baseline is None and len(estimate):
            self.baseline = Baseline(estimate, float(ColumnSummary(self.columns).count), self.holders)
        self.columns, self.done, self.disturbed = fitting.columns.values, False, 0
        self.known = fitting.statistics_behind(estimate) if len(estimate) else NO_VALUES
        if (
            search
            or not len(estimate)
            or (self.baseline and self.baseline.is_outdated(rows, holders, self.moving))
        ):
            self.selection = self.baseline = None
        else:
            self.selection = Selection.of(self.known)

    def take_cells(self, solver: Solver) -> None:
        self.cells, start = solver.cells, solver.fitting.local.settings.start
        if self.selection:
            return
        if start is None or len(self.known):
            self.selection = solver.search([self.known] if len(self.known) else [])
        else:
            self.selection = solver.follow(solver.fitting.statistics_behind(start))
        if self.moving:
            self.selection = Selection.of(self.current.proposal)

    def take_sums(
        self, solver: Solver, point: Floats, result: Floats, objective: float, changed: bool, tolerance: float
    ) -> bool:
        """Take in an E-step, in which some rows may have `changed`. True if it calls for the cells."""
        assert self.selection
        if changed:
            self.selection, self.disturbed = Selection.of(point), self.disturbed + 1
        solver.advance(self.selection, point, result, objective)
        fitting, current = solver.fitting, self.current
        if self.baseline and current.steps and _has_drifted(self.baseline, self._baseline(fitting)):
            self.selection, self.baseline, self.known = None, None, current.proposal
            return True
        tolerance = current.narrowed(tolerance)
        arrived = current.error < tolerance and self.resolution <= tolerance / 5
        self.done = (
            self.selection.decided
            and current.steps > 0
            and (arrived or current.stalled or self.disturbed >= MOST_DISTURBED)
        )
        if self.done and (self.baseline is None or self.baseline.objective == -np.inf):
            self.baseline = self._baseline(fitting)
        return self.cells is None and not self.done and current.change > FAR * tolerance

    def _baseline(self, fitting: Fitting) -> Baseline:
        result, rows = self.current.plain, float(fitting.columns.count)
        objective = self.current.objective / result[:, 0].sum() - np.log(fitting.columns.scale).sum()
        return Baseline(fitting.estimate(result), rows, self.holders, float(objective))


def _has_drifted(old: Baseline, new: Baseline) -> bool:
    if new.objective < old.objective - FALL or old.estimate.shape != new.estimate.shape:
        return True
    before, after = moments.from_table(old.estimate), moments.from_table(new.estimate)
    variances = moments.diagonal(before.covariances)
    counts = (after.weights * new.rows + 0.1) / (before.weights * old.rows + 0.1)
    ratios = np.column_stack([counts, moments.diagonal(after.covariances) / variances])
    moved = (np.abs(np.log(ratios)) > np.log(DRIFT)).any(axis=1)
    return bool((moved | ((after.means - before.means) ** 2 > DRIFT**2 * variances).any(axis=1)).any())
