"""A fitted mixture as users meet it: in the data's own units, with scikit-learn's method names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from node_agent.algorithms.mixture.maths import moments
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.errors import InputError

ANOMALY_LEVEL = 1e-3


class Assessment(NamedTuple):
    """For each reading: what `predict`, `score_samples` and `anomalies` give."""

    components: Ints
    log_densities: Floats
    anomalous: Mask


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights (J,), means (J, d) and covariances (J, d, d).

    Methods take readings (n, d). Where those name their columns, as a DataFrame or a dict does, the
    mixture's `columns` are picked by name.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    columns: Sequence[str] = ()

    @classmethod
    def of_estimate(cls, estimate: Floats, columns: Sequence[str]) -> "Mixture":
        """From a report's estimate, flat or as a table."""
        return cls(*moments.from_table(estimate.reshape(-1, moments.feature_count(len(columns)))), columns)

    @classmethod
    def from_dict(cls, estimate: Plain) -> "Mixture":
        """From a result's `estimate`, or from one node's."""
        weights, means, covariances = (np.array(estimate[part], float) for part in moments.Gaussians._fields)
        return cls(weights, means, covariances, estimate.get("columns", ()))

    def to_estimate(self) -> Floats:
        """As a report holds it."""
        return moments.to_table(moments.Gaussians(self.weights, self.means, self.covariances)).ravel()

    def to_dict(self) -> Plain:
        parts = {part: getattr(self, part).tolist() for part in moments.Gaussians._fields}
        return parts | {"columns": list(self.columns)}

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

    def anomalies(self, readings: ArrayLike, level: float = ANOMALY_LEVEL) -> Mask:
        """Readings that the mixture does not expect: no component has `level` of all readings further out.

        So the readings of a component that itself holds less than that share are anomalies too.
        """
        return _beyond(self._distances(readings)[0], self._bounds(self.weights, level)[:, None])

    def assess(self, rows: Floats, weights: Floats, sizes: Ints) -> Assessment:
        """Three answers for the price of one, for runs of so many rows that have their own `weights`."""
        distances, volumes = self._distances(rows)
        joint = _joint(distances, _constants(weights, volumes).T.repeat(sizes, axis=1))
        bounds = self._bounds(weights, ANOMALY_LEVEL).T.repeat(sizes, axis=1)
        return Assessment(joint.argmax(axis=0), _log_total(joint), _beyond(distances, bounds))

    def _bounds(self, weights: Floats, level: float) -> Floats:
        """The squared distances beyond which each component has `level` of all readings."""
        from scipy.special import chdtri

        bounds: Floats = chdtri(self.means.shape[1], level / np.maximum(weights, level))
        return bounds

    def _joint(self, readings: ArrayLike) -> Floats:
        distances, volumes = self._distances(readings)
        return _joint(distances, _constants(self.weights, volumes)[:, None])

    def _distances(self, readings: ArrayLike) -> tuple[Floats, Floats]:
        """Squared Mahalanobis distances (J, n), and each component's log |2πΣ|."""
        columns = np.ascontiguousarray(self._checked(readings).T)
        factors = np.linalg.cholesky(self.covariances)
        spreads = np.sqrt(moments.diagonal(self.covariances))
        whiteners = np.linalg.inv(factors / spreads[:, :, None]) / spreads[:, None, :]
        distances = np.empty((len(self.means), columns.shape[1]))
        for distance, mean, whitener in zip(distances, self.means, whiteners, strict=True):
            whitened = whitener @ (columns - mean[:, None])
            np.einsum("dn,dn->n", whitened, whitened, out=distance)
        return distances, np.log(2 * np.pi * factors.diagonal(axis1=1, axis2=2) ** 2).sum(axis=1)

    def _checked(self, readings: ArrayLike) -> Floats:
        try:
            rows, dimension = np.asarray(self._by_name(readings), dtype=np.float64), self.means.shape[1]
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"readings: expected numbers; {error}") from error
        if rows.ndim < 2:
            rows = rows.reshape((-1, 1) if dimension == 1 else (1, -1))
        if rows.shape[1:] != (dimension,):
            raise InputError(f"readings: expected rows of {dimension} columns, got shape {rows.shape}")
        if not np.isfinite(rows).all():
            row = np.isfinite(rows).all(axis=1).argmin()
            raise InputError(f"readings: row {row}, counted from 0, has a missing or infinite value")
        return rows

    def _by_name(self, readings: Any) -> Any:
        names = _names_in(readings)
        if not (self.columns and any(isinstance(name, str) for name in names)):
            return readings
        if len(self.columns) == 1 and getattr(readings, "name", None) == self.columns[0]:
            return readings  # a Series that is the column itself
        if faulty := [name for name in self.columns if names.count(name) != 1]:
            raise InputError(
                f"readings: expected one column named {faulty[0]!r}, got {', '.join(map(str, names))}; "
                f"the mixture was fitted to {', '.join(self.columns)}"
            )
        return np.column_stack([readings[name] for name in self.columns])


def _names_in(readings: Any) -> list[object]:
    """The labels of a frame's columns, of a record array's fields, or of one reading's values."""
    if isinstance(readings, Mapping):
        return list(readings)
    if hasattr(readings, "columns"):
        return list(readings.columns)
    if isinstance(readings, np.ndarray | np.void):
        return list(readings.dtype.names or ())
    return list(readings.keys()) if hasattr(readings, "keys") else []


def _beyond(distances: Floats, bounds: Floats) -> Mask:
    return np.asarray((distances >= bounds).all(axis=0))


def _constants(weights: Floats, volumes: Floats) -> Floats:
    return np.log(np.maximum(weights, 1e-300)) - 0.5 * volumes


def _joint(distances: Floats, constants: Floats) -> Floats:
    """log(weight × density) for each component and reading."""
    return constants - 0.5 * distances


def _log_total(joint: Floats) -> Floats:
    peak = joint.max(axis=0)
    return peak + np.log(np.exp(np.maximum(joint - peak, -200.0)).sum(axis=0))
