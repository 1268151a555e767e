"""The rows' log-likelihood under each node's mixture, for a scorer that asks again after every change."""

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.rows import Bucket, Rows
from node_agent.arrays import NO_VALUES, Floats


class LikelihoodCache:
    """Only nodes whose mixtures have changed cost anything, and little if only their weights have."""

    def __init__(self, rows: Rows) -> None:
        self._nodes, self._buckets = len(rows.counts), [_BucketCache(bucket) for bucket in rows.buckets]
        self._components = self._coefficients = NO_VALUES

    def by_node(self, tables: Floats, group_of: np.ndarray, weights: Floats) -> Floats:
        """Under each group's components `tables` (groups, J, F), with each node's `weights` (nodes, J)."""
        if not np.array_equal(tables[..., 1:], self._components):
            _, means, covariances = moments.floored(moments.from_table(tables), np.full(1, 1e-300))
            self._components, self._coefficients = (
                tables[..., 1:],
                moments.density_coefficients(means, covariances),
            )
        totals = np.zeros(self._nodes)
        for cache in self._buckets:
            owners = cache.bucket.owners
            totals[owners] = cache.totals(self._coefficients[group_of[owners]], weights[owners])
        return totals


class _BucketCache:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket, self._coefficients, self._weights = bucket, b"", b""

    def totals(self, coefficients: Floats, weights: Floats) -> Floats:
        if (key := coefficients.tobytes()) != self._coefficients:
            self._coefficients, self._weights = key, b""
            self._densities, self._peaks = self.bucket.densities(coefficients)
        if (key := weights.tobytes()) != self._weights:
            logs = np.log(np.maximum(weights, 1e-200)[:, None] @ self._densities + (1 - self.bucket.real))
            self._weights, self._totals = key, self._peaks + logs.sum(axis=(1, 2))
        return self._totals
