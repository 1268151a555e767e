"""Answers that leave out one component's worth of numbers.

Responsibilities sum to one, so over the components each statistic adds up to a total that the census
already gave. The number left out is the one that the question expects to be largest, which the
subtraction therefore restores to full precision.
"""

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.arrays import Floats, Mask

#: A restored count below this share of all rows is rounding error.
ROUNDING = 1e-12


def sent(asked: Floats) -> Mask:
    """(J, F): the statistics that travel in an answer to this mixture."""
    sizes = moments.pack(moments.outer(np.abs(moments.diagonal(moments.unpack(asked)))))
    return np.arange(len(asked))[:, None] != sizes.argmax(axis=0)


def totals(counted: Census, units: Census) -> Floats:
    """(F,): the statistics of all the `counted` rows together, in another census's standard units."""
    spread = moments.unpack(counted.scatter) / moments.outer(units.scale) / np.maximum(counted.count, 1)
    return moments.statistics_of(counted.count, (counted.mean - units.centre) / units.scale, spread)


def restored(asked: Floats, numbers: Floats, total: Floats) -> Floats:
    known, statistics = sent(asked), np.zeros(asked.shape)
    statistics[known] = numbers
    statistics = np.where(known, statistics, total - statistics.sum(axis=0))
    lost = ~known.all(axis=1) & (statistics[:, 0] < ROUNDING * total[0])
    return np.where(lost[:, None], 0.0, statistics)
