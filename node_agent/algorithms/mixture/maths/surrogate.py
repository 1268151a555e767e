"""Weighted points that stand in for all the rows, so that EM can run on a summary, without a message.

It works on many mixtures of one size at once: statistics (S, J, F), and counts (S, G, J) for each group
of nodes, which set the weights. Single precision would let a processor's rounding change the waves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.moments import Components
from node_agent.algorithms.mixture.maths.rows import (
    expanded,
    log_densities,
    weighted_sums,
)
from node_agent.arrays import Floats

#: Points are kept expanded to all F features while that takes fewer numbers than this.
MOST_EXPANDED = 2_000_000
TILE_NUMBERS = 60_000
WEIGHT_STEPS, WEIGHT_ERROR = 25, 1e-3
BLUR = 0.07
#: So that every point has some density, and a lost component can return.
LEAST_LOG_DENSITY, LEAST_WEIGHT = -50.0, 1e-14


class Batch(NamedTuple):
    statistics: Floats
    counts: Floats
    objectives: Floats  # (S,): of the mixtures one EM step before these


class Surrogate:
    """`tile` (1, F or 1 + d, M) holds the points, and `masses` (G, M) the rows of each group at each."""

    def __init__(self, inference: Likelihood, tile: Floats, masses: Floats, local_weights: bool) -> None:
        self.inference, self.local_weights, self._tile = inference, local_weights, tile
        self._masses = masses
        self.points, self.groups = tile.shape[-1], len(masses)
        self._mass, self._group_shares = masses.sum(axis=0), masses.sum(axis=1) / masses.sum()

    @classmethod
    def coarse(cls, inference: Likelihood, cells: Cells) -> "Surrogate":
        """All the rows of a cell share their responsibilities, which gives a lower bound on the objective."""
        counts = cells.statistics[None, :, 0]
        return cls(inference, (cells.statistics.T / counts)[None], counts, False)

    @classmethod
    def fine(cls, inference: Likelihood, cells: Cells, local_weights: bool) -> "Surrogate":
        """Each cell becomes 2d points with its mean and covariance, on axes that are turned at random.

        A point keeps a share `BLUR` of that covariance, so that no component can shrink onto a few points.
        """
        counts, means, covariances = moments.gaussians_of(cells.statistics)
        (size, dimension), features = means.shape, cells.statistics.shape[1]
        blur = BLUR if 2 * dimension * size * features <= MOST_EXPANDED else 0.0
        variances, axes = np.linalg.eigh(covariances)
        roots = axes * np.sqrt((1 - blur) * dimension * np.maximum(variances, 0))[:, None] @ axes.mT
        offsets = (roots @ np.linalg.qr(np.random.default_rng(0).normal(size=covariances.shape))[0]).mT
        points = (means[:, None] + np.concatenate([offsets, -offsets], axis=1)).reshape(-1, dimension)
        tile = np.vstack([np.ones(len(points)), points.T])[None]
        if blur:
            tile = expanded(tile)
            tile[0, 1 + dimension :] += blur * moments.pack(covariances).T.repeat(2 * dimension, axis=1)
        rows = np.maximum(inference.columns.count, 1) / counts.sum()  # the summary may be an older one
        masses = np.repeat(cells.pooled().shares * (counts * rows / (2 * dimension)), 2 * dimension, axis=1)
        return cls(inference, tile, masses[masses.any(axis=1)], local_weights)

    def begin(self, statistics: Floats) -> Batch:
        """With the same weights in every group."""
        counts = statistics[:, None, :, 0] * self._group_shares[:, None]
        return Batch(statistics, counts, np.full(len(statistics), -np.inf))

    def step(self, statistics: Floats, counts: Floats) -> Batch:
        """One EM step."""
        inference = self.inference
        coefficients, weights = (
            inference.coefficients(inference.point(statistics)),
            inference.mixing_weights(counts),
        )
        at_once = max(TILE_NUMBERS // (self.points * max(counts.shape[1:])), 1)
        parts = [
            self._e_step(coefficients[first : first + at_once], weights[first : first + at_once])
            for first in range(0, len(counts), at_once)
        ]
        sums, new_counts, objectives = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        costs = inference.components_cost(statistics) + inference.weights_cost(counts).sum(axis=1)
        return Batch(sums, new_counts, objectives - costs)

    def accelerated_steps(self, batch: Batch) -> tuple[Batch, Floats]:
        """Two EM steps, a leap along the parabola through them, and a third (SQUAREM).

        A leap that lowers the objective is dropped. Also returns the given mixtures' objectives.
        """
        one = self.step(*batch[:2])
        two = self.step(*one[:2])
        first, bend = one[0] - batch[0], two[0] - 2 * one[0] + batch[0]
        ratios = (first**2).sum(axis=(1, 2)) / ((bend**2).sum(axis=(1, 2)) + 1e-100)
        lengths = np.clip(np.sqrt(ratios), 1, 16)[:, None, None]
        statistics = batch[0] + 2 * lengths * first + lengths**2 * bend
        counts = batch[1] + 2 * lengths * (one[1] - batch[1]) + lengths**2 * (two[1] - 2 * one[1] + batch[1])
        emptied = statistics[..., :1] < 0.2 * two[0][..., :1]
        three = self.step(np.where(emptied, two[0], statistics), np.maximum(counts, 0.2 * two[1]))
        worse = ~(three.objectives >= two.objectives)
        for kept, plain in zip(three, two, strict=True):
            kept[worse] = plain[worse]
        return three, one.objectives

    def _densities(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Over each point's largest, and that largest's logarithm."""
        logs = log_densities(coefficients.reshape(1, -1, coefficients.shape[-1]), self._tile)
        logs = logs.reshape(*coefficients.shape[:-1], -1)
        peak = logs.max(axis=-2, keepdims=True)
        logs -= peak
        densities = np.maximum(logs, LEAST_LOG_DENSITY, out=logs)
        return np.exp(densities, out=densities), peak

    def _sums(self, shares: Floats, features: int) -> Floats:
        sums = weighted_sums(shares.reshape(1, -1, self.points), self._tile, features)
        return sums.reshape(*shares.shape[:-1], features)

    def _e_step(self, coefficients: Floats, exact_weights: Floats) -> tuple[Floats, Floats, Floats]:
        densities, peak = self._densities(coefficients)
        weights = _raised(exact_weights)
        mixed = weights @ densities
        ratios = self._masses / mixed
        logs = np.log(mixed, out=mixed).reshape(len(mixed), -1)
        objectives = peak[:, 0] @ self._mass + logs @ self._masses.ravel()
        if self.groups == 1:
            densities *= ratios
            sums = self._sums(densities, coefficients.shape[-1]) * exact_weights.mT
            return sums, sums[:, None, :, 0].copy(), objectives
        counts = exact_weights * (ratios @ densities.mT)
        densities *= weights.mT @ ratios
        return self._sums(densities, coefficients.shape[-1]), counts, objectives

    def sensitivity(self, point: Components) -> tuple[Callable[[Floats], Floats], Floats]:
        """How one mixture's sufficient statistics (J, F) respond to a small change of its coefficients.

        That is the missing information. Local weights follow their optimum. Also returns those statistics.
        """
        inference, coefficients = self.inference, self.inference.coefficients(point)
        densities = self._densities(coefficients)[0]
        counts = point.counts * self._group_shares[:, None]
        for _ in range(WEIGHT_STEPS if self.local_weights else 1):
            weights = _raised(inference.mixing_weights(counts))
            mixed = weights @ densities
            ratios = self._masses / mixed
            before, counts = counts, weights * (ratios @ densities.T)
            if (np.abs(counts - before) <= WEIGHT_ERROR * (counts + 1)).all():
                break
        total, squared = densities * (weights.T @ ratios), ratios / mixed
        if self.local_weights:
            pairs = moments.outer(weights)
            overlap = (squared[:, None] * densities) @ densities.T * pairs
            ridge = 1e-3 * counts + 1.0
            compliance = np.linalg.inv(overlap + ridge[..., None] * moments.identity(len(densities)))
            compliance *= pairs

        def respond(change: Floats) -> Floats:
            logs = log_densities(change[None], self._tile)[0]
            moved = logs * densities
            means = squared * (weights @ moved)
            logs *= total
            if self.local_weights:
                shifts = (compliance @ (ratios @ moved.T - means @ densities.T)[..., None])[..., 0]
                means += squared * (shifts @ densities)
                logs += densities * (shifts.T @ ratios)
            logs -= densities * np.dot(weights.T, means)
            return self._sums(logs, change.shape[-1])

        return respond, self._sums(total, coefficients.shape[-1])


def _raised(weights: Floats) -> Floats:
    return np.maximum(weights, LEAST_WEIGHT)
