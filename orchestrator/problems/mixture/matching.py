"""Lines up the components of many nodes' estimates with those of a target."""

from collections.abc import Sequence

import numpy as np

from node_agent.arrays import Floats, Ints


def widened(tables: Floats, components: int) -> Floats:
    """Tables (..., J, F) with weightless copies of their first component added, up to `components`."""
    missing = components - tables.shape[-2]
    if missing <= 0:
        return tables
    filler = np.repeat(tables[..., :1, :], missing, axis=-2)
    filler[..., 0] = 0
    return np.concatenate([tables, filler], axis=-2)


def stacked(estimates: Sequence[Floats], features: int) -> Floats:
    """Flat estimates as (nodes, J, F), where J is the most components that any has."""
    if isinstance(estimates, np.ndarray) or len(set(map(len, estimates))) == 1:
        return np.array(estimates).reshape(len(estimates), -1, features)
    most = max(map(len, estimates)) // features
    return np.array([widened(estimate.reshape(-1, features), most) for estimate in estimates])


def matched(tables: Floats, targets: Floats) -> Ints:
    """(nodes, K): which component of each table (J ≥ K, F) stands for each of its target's (K, F).

    It is the assignment of least squared distance.
    """
    costs = (tables**2).sum(axis=-1)[:, None, :] - 2 * targets @ tables.mT
    nearest = costs.argmin(axis=-1)
    for node in (np.diff(np.sort(nearest, axis=1), axis=1) == 0).any(axis=1).nonzero()[0]:
        from scipy.optimize import linear_sum_assignment

        nearest[node] = linear_sum_assignment(costs[node])[1]
    return nearest


def lined_up(tables: Floats, targets: Floats) -> Floats:
    """The components of each table that stand for its target's, in the target's order."""
    tables = widened(tables, targets.shape[-2])
    return np.take_along_axis(tables, matched(tables, targets)[..., None], axis=1)
