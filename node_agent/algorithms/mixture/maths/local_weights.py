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
) -> tuple[Floats, Floats, Floats]:
    """Each node's statistics (nodes, J, F), objective and counts, from a `guess` at those (nodes, J).

    The counts are left with about this `error`, as a share of a node's rows.
    """
    statistics = np.zeros((len(guess), *coefficients.shape))
    objectives, counts = np.zeros(len(guess)), np.zeros(guess.shape)
    for bucket in rows.buckets:
        owners, (densities, peaks) = bucket.owners, bucket.densities(coefficients[None])
        own = counts[owners] = best_counts(densities, inference, guess[owners], bucket.sizes, error)
        weights = inference.mixing_weights(own)
        mixed = weights[:, None] @ densities + UNDERFLOW
        objectives[owners] = peaks - inference.weights_cost(own) + (np.log(mixed) @ bucket.real.mT)[:, 0, 0]
        densities *= np.reciprocal(mixed, out=mixed)
        first = 0
        for tile in bucket.tiles(len(coefficients)):
            span = slice(first, first := first + tile.shape[-1])
            sums = weighted_sums(densities[..., span], tile, coefficients.shape[-1])
            statistics[owners] += sums * weights[..., None]
    return statistics, objectives, counts


def best_counts(
    densities: Floats, inference: Likelihood, counts: Floats, rows: Floats, error: float
) -> Floats:
    """From a guess at each node's `counts` (nodes, J), given its `densities` (nodes, J, rows).

    Each node takes the steps that it would take alone.
    """
    best, going = counts.copy(), np.arange(len(counts))
    for _ in range(MOST_STEPS):
        counts, left = _step(densities, inference, counts, rows)
        best[going], further = counts, left > error
        if not further.any():
            break
        if not further.all():
            going, densities, counts, rows = (
                going[further],
                densities[further],
                counts[further],
                rows[further],
            )
    return best


def _step(densities: Floats, inference: Likelihood, counts: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The next counts, and each node's likely error after them, as a share of its rows."""
    weights = inference.mixing_weights(counts)
    shares = densities * np.reciprocal(weights[:, None] @ densities + UNDERFLOW)
    curvature = (shares @ shares.mT) * outer(weights)
    wanted = curvature.sum(axis=-1)  # a row's responsibilities add up to one
    far = (wanted - 1.5 * counts).max(axis=-1, keepdims=True) > 0.1
    step = _newton(curvature, inference.stiffness(counts), weights, wanted, wanted - counts)
    moved = np.maximum(counts + step, 0.01 * np.minimum(counts, wanted))
    left = np.where(moved < 0.5 * counts, 100 * moved, step**2 / np.minimum(moved + 1, 0.1 * rows))
    moved *= rows / moved.sum(axis=-1, keepdims=True)
    return np.where(far, wanted, moved), np.where(far, np.inf, left / rows).max(axis=-1)


def _newton(curvature: Floats, stiffness: Floats, weights: Floats, wanted: Floats, plain: Floats) -> Floats:
    """The step in the counts, where an EM step would add `plain` to them, and make them `wanted`."""
    diagonal = curvature.reshape(len(curvature), -1)[:, :: weights.shape[-1] + 1]
    diagonal += np.maximum(stiffness - wanted, 1e-100) + np.maximum(plain, 0) * weights + 1e-10 * diagonal
    return stiffness * np.linalg.solve(curvature, plain[..., None])[..., 0]
