"""What every mixture algorithm keeps beside its state: some nodes' rows, ready for an E-step."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta

from node_agent.algorithms.mixture.maths import moments, search
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.inference import Likelihood, Variational
from node_agent.algorithms.mixture.maths.local_weights import own_counts
from node_agent.algorithms.mixture.maths.rows import Rows
from node_agent.algorithms.mixture.maths.search import Search, Searcher
from node_agent.arrays import Floats, Plain
from node_agent.network.topology import View

Tolerance = Annotated[float, Meta(gt=0, lt=1)]
Concentration = Annotated[float, Meta(ge=1e-6, le=1e6)]

MOST_POLISH_WAVES = 1000
#: How closely a node solves for its own weights: see `own_counts`.
RACE_ERROR, POLISH_ERROR = 2e-2, 1e-7


def concentration_or_default(concentration: float | None, data: Plain) -> float:
    """1 / J as in scikit-learn; but 1 for local weights, which below ½ can have several optima at a node."""
    fixed_and_shared = data["mixing"] == "shared" and data["components"] != "auto"
    return concentration or (1 / data["components"] if fixed_and_shared else 1.0)


class Site:
    """`prior` is the Dirichlet concentration under variational Bayes, and None under EM."""

    view: View

    def __init__(self, tables: Sequence[Floats], settings: Plain, prior: float | None = None) -> None:
        self.tables, self.settings, self.prior = tables, settings, prior
        self.dimension: int = tables[0].shape[1]
        self.features = moments.feature_count(self.dimension)
        self.local_weights: bool = settings["mixing"] == "local"
        self._fitting: Fitting | None = None

    @classmethod
    def of_nodes(cls, data: Sequence[Plain], view: View, prior: float | None = None) -> "Site":
        site = cls([one["rows"] for one in data], data[0], prior)
        site.view = view
        return site

    @cached_property
    def census(self) -> Census:
        return Census.merged(map(Census.of, self.tables))

    def alone(self) -> "Fitting":
        """The rows in the standard units of their own census."""
        return self.under(self.census.values)

    def under(self, census: Floats) -> "Fitting":
        """The rows in the standard units of this census, or of a census for each node."""
        if self._fitting is None or not np.array_equal(census, self._fitting.census.values):
            self._fitting = Fitting(self, Census(census))
        return self._fitting


class Fitting:
    """Statistics are in the census's standard units."""

    def __init__(self, site: Site, census: Census) -> None:
        self.site, self.census = site, census
        self.rule = _rule(census, site.prior)
        self.rows = Rows(site.tables, census.centre, census.scale)

    def statistics_behind(self, estimate: Floats) -> Floats:
        """The statistics whose mixture is this table in the data's units."""
        return self.rule.statistics(self.census.to_standard(moments.from_table(estimate)))

    def weights(self, statistics: Floats, counts: Floats) -> Floats:
        """Each node's weights: from its own `counts` if weights are local and it has rows."""
        own = counts.any(axis=-1, keepdims=True) & self.site.local_weights
        return self.rule.weights(np.where(own, counts, statistics[..., 0]))

    def estimate(self, statistics: Floats, counts: Floats | None = None) -> Floats:
        """A table in the data's units."""
        gaussians = self.rule.gaussians(statistics)
        if counts is not None:
            gaussians = gaussians._replace(weights=self.weights(statistics, counts))
        return moments.to_table(self.census.to_data_units(gaussians))

    def common_estimate(self, statistics: Floats) -> Floats:
        """`estimate`, for statistics that every node is sent. Never change the result in place."""
        return _estimated(
            self.census.values.tobytes(), self.site.prior, statistics.tobytes(), statistics.shape
        )

    def shares(self, statistics: Floats, counts: Floats) -> Floats:
        """One E-step: each node's statistics (nodes, J, F), where `counts` (nodes, J) set local weights."""
        if not self.site.local_weights:
            counts = np.broadcast_to(statistics[..., 0], counts.shape)
        coefficients = moments.weighted(self.rule.coefficients(statistics), self.rule.log_weights(counts))
        return self.rows.expect(coefficients)[0]

    def answer(self, stage: int, mixtures: Sequence[Floats]) -> tuple[list[tuple[Floats, float]], Floats]:
        """These nodes' statistics and objective under each mixture, and each one's counts under the first.

        The objective leaves out the costs that are paid once for the network: see `shared_cost`.
        """
        found: dict[int, tuple[Floats, float]] = {}
        for size in {len(mixture) for mixture in mixtures}:
            places = [place for place, mixture in enumerate(mixtures) if len(mixture) == size]
            images, objectives, own = self._evaluate(stage, np.array([mixtures[place] for place in places]))
            found |= dict(zip(places, zip(images, objectives.tolist(), strict=True), strict=True))
            if places[0] == 0:
                counts = own[:, 0]
        return [found[place] for place in range(len(mixtures))], counts

    def _evaluate(self, stage: int, mixtures: Floats) -> tuple[Floats, Floats, Floats]:
        prior = None if stage == search.SURVEY else self.site.prior
        rule, coefficients = _decoded(self.census.values.tobytes(), prior, mixtures.tobytes(), mixtures.shape)
        counts, costs = mixtures[None, ..., 0].repeat(len(self.rows.counts), axis=0), np.zeros(1)
        if self.site.local_weights and stage != search.SURVEY:
            error = RACE_ERROR if stage == search.RACE else POLISH_ERROR
            counts = own_counts(self.rows, rule, coefficients, rule.weights(mixtures[..., 0]), error)
            costs = rule.weights_cost(counts)
        images, likelihoods, counts = self.rows.expect_together(coefficients, rule.log_weights(counts))
        return images, likelihoods - costs.sum(axis=0), counts

    def shared_cost(self, mixture: Floats) -> float:
        weights = 0.0 if self.site.local_weights else self.rule.weights_cost(mixture[:, 0])
        return float(weights + self.rule.components_cost(mixture))

    def searcher(self, tolerance: float, race: bool, holders: int | None = None) -> Searcher:
        """`holders` is the number of nodes that have rows, if not all are at this site."""
        settings = self.site.settings
        components = None if settings["components"] == "auto" else settings["components"]
        weight_sets = (holders or int(np.count_nonzero(self.rows.counts))) if self.site.local_weights else 0
        return Searcher(self.rule, components, weight_sets, settings["starts"] if race else 1, tolerance)

    def begin(self, searcher: Searcher) -> Search:
        """From the scenario's `start` if it gives one."""
        start = self.site.settings["start"]
        return searcher.explore() if start is None else search.polish(self.statistics_behind(start))

    def advance(self, searcher: Searcher, state: Search, answers: Sequence[tuple[Floats, float]]) -> Search:
        """Move a search on by the whole network's answers."""
        pairs = zip(search.question(state), answers, strict=True)
        return searcher.advance(
            state, [(image, gain - self.shared_cost(asked)) for asked, (image, gain) in pairs]
        )

    def step_alone(self, searcher: Searcher, state: Search) -> Search:
        """Move a search on by these rows and no others."""
        return self.advance(searcher, state, self.answer(state["stage"], search.question(state))[0])

    def find_start(self, race: bool) -> Floats:
        """The statistics that a search on just these rows would polish."""
        searcher = self.searcher(0.0, race)
        state = self.begin(searcher)
        while state["stage"] < search.POLISH:
            state = self.step_alone(searcher, state)
        return search.leader(state)

    def polished(self, statistics: Floats, tolerance: float) -> Floats:
        """The fixed point that a mixture climbs to on just these rows."""
        searcher, state = self.searcher(tolerance, False), search.polish(statistics)
        while state["stage"] != search.DONE and state["waves"] < MOST_POLISH_WAVES:
            state = self.step_alone(searcher, state)
        return search.leader(state)

    def appraise(self, statistics: Floats) -> tuple[float, Floats]:
        """A mixture's objective for each row, and each node's counts under it."""
        ((_, objective),), counts = self.answer(search.DONE, [statistics])
        return float((objective - self.shared_cost(statistics)) / self.census.count), counts

    def first_counts(self, statistics: Floats) -> Floats:
        """Each node's counts if all had this mixture's weights."""
        return self.rows.counts[:, None] * statistics[:, 0] / self.census.count


def _rule(census: Census, prior: float | None) -> Likelihood:
    return Likelihood(census) if prior is None else Variational(census, prior)


@lru_cache(maxsize=8)
def _decoded(
    census: bytes, prior: float | None, mixtures: bytes, shape: tuple[int, ...]
) -> tuple[Likelihood, Floats]:
    """A question's coefficients. All the nodes in one process get the same question, so it is solved once."""
    rule = _rule(Census(np.frombuffer(census)), prior)
    return rule, rule.coefficients(np.frombuffer(mixtures).reshape(shape))


@lru_cache(maxsize=8)
def _estimated(census: bytes, prior: float | None, statistics: bytes, shape: tuple[int, ...]) -> Floats:
    rule = _rule(Census(np.frombuffer(census)), prior)
    return moments.to_table(
        rule.census.to_data_units(rule.gaussians(np.frombuffer(statistics).reshape(shape)))
    )
