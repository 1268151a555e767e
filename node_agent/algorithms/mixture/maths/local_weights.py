"""A node's own best weights for given components, solved without a message, and the E-step under them.

EM alone creeps towards a weight of zero, so these are Newton steps, scaled so that a weight on its way to
zero gets there quadratically too. Far from the optimum, an EM step comes first.
"""

import numpy as np

from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.moments import diagonal, identity, outer
from node_agent.algorithms.mixture.maths.rows import Rows, weighted_sums
from node_agent.arrays import Floats

MOST_STEPS = 40


def profiled_e_step(
    rows: Rows, inference: Likelihood, coefficients: Floats, guess: Floats, error: float
) -> tuple[Floats, float, Floats]:
    """The summed statistics (J, F) and objective, and each node's counts, from a `guess` at those (nodes, J).

    The counts are left with about this `error`, as a share of a node's rows.
    """
    statistics, objective, counts = np.zeros(coefficients.shape), 0.0, np.zeros(guess.shape)
    for bucket in rows.buckets:
        densities, peaks = bucket.densities(coefficients[None])
        own = _solve(densities, inference, guess[bucket.owners], rows.counts[bucket.owners, None], error)
        weights, inverse = _mix(densities, inference, own)
        objective += float(
            (peaks - inference.weights_cost(own)).sum() - np.vdot(np.log(inverse), bucket.real)
        )
        densities *= inverse
        counts[bucket.owners], first = own, 0
        for tile in bucket.tiles(len(coefficients)):
            span = slice(first, first := first + tile.shape[-1])
            sums = weighted_sums(densities[..., span], tile, coefficients.shape[-1])
            statistics += (sums * weights[..., None]).sum(axis=0)
    return statistics, objective, counts


def _solve(densities: Floats, inference: Likelihood, counts: Floats, rows: Floats, error: float) -> Floats:
    for _ in range(MOST_STEPS):
        weights, inverse = _mix(densities, inference, counts)
        shares = densities * inverse
        wanted = weights * shares.sum(axis=-1)
        if (wanted > 1.5 * counts + 0.1).any():
            counts = wanted
            continue
        step = _newton(shares, inference, weights, counts, wanted)
        moved = np.maximum(counts + step, 0.01 * np.minimum(counts, wanted))
        left = np.where(moved < 0.5 * counts, 100 * moved, step**2 / np.minimum(moved + 1, 0.1 * rows))
        counts = moved * (rows / moved.sum(axis=-1, keepdims=True))
        if (left <= error * rows).all():
            break
    return counts


def _mix(densities: Floats, inference: Likelihood, counts: Floats) -> tuple[Floats, Floats]:
    """The weights, and one over each row's density under them (..., 1, rows)."""
    weights = inference.mixing_weights(counts)
    return weights, 1 / (weights[..., None, :] @ densities + 1e-200)


def _newton(shares: Floats, inference: Likelihood, weights: Floats, counts: Floats, wanted: Floats) -> Floats:
    """The step in the counts, which an EM step would take to `wanted`."""
    curvature, stiffness, pull = (
        (shares @ shares.mT) * outer(weights),
        inference.stiffness(counts),
        wanted - counts,
    )
    damping = np.maximum(stiffness - wanted, 0) + np.maximum(pull, 0) * weights + 1e-10 * diagonal(curvature)
    curvature += (damping + 1e-100)[..., None] * identity(counts.shape[-1])
    return stiffness * np.linalg.solve(curvature, pull[..., None])[..., 0]
