"""Sparse elimination of an area's inner buses from the normal equations G x = b.

With the boundary ordered last, what is left of G is the Schur complement S = G_bb − G_bi G_ii⁻¹ G_ib. SuperLU
cannot stop half way, and S may be singular, so we factor G + diag(0, D) whole and read S + D off the last
rows of U. All vectors here are in elimination order, two states a bus.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.pattern import states_of
from node_agent.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

Blocks = list[tuple[Ints, Floats]]


def factorise(matrix: sparse.sparray, ordering: str = "NATURAL") -> "SuperLU":
    """L U of a positive definite matrix, without pivoting, so that U = diag(U) Lᵀ."""
    from scipy.sparse.linalg import splu

    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix.tocsc(), ordering, diag_pivot_thresh=0, relax=1, panel_size=1, options=options)


def products(left: Floats, right: Floats, separately: bool) -> Floats:
    """leftᵀ right, or its diagonal."""
    return np.einsum("ij,ij->j", left, right) if separately else left.T @ right


class Ordering:
    """An order of elimination that keeps the factors sparse. It depends on no measured value.

    `bus` lists the buses of one clique after another, and `sizes` says how many each has. A measurement's
    buses are a clique, and so are a child's. `place` is each bus's turn; the boundary comes last, in order.
    """

    def __init__(self, bus: Ints, sizes: Ints, boundary: Mask) -> None:
        size, last = len(boundary), np.flatnonzero(boundary)
        self.inner = size - len(last)
        bus = np.concatenate([bus, last, np.arange(size)])
        starts = np.concatenate([[0], sizes, [len(last)], np.ones(size, np.int64)]).cumsum()
        cliques = sparse.csr_array((np.ones(len(bus)), bus, starts), (len(starts) - 1, size))
        joined = cliques.T @ cliques
        # A grounded Laplacian has this pattern, and no entry of its factors can cancel.
        joined.data[:] = -1
        joined.setdiag(np.diff(joined.indptr) - 1 + 1e-6)
        turn = factorise(joined, "MMD_AT_PLUS_A").perm_c
        order = np.argsort(np.where(boundary, size, turn), kind="stable")
        self.place: Ints = np.argsort(order)
        self._joined = joined[:, order][order]

    @cached_property
    def fill(self) -> "_Fill":
        return _Fill(self._joined, self.inner)


class _Fill:
    """The pattern of U, bus by bus. An inner bus's front is itself and the later buses in its row."""

    def __init__(self, joined: sparse.csc_array, inner: int) -> None:
        lower = factorise(joined).L
        lower.sort_indices()
        self.size = size = joined.shape[0]
        self.starts, self.later = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
        self.bus = np.repeat(np.arange(size), np.diff(self.starts))
        self.keys = self.bus * size + self.later
        # A front, less its own bus, lies within the front of the next bus in it, or within the boundary.
        second = self.later[np.minimum(self.starts[:-1] + 1, self.starts[1:] - 1)]
        self.parent = np.minimum(second, inner)
        of_entry = self.parent[self.bus]
        within = np.searchsorted(self.keys, of_entry * size + self.later) - self.starts[of_entry]
        self.within_parent = states_of(within)
        original = sparse.tril(joined, format="coo")
        self.original = np.searchsorted(self.keys, original.col.astype(np.int64) * size + original.row)


class Factor:
    """One factorisation of G, good for any number of right-hand sides."""

    def __init__(self, ordering: Ordering, gain: sparse.csc_array, damping: Floats, blocks: Blocks) -> None:
        """G is `gain`, with `damping` on its diagonal and dense `blocks` at their rows and columns."""
        self.ordering, self.inner = ordering, 2 * ordering.inner
        diagonal, everywhere = gain.diagonal() + damping, np.arange(len(damping))
        for places, block in blocks:
            diagonal[places] += block.diagonal()
        self._shift = shift = diagonal[self.inner :]
        values = np.concatenate([damping, shift, *(block for _, block in blocks)], axis=None)
        on_diagonal = [everywhere, everywhere[self.inner :]]
        rows = np.concatenate(on_diagonal + [np.tile(places, len(places)) for places, _ in blocks])
        columns = np.concatenate(on_diagonal + [places.repeat(len(places)) for places, _ in blocks])
        self._factors = factorise(gain + sparse.csc_array((values, (rows, columns)), shape=gain.shape))
        last = self._factors.U[self.inner :, self.inner :].toarray() if len(shift) else np.empty((0, 0))
        self._shifted = last.T @ (last / last.diagonal()[:, None])

    def schur(self) -> Floats:
        return self._shifted - np.diag(self._shift)

    def reduce(self, rhs: Floats, *, separately: bool = False) -> tuple[Floats, Floats, Floats]:
        """For right-hand sides B: a partial solution, B_b − G_bi G_ii⁻¹ B_i, and B_iᵀ G_ii⁻¹ B_i.

        `separately` gives only the diagonal of the last.
        """
        inner_rhs = rhs.copy(order="F")
        inner_rhs[self.inner :] = 0
        partial = self._factors.solve(inner_rhs, "T")  # G is symmetric, and this way is a third quicker
        passed = self._shifted @ partial[self.inner :]
        gains = products(inner_rhs, partial, separately) - products(partial[self.inner :], passed, separately)
        return partial, rhs[self.inner :] + passed, gains

    def extend(self, partial: Floats, boundary: Floats) -> Floats:
        """The whole solution, given its boundary."""
        if not len(boundary):
            return partial
        rhs = np.zeros(partial.shape, order="F")
        rhs[self.inner :] = self._shifted @ (boundary - partial[self.inner :])
        whole = partial + self._factors.solve(rhs, "T")
        whole[self.inner :] = boundary
        return whole

    def covariance(self, boundary: Floats) -> sparse.csr_array:
        """The entries of G⁻¹ wherever G has one, given the boundary's block: Takahashi's recurrence.

        For bus j with later buses s in its front, Z_sj = Z_ss M and Z_jj = (its pivot)⁻¹ + Mᵀ Z_sj.
        """
        fill, inner = self.ordering.fill, self.ordering.inner
        result = self._multipliers()
        starts, parents = (2 * fill.starts).tolist(), fill.parent.tolist()
        waiting = np.bincount(fill.parent[:inner], minlength=inner + 1).tolist()
        fronts = {inner: boundary}
        for bus in reversed(range(inner)):
            start, stop, parent = starts[bus], starts[bus + 1], parents[bus]
            column, within = result[start:stop], fill.within_parent[start + 2 : stop]
            later = fronts.get(parent, boundary).take(within, 0).take(within, 1)
            across = later @ column[2:]
            column[:2] += across.T @ column[2:]
            column[2:] = across
            if waiting[bus]:
                front = fronts[bus] = np.empty((stop - start, stop - start))
                front[2:, 2:], front[:, :2], front[:2, 2:] = later, column, across.T
            waiting[parent] -= 1
            if not waiting[parent]:
                fronts.pop(parent, None)
        blocks, last = result.reshape(-1, 2, 2), fill.starts[inner]
        shaped = boundary.reshape(fill.size - inner, 2, fill.size - inner, 2)
        blocks[last:] = shaped[fill.later[last:] - inner, :, fill.bus[last:] - inner]
        blocks[fill.starts[:-1]] /= 2
        rows = states_of(fill.later[fill.original]).repeat(2)
        columns = states_of(fill.bus[fill.original].repeat(2))
        half = sparse.csr_array((blocks[fill.original].ravel(), (rows, columns)), shape=(2 * fill.size,) * 2)
        return half + half.T

    def _multipliers(self) -> Floats:
        """Two rows an entry of the fill: the pivot's inverse on the diagonal, M = −(U_jj⁻¹ U_js)ᵀ below."""
        fill, upper = self.ordering.fill, self._factors.U.tocsr().tocoo()
        entry = np.searchsorted(fill.keys, (upper.row >> 1).astype(np.int64) * fill.size + (upper.col >> 1))
        blocks = np.zeros((len(fill.keys), 2, 2))
        blocks[entry, upper.col & 1, upper.row & 1] = upper.data
        own = fill.starts[:-1]
        first, second = blocks[own, 0, 0], blocks[own, 1, 1]
        ratio = blocks[own, 1, 0] / first
        blocks[:, :, 1] /= -second[fill.bus, None]
        blocks[:, :, 0] = -blocks[:, :, 0] / first[fill.bus, None] - ratio[fill.bus, None] * blocks[:, :, 1]
        inverse = 1 / first + ratio**2 / second, -ratio / second, -ratio / second, 1 / second
        blocks[own] = np.column_stack(inverse).reshape(-1, 2, 2)
        return blocks.reshape(-1, 2)
