"""The work of whoever holds a summary: the tree's root, or a node that has all the rows itself."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from node_agent.algorithms.mixture.maths import moments, search
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.maths.refinement import Curvature
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.maths.surrogate import Surrogate
from node_agent.arrays import Floats

#: A summary may take this share of the numbers in the rows that it stands for.
SUMMARY_SHARE = 0.2
#: The surrogate has about this many points, or more where the mixture is large.
POINTS = 1200
#: The number of components for which a summary is made when that is still to be chosen.
USUAL_SIZE = 16
MOST_STEPS = 1000
#: Plain EM leads from a given start until its steps are this small, so that it chooses the optimum.
PLAIN_UNTIL, MOST_PLAIN_STEPS = 1e-3, 300


def most_cells(local: LocalData, rows: float) -> int:
    """In a summary of so many rows."""
    size = local.settings.size or USUAL_SIZE
    most = max(
        POINTS // (2 * max(local.dimension, 3)), min(12 * size, 3_000_000 // local.features // 10), 2 * size
    )
    least = min(max(3 * size, 24), most)
    return int(min(max(SUMMARY_SHARE * rows * local.dimension / local.features, least), most))


class Solver:
    """`holders` is the number of nodes that have rows."""

    def __init__(self, fitting: Fitting, cells: Cells | None, holders: int) -> None:
        self.fitting, self.cells = fitting, cells
        self.weight_sets = holders if fitting.local.local_weights else 1

    @cached_property
    def surrogate(self) -> Surrogate | None:
        if self.cells is None:
            return None
        return Surrogate.fine(self.fitting.inference, self.cells, self.fitting.local.local_weights)

    def search(self, known: Sequence[Floats] = ()) -> Selection:
        assert self.cells
        assert self.surrogate
        settings = self.fitting.local.settings
        multi_start = search.MultiStart(self.cells, self.surrogate, self.weight_sets, settings.n_init)
        return Selection.among(multi_start.candidates(settings.size, known))

    def follow(self, start: Floats) -> Selection:
        """From where plain EM on the summary takes a start."""
        assert self.surrogate
        batch = self.surrogate.begin(start[None])
        for _ in range(MOST_PLAIN_STEPS):
            before, batch = batch, self.surrogate.step(*batch[:2])
            if moments.change(batch.statistics, before.statistics) < PLAIN_UNTIL:
                break
        return Selection.of(batch.statistics[0])

    def size_cost(self, statistics: Floats) -> float:
        return float(search.size_cost(self.fitting.inference, statistics, self.weight_sets))

    def advance(self, selection: Selection, point: Floats, result: Floats, objective: float) -> None:
        """Take in the whole network's E-step under a `point`."""
        fitting = self.fitting
        model = Curvature(fitting.inference, fitting.local.local_weights, self.surrogate)
        selection.current.advance(model, point, result, objective - fitting.shared_cost(point))
        if not selection.decided:
            selection.review(self.size_cost(result), float(fitting.columns.count))


class Centre(Solver):
    """For rows that are all at hand."""

    def __init__(self, fitting: Fitting) -> None:
        local, sizes = fitting.local, fitting.rows.counts.astype(np.int64)
        owners = np.repeat(np.arange(len(sizes)), sizes) if local.local_weights else None
        cells = Cells.of(fitting.standard_rows(), most_cells(local, np.inf), owners)
        super().__init__(fitting, cells, int(np.count_nonzero(sizes)))

    def begin(self) -> Selection:
        """From the scenario's `start`, if it gives one."""
        start = self.fitting.local.settings.start
        return self.search() if start is None else Selection.of(self.fitting.statistics_behind(start))

    def step(self, selection: Selection) -> None:
        point = selection.current.proposal
        self.advance(selection, point, *self.fitting.evaluate(point)[:2])

    def refined(self, selection: Selection, tolerance: float) -> Floats:
        for _ in range(MOST_STEPS):
            self.step(selection)
            if selection.ended(tolerance):
                break
        return selection.current.proposal

    def start(self) -> Floats:
        """The statistics from which a centralised algorithm iterates."""
        selection = self.begin()
        while not selection.decided:
            self.step(selection)
        return selection.current.proposal
