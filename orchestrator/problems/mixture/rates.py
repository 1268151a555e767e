"""The thesis's convergence analysis (section 3.5), as numbers.

Near a fixed point an iteration multiplies the error by a rate matrix, whose spectral radius is the
share of the error that is left after each iteration. We never form the matrix: its products come from
finite differences of the algorithm's own step.
"""

from collections.abc import Callable, Sequence

import numpy as np

from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.bases.ring_em import RingEM
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.arrays import Floats, Ints
from orchestrator.problems.mixture.reference import Reference

Map = Callable[[Floats], Floats]

KRYLOV_STEPS = 30
NUDGE = 1e-6


def spectral_radius(multiply: Map, size: int) -> float:
    """By Arnoldi's method, which finds the outermost eigenvalues first."""
    basis = [np.random.default_rng(0).standard_normal(size)]
    basis[0] /= np.linalg.norm(basis[0])
    projected = np.zeros((KRYLOV_STEPS + 1, KRYLOV_STEPS))
    for step in range(min(KRYLOV_STEPS, size)):
        image, known = multiply(basis[-1]), np.array(basis)
        for _ in range(2):  # once more, for what rounding leaves
            shadow = known @ image
            image = image - shadow @ known
            projected[: step + 1, step] += shadow
        projected[step + 1, step] = rest = np.linalg.norm(image)
        if rest < 1e-7:
            break
        basis.append(image / rest)
    return float(np.abs(np.linalg.eigvals(projected[: step + 1, : step + 1])).max())


def central_rate(algorithm: Central, fitting: Fitting, reference: Reference) -> float:
    """For one iteration. The state is the statistics, with each node's counts as further columns."""
    features = fitting.local.features

    def iterate(state: Floats) -> Floats:
        statistics, counts = algorithm.iterate(fitting, state[:, :features], state[:, features:].T)
        return np.column_stack([statistics, counts.T])

    point = np.column_stack([reference.statistics, reference.counts.T])
    rows = np.broadcast_to(reference.statistics[:, :1], reference.statistics.shape)
    return _rate_at(iterate, point, np.column_stack([rows, reference.counts.T]))


def ring_rate(algorithm: RingEM, fitting: Fitting, reference: Reference, walk: Ints) -> float:
    """For one lap. The state is every node's share, as in the thesis's augmented vector."""
    local = fitting.local
    holders = {
        node: LocalData([local.tables[node]], local.settings).under(fitting.columns.values)
        for node in dict.fromkeys(walk.tolist())
        if len(local.tables[node])
    }

    def lap(shares: Floats) -> Floats:
        shares, total = shares.copy(), shares.sum(axis=0)
        for node, own in holders.items():
            others = total - shares[node]
            shares[node] = algorithm.update(own, others, shares[node])
            total = others + shares[node]
        return shares

    point = fitting.e_step(reference.statistics, reference.counts)
    return _rate_at(lap, point, np.broadcast_to(point[..., :1], point.shape))


def _rate_at(step: Map, point: Floats, counts: Floats) -> float:
    """Each number is nudged in proportion to its component's count, which must stay positive."""
    scale, image = counts * (counts > 1e-6), step(point)

    def multiply(direction: Floats) -> Floats:
        moved = step(point + NUDGE * scale * direction.reshape(point.shape)) - image
        return np.divide(moved, NUDGE * scale, out=np.zeros(point.shape), where=scale > 0).ravel()

    return spectral_radius(multiply, point.size)


def observed_rate(iterations: Sequence[int], errors: Sequence[float]) -> float | None:
    """The slope of the errors' logarithm, over the later half of their fall."""
    steps, first = np.unique(iterations, return_index=True)
    sizes = np.array(errors)[first]
    falling = (sizes > max(1e-8, 3 * sizes[-(len(sizes) // 5 + 1) :].max())).cumprod().sum()
    late = slice(falling // 2, falling)
    if len(steps[late]) < 3:
        return None
    return float(np.exp(np.polyfit(steps[late], np.log(sizes[late]), 1)[0]))
