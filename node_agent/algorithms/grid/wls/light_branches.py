"""The test of lightly loaded branches, whose outage may leave no one residual large.

The residuals then lie all round the branch's loop. They are summed in g = Cᵀr, where C's columns are an
active and a reactive flow that bypass the branch, and its charging. The covariance S is worked out once for
each cold start. gᵀ S⁻¹ g, less the squares of the branch's own readings, is about what opening it would gain.
"""

import numpy as np

from node_agent.algorithms.grid.maths.data import AreaData, is_angle
from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.wls.messages import LightBranch
from node_agent.algorithms.grid.wls.residuals import whitened
from node_agent.arrays import Floats, Mask

MAX_LIGHT = 16  # branches
LIGHT_SIGMAS = 8.0
COLUMNS = 3
MARGIN = 2.0  # for what the approximation may lack


def lightest(data: AreaData, scan: int, closed: Mask) -> list[LightBranch]:
    """The area's closed branches whose meters all read little. One that ends at a leaf is in no loop."""
    value, sigma = data.readings(scan)
    rows = np.flatnonzero((data.terminal >= 0) & ~is_angle(data.kind) & (sigma < np.inf))
    load, ends = np.full(len(closed), -1.0), data.assets.ends
    np.maximum.at(load, data.terminal[rows] // 2, abs(value[rows]) / sigma[rows])
    load[data.switches] = -1
    leaf = np.bincount(ends[closed].ravel(), minlength=len(data.bus)) < 2
    leaf[data.owned :] = False
    light = np.flatnonzero(closed & (load >= 0) & (load < LIGHT_SIGMAS) & ~leaf[ends].any(axis=1))
    return merged(list(map(LightBranch, load[light].round(1).tolist(), data.branch[light].tolist())))


def merged(branches: list[LightBranch]) -> list[LightBranch]:
    """The lightest, with a tie that is metered at both ends listed once."""
    ranked = sorted(branches, key=lambda each: (each.load, each.branch))
    return list({each.branch: each for each in ranked}.values())[:MAX_LIGHT]


class LightColumns:
    """Cᵀ (COLUMNS × branches, rows), as far as it is in this area's rows."""

    def __init__(self, model: MeterModel, sigma: Floats, branches: list[int]) -> None:
        data, pattern, self.branches = model.data, model.pattern, branches
        place = np.full(len(data.branch), -1)
        index, local = np.nonzero(np.array(branches)[:, None] == data.branch)
        place[local] = index
        terms = np.flatnonzero((place[pattern.term // 2] >= 0) & (pattern.term_row < pattern.powers))
        rows, terminals = pattern.term_row[terms], pattern.term[terms]
        self.rows, at = np.unique(rows, return_inverse=True)
        self._weight, branch, reactive = 1 / sigma[self.rows], place[terminals // 2], data.kind[rows] % 2
        columns = np.zeros((len(branches), COLUMNS, len(self.rows)))
        columns[branch, reactive, at], columns[branch, 2, at] = 1 - 2 * (terminals % 2), reactive
        self.columns = columns.reshape(COLUMNS * len(branches), len(self.rows)) * self._weight
        self._own = abs(columns[:, :2]).sum(axis=1) * (data.terminal[self.rows] >= 0)

    def statistics(self, residual: Floats, value: Floats) -> Floats | None:
        """From (rows, scans): g, and then each branch's own readings in sigmas, squared and summed."""
        if not len(self.rows):
            return None
        readings = value[self.rows] * self._weight[:, None]
        return np.vstack([self.columns @ residual[self.rows], self._own @ readings**2])


def weights_of(covariance: Floats, squared_lengths: Floats) -> Floats:
    """(branches, COLUMNS, COLUMNS): each branch's W, with W Wᵀ = S⁻¹."""
    at = np.arange(len(covariance)).reshape(-1, COLUMNS)
    return whitened(covariance[at[:, :, None], at[:, None]], squared_lengths[at])


def may_be_open(weights: Floats, statistics: Floats, threshold: float) -> Mask:
    """(branches, scans)."""
    count = len(weights)
    summed = np.einsum("bij,bis->bjs", weights, statistics[:-count].reshape(count, COLUMNS, -1))
    return np.asarray((summed**2).sum(axis=1) - statistics[-count:] > threshold**2 - MARGIN)
