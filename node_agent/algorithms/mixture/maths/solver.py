"""The work of whoever holds a summary: the tree's root, or a node that has all the rows itself."""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.cells import FEW_COLUMNS, Cells, least_rows
from node_agent.algorithms.mixture.maths.curvature import Curvature
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.maths.refinement import Refinement
from node_agent.algorithms.mixture.maths.search import Candidate, MultiStart, alike, size_cost
from node_agent.algorithms.mixture.maths.seeding import Seeder
from node_agent.algorithms.mixture.maths.selection import USELESS, Selection
from node_agent.algorithms.mixture.maths.surrogate import Surrogate
from node_agent.arrays import NO_VALUES, Floats

#: A summary may take this share of the numbers in its rows. From `ROOT_FROM` rows it grows as their root.
SUMMARY_SHARE, ROOT_FROM = 0.25, 500
#: The surrogate has about this many points, or more where the mixture is large.
POINTS = 1500
#: The number of components for which a summary is made when that is still to be chosen.
USUAL_SIZE = 16
#: Mixed cells with a smaller share of the rows than this cannot mislead the search by much.
MANY_MIXED = 0.002
MOST_STEPS = 3000
#: E-steps for trials: for each of `n_init` at most, and where nodes have few rows.
STEPS_PER_START = 25
FEW_ROWS, ROWS_PER_COLUMN, FEW_ROWS_STEPS = 300, 30, 30
#: With more features than this, and fewer rows than parameters, starts are dear and chance ranks them.
MANY_FEATURES, FEW_STARTS = 300, 2
#: A wave's headers and acknowledgements cost about as much as this many numbers.
WAVE_OVERHEAD = 40
#: A centre that is nearer than this to a fixed point gets there quicker than it could make a summary.
FAR = 1e-5
#: Plain EM leads from a given start until its steps are this small, so that it chooses the optimum.
PLAIN_UNTIL, MOST_PLAIN_STEPS = 1e-3, 300


def most_cells(local: LocalData, rows: float) -> int:
    """In a summary of so many rows."""
    size = local.settings.size or USUAL_SIZE
    most = max(
        POINTS // (2 * max(local.dimension, 3)), min(12 * size, 3_000_000 // local.features // 10), 2 * size
    )
    # In many columns, cells of few rows follow the noise and mix the clusters.
    least = min(
        max(3 * size, 24),
        most,
        max(1.5 * size + 2, rows / (2.5 * local.dimension)) if local.dimension > FEW_COLUMNS else most,
    )
    return int(
        min(
            max(
                SUMMARY_SHARE * min(rows, (ROOT_FROM * rows) ** 0.5) * local.dimension / local.features, least
            ),
            most,
        )
    )


class Solver:
    """`holders` is the number of nodes that have rows."""

    def __init__(self, fitting: Fitting, cells: Cells | None, holders: int) -> None:
        self.fitting, self.cells, self._holders = fitting, cells, holders
        self.weight_sets = holders if fitting.local.local_weights else 1
        self._surrogate: Surrogate | None = None

    @property
    def surrogate(self) -> Surrogate | None:
        if self.cells and not self._surrogate:
            self._surrogate = Surrogate.fine(
                self.fitting.inference, self.cells, self.fitting.local.local_weights
            )
        return self._surrogate

    @property
    def _starts(self) -> int:
        local, rows = self.fitting.local, float(self.fitting.columns.count)
        hopeless = local.features > MANY_FEATURES and rows < (local.settings.size or 1) * local.features
        return min(local.settings.n_init, FEW_STARTS) if hopeless else local.settings.n_init

    def search(self, known: Sequence[Floats] = ()) -> Selection:
        assert self.cells
        assert self.surrogate
        first, *others = self._candidates(self.cells, self.surrogate, known)
        rival = self._best_without_strays(self.cells)
        if rival is not None and not alike(first.statistics, rival, 0.2):
            others.insert(0, Candidate(rival, np.inf))
        return Selection.among([first, *others], *self._allowances())

    def _candidates(
        self, cells: Cells, surrogate: Surrogate, known: Sequence[Floats] = ()
    ) -> list[Candidate]:
        search = MultiStart(cells, surrogate, self.weight_sets, self._starts)
        return search.candidates(self.fitting.local.settings.size, known)

    def _best_without_strays(self, cells: Cells) -> Floats | None:
        """A small node's one or two rows of a cluster must share a cell with far ones, which can mislead."""
        local = self.fitting.local
        if not local.settings.size or self._starts == 1 or cells.rows >= FEW_ROWS * self._holders:
            return None
        unmixed = cells.unmixed()
        if unmixed.rows > (1 - MANY_MIXED) * cells.rows:
            return None
        surrogate = Surrogate.fine(self.fitting.inference, unmixed, local.local_weights)
        return self._candidates(unmixed, surrogate)[0].statistics

    def _allowances(self) -> tuple[int, int]:
        """The E-steps for trials, usually and if the summary proves poor.

        Usually they may cost about a quarter of collecting the rows. A summary can only fail badly where
        nodes have few rows for their columns, and then the best optimum counts for more than the bytes.
        """
        local, rows = self.fitting.local, float(self.fitting.columns.count) / self._holders
        most = STEPS_PER_START * (self._starts - 1)
        wave = (local.settings.size or USUAL_SIZE) * local.features + WAVE_OVERHEAD
        usual = min(FEW_ROWS_STEPS if rows < FEW_ROWS else int(0.6 * rows * local.dimension / wave), most)
        return usual, most if rows < max(FEW_ROWS, ROWS_PER_COLUMN * local.dimension) else usual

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
        return float(size_cost(self.fitting.inference, statistics, self.weight_sets, exact=True))

    def advance(self, selection: Selection, point: Floats, result: Floats, objective: float) -> None:
        """Take in the whole network's E-step under a `point`."""
        fitting = self.fitting
        model = Curvature(
            fitting.inference,
            fitting.local.local_weights,
            None if selection.doubt > USELESS else self.surrogate,
        )
        selection.current.advance(model, point, result, objective - fitting.shared_cost(point))
        if not selection.decided:
            selection.review(self.size_cost(result), float(fitting.columns.count), self._vary)

    def _vary(self, mixture: Floats, seed: int) -> Floats:
        assert self.cells
        varied: Floats = Seeder(self.fitting.inference, self.cells.statistics, seed).varied(mixture, 0, 1)[0]
        return varied


class Centre(Solver):
    """For rows that are all at hand."""

    def __init__(self, fitting: Fitting) -> None:
        super().__init__(fitting, None, int(np.count_nonzero(fitting.rows.counts)))
        self.counts = NO_VALUES  # each node's, in the last E-step
        self._last: Refinement | None = None  # whose E-step that was

    def summarise(self) -> None:
        if self.cells is None:
            local, sizes = self.fitting.local, self.fitting.rows.counts.astype(np.int64)
            owners = np.repeat(np.arange(len(sizes)), sizes) if local.local_weights else None
            rows = self.fitting.columns.standard_rows(np.concatenate(local.tables))
            most = most_cells(local, np.inf)
            self.cells = Cells.of(rows, most, owners).merged(most, least_rows(len(rows)))

    def search(self, known: Sequence[Floats] = ()) -> Selection:
        self.summarise()
        return super().search(known)

    def begin(self) -> Selection:
        """From the scenario's `start`, if it gives one."""
        start = self.fitting.local.settings.start
        return self.search() if start is None else Selection.of(self.fitting.statistics_behind(start))

    def step(self, selection: Selection) -> None:
        point = selection.current.proposal
        if selection.current.steps and selection.current.change > FAR:
            self.summarise()
        results, objectives, self.counts = self.fitting.evaluate(
            self.fitting.inference.point(point), self.counts if self._last is selection.current else None
        )
        self._last = selection.current
        self.advance(selection, point, results.sum(axis=0), float(objectives.sum()))

    def refined(self, selection: Selection, tolerance: float) -> Floats:
        for _ in range(MOST_STEPS):
            self.step(selection)
            if selection.ended(tolerance) and selection.current is self._last:
                break
        return selection.current.proposal

    def start(self) -> Floats:
        """The statistics from which a centralised algorithm iterates."""
        selection = self.begin()
        while not selection.decided:
            self.step(selection)
        return selection.current.proposal
