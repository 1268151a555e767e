"""What the network learns about its columns before any fit: their centre, scale and resolution.

A census is one flat array, so it travels and is saved as it is. All fitting happens in the standard
units that it defines, which makes every result independent of the columns' units and offsets.
"""

from collections.abc import Iterable
from functools import cached_property, reduce
from math import isqrt

import numpy as np

from node_agent.algorithms.mixture.maths.moments import Gaussians, diagonal, outer, pack, unpack
from node_agent.arrays import Floats

#: The resolution, in standard deviations, that a column in which no value repeats has at most.
CONTINUOUS_RESOLUTION = 1e-3


class Census:
    """A view of (..., count, mean, centre, closeness, repeats, scatter); every part keeps the leading axes.

    `centre` is the origin of the standard units: a mean of each node's middle half, which an outlier
    cannot drag away from the other rows. `closeness` is one over the step between neighbouring distinct
    values, or zero where there is none, and `repeats` counts the rows that repeat a value.
    """

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.dimension = width = (isqrt(73 + 8 * values.shape[-1]) - 9) // 2
        self.count = values[..., 0]
        self.mean = values[..., 1 : 1 + width]
        self.centre = values[..., 1 + width : 1 + 2 * width]
        self.closeness = values[..., 1 + 2 * width : 1 + 3 * width]
        self.repeats = values[..., 1 + 3 * width : 1 + 4 * width]
        self.scatter = values[..., 1 + 4 * width :]

    @staticmethod
    def length(dimension: int) -> int:
        return 1 + 4 * dimension + dimension * (dimension + 1) // 2

    @classmethod
    def of(cls, table: Floats) -> "Census":
        """The census of one node's rows (n, d)."""
        census = cls(np.zeros(cls.length(table.shape[1])))
        if len(table):
            shifted = table - table[0]  # so that a constant column has exactly no scatter
            offset = shifted.mean(axis=0)
            shifted -= offset
            census.values[0] = len(table)
            census.mean[:] = table[0] + offset
            census.scatter[:] = pack(shifted.T @ shifted)
            census.centre[:], census.closeness[:], census.repeats[:] = np.transpose(
                list(map(_ranked, table.T))
            )
        return census

    @classmethod
    def around(cls, gaussians: Gaussians, table: Floats) -> "Census":
        """A stand-in that needs no message: the centre and scale of a mixture, and one node's resolution."""
        census, weights = cls.of(table), gaussians.weights / gaussians.weights.sum()
        census.values[0], census.mean[:] = 0, weights @ gaussians.means
        census.centre[:] = census.mean
        census.scatter[:] = weights @ pack(gaussians.covariances + outer(gaussians.means - census.mean))
        return census

    @classmethod
    def merged(cls, parts: Iterable["Census"]) -> "Census":
        return reduce(cls._plus, parts)

    def _plus(self, other: "Census") -> "Census":
        total = Census(self.values + other.values)
        share, shift = other.count / np.maximum(total.count, 1), other.mean - self.mean
        total.mean[:] = self.mean + share * shift
        total.centre[:] = self.centre + share * (other.centre - self.centre)
        for near, far in ((self, other), (other, self)):  # a whole node may read a marker such as 2³² − 1
            np.copyto(
                total.centre, near.centre, where=(near.count > 0) & (abs(far.centre) > 100 * abs(near.centre))
            )
        total.scatter[:] += self.count * share * pack(outer(shift))
        total.closeness[:] = np.maximum(self.closeness, other.closeness)
        return total

    @cached_property
    def scale(self) -> Floats:
        """Each column's standard deviation, or 1 if it is constant."""
        variance = diagonal(unpack(self.scatter)) / np.maximum(self.count, 1)[..., None]
        return np.where(variance > 0, np.sqrt(variance), 1.0)

    @cached_property
    def standard_mean(self) -> Floats:
        return (self.mean - self.centre) / self.scale

    @cached_property
    def covariance(self) -> Floats:
        """The rows' sample covariance (..., d, d) in standard units."""
        return unpack(self.scatter) / outer(self.scale) / np.maximum(self.count - 1, 1)[..., None, None]

    @cached_property
    def floor(self) -> Floats:
        """The least variance (..., 1, d) in standard units: step² / 12, that of rounding to the step."""
        closeness = self.closeness * self.scale
        quantised = (self.repeats > 0) & (closeness > 0)
        closeness = np.where(quantised, closeness, np.maximum(closeness, 1 / CONTINUOUS_RESOLUTION))
        return (closeness**-2 / 12)[..., None, :]

    def to_standard(self, gaussians: Gaussians) -> Gaussians:
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        weights, means, covariances = gaussians
        return Gaussians(weights, (means - centre) / scale, covariances / outer(scale))

    def to_data_units(self, gaussians: Gaussians) -> Gaussians:
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        weights, means, covariances = gaussians
        return Gaussians(weights, centre + means * scale, covariances * outer(scale))


def _ranked(column: Floats) -> tuple[float, float, int]:
    """Centre, closeness and repeats. The gaps' lowest decile overlooks a few values that are off the grid."""
    ordered, quarter = np.sort(column), len(column) // 4
    middle, gaps = ordered[quarter : len(column) - quarter], np.diff(ordered)
    steps = np.sort(gaps[gaps > 0])
    closeness = 1 / steps[len(steps) // 10] if len(steps) else 0.0
    return middle[0] + (middle - middle[0]).mean(), closeness, len(gaps) - len(steps)
