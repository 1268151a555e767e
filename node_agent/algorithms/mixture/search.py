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

from node_agent.algorithms.mixture import climb, moments, seeding
from node_agent.algorithms.mixture.climb import Climb
from node_agent.algorithms.mixture.inference import Likelihood
from node_agent.algorithms.mixture.seeding import P
from node_agent.arrays import NO_VALUES, Floats

SURVEY, RACE, POLISH, DONE = range(4)

#: Gains in the objective below this, for each row, do not count as a better optimum.
NEGLIGIBLE = 1e-4
MOST_RACE_WAVES = 150
#: `components = "auto"` first tries every number up to this one. The race can go higher.
FIRST_SIZES = 8


class Search(TypedDict):
    stage: int
    waves: int
    cells: Floats  # the survey's question; after the survey, its last answer
    climbs: list[Climb]  # the leader first
    ages: list[int]
    tries_left: int
    record: float  # the leader's score when `tries_left` was last filled


@dataclass(frozen=True)
class Searcher:
    rule: Likelihood
    components: int | None  # None: choose the number
    weight_sets: int  # how many nodes have weights of their own; 1 if they are shared
    starts: int
    tolerance: float

    def polish(self, statistics: Floats) -> Search:
        """Begin from a given mixture, and try no other."""
        return Search(
            stage=POLISH,
            waves=0,
            cells=NO_VALUES,
            climbs=[climb.begin(statistics)],
            ages=[0],
            tries_left=0,
            record=-np.inf,
        )

    def explore(self, known: Floats | None = None) -> Search:
        """Begin from nothing but the census. A `known` mixture joins the race."""
        census = self.rule.census
        whole = moments.statistics_of(census.count, np.zeros(census.dimension), census.covariance)[None]
        search = self.polish(whole if known is None else known)
        if self.components != 1:
            search.update({"stage": SURVEY, "cells": seeding.finer_cells(whole, self._most_cells)})
            search["climbs"] = search["climbs"][: known is not None]
        return search

    def advance(self, search: Search, answers: Sequence[tuple[Floats, float]]) -> Search:
        search = search.copy()
        search["waves"] += 1
        random = np.random.default_rng([P.get("seed", 0), search["waves"]])
        if search["stage"] == SURVEY:
            return self._survey(search, answers[0][0], random)
        pairs = zip(search["climbs"], answers, strict=True)
        search["climbs"] = [climb.advance(one, self.rule, *answer) for one, answer in pairs]
        if search["stage"] == RACE:
            self._race(search, random)
        elif climb.arrived(search["climbs"][0], self.tolerance):
            search["stage"] = DONE
        return search

    @property
    def _most_cells(self) -> int:
        size = self.components or FIRST_SIZES
        return max(2 * size, min(P["CELLS"], 12 * size))

    def _survey(self, search: Search, cells: Floats, random: np.random.Generator) -> Search:
        if search["waves"] <= np.ceil(np.log(self._most_cells / 4) / np.log(3)) + P.get("EXTRA", 0):
            search["cells"] = seeding.finer_cells(cells, self._most_cells)
            return search
        cells = cells[cells[:, 0] > min(0.5, cells[:, 0].mean() / 2)]
        sizes = [self.components] if self.components else range(1, FIRST_SIZES + 1)
        trials = P["TRIALS"] // (1 if self.components else 3)
        rehearsed = [
            seeding.rehearse(
                seeding.fresh_starts(cells, size, trials, random), cells, self.rule, P["SK"] if True else 0
            )
            for size in sizes
        ]
        mixtures = [mixture for group, _ in rehearsed for mixture in group]
        scores = np.concatenate([bounds - self.cost(group) for group, bounds in rehearsed])
        ranked = [mixtures[index] for index in np.argsort(-scores, kind="stable")]
        climbs = search["climbs"] + [
            climb.begin(ranked[index]) for index in _distinct(ranked, self.starts, P.get("D0", 0.15))
        ]
        search.update({"stage": RACE, "cells": cells, "climbs": climbs, "ages": [0] * len(climbs)})
        return search

    def _race(self, search: Search, random: np.random.Generator) -> None:
        climbs, ages = search["climbs"], [age + 1 for age in search["ages"]]
        scores = [one["objectives"][-1] - float(self.cost(climb.best(one))) for one in climbs]
        order = sorted(range(len(climbs)), key=lambda index: -scores[index])
        lead, margin = scores[order[0]], NEGLIGIBLE * float(self.rule.census.count)
        hopeful = order[:1] + [
            i for i in order[1:] if scores[i] + _promise(climbs[i], ages[i]) > lead + margin
        ]
        kept = [
            hopeful[i]
            for i in _distinct([climb.best(climbs[i]) for i in hopeful], self.starts + 1, P.get("D1", 0.05))
        ]
        search["climbs"], search["ages"] = [climbs[i] for i in kept], [ages[i] for i in kept]
        leader = climb.best(search["climbs"][0])
        if (order[0] != 0 and lead > search["record"] + 10 * margin) or search["record"] == -np.inf:
            search["tries_left"] = int(P["MOV"] * (len(leader) - (self.components is not None)) / 2)
        search["record"] = lead if order[0] != 0 or search["record"] == -np.inf else search["record"]
        room = min(self.starts - len(kept), search["tries_left"]) if ages[order[0]] >= P.get("LA", 3) else 0
        if room > 0:
            rivals = self._variations(leader, search["cells"], room, random)
            search["climbs"] += map(climb.begin, rivals)
            search["ages"] += [0] * len(rivals)
            search["tries_left"] -= room
        if (len(search["climbs"]) == 1 and not search["tries_left"]) or search["waves"] >= MOST_RACE_WAVES:
            search.update({"stage": POLISH, "climbs": [climb.begin(_in_order(leader))], "cells": NO_VALUES})

    def _variations(
        self, leader: Floats, cells: Floats, count: int, random: np.random.Generator
    ) -> list[Floats]:
        """The leader with a component moved; or with one more or one fewer, if their number is free."""
        rivals = []
        for _ in range(count):
            growth = 0 if self.components else random.integers(-1, 2)
            rival = (
                leader if growth > 0 or len(leader) == 1 else seeding.without_one(leader, self.rule, random)
            )
            rival = rival if growth < 0 and len(leader) > 1 else seeding.with_another(rival, cells, random)
            if P["MSK"]:
                rival = seeding.rehearse(rival[None], cells, self.rule, P["MSK"])[0][0]
            rivals.append(rival)
        return rivals

    def cost(self, mixtures: Floats) -> Floats:
        """The price of a mixture's size, and the gain of any spike on a handful of rows, which is chance."""
        gaussians, counts = self.rule.gaussians(mixtures), mixtures[..., 0]
        cost = np.full(counts.shape[:-1], self.rule.size_cost(counts.shape[-1], self.weight_sets))
        few = counts < 2 * (self.rule.census.dimension + 1)
        if few.any():
            spikes = few & moments.floored_columns(gaussians, self.rule.census.floor).any(axis=-1)
            volumes = np.linalg.slogdet(gaussians.covariances)[1]
            usual = (gaussians.weights * volumes).sum(axis=-1, keepdims=True)
            cost += 0.5 * (spikes * counts * np.maximum(usual - volumes, 0)).sum(axis=-1)
        return cost


def leader(search: Search) -> Floats:
    """The statistics of the best mixture so far."""
    return climb.best(search["climbs"][0])


def question(search: Search) -> list[Floats]:
    if search["stage"] == SURVEY:
        return [search["cells"]]
    if search["stage"] == DONE:
        return [leader(search)]
    return [one["asked"] for one in search["climbs"]]


def _in_order(mixture: Floats) -> Floats:
    """With its components sorted by the mean of the first column."""
    return mixture[np.argsort(moments.gaussians_of(mixture).means[:, 0], kind="stable")]


def _promise(rival: Climb, age: int) -> float:
    """A generous guess at what a climb has yet to gain."""
    if age < P["MINW"]:
        return np.inf
    recent = rival["objectives"][-P.get("WIN", 3) :]
    return P["HOR"] * (recent[-1] - recent[0]) / (len(recent) - 1) if age < P["MAXW"] else 0.0


def _distinct(mixtures: Sequence[Floats], most: int, apart: float) -> list[int]:
    """The places of the first mixtures that differ from all before them."""
    kept: dict[int, Floats] = {}
    for place, mixture in enumerate(mixtures):
        counts, means, covariances = moments.gaussians_of(mixture)
        spreads = 0.25 * np.log(np.abs(moments.diagonal(covariances)) + 1e-12)
        marks = np.column_stack([np.sqrt(counts / counts.sum()), means, spreads])
        gaps = (
            np.abs(marks[:, None] - other).max(axis=-1) for other in kept.values() if len(other) == len(marks)
        )
        if all(max(gap.min(axis=0).max(), gap.min(axis=1).max()) > apart for gap in gaps):
            kept[place] = marks
        if len(kept) == most:
            break
    return list(kept)
