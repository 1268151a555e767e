"""The shape of the objective around a mixture: the metric in which EM is gradient ascent, and the Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.surrogate import Surrogate
from node_agent.arrays import Floats

Operator = Callable[[Floats], Floats]

#: A component with fewer rows than this takes only plain steps, and is measured as if it had this many.
DYING = 1e-3


class FisherMetric:
    """Measures a change of statistics against each component's own count, mean and covariance."""

    def __init__(self, inference: Likelihood, local_weights: bool, statistics: Floats) -> None:
        self.at, self.point = statistics, inference.point(statistics)
        self.whitening = self.point.whitening
        self.counts, side = statistics[:, :1] + DYING, self.whitening.back.shape[-1]
        self.root_rows, self.scale = float(np.sqrt(self.counts.sum())), self.counts**-0.5
        self._variances = moments.pack(moments.identity(side)) * (np.arange(statistics.shape[1]) > 0)
        self._factors = np.where(self._variances, np.sqrt(0.5), 1.0)
        self._steering = self._factors.copy()
        self._steering[0] = not local_weights  # local weights follow from the components
        # A log-density is a sum of terms this large, which mostly cancel if a component is narrow.
        terms = (self.whitening.forward**2).sum(axis=1) * moments.diagonal(moments.unpack(statistics))
        self.noise = float(1e-15 * terms.sum() + 1e-11 * statistics[:, 0].sum())

    def relative(self, changes: Floats) -> Floats:
        return moments.transformed(self.whitening.forward, changes) / self.counts

    def flat(self, changes: Floats, scale: Floats | None = None) -> Floats:
        """Changes (k, J, F) as vectors whose dot product is the complete data's Fisher information."""
        whitened = moments.transformed(self.whitening.forward, changes)
        whitened -= whitened[..., :1] * self._variances
        whitened *= self._steering * (self.scale if scale is None else scale)
        return whitened.reshape(len(changes), self.at.size)

    def statistics(self, vector: Floats) -> Floats:
        """The inverse of `flat`."""
        whitened = vector.reshape(self.at.shape) / (self.scale * self._factors)
        return moments.transformed(self.whitening.back, whitened + whitened[:, :1] * self._variances)

    def coefficients(self, vector: Floats, scale: Floats) -> Floats:
        """The adjoint of `flat`: a vector as a change in the log-densities' coefficients."""
        whitened = vector.reshape(self.at.shape) * (self._steering * scale)
        whitened[:, 0] -= whitened @ self._variances
        copies = moments.copies(self.whitening.back.shape[-1])
        return moments.transformed(self.whitening.forward.mT, whitened / copies) * copies

    def shrinkage(self, change: Floats) -> float:
        return float(-np.linalg.eigvalsh(moments.unpack(self.relative(change)))[:, 0].min())


class Hessian(NamedTuple):
    """I − C."""

    missing: Operator  # C, the missing information, times a flat vector
    error: float  # of the surrogate's own EM step, in standard deviations, which shows how far to trust it
    #: Where weights are local, the change in the counts (J,) that goes with a step of the components.
    following: Operator | None = None


class Curvature:
    """What is known of the objective's shape without a message. With no surrogate, that is nothing."""

    def __init__(self, inference: Likelihood, local_weights: bool, surrogate: Surrogate | None) -> None:
        self._inference, self._local_weights, self._surrogate = inference, local_weights, surrogate

    def floored(self, statistics: Floats) -> Floats:
        """What lies below the floor makes no difference to the mixture, so it must not count as a slope."""
        return self._inference.floored(statistics)

    def metric(self, statistics: Floats) -> FisherMetric:
        return FisherMetric(self._inference, self._local_weights, statistics)

    def hessian(self, metric: FisherMetric) -> Hessian:
        """A component that is tiny or on the floor is left out of C."""
        if self._surrogate is None:
            return Hessian(np.zeros_like, 1.0)
        inference, statistics = self._inference, metric.at
        respond, sums = self._surrogate.sensitivity(metric.point)
        floor, side = inference.columns.floor, 1 + inference.columns.dimension
        free = (metric.whitening.forward[:, 1:, 1:] ** 2 * floor).sum(axis=2) < 0.9
        free = moments.pack(moments.outer(np.column_stack([np.ones(len(free)), free])))
        counts = sums[:, 0]
        scale = free * ((np.minimum(counts, statistics[:, 0]) > side) / np.sqrt(counts + 1))[:, None]

        def missing(vector: Floats) -> Floats:
            return metric.flat(respond(metric.coefficients(vector, scale))[None], scale).ravel()

        def following(vector: Floats) -> Floats:
            return respond(metric.coefficients(vector, metric.scale))[:, 0]

        error = float(np.linalg.norm(metric.flat((sums - statistics)[None]))) / metric.root_rows
        return Hessian(missing, error, following if self._local_weights else None)
