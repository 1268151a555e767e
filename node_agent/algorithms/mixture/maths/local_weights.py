"""A node's own best weights for given components, solved without a message, and the E-step under them.

EM alone creeps towards a weight of zero, so these are Newton steps, scaled so that a weight on its way to
zero gets there quadratically too. Far from the optimum, an EM step comes first.
"""

import numpy as np

from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.moments import outer
from node_agent.algorithms.mixture.maths.rows import Rows, weighted_sums
from node_agent.arrays import Floats

MOST_STEPS = 40
UNDERFLOW = 1e-140  # keeps the square of a row's inverse density finite


def profiled_e_step(
    rows: Rows, inference: Likelihood, coefficients: Floats, guess: Floats, error: float
) -> tuple[Floats, float, Floats]:
    """The summed statistics (J, F) and objective, and each node's counts, from a `guess` at those (nodes, J).

    The counts are left with about this `error`, as a share of a node's rows.
    """
    statistics, objective, counts = np.zeros(coefficients.shape), 0.0, np.zeros(guess.shape)
    for bucket in rows.buckets:
        densities, peaks = bucket.densities(coefficients[None])
        own = counts[bucket.owners] = best_counts(
            densities, inference, guess[bucket.owners], bucket.sizes, error
        )
        weights = inference.mixing_weights(own)
        mixed = weights[:, None] @ densities + UNDERFLOW
        objective += float((peaks - inference.weights_cost(own)).sum() + np.vdot(np.log(mixed), bucket.real))
        densities *= np.reciprocal(mixed, out=mixed)
        first = 0
        for tile in bucket.tiles(len(coefficients)):
            span = slice(first, first := first + tile.shape[-1])
            sums = weighted_sums(densities[..., span], tile, coefficients.shape[-1])
            statistics += (sums * weights[..., None]).sum(axis=0)
    return statistics, objective, counts


def best_counts(
    densities: Floats, inference: Likelihood, counts: Floats, rows: Floats, error: float
) -> Floats:
    """From a guess at each node's `counts` (nodes, J), given its `densities` (nodes, J, rows)."""
    for _ in range(MOST_STEPS):
        weights = inference.mixing_weights(counts)
        shares = densities * np.reciprocal(weights[:, None] @ densities + UNDERFLOW)
        curvature = (shares @ shares.mT) * outer(weights)
        wanted = curvature.sum(axis=-1)  # a row's responsibilities add up to one
        if (wanted - 1.5 * counts).max() > 0.1:
            counts = wanted
            continue
        step = _newton(curvature, inference.stiffness(counts), weights, wanted, wanted - counts)
        moved = np.maximum(counts + step, 0.01 * np.minimum(counts, wanted))
        left = np.where(moved < 0.5 * counts, 100 * moved, step**2 / np.minimum(moved + 1, 0.1 * rows))
        counts = moved * (rows / moved.sum(axis=-1, keepdims=True))
        if (left / rows).max() <= error:
            break
    return counts


def _newton(curvature: Floats, stiffness: Floats, weights: Floats, wanted: Floats, plain: Floats) -> Floats:
    """The step in the counts, where an EM step would add `plain` to them, and make them `wanted`."""
    diagonal = curvature.reshape(len(curvature), -1)[:, :: weights.shape[-1] + 1]
    diagonal += np.maximum(stiffness - wanted, 1e-100) + np.maximum(plain, 0) * weights + 1e-10 * diagonal
    return stiffness * np.linalg.solve(curvature, plain[..., None])[..., 0]
