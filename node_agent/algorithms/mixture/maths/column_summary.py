"""What the network learns about its columns before any fit: their centre, scale and resolution.

A column summary is one flat array, so it travels and is saved as it is. All fitting happens in the standard
units that it defines, which makes every result independent of the columns' units and offsets.
"""

from collections.abc import Iterable
from functools import cached_property
from math import isqrt

import numpy as np

from node_agent.algorithms.mixture.maths.moments import Gaussians, diagonal, outer, pack, unpack
from node_agent.arrays import Floats

#: The resolution, in standard deviations, that a column in which no value repeats has at most.
CONTINUOUS_RESOLUTION = 1e-3
#: So few rows seldom show their resolution by repeating, so it is read off their digits.
FEW_ROWS = 5
WRITTEN_STEPS = np.array([1, 0.5, 0.25, 0.125, 0.1, 0.0625, 0.01, 1e-3, 1e-4, 1e-5, 1e-6])


class ColumnSummary:
    """A view of (..., count, mean, centre, closeness, repeats, scatter); every part keeps the leading axes.

    `centre` is the origin of the standard units: a mean of each node's middle half, which an outlier
    cannot drag away from the other rows. `closeness` is one over the step between neighbouring distinct
    values, or zero where there is none, and `repeats` is positive where the column is quantised: it counts
    the rows that repeat a value, and a node with few rows votes by whether its values are round.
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
    def of(cls, table: Floats) -> "ColumnSummary":
        """Of one node's rows (n, d)."""
        columns = cls(np.zeros(cls.length(table.shape[1])))
        if len(table):
            ordered = np.array(table.T, order="C")
            shifted = ordered - ordered[:, :1]  # so that a constant column has exactly no scatter
            offset = shifted.sum(axis=1) / len(table)
            shifted -= offset[:, None]
            columns.values[0] = len(table)
            columns.mean[:] = table[0] + offset
            columns.scatter[:] = pack(shifted @ shifted.T)
            ordered.sort()
            columns.centre[:] = _middle_mean(ordered)
            columns.closeness[:], columns.repeats[:] = _resolution(ordered)
        return columns

    @classmethod
    def around(cls, gaussians: Gaussians, table: Floats) -> "ColumnSummary":
        """A stand-in that needs no message: the centre and scale of a mixture, and one node's resolution."""
        columns, weights = cls.of(table), gaussians.weights / gaussians.weights.sum()
        columns.values[0], columns.mean[:] = 0, weights @ gaussians.means
        columns.centre[:] = columns.mean
        columns.scatter[:] = weights @ pack(gaussians.covariances + outer(gaussians.means - columns.mean))
        return columns

    @classmethod
    def merged(cls, parts: Iterable["ColumnSummary"]) -> "ColumnSummary":
        first, *others = parts
        if not (others := [part for part in others if part.count]):
            return first
        if not first.count:
            return cls.merged(others)
        each = cls(np.array([part.values for part in (first, *others)]))
        total, shifts = cls(each.values.sum(axis=0)), each.mean - first.mean
        shift = each.count @ shifts / total.count
        shifts -= shift
        total.mean[:], total.closeness[:] = first.mean + shift, each.closeness.max(axis=0)
        total.scatter[:] += pack(each.count * shifts.T @ shifts)
        sizes = np.abs(each.centre)  # a whole node may read a marker such as 2³² − 1
        nearest = each.centre[sizes.argmin(axis=0), np.arange(first.dimension)]
        rows = each.count[:, None] * (sizes <= 100 * np.abs(nearest))
        total.centre[:] = nearest + (rows * (each.centre - nearest)).sum(axis=0) / rows.sum(axis=0)
        return total

    def matches(self, other: "ColumnSummary") -> bool:
        """Whether the two could be of the same rows, summed in another order."""
        shift = (other.mean - self.mean) / (self.scale + 1e-3 * np.abs(self.mean))
        stretch = unpack(other.scatter - self.scatter) / outer(self.scale) / np.maximum(self.count, 1)
        return bool(self.count == other.count and max(np.abs(shift).max(), np.abs(stretch).max()) < 1e-11)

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

    def standard_rows(self, rows: Floats) -> Floats:
        return (rows - self.centre) / self.scale

    def standard_tables(self, tables: Floats) -> Floats:
        """`to_standard` for tables (..., J, F), under one summary."""
        return (tables - self._table_origin) / self.table_units

    def data_tables(self, tables: Floats) -> Floats:
        return tables * self.table_units + self._table_origin

    @cached_property
    def table_units(self) -> Floats:
        return pack(outer(np.append(1.0, self.scale)))

    @cached_property
    def _table_origin(self) -> Floats:
        return np.concatenate([[0.0], self.centre, np.zeros(len(self.scatter))])

    def to_standard(self, gaussians: Gaussians) -> Gaussians:
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        weights, means, covariances = gaussians
        return Gaussians(weights, (means - centre) / scale, covariances / outer(scale))

    def to_data_units(self, gaussians: Gaussians) -> Gaussians:
        centre, scale = self.centre[..., None, :], self.scale[..., None, :]
        weights, means, covariances = gaussians
        return Gaussians(weights, centre + means * scale, covariances * outer(scale))


def _middle_mean(ordered: Floats) -> Floats:
    """Of the middle half of each sorted column (d, n)."""
    rows = ordered.shape[1]
    trim = min(rows // 4, max(rows - 3, 0) // 2)
    middle = ordered[:, trim : rows - trim]
    return middle[:, 0] + (middle - middle[:, :1]).sum(axis=1) / middle.shape[1]


def _resolution(ordered: Floats) -> tuple[Floats, Floats]:
    """Closeness and repeats. The gaps' lowest decile overlooks a few values that are off the grid."""
    dimension, rows = ordered.shape
    closeness, repeats = np.zeros(dimension), np.full(dimension, -1.0)
    if rows > 1:
        gaps = np.sort(ordered[:, 1:] - ordered[:, :-1])
        for column, own in enumerate(gaps):
            repeats[column] = ties = own.searchsorted(0, "right")
            closeness[column] = 1 / own[ties + (len(own) - ties) // 10] if ties < len(own) else 0
    for column, values in enumerate(ordered if rows <= FEW_ROWS else ()):
        if step := _written_step(values):
            closeness[column], repeats[column] = 1 / step, 1
    return closeness, repeats


def _written_step(column: Floats) -> float:
    """The coarsest step to which the values are written, or 0."""
    multiples = column[:, None] / WRITTEN_STEPS
    fitting = WRITTEN_STEPS[(np.abs(multiples - np.rint(multiples)) <= 1e-13 * np.abs(multiples)).all(axis=0)]
    return float(fitting[0]) if len(fitting) else 0.0
