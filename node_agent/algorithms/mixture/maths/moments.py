"""Gaussians and their sufficient statistics.

With z = [1, y], a component's statistics are the upper triangle of Σ r z zᵀ: its count w, its sum a and
its second moments b, F = (d + 1)(d + 2) / 2 numbers in all. Its log-density is linear in the same
triangle. Every function here takes any leading axes, for nodes or for candidates.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from node_agent import triangles
from node_agent.arrays import Floats, Mask

pack, unpack, copies = triangles.packed, triangles.symmetric, triangles.copies

#: A variance below this share of its raw second moment is mostly rounding error.
CANCELLATION = 1e-10

#: Every component holds this many rows of a standard normal, so that an empty one stays defined.
GHOST_ROWS = 1e-30
NEXT_TO_NO_ROWS = 1e-12
LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


class Gaussians(NamedTuple):
    """Weights (..., J), means (..., J, d) and covariances (..., J, d, d)."""

    weights: Floats
    means: Floats
    covariances: Floats


@cache
def identity(side: int) -> Floats:
    """A shared identity matrix, not to be written to."""
    return np.eye(side)


def feature_count(dimension: int) -> int:
    return (dimension + 1) * (dimension + 2) // 2


@cache
def _below_first_row(side: int) -> Floats:
    return np.tri(side) * (np.arange(side) > 0)[:, None]


def factor_part(packed: Floats) -> Floats:
    """The lower triangle with these entries, but none in the place of the count."""
    matrices = unpack(packed)
    return matrices * _below_first_row(matrices.shape[-1])


def transformed(matrices: Floats, statistics: Floats) -> Floats:
    """A T Aᵀ: the statistics that rows z would have as A z."""
    return pack(matrices @ unpack(statistics) @ matrices.mT)


def outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)


def statistics_of(counts: Floats, means: Floats, covariances: Floats) -> Floats:
    """The statistics (..., J, F) that so many rows of each Gaussian would have."""
    moments = [np.ones_like(means[..., :1]), means, pack(covariances + outer(means))]
    return counts[..., None] * np.concatenate(moments, axis=-1)


def with_ghost_rows(statistics: Floats) -> Floats:
    """As matrices (..., J, 1 + d, 1 + d)."""
    matrices = unpack(statistics)
    return matrices + GHOST_ROWS * identity(matrices.shape[-1])


def gaussians_of(statistics: Floats) -> Gaussians:
    """The M-step, with counts in the place of weights: μ = a / w, Σ = b / w − μμᵀ."""
    moments = with_ghost_rows(statistics)
    counts = moments[..., 0, 0]
    means = moments[..., 0, 1:] / counts[..., None]
    return Gaussians(counts, means, moments[..., 1:, 1:] / counts[..., None, None] - outer(means))


def gradient_step(gaussians: Gaussians, statistics: Floats) -> Floats:
    """P ∇L of the thesis's (4.35–4.43), as a table: EM's step, with the covariance about the old mean."""
    weights, means, covariances = gaussians
    sums = unpack(statistics)
    counts, first = statistics[..., :1], sums[..., 0, 1:]
    drift = first - counts * means
    scatter = (
        sums[..., 1:, 1:]
        - first[..., :, None] * means[..., None, :]
        - means[..., :, None] * drift[..., None, :]
    )
    rows, mass = counts.sum(axis=-2), counts + NEXT_TO_NO_ROWS
    spread = (scatter - counts[..., None] * covariances) / mass[..., None]
    return to_table(Gaussians((counts[..., 0] - rows * weights) / np.maximum(rows, 1), drift / mass, spread))


def in_order(statistics: Floats) -> Floats:
    """With the components (J, F) sorted by the mean of the first column."""
    return statistics[np.argsort(gaussians_of(statistics).means[:, 0], kind="stable")]


def change(new: Floats, old: Floats) -> Floats:
    """The largest change in any component's statistics, for each of its rows."""
    rows = new[..., :1] + 1e-6 * new[..., :1].sum(axis=-2, keepdims=True) + GHOST_ROWS
    return (np.abs(new - old) / rows).max(axis=(-2, -1))


def floored(gaussians: Gaussians, floor: Floats) -> Gaussians:
    """The likeliest Gaussians with Σ ⪰ diag(floor). Those above the floor are left exactly as they are."""
    relative, scale = _in_floor_units(gaussians, floor)
    try:
        np.linalg.cholesky(relative - identity(relative.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(relative)
        lift = (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.mT
        return gaussians._replace(covariances=gaussians.covariances + lift * scale)
    return gaussians


def floored_columns(gaussians: Gaussians, floor: Floats) -> Mask:
    """(..., J, d): the columns in which each component sits on the floor."""
    values, vectors = np.linalg.eigh(_in_floor_units(gaussians, floor)[0])
    share = (vectors**2 * (values < 1.001)[..., None, :]).sum(axis=-1)
    return (share > 0) & (share >= 1e-3 * share.max(axis=-1, keepdims=True))


def _in_floor_units(gaussians: Gaussians, floor: Floats) -> tuple[Floats, Floats]:
    raw = gaussians.means**2 + np.abs(diagonal(gaussians.covariances))
    scale = outer(np.sqrt(np.maximum(floor, CANCELLATION * raw)))
    return gaussians.covariances / scale, scale


class Whitening:
    """For each component, the triangular maps (..., J, 1 + d, 1 + d) between z = [1, y] and [1, u].

    `forward` gives u = L⁻¹(y − μ), where L Lᵀ = Σ, and `back` is its inverse. In u, a change of statistics
    has the same meaning for a narrow component as for a wide one.
    """

    def __init__(self, back: Floats) -> None:
        self.back = back
        self.forward: Floats = np.linalg.inv(back).astype(np.float64, copy=False)

    @classmethod
    def of(cls, means: Floats, covariances: Floats) -> "Whitening":
        side = 1 + means.shape[-1]
        back = np.zeros((*means.shape[:-1], side, side))
        back[..., 0, 0], back[..., 1:, 0], back[..., 1:, 1:] = 1, means, np.linalg.cholesky(covariances)
        return cls(back)

    def moments(self) -> tuple[Floats, Floats]:
        """The means and covariances."""
        factors = self.back[..., 1:, 1:]
        return self.back[..., 1:, 0], factors @ factors.mT

    def clears(self, floor: Floats) -> Mask:
        """(..., J): a quick test that a component is neither on the floor nor near it."""
        least = floor + CANCELLATION * (self.back[..., 1:, :] ** 2).sum(axis=-1)
        return (self.forward[..., 1:, 1:] ** 2 @ least[..., None]).sum(axis=(-2, -1)) < 0.9

    def coefficients(self) -> Floats:
        """c (..., J, F) with log N(y | μ, Σ) = c · [1, y, upper triangle of y yᵀ]."""
        side, rows = self.back.shape[-1], self.forward[..., 1:, :]
        coefficients = pack(rows.mT @ rows) * (-0.5 * copies(side))
        coefficients[..., 0] -= np.log(diagonal(self.back)).sum(axis=-1) + (side - 1) * LOG_ROOT_TAU
        return coefficients


class Components(NamedTuple):
    """A mixture as an E-step needs it: the rows (..., J) that each component holds, and its shape."""

    counts: Floats
    whitening: Whitening


def density_coefficients(means: Floats, covariances: Floats) -> Floats:
    return Whitening.of(means, covariances).coefficients()


def weighted(coefficients: Floats, log_weights: Floats) -> Floats:
    """The coefficients of log(weight × density). The weights may bring more leading axes."""
    result = np.empty((*log_weights.shape, coefficients.shape[-1]))
    result[...] = coefficients
    result[..., 0] += log_weights
    return result


def to_table(gaussians: Gaussians) -> Floats:
    """(..., J, F): each component's weight, mean and the upper triangle of its covariance."""
    weights, means, covariances = gaussians
    return np.concatenate([weights[..., None], means, pack(covariances)], axis=-1)


def from_table(table: Floats) -> Gaussians:
    matrices = unpack(table)
    return Gaussians(matrices[..., 0, 0], matrices[..., 0, 1:], matrices[..., 1:, 1:])
