"""A fitted mixture as users meet it: in the data's own units, with scikit-learn's method names."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from node_agent.algorithms.mixture.maths import moments
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.errors import InputError


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights (J,), means (J, d) and covariances (J, d, d). Methods take readings (n, d)."""

    weights: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def of_estimate(cls, estimate: Floats, dimension: int) -> "Mixture":
        return cls(*moments.from_table(estimate.reshape(-1, moments.feature_count(dimension))))

    @classmethod
    def from_dict(cls, estimate: Plain) -> "Mixture":
        """From a result's `estimate`, or from one node's."""
        return cls(*(np.array(estimate[part], dtype=np.float64) for part in moments.Gaussians._fields))

    def to_dict(self) -> Plain:
        return {part: getattr(self, part).tolist() for part in moments.Gaussians._fields}

    def predict(self, readings: ArrayLike) -> Ints:
        """Each reading's likeliest component, counted from 0."""
        return self._joint(readings).argmax(axis=0)

    def predict_proba(self, readings: ArrayLike) -> Floats:
        """(n, J): the probability that each reading came from each component."""
        joint = self._joint(readings)
        return np.exp(joint - _log_total(joint)).T

    def score_samples(self, readings: ArrayLike) -> Floats:
        """Each reading's log-density."""
        return _log_total(self._joint(readings))

    def score(self, readings: ArrayLike) -> float:
        """The mean log-likelihood of the readings."""
        return float(self.score_samples(readings).mean())

    def anomalies(self, readings: ArrayLike, level: float = 1e-3) -> Mask:
        """Readings that the mixture does not expect: no component has `level` of all readings further out.

        So the readings of a component that itself holds less than that share are anomalies too.
        """
        from scipy.special import chdtri

        bounds = chdtri(self.means.shape[1], level / np.maximum(self.weights, level))
        return (self._distances(readings)[0] >= bounds[:, None]).all(axis=0)

    def _joint(self, readings: ArrayLike) -> Floats:
        distances, volumes = self._distances(readings)
        constants = np.log(np.maximum(self.weights, 1e-300)) - 0.5 * volumes
        return constants[:, None] - 0.5 * distances

    def _distances(self, readings: ArrayLike) -> tuple[Floats, Floats]:
        """Squared Mahalanobis distances (J, n), and each component's log |2πΣ|."""
        columns = self._checked(readings).T
        factors = np.linalg.cholesky(self.covariances)
        spreads = np.sqrt(moments.diagonal(self.covariances))
        whiteners = np.linalg.inv(factors / spreads[:, :, None]) / spreads[:, None, :]
        distances = np.empty((len(self.means), columns.shape[1]))
        for distance, mean, whitener in zip(distances, self.means, whiteners, strict=True):
            whitened = whitener @ (columns - mean[:, None])
            np.einsum("dn,dn->n", whitened, whitened, out=distance)
        return distances, np.log(2 * np.pi * factors.diagonal(axis1=1, axis2=2) ** 2).sum(axis=1)

    def _checked(self, readings: ArrayLike) -> Floats:
        rows, dimension = np.asarray(readings, dtype=np.float64), self.means.shape[1]
        if rows.ndim < 2:
            rows = rows.reshape((-1, 1) if dimension == 1 else (1, -1))
        if rows.shape[1:] != (dimension,):
            raise InputError(
                f"readings: expected rows of {dimension} columns, got shape {np.shape(readings)}"
            )
        if not np.isfinite(rows).all():
            row = np.isfinite(rows).all(axis=1).argmin()
            raise InputError(f"readings: row {row}, counted from 0, has a missing or infinite value")
        return rows


def _log_total(joint: Floats) -> Floats:
    peak = joint.max(axis=0)
    return peak + np.log(np.exp(joint - peak).sum(axis=0))
