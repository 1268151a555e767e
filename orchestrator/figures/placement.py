"""Where to draw the nodes of a graph that has no positions: distances on the page follow hops."""

import numpy as np
from scipy.sparse import csgraph

from node_agent.arrays import Floats, Ints
from orchestrator.network.graph import matrix_of

#: Up to this size every pair of nodes is weighed. Beyond it, only the hops to a few pivots.
SMALL, PIVOTS = 400, 16


def place(size: int, links: Ints) -> Floats:
    """(size, 2), the same on every call."""
    if size < 3:
        return np.column_stack([np.arange(size), np.zeros(size)])
    ends = np.concatenate([links, links[:, ::-1]]).reshape(-1, 2)
    matrix = matrix_of(ends[:, 0], ends[:, 1], size)
    hops = [csgraph.dijkstra(matrix, indices=0, unweighted=True)]
    nearest = hops[0]
    while len(hops) < min(PIVOTS, size):
        hops.append(csgraph.dijkstra(matrix, indices=int(nearest.argmax()), unweighted=True))
        nearest = np.minimum(nearest, hops[-1])
    # Nodes with the same hops to every pivot would hide each other.
    positions = _scaled(_bounded(np.array(hops).T)) + np.random.default_rng(0).normal(0, 0.2, (size, 2))
    if size <= SMALL:
        positions = _relaxed(positions, _bounded(csgraph.dijkstra(matrix, unweighted=True)))
    return positions


def _bounded(hops: Floats) -> Floats:
    """Parts that no path joins stand a little beyond the longest path."""
    return np.minimum(hops, hops[np.isfinite(hops)].max() + 1)


def _scaled(hops: Floats) -> Floats:
    """Classical scaling of (nodes, pivots) distances, to about one unit a hop."""
    centred = hops**2 - (hops**2).mean(0)
    centred -= centred.mean(1, keepdims=True)
    positions = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    return positions * hops.max() / (np.ptp(positions) or 1.0)


def _relaxed(positions: Floats, hops: Floats) -> Floats:
    """Stress majorisation, with weights 1 / hops²."""
    weights = np.divide(1.0, hops**2, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.inv(np.diag(weights.sum(1)) - weights + 1.0)
    points = positions[:, 0] + 1j * positions[:, 1]
    for _ in range(50):
        ratios = weights * hops / np.maximum(np.abs(points[:, None] - points), 1e-9)
        points = inverse @ (ratios.sum(1) * points - ratios @ points)
    return np.column_stack([points.real, points.imag])
