"""The two ways to turn statistics into a mixture: maximum likelihood (EM) and variational Bayes.

Both raise one objective: the rows' log Σ_j exp(log-weight + log-density), less a cost for the
components and one for the weights. Under EM the costs are zero and it is the log-likelihood. Under
VB they are divergences from the prior and it is the free energy. Everything is in standard units.
"""

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.moments import NEXT_TO_NO_ROWS, Gaussians
from node_agent.arrays import Floats


class Likelihood:
    """μ = a / w, Σ = b / w − μμᵀ held above the census's floor, and weights in proportion to w."""

    #: Rows that the prior adds to each component's count.
    concentration = NEXT_TO_NO_ROWS

    def __init__(self, census: Census) -> None:
        self.census = census

    def gaussians(self, statistics: Floats) -> Gaussians:
        fitted = moments.floored(self._unfloored(statistics), self.census.floor)
        return fitted._replace(weights=self.weights(statistics[..., 0]))

    def _unfloored(self, statistics: Floats) -> Gaussians:
        return moments.gaussians_of(statistics)

    def statistics(self, gaussians: Gaussians) -> Floats:
        """What the census's rows would sum to if they came from this mixture."""
        rows = np.maximum(self.census.count, 1)[..., None]
        return moments.statistics_of(gaussians.weights * rows, gaussians.means, gaussians.covariances)

    def coefficients(self, statistics: Floats) -> Floats:
        """Of each component's log-density, without its weight."""
        _, means, covariances = moments.floored(self._unfloored(statistics), self.census.floor)
        return moments.density_coefficients(means, covariances)

    def weights(self, counts: Floats) -> Floats:
        padded = counts + self.concentration
        return padded / padded.sum(axis=-1, keepdims=True)

    def log_weights(self, counts: Floats) -> Floats:
        return np.log(self.weights(counts))

    def stiffness(self, counts: Floats) -> Floats:
        """The change in a count that would raise its unnormalised log-weight by one."""
        return counts + self.concentration

    def weights_cost(self, counts: Floats) -> Floats:
        return np.zeros(counts.shape[:-1])

    def components_cost(self, statistics: Floats) -> Floats:
        return np.zeros(statistics.shape[:-2])

    def size_cost(self, components: int, weight_sets: int) -> float:
        """What a mixture must gain to be worth its size: half of BIC's penalty."""
        rows = max(float(self.census.count), 2.0)
        shapes = components * (moments.feature_count(self.census.dimension) - 1) * np.log(rows)
        return 0.5 * float(shapes + (components - 1) * weight_sets * np.log(max(rows / weight_sets, 2.0)))


class Variational(Likelihood):
    """A Dirichlet prior on the weights and a Normal–Wishart one on each component.

    β₀ = 1, m₀ is the data's mean, ν₀ = d and S₀ is the data's covariance, as in scikit-learn. Then
    β = β₀ + w, ν = ν₀ + w, m = (m₀ + a) / β, S = S₀ + b + m₀m₀ᵀ − β m mᵀ, and the reported
    covariance is S / ν.
    """

    def __init__(self, census: Census, concentration: float) -> None:
        super().__init__(census)
        self.concentration = concentration
        self._mean, covariance = census.standard_mean[..., None, :], census.covariance[..., None, :, :]
        prior = Gaussians(np.ones(1), self._mean, covariance)
        self._scatter = moments.floored(prior, census.floor).covariances
        self._second = self._scatter + moments.outer(self._mean)

    def _unfloored(self, statistics: Floats) -> Gaussians:
        sums = moments.unpack(statistics)
        counts = statistics[..., 0]
        means = (self._mean + sums[..., 0, 1:]) / (1 + counts[..., None])
        scatter = self._second + sums[..., 1:, 1:] - (1 + counts[..., None, None]) * moments.outer(means)
        return Gaussians(counts, means, scatter / (self.census.dimension + counts[..., None, None]))

    def statistics(self, gaussians: Gaussians) -> Floats:
        """Those whose posterior is this mixture."""
        weights, means, covariances = gaussians
        padded = weights * (self.census.count[..., None] + self.concentration * weights.shape[-1])
        counts = np.maximum(padded - self.concentration, 0)[..., None]
        scatter = (self.census.dimension + counts[..., None]) * covariances - self._second
        second = moments.pack(scatter) + (1 + counts) * moments.pack(moments.outer(means))
        return np.concatenate([counts, (1 + counts) * means - self._mean, second], axis=-1)

    def coefficients(self, statistics: Floats) -> Floats:
        counts = statistics[..., 0]
        coefficients = super().coefficients(statistics)
        coefficients[..., 0] += 0.5 * (self._volume_gap(counts) - self.census.dimension / (1 + counts))
        return coefficients

    def _volume_gap(self, counts: Floats) -> Floats:
        """E[log |T|] − log |E[T]| of a component's precision T."""
        from scipy.special import digamma

        return (digamma(self._half_degrees(counts)) - np.log(self._half_degrees(counts)[..., :1])).sum(-1)

    def _half_degrees(self, counts: Floats) -> Floats:
        return 0.5 * (counts[..., None] + np.arange(self.census.dimension, 0, -1))

    def log_weights(self, counts: Floats) -> Floats:
        from scipy.special import digamma

        posterior = counts + self.concentration
        return digamma(posterior) - digamma(posterior.sum(axis=-1, keepdims=True))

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

        dimension, counts = self.census.dimension, statistics[..., 0]
        _, means, covariances = self.gaussians(statistics)
        degrees = dimension + counts
        trace = (np.linalg.inv(covariances) * (self._scatter + moments.outer(means - self._mean))).sum(
            axis=(-2, -1)
        )
        volume = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(self._scatter)[1]
        gammas = gammaln(self._half_degrees(0 * counts)) - gammaln(self._half_degrees(counts))
        normal = dimension * (np.log1p(counts) + 1 / (1 + counts) - 1)
        wishart = dimension * volume + counts * self._volume_gap(counts) + trace
        wishart += dimension * (degrees * np.log(degrees) - counts * np.log(2) - degrees)
        return (0.5 * (normal + wishart) + gammas.sum(axis=-1)).sum(axis=-1)

    def size_cost(self, components: int, weight_sets: int) -> float:
        """Nothing: the free energy already charges for every component."""
        return 0.0
