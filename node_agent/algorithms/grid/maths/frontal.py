"""One area's share of the normal equations: its own rows, and what its children could not eliminate."""

import msgspec
import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.elimination import Factor, Ordering
from node_agent.algorithms.grid.maths.model import REFERENCE_WEIGHT, Model
from node_agent.algorithms.grid.maths.pattern import Pattern, states_of
from node_agent.arrays import Floats, Ints
from node_agent.triangles import symmetric

# Damping changes steps, never the answer. It only keeps G positive definite where a state is unobservable.
RELATIVE_DAMPING = 3e-14
ABSOLUTE_DAMPING = 1e-4
ROWS_AT_ONCE = 8192  # bounds the memory of J G⁻¹


class SchurComplement(msgspec.Struct, array_like=True):
    """A subtree's gain matrix, reduced to the points that something outside it touches."""

    ids: list[int]
    ties: list[int]  # zero once a point's owner and all its ties are counted
    triangle: Floats


class FrontalLayout:
    """Where each state sits in the elimination."""

    def __init__(self, pattern: Pattern, children: list[SchurComplement]) -> None:
        ids = [pattern.ids, *(np.array(child.ids, np.int64) for child in children)]
        merged, index = np.unique(np.concatenate(ids), return_inverse=True)
        ties = np.bincount(index, np.concatenate([pattern.ties, *(child.ties for child in children)]))
        boundary = ties != 0
        own, *cliques = np.split(index, np.cumsum([len(part) for part in ids[:-1]]))
        switches = own[pattern.ends[pattern.data.switches]]
        touched = np.concatenate([own[pattern.entry_point], switches, *cliques], axis=None)
        sizes = np.append(np.diff(pattern.row_starts), [2] * len(switches) + [len(each) for each in cliques])
        self.ordering = Ordering(touched, sizes.astype(np.int64), boundary)
        self.size = 2 * len(merged)
        self.ids: list[int] = merged[boundary].tolist()
        self.ties: list[int] = ties[boundary].astype(np.int64).tolist()
        self.own: Ints = states_of(self.ordering.place[own])
        self.children = [states_of(self.ordering.place[clique]) for clique in cliques]

    def placed(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Rows on the area's own states, with their columns in the order of elimination."""
        columns = self.own.astype(np.int32)[rows.indices]
        return sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], self.size))


class FrontalMatrix:
    """The equations at one linearisation, factorised. Of `rows`, the first are the meters'."""

    def __init__(
        self,
        layout: FrontalLayout,
        model: Model,
        rows: list[sparse.csr_array],
        children: list[SchurComplement],
    ) -> None:
        self.layout, self.jacobian = layout, layout.placed(rows[0])
        gain = self.jacobian.T @ self.jacobian
        for more in map(layout.placed, rows[1:] + model.switch_rows()):
            gain = gain + more.T @ more
        added = RELATIVE_DAMPING * gain.diagonal().reshape(-1, 2).sum(axis=1).repeat(2)
        added[layout.own] += ABSOLUTE_DAMPING
        added[layout.own[model.held_angles]] += REFERENCE_WEIGHT
        blocks = [
            (at, symmetric(child.triangle)) for at, child in zip(layout.children, children, strict=True)
        ]
        self.factor = Factor(layout.ordering, gain, added, blocks)

    def covariances(self, boundary: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """From the boundary's covariance: the own states' variances, rows' redundancies, children's blocks.

        A row's redundancy, 1 − j G⁻¹ jᵀ, is the share of its error that shows in its residual.
        """
        covariance, count = self.factor.covariance(boundary), self.jacobian.shape[0]
        slices = [self.jacobian]
        if count > ROWS_AT_ONCE:
            slices = [self.jacobian[at : at + ROWS_AT_ONCE] for at in range(0, count, ROWS_AT_ONCE)]
        leverage = [(rows @ covariance).multiply(rows) @ np.ones(self.layout.size) for rows in slices]
        blocks = [covariance[places].toarray()[:, places] for places in self.layout.children]
        return covariance.diagonal()[self.layout.own], 1 - np.concatenate(leverage), blocks
