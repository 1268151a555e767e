"""A node's own best weights for given components, solved without a message.

EM alone creeps towards a weight of zero, so each EM step is followed by a Newton step on the
log-weights, scaled so that a weight on its way to zero gets there quadratically too.
"""

import numpy as np

from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.moments import diagonal, identity
from node_agent.algorithms.mixture.maths.rows import Bucket, Rows, log_densities, relative_densities
from node_agent.arrays import Floats

MOST_STEPS = 40
MOST_DENSITIES = 1_000_000


def own_counts(rows: Rows, rule: Likelihood, coefficients: Floats, guess: Floats, error: float) -> Floats:
    """Each node's counts (nodes, S, J) under S sets of components (S, J, F), from `guess` weights (S, J).

    A node stops once its Newton step is below `error`, as a share of its rows, leaving about error².
    """
    counts = rows.counts[:, None, None] * guess
    for bucket in rows.buckets:
        at_once = max(1, int(MOST_DENSITIES // (rows.counts[bucket.owners].sum() * guess.shape[1])))
        for first in range(0, len(guess), at_once):
            some = bucket.owners, slice(first, first + at_once)
            counts[some] = _solve(_densities(bucket, coefficients[some[1]]), rule, counts[some], error)
    return counts


def _densities(bucket: Bucket, coefficients: Floats) -> Floats:
    """(nodes, S, J, rows), and zero on padding."""
    flat, tiles = coefficients.reshape(1, -1, coefficients.shape[-1]), []
    for tile in bucket.tiles(flat.shape[1]):
        logs = log_densities(flat, tile).reshape(len(tile), *coefficients.shape[:2], -1)
        tiles.append(relative_densities(logs)[0] * tile[:, None, :1])
    return np.concatenate(tiles, axis=-1)


def _solve(densities: Floats, rule: Likelihood, counts: Floats, error: float) -> Floats:
    rows = counts.sum(axis=-1, keepdims=True)
    moving = np.ones(rows.shape, dtype=bool)
    for _ in range(MOST_STEPS):
        weights, inverse = _mix(densities, rule, counts)
        after_em = weights * (densities @ inverse.mT)[..., 0]
        improved, growth = _newton(densities, rule, after_em)
        improved *= rows / improved.sum(axis=-1, keepdims=True)
        counts = np.where(moving, improved, counts)
        change = np.maximum(np.abs(improved - after_em) / rows, growth)
        moving &= change.max(axis=-1, keepdims=True) > error
        if not moving.any():
            break
    return counts


def _mix(densities: Floats, rule: Likelihood, counts: Floats) -> tuple[Floats, Floats]:
    """The weights, and one over each row's density under them (..., 1, rows)."""
    weights = np.exp(np.maximum(rule.log_weights(counts), -200))
    return weights, 1 / (weights[..., None, :] @ densities + 1e-200)


def _newton(densities: Floats, rule: Likelihood, counts: Floats) -> tuple[Floats, Floats]:
    """Better counts, and the relative rate at which EM would have raised each."""
    weights, inverse = _mix(densities, rule, counts)
    shares = densities * inverse
    overlap = (shares @ shares.mT) * weights[..., :, None] * weights[..., None, :]
    wanted = overlap.sum(axis=-1)
    stiffness = rule.stiffness(counts)
    damping = np.maximum(stiffness - wanted, 0) + np.maximum(wanted - counts, 0)
    damping += 1e-10 * diagonal(overlap) + 1e-100
    curvature = overlap + damping[..., None] * identity(counts.shape[-1])
    step = stiffness * np.linalg.solve(curvature, (wanted - counts)[..., None])[..., 0]
    return np.maximum(counts + step, 0.01 * counts), (wanted - counts) / (counts + rule.concentration)
