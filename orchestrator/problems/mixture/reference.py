"""The centralised answer for any set of nodes: a fixed point of plain EM, or VB, on their pooled rows.

A mixture has many such points. The reference is the one that a centre would reach by starting as the
algorithm does; the scorer replaces it where the network is at another.
Part of a network begins from the whole network's answer.
"""

from dataclasses import dataclass

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site
from node_agent.arrays import Floats, Ints, Plain

TOLERANCE = 1e-10
#: Plain EM leads from a single start until its steps are this small, so that it chooses the optimum.
PLAIN_UNTIL, MOST_PLAIN_STEPS = 1e-3, 300


@dataclass(frozen=True)
class Reference:
    estimate: Floats  # (J, F) in the data's units
    weights: Floats  # (nodes, J), following the group
    statistics: Floats
    counts: Floats
    merit: float  # the objective for each row, less the price of the mixture's size


class References:
    """A trial's rows, with the answers worked out so far. `prior` is as in `Site`."""

    def __init__(self, tables: list[Floats], settings: Plain) -> None:
        self.tables, self.settings = tables, settings
        self.sizes = np.array([len(table) for table in tables])
        self.everyone = np.arange(len(tables))
        self._wholes: dict[float | None, Fitting] = {}
        self._found: dict[tuple[float | None, bool, bytes], Reference] = {}

    def fitting(self, group: Ints, prior: float | None) -> Fitting:
        if len(group) < len(self.tables):
            return Site([self.tables[node] for node in group], self.settings, prior).alone()
        if prior not in self._wholes:
            self._wholes[prior] = Site(self.tables, self.settings, prior).alone()
        return self._wholes[prior]

    def of(self, group: Ints, prior: float | None, race: bool) -> Reference:
        """The group must hold a row. Without `race`, it is from the start that an initialiser finds."""
        race = race and self.settings["start"] is None
        key = prior, race, group.tobytes()
        if key not in self._found:
            if len(group) < len(self.tables):
                self._found[key] = self.nearest(group, prior, self.of(self.everyone, prior, race).estimate)
            else:
                fitting = self.fitting(group, prior)
                start = fitting.find_start(race)
                self._found[key] = _settle(fitting, start if race else _plain_steps(fitting, start))
        return self._found[key]

    def nearest(self, group: Ints, prior: float | None, estimate: Floats) -> Reference:
        """The fixed point that an estimate leads to."""
        fitting = self.fitting(group, prior)
        return _settle(fitting, fitting.statistics_behind(estimate))


def _plain_steps(fitting: Fitting, statistics: Floats) -> Floats:
    counts = fitting.first_counts(statistics)
    for _ in range(MOST_PLAIN_STEPS):
        shares, before = fitting.shares(statistics, counts), statistics
        statistics, counts = shares.sum(axis=0), shares[..., 0]
        if moments.change(statistics, before) < PLAIN_UNTIL:
            break
    return statistics


def _settle(fitting: Fitting, statistics: Floats) -> Reference:
    statistics = fitting.polished(statistics, TOLERANCE)
    objective, counts = fitting.appraise(statistics)
    merit = objective - float(fitting.searcher(TOLERANCE, False).cost(statistics) / fitting.census.count)
    return Reference(
        fitting.estimate(statistics), fitting.weights(statistics, counts), statistics, counts, merit
    )
