"""Lines up the components of many nodes' estimates with those of a target."""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Fitting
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
    ordered = np.sort(nearest, axis=1)
    for node in (ordered[:, 1:] == ordered[:, :-1]).any(axis=1).nonzero()[0]:
        from scipy.optimize import linear_sum_assignment

        nearest[node] = linear_sum_assignment(costs[node])[1]
    return nearest


def lined_up(tables: Floats, targets: Floats) -> Floats:
    """The components of each table that stand for its target's, in the target's order."""
    tables = widened(tables, targets.shape[-2])
    return tables[np.arange(len(tables))[:, None], matched(tables, targets)]


def pooled(tables: Floats, rows: Ints, columns: ColumnSummary) -> Floats:
    """Tables in the data's units as one mixture: each component has the moments of its matches' rows."""
    real = tables[0, :, 0] > 0
    first, standard = tables[0, real], columns.standard_tables(tables)
    order = matched(standard[..., 1:], standard[0, real, 1:])
    offsets = tables[np.arange(len(tables))[:, None], order] - first  # none, where the nodes agree
    counts = (rows[:, None] + 1e-9) * np.maximum(offsets[..., 0] + first[:, 0], 1e-200)
    shares, means = (counts / counts.sum(axis=0))[..., None], moments.from_table(offsets).means
    spread = moments.pack(moments.outer(means - (shares * means).sum(axis=0)))
    offsets[..., -spread.shape[-1] :] += spread
    fit = first + (shares * offsets).sum(axis=0)
    fit[:, 0] = counts.sum(axis=0) / counts.sum()
    return fit


def msd_scales(columns: ColumnSummary) -> Floats:
    """(F,): what turns a table's squared errors in standard units into ‖θ̂ − θ‖² in the data's own."""
    copies = moments.copies(1 + columns.dimension).copy()
    copies[: 1 + columns.dimension] = 1
    return columns.table_units**2 * copies


class TrueMixture:
    """The mixture that generated each node's rows, as `tables` (nodes, J, F) in standard units."""

    def __init__(self, gaussians: moments.Gaussians, fitting: Fitting) -> None:
        weights, sizes, columns = gaussians.weights, fitting.rows.counts, fitting.columns
        self.pooled = moments.to_table(gaussians._replace(weights=sizes @ weights / sizes.sum()))
        self.tables = np.tile(columns.standard_tables(self.pooled), (len(weights), 1, 1))
        if fitting.local.local_weights:
            self.tables[sizes > 0, :, 0] = weights[sizes > 0]
        self._scales = msd_scales(columns)

    def msd(self, nodes: Ints, standard: Floats) -> float:
        errors = lined_up(standard, self.tables[nodes]) - self.tables[nodes]
        return float((errors**2 @ self._scales).sum()) / len(nodes)
