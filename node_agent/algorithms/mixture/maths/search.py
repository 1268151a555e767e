"""The search for the best mixture, as a series of questions that sums over the rows can answer.

    survey   k-means waves that leave a few dozen cells (see `seeding`)
    race     rival starts climb in the same waves. One that cannot catch the leader gives its place to a
             variation on the leader, until enough of those have failed in a row
    polish   the leader climbs alone, to the tolerance

A question is a list of mixtures, each given by its statistics, the leader first. The answer holds the
statistics and the objective that the rows have under each. Nothing depends on which node holds a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from node_agent.algorithms.mixture.maths import acceleration, moments, seeding
from node_agent.algorithms.mixture.maths.acceleration import Climb
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.arrays import NO_VALUES, Floats

SURVEY, RACE, POLISH, DONE = range(4)

#: Gains in the objective below this, for each row, do not count as a better optimum.
NEGLIGIBLE = 1e-4
#: A rival stays while it would take the lead by keeping its pace for HORIZON more waves, or for three
#: times as many while it is YOUNG, until it is OLD.
YOUNG, OLD, HORIZON = 4, 30, 15
MOST_RACE_WAVES = 150
#: With fewer rows than this for each parameter, optima are many and waves cheap: the race is doubled.
SCARCE_ROWS = 40
#: Wide mixtures get fewer rivals and cells, to keep a question near this many numbers.
QUESTION_NUMBERS = 60_000
#: `components = "auto"` first tries every number up to this one. The race can go higher.
FIRST_SIZES = 8
SEED = 0


class Search(TypedDict):
    stage: int
    waves: int
    cells: Floats  # the survey's question; after the survey, its last answer
    climbs: list[Climb]  # the leader first
    tries_left: int


@dataclass(frozen=True)
class Searcher:
    rule: Likelihood
    components: int | None  # None: choose the number
    weight_sets: int  # how many nodes have weights of their own; 0 if they are shared
    starts: int  # rivals at a time; with 1 there is no race
    tolerance: float

    def explore(self, known: Floats | None = None) -> Search:
        """Begin from nothing but the census. A `known` mixture joins the race."""
        census = self.rule.census
        whole = moments.statistics_of(census.count, census.standard_mean, census.covariance)[None]
        if self.components == 1:
            return polish(whole)
        climbs = [] if known is None else [acceleration.begin(known)]
        cells = seeding.finer_cells(whole, self._most_cells)
        return Search(stage=SURVEY, waves=0, cells=cells, climbs=climbs, tries_left=0)

    def advance(self, search: Search, answers: Sequence[tuple[Floats, float]]) -> Search:
        search = search.copy()
        search["waves"] += 1
        if search["stage"] == SURVEY:
            return self._survey(search, answers[0][0])
        pairs = zip(search["climbs"], answers, strict=True)
        search["climbs"] = [
            acceleration.advance(one, self.rule, self.weight_sets > 0, *answer) for one, answer in pairs
        ]
        if search["stage"] == RACE:
            return self._race(search)
        if acceleration.arrived(search["climbs"][0], self.tolerance):
            search["stage"] = DONE
        return search

    def cost(self, mixtures: Floats) -> Floats:
        """The price of a mixture's size, and the gain of any spike on a handful of rows, which is chance."""
        counts = mixtures[..., 0]
        cost = np.full(counts.shape[:-1], self.rule.size_cost(counts.shape[-1], self.weight_sets or 1))
        few = counts < 2 * (self.rule.census.dimension + 1)
        if few.any():
            gaussians = self.rule.gaussians(mixtures)
            spikes = few & moments.floored_columns(gaussians, self.rule.census.floor).any(axis=-1)
            volumes = np.linalg.slogdet(gaussians.covariances)[1]
            usual = (gaussians.weights * volumes).sum(axis=-1, keepdims=True)
            cost += 0.5 * (spikes * counts * np.maximum(usual - volumes, 0)).sum(axis=-1)
        return cost

    @property
    def _size(self) -> int:
        return self.components or FIRST_SIZES

    @property
    def _numbers(self) -> int:
        """In one mixture."""
        return self._size * moments.feature_count(self.rule.census.dimension)

    @property
    def _most_cells(self) -> int:
        return max(2 * self._size, min(100, 12 * self._size, self._size * QUESTION_NUMBERS // self._numbers))

    @property
    def _lanes(self) -> int:
        scarce = self._size > 2 and self.rule.census.count < SCARCE_ROWS * self._numbers
        return min(self.starts * (2 if scarce else 1), max(3, QUESTION_NUMBERS // self._numbers))

    def _tries(self, mixture: Floats) -> int:
        """How many variations in a row may fail."""
        return self._lanes * 3 * (min(len(mixture), 10) - (self.components is not None)) // 4

    def _survey(self, search: Search, cells: Floats) -> Search:
        if 4 * 3 ** (search["waves"] - 1) < self._most_cells:
            search["cells"] = seeding.finer_cells(cells, self._most_cells)
            return search
        cells = seeding.occupied(cells)
        ranked = self._ranked_starts(cells)
        if self.starts == 1 and not search["climbs"]:
            return polish(seeding.in_order(ranked[0]), search["waves"])
        climbs = [acceleration.begin(ranked[place]) for place in seeding.distinct(ranked, self._lanes, 0.15)]
        tries = self._tries(ranked[0])
        return Search(
            stage=RACE, waves=search["waves"], cells=cells, climbs=search["climbs"] + climbs, tries_left=tries
        )

    def _ranked_starts(self, cells: Floats) -> list[Floats]:
        random = np.random.default_rng(SEED)
        sizes = [self.components] if self.components else range(1, FIRST_SIZES + 1)
        trials = max(
            6, min(24 * (self._size - 1), 96, 3 * QUESTION_NUMBERS // self._numbers) // min(len(sizes), 4)
        )
        rehearsed = [
            seeding.rehearse(seeding.fresh_starts(cells, size, trials, random), cells, self.rule)
            for size in sizes
        ]
        mixtures = [mixture for group, _ in rehearsed for mixture in group]
        scores = np.concatenate([bounds - self.cost(group) for group, bounds in rehearsed])
        return [mixtures[place] for place in np.argsort(-scores, kind="stable")]

    def _race(self, search: Search) -> Search:
        climbs, margin = search["climbs"], NEGLIGIBLE * float(self.rule.census.count)
        scores = np.array([one["objectives"][-1] - self.cost(acceleration.best(one)) for one in climbs])
        scores[0] += margin / 10  # a tie leaves the lead where it is
        first, *others = np.argsort(-scores, kind="stable").tolist()
        hopeful = [
            first,
            *(one for one in others if scores[one] + _promise(climbs[one]) > scores[first] + margin),
        ]
        kept = seeding.distinct([acceleration.best(climbs[one]) for one in hopeful], len(hopeful), 0.05)
        search["climbs"] = [climbs[hopeful[place]] for place in kept]
        best = leader(search)
        if scores[first] > scores[0] + margin:
            search["tries_left"] = self._tries(best)
        if climbs[first]["age"] >= YOUNG - 1:
            random = np.random.default_rng([SEED, search["waves"]])
            for _ in range(min(max(self._lanes, 2) - len(kept), search["tries_left"])):
                search["climbs"].append(acceleration.begin(self._variation(best, search["cells"], random)))
                search["tries_left"] -= 1
        if (len(search["climbs"]) == 1 and not search["tries_left"]) or search["waves"] >= MOST_RACE_WAVES:
            return polish(seeding.in_order(best), search["waves"])
        return search

    def _variation(self, mixture: Floats, cells: Floats, random: np.random.Generator) -> Floats:
        """With a component moved; or with one more or one fewer, if their number is free."""
        growth = 0 if self.components else random.integers(-1, 2)
        mixture = mixture if growth > 0 else seeding.without_one(mixture, self.rule, random)
        return mixture if growth < 0 else seeding.with_another(mixture, cells, random)


def polish(statistics: Floats, waves: int = 0) -> Search:
    """A search that climbs from this mixture, and tries no other."""
    return Search(
        stage=POLISH, waves=waves, cells=NO_VALUES, climbs=[acceleration.begin(statistics)], tries_left=0
    )


def leader(search: Search) -> Floats:
    """The statistics of the best mixture so far."""
    return acceleration.best(search["climbs"][0])


def question(search: Search) -> list[Floats]:
    if search["stage"] == SURVEY:
        return [search["cells"]]
    return [leader(search)] if search["stage"] == DONE else [one["asked"] for one in search["climbs"]]


def _promise(rival: Climb) -> float:
    """A generous guess at what a climb has yet to gain."""
    if rival["age"] < 2:
        return np.inf
    recent = rival["objectives"]
    horizon = 3 * HORIZON if rival["age"] < YOUNG else HORIZON if rival["age"] < OLD else 0
    return horizon * (recent[-1] - recent[0]) / (len(recent) - 1)
