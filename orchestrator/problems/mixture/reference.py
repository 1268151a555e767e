"""The centralised answer for any set of nodes: a fixed point of plain EM, or VB, on their pooled rows.

A mixture has many such points. The reference is the one that a centre finds by its own search, or reaches
from the scenario's `start`; the scorer replaces it where the network is at another.
Part of a network begins from the whole network's answer.
"""

from dataclasses import dataclass

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import LocalData, Settings
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.maths.solver import MOST_PLAIN_STEPS, PLAIN_UNTIL, Centre
from node_agent.arrays import Floats, Ints

TOLERANCE = 3e-9


@dataclass(frozen=True)
class Reference:
    estimate: Floats  # (J, F) in the data's units
    weights: Floats  # (nodes, J), following the group
    statistics: Floats
    counts: Floats
    merit: float  # the objective for each row, less the price of the mixture's size


class References:
    """A trial's rows, with the answers worked out so far. `prior` is as in `LocalData`."""

    def __init__(self, tables: list[Floats], settings: Settings) -> None:
        self.tables, self.settings = tables, settings
        self.sizes = np.array([len(table) for table in tables])
        self.everyone = np.arange(len(tables))
        self._wholes: dict[float | None, Centre] = {}
        self._found: dict[tuple[float | None, bytes], Reference] = {}

    def centre(self, group: Ints, prior: float | None) -> Centre:
        """The group must hold a row."""
        if len(group) < len(self.tables):
            return Centre(LocalData([self.tables[node] for node in group], self.settings, prior).alone())
        if prior not in self._wholes:
            self._wholes[prior] = Centre(LocalData(self.tables, self.settings, prior).alone())
        return self._wholes[prior]

    def of(self, group: Ints, prior: float | None) -> Reference:
        key = prior, group.tobytes()
        if key not in self._found:
            if len(group) < len(self.tables):
                self._found[key] = self.nearest(group, prior, self.of(self.everyone, prior).estimate)
            else:
                centre, start = self.centre(group, prior), self.settings.start
                self._found[key] = _settle(
                    centre, centre.search() if start is None else _plain_steps(centre, start)
                )
        return self._found[key]

    def nearest(self, group: Ints, prior: float | None, estimate: Floats) -> Reference:
        """The fixed point that an estimate leads to."""
        centre = self.centre(group, prior)
        return _settle(centre, Selection.of(centre.fitting.statistics_behind(estimate)))


def _plain_steps(centre: Centre, start: Floats) -> Selection:
    fitting = centre.fitting
    statistics = fitting.statistics_behind(start)
    counts = fitting.first_counts(statistics[:, 0])
    for _ in range(MOST_PLAIN_STEPS):
        shares, before = fitting.e_step(statistics, counts), statistics
        statistics, counts = shares.sum(axis=0), shares[..., 0]
        if moments.change(statistics, before) < PLAIN_UNTIL:
            break
    return Selection.of(statistics)


def _settle(centre: Centre, selection: Selection) -> Reference:
    fitting, statistics = centre.fitting, centre.refined(selection, TOLERANCE)
    counts = centre.counts
    merit = (selection.current.objective - centre.size_cost(statistics)) / float(fitting.columns.count)
    return Reference(
        fitting.estimate(statistics), fitting.weights(statistics, counts), statistics, counts, merit
    )
