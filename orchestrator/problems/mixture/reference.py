"""The centralised answer for any set of nodes: a fixed point of plain EM, or VB, on their pooled rows.

A mixture has many such points. The reference is the one that the centralised algorithm reaches, from
the scenario's `start` or from its own search; but where the network is at another that is as good, that
one. Part of a network begins from the whole network's answer.
"""

from dataclasses import dataclass

import numpy as np

from node_agent.algorithms.mixture import moments, search
from node_agent.algorithms.mixture.site import Fitting, Site
from node_agent.arrays import Floats, Ints, Plain

TOLERANCE = 1e-10
MOST_WAVES = 1000
#: Plain EM leads from a given start until its steps are this small, so that it chooses the optimum.
PLAIN_UNTIL, MOST_PLAIN_STEPS = 1e-3, 300
#: Two optima whose objectives differ by less, for each row, are as good as each other.
AS_GOOD = 1e-3


@dataclass(frozen=True)
class Reference:
    estimate: Floats  # (J, F) in the data's units
    weights: Floats  # (nodes, J), following the group
    statistics: Floats
    counts: Floats
    merit: float  # the objective for each row, less the price of the mixture's size

    def is_matched_by(self, other: "Reference") -> bool:
        return other.merit >= self.merit - AS_GOOD


class References:
    """A trial's rows, with the answers worked out so far. `prior` is as in `Site`."""

    def __init__(self, tables: list[Floats], settings: Plain) -> None:
        self.tables, self.settings = tables, settings
        self.sizes = np.array([len(table) for table in tables])
        self.everyone = np.arange(len(tables))
        self._wholes: dict[float | None, Fitting] = {}
        self._found: dict[tuple[float | None, bytes], Reference] = {}

    def fitting(self, group: Ints, prior: float | None) -> Fitting:
        if len(group) < len(self.tables) or prior not in self._wholes:
            site = Site([self.tables[node] for node in group], self.settings, prior)
            if len(group) < len(self.tables):
                return site.under(site.census().values)
            self._wholes[prior] = site.under(site.census().values)
        return self._wholes[prior]

    def of(self, group: Ints, prior: float | None) -> Reference:
        """The group must hold a row."""
        key = prior, group.tobytes()
        if key not in self._found:
            fitting = self.fitting(group, prior)
            if len(group) < len(self.tables):
                self._found[key] = self.nearest(group, prior, self.of(self.everyone, prior).estimate)
            elif self.settings["start"] is None:
                self._found[key] = _settle(fitting, fitting.find_start())
            else:
                self._found[key] = _settle(fitting, _plain_steps(fitting, fitting.find_start()))
        return self._found[key]

    def nearest(self, group: Ints, prior: float | None, estimate: Floats) -> Reference:
        """The fixed point that an estimate leads to."""
        fitting = self.fitting(group, prior)
        return _settle(fitting, fitting.statistics_behind(estimate))


def _plain_steps(fitting: Fitting, statistics: Floats) -> Floats:
    counts = fitting.rows.counts[:, None] * statistics[:, 0] / fitting.census.count
    for _ in range(MOST_PLAIN_STEPS):
        shares, before = fitting.shares(statistics, counts), statistics
        statistics, counts = shares.sum(axis=0), shares[..., 0]
        if moments.change(statistics, before) < PLAIN_UNTIL:
            break
    return statistics


def _settle(fitting: Fitting, statistics: Floats) -> Reference:
    searcher = fitting.searcher(int(np.count_nonzero(fitting.rows.counts)), TOLERANCE)
    state = searcher.polish(statistics)
    while state["stage"] != search.DONE and state["waves"] < MOST_WAVES:
        state = fitting.step_alone(searcher, state)
    statistics = search.leader(state)
    ((_, objective),), counts = fitting.answer(search.DONE, [statistics])
    merit = (objective - fitting.shared_cost(statistics) - searcher.cost(statistics)) / fitting.census.count
    return Reference(
        fitting.estimate(statistics), fitting.weights(statistics, counts), statistics, counts, float(merit)
    )
