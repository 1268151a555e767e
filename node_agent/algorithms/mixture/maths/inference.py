"""The two ways to turn statistics into a mixture: maximum likelihood (EM) and variational Bayes.

Both raise one objective: the rows' log Σ_j exp(log-weight + log-density), less a cost for the
components and one for the weights. Under EM the costs are zero and it is the log-likelihood. Under
VB they are divergences from the prior and it is the free energy. Everything is in standard units.
"""

from contextlib import suppress
from math import log

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.moments import NEXT_TO_NO_ROWS, Components, Gaussians, Whitening
from node_agent.arrays import Floats


class Likelihood:
    """μ = a / w, Σ = b / w − μμᵀ held above the columns' floor, and weights in proportion to w."""

    #: Rows that the prior adds to each component's count.
    concentration = NEXT_TO_NO_ROWS

    def __init__(self, columns: ColumnSummary, choosing: bool = False) -> None:
        """`choosing` says that the number of components is free."""
        self.columns, self.choosing, self._degrees = columns, choosing, 0

    def gaussians(self, statistics: Floats) -> Gaussians:
        fitted = moments.floored(self._unfloored(statistics), self.columns.floor)
        return fitted._replace(weights=self.weights(statistics[..., 0]))

    def floored(self, statistics: Floats) -> Floats:
        """Statistics of the same mixture that do not lie below the floor."""
        below = self._unfloored(statistics)
        lift = moments.pack(moments.floored(below, self.columns.floor).covariances - below.covariances)
        raised = statistics.copy()
        raised[..., -lift.shape[-1] :] += lift * (statistics[..., :1] + self._degrees)
        return raised

    def _unfloored(self, statistics: Floats) -> Gaussians:
        return moments.gaussians_of(statistics)

    def statistics(self, gaussians: Gaussians) -> Floats:
        """What all the rows would sum to if they came from this mixture."""
        rows = np.maximum(self.columns.count, 1)[..., None]
        return self.statistics_of(gaussians.weights * rows, gaussians.means, gaussians.covariances)

    def statistics_of(self, counts: Floats, means: Floats, covariances: Floats) -> Floats:
        return moments.statistics_of(counts, means, covariances)

    def point(self, statistics: Floats) -> Components:
        with suppress(np.linalg.LinAlgError):
            if (whitening := self._unfloored_whitening(statistics)).clears(self.columns.floor).all():
                return Components(statistics[..., 0], whitening)
        return Components(statistics[..., 0], Whitening.of(*self.gaussians(statistics)[1:]))

    def _unfloored_whitening(self, statistics: Floats) -> Whitening:
        sums = moments.with_ghost_rows(statistics)
        return Whitening(np.asarray(np.linalg.cholesky(sums / sums[..., :1, :1]), np.float64))

    def data_share(self, counts: Floats) -> Floats:
        """How much of each component its rows decide, and not the prior."""
        return counts / (counts + self._degrees)

    def coefficients(self, point: Components) -> Floats:
        """Of each component's log-density, without its weight."""
        return point.whitening.coefficients()

    def weights(self, counts: Floats) -> Floats:
        padded = counts + self.concentration
        return padded / padded.sum(axis=-1, keepdims=True)

    def log_weights(self, counts: Floats) -> Floats:
        return np.log(self.weights(counts))

    def mixing_weights(self, counts: Floats) -> Floats:
        """The exponential of `log_weights`."""
        return self.weights(counts)

    def stiffness(self, counts: Floats) -> Floats:
        """The change in a count that would raise its unnormalised log-weight by one."""
        return counts + self.concentration

    def weights_cost(self, counts: Floats) -> Floats:
        return np.zeros(counts.shape[:-1])

    def components_cost(self, statistics: Floats) -> Floats:
        return np.zeros(statistics.shape[:-2])

    def shared_cost(self, statistics: Floats, local_weights: bool) -> Floats:
        """What is paid once for the network, and not by each node."""
        return self.components_cost(statistics) + (
            0 if local_weights else self.weights_cost(statistics[..., 0])
        )

    def size_cost(self, components: int, weight_sets: int) -> float:
        """What a mixture must gain to be worth its size: half of BIC's penalty."""
        shapes = components * (moments.feature_count(self.columns.dimension) - 1)
        return 0.5 * shapes * log(max(float(self.columns.count), 2)) + self.weight_sets_cost(
            components, weight_sets
        )

    def weight_sets_cost(self, components: int, weight_sets: int) -> float:
        return 0.5 * (components - 1) * weight_sets * log(max(float(self.columns.count) / weight_sets, 2))


class Variational(Likelihood):
    """A Dirichlet prior on the weights and a Normal–Wishart one on each component.

    β₀ = 1, m₀ is the data's mean, ν₀ = d and S₀ is the data's covariance, as in scikit-learn. Then
    β = β₀ + w, ν = ν₀ + w, m = (β₀m₀ + a) / β, S = S₀ + b + β₀m₀m₀ᵀ − β m mᵀ, and the reported
    covariance is S / ν.

    That prior expects each component to be as wide as all the data, so the free energy prefers a few wide
    ones to many narrow ones. For `choosing` their number J, S₀ is divided by J^(2/d), as for J components
    that share the data's volume, and β₀ = 0.01.
    """

    def __init__(self, columns: ColumnSummary, concentration: float, choosing: bool = False) -> None:
        super().__init__(columns, choosing)
        self.concentration, self._strength = concentration, 0.01 if choosing else 1.0
        self._mean, covariance = columns.standard_mean[..., None, :], columns.covariance[..., None, :, :]
        self._covariance = moments.floored(Gaussians(np.ones(1), self._mean, covariance), columns.floor)[2]
        self._degrees = columns.dimension
        self._square = self._strength * moments.outer(self._mean)

    def _scatter(self, counts: Floats) -> Floats:
        """S₀."""
        return self._covariance / (counts.shape[-1] ** (2 / self.columns.dimension) if self.choosing else 1.0)

    def _unfloored(self, statistics: Floats) -> Gaussians:
        sums, counts = moments.unpack(statistics), statistics[..., 0]
        strengths = self._strength + counts[..., None]
        means = (self._strength * self._mean + sums[..., 0, 1:]) / strengths
        second = self._scatter(counts) + self._square + sums[..., 1:, 1:]
        scatter = second - strengths[..., None] * moments.outer(means)
        return Gaussians(counts, means, scatter / (self.columns.dimension + counts[..., None, None]))

    def _unfloored_whitening(self, statistics: Floats) -> Whitening:
        return Whitening.of(*self._unfloored(statistics)[1:])

    def statistics(self, gaussians: Gaussians) -> Floats:
        """Those whose posterior is this mixture."""
        weights, means, covariances = gaussians
        padded = weights * (self.columns.count[..., None] + self.concentration * weights.shape[-1])
        return self.statistics_of(np.maximum(padded - self.concentration, 0), means, covariances)

    def statistics_of(self, counts: Floats, means: Floats, covariances: Floats) -> Floats:
        prior, counts = self._scatter(counts) + self._square, counts[..., None]
        strengths = self._strength + counts
        scatter = (self.columns.dimension + counts[..., None]) * covariances - prior
        second = moments.pack(scatter) + strengths * moments.pack(moments.outer(means))
        return np.concatenate([counts, strengths * means - self._strength * self._mean, second], axis=-1)

    def coefficients(self, point: Components) -> Floats:
        counts, coefficients = point.counts, super().coefficients(point)
        doubt = self.columns.dimension / (self._strength + counts)
        coefficients[..., 0] += 0.5 * (self._volume_gap(counts) - doubt)
        return coefficients

    def _volume_gap(self, counts: Floats) -> Floats:
        """E[log |T|] − log |E[T]| of a component's precision T."""
        from scipy.special import digamma

        return (digamma(self._half_degrees(counts)) - np.log(self._half_degrees(counts)[..., :1])).sum(-1)

    def _half_degrees(self, counts: Floats) -> Floats:
        return 0.5 * (counts[..., None] + np.arange(self.columns.dimension, 0, -1))

    def log_weights(self, counts: Floats) -> Floats:
        from scipy.special import digamma

        posterior = counts + self.concentration
        return digamma(posterior) - digamma(posterior.sum(axis=-1, keepdims=True))

    def mixing_weights(self, counts: Floats) -> Floats:
        return np.exp(np.maximum(self.log_weights(counts), -200))

    def stiffness(self, counts: Floats) -> Floats:
        from scipy.special import zeta

        return 1 / zeta(2, counts + self.concentration)  # the trigamma function

    def weights_cost(self, counts: Floats) -> Floats:
        from scipy.special import gammaln

        posterior, prior = counts + self.concentration, self.concentration
        normaliser = gammaln(posterior.sum(axis=-1)) - gammaln(prior * counts.shape[-1])
        return normaliser + (gammaln(prior) - gammaln(posterior) + counts * self.log_weights(counts)).sum(-1)

    def components_cost(self, statistics: Floats) -> Floats:
        from scipy.special import gammaln

        dimension, counts = self.columns.dimension, statistics[..., 0]
        _, means, covariances = self.gaussians(statistics)
        degrees, scatter = dimension + counts, self._scatter(counts)
        expected = scatter + self._strength * moments.outer(means - self._mean)
        trace = (np.linalg.inv(covariances) * expected).sum(axis=(-2, -1))
        volume = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(scatter)[1]
        gammas = gammaln(self._half_degrees(0 * counts)) - gammaln(self._half_degrees(counts))
        normal = dimension * (np.log1p(counts / self._strength) - counts / (self._strength + counts))
        wishart = dimension * volume + counts * self._volume_gap(counts) + trace
        wishart += dimension * (degrees * np.log(degrees) - counts * np.log(2) - degrees)
        return (0.5 * (normal + wishart) + gammas.sum(axis=-1)).sum(axis=-1)

    def size_cost(self, components: int, weight_sets: int) -> float:
        """Nothing: the free energy already charges for every component."""
        return 0.0
