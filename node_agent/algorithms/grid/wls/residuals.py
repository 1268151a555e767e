"""How much of the cost each explanation of the residuals would remove.

An explanation is a set of columns A (see `screening`). Freeing them would lower the cost by gᵀ S⁻¹ g, where
g = Aᵀr, and S = Aᵀ(I − J G⁻¹ Jᵀ)A is g's covariance. For one meter that is its normalised residual, squared.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats, Ints

LEAST_VARIANCE = 1e-5
NEIGHBOURS, TOGETHER = 12, 3  # the suspects searched around the worst, and how many may be bad at once
RELATED = 0.1  # a correlation


class Columns(NamedTuple):
    """A matrix, by the few of an area's rows that are not zero."""

    rows: Ints
    values: Floats


class Explanation(NamedTuple):
    gain: float  # the fall in cost, less a penalty for each meter
    meters: list[int]


class Residuals(NamedTuple):
    """g and S. The meters' columns come first."""

    value: Floats
    covariance: Floats

    def scores(self, count: int) -> Floats:
        """The first so many normalised residuals, squared."""
        return self._normalised_squares(self.value[:count])

    def _normalised_squares(self, values: Floats) -> Floats:
        """Over the first columns' variances; 0 for one that has none."""
        variance = self.covariance.diagonal()[: len(values)]
        return values**2 / np.where(variance > LEAST_VARIANCE, variance, np.inf)

    def without(self, directions: Floats) -> "Residuals":
        """As a new fit would leave them, with these whitened combinations (columns, k) free."""
        shared = self.covariance @ directions
        return Residuals(self.value - shared @ (self.value @ directions), self.covariance - shared @ shared.T)

    def fall(self, directions: Floats) -> float:
        return float(((self.value @ directions) ** 2).sum())

    def directions(self, columns: Ints | list[int], squared_lengths: Floats | float = 1.0) -> Floats:
        """The combinations of these columns that the measurements can see, each with a variance of one."""
        found = whitened(self.covariance[columns][:, columns], squared_lengths)
        directions = np.zeros((len(self.value), len(columns)))
        directions[columns] = found
        return directions

    def neighbours(self, meter: int, count: int) -> Ints:
        """Itself, and those of the first `count` whose residuals are most correlated with its own."""
        shared = self._normalised_squares(self.covariance[meter, :count])
        shared[meter] = np.inf
        nearest = np.argsort(-shared, kind="stable")[:NEIGHBOURS]
        return nearest[shared[nearest] > RELATED**2 * self.covariance[meter, meter]]

    def explanations(
        self, meters: Ints, penalty: float, most: int = TOGETHER, slack: float = 0.0
    ) -> list[Explanation]:
        """Every small set of these meters that is worth its penalty, but for the slack; the best first.

        Two errors that agree with each other make good meters look worst, so singles alone would mislead.
        """
        meters = meters[self.covariance[meters, meters] > LEAST_VARIANCE]
        spread, found = np.sqrt(self.covariance[meters, meters]), list[Explanation]()
        value = self.value[meters] / spread
        correlation = self.covariance[np.ix_(meters, meters)] / np.outer(spread, spread)
        for size in range(1, min(most, len(meters)) + 1):
            sets = np.array(list(combinations(range(len(meters)), size)))
            variances, axes = np.linalg.eigh(correlation[sets[:, :, None], sets[:, None]])
            falls = (np.einsum("si,sij->sj", value[sets], axes) ** 2 / variances.clip(0.01)).sum(axis=1)
            worth = falls > size * penalty - slack
            found += map(Explanation, (falls[worth] - size * penalty).tolist(), meters[sets[worth]].tolist())
        return sorted(found, key=lambda each: -each.gain)


def whitened(covariance: Floats, squared_lengths: Floats | float) -> Floats:
    """W, with W Wᵀ the inverse of the covariance as far as it can be told from zero; or a stack of them."""
    lengths = (np.sqrt(squared_lengths) + np.full(covariance.shape[:-1], 1e-100))[..., None]
    variances, axes = np.linalg.eigh(covariance / (lengths * lengths.swapaxes(-1, -2)))
    seen = variances > np.maximum(1e-9, 1e-5 * variances[..., -1:])
    return axes * (seen / np.sqrt(np.where(seen, variances, 1)))[..., None, :] / lengths
