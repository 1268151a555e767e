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

MAX_DENSE = 300  # points, up to which dense elimination is the quicker
MANY_COLUMNS = 16  # beyond this, the boundary's influence on the rest is worth working out once


def factorise(matrix: sparse.sparray, ordering: str = "NATURAL") -> "SuperLU":
    """L U of a positive definite matrix, without pivoting, so that U = diag(U) Lᵀ."""
    from scipy.sparse.linalg import splu

    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix.tocsc(), ordering, diag_pivot_thresh=0, relax=1, panel_size=1, options=options)


def products(left: Floats, right: Floats, separately: bool) -> Floats:
    """leftᵀ right, or its diagonal."""
    return np.einsum("ij,ij->j", left, right) if separately else left.T @ right


class Ordering:
    """An order of elimination that keeps the factors sparse, and where G's 2 × 2 blocks then lie.

    `bus` lists the buses of one clique after another, and `sizes` says how many each has. A measurement's
    buses are a clique, and so are a child's. `place` is each bus's turn; the boundary comes last, in order.
    Every ordered pair within a clique has its two places in `bus` in `left` and `right`, and its `block`.
    """

    def __init__(self, bus: Ints, sizes: Ints, boundary: Mask) -> None:
        self.size, last = len(boundary), np.flatnonzero(boundary)
        self.inner, size = self.size - len(last), self.size
        bus = np.concatenate([bus, last, np.arange(size)])
        sizes = np.concatenate([sizes, [len(last)], np.ones(size, np.int64)])
        partners = sizes.repeat(sizes)
        self.left = np.arange(len(bus)).repeat(partners)
        shift = (sizes.cumsum() - sizes).repeat(sizes) - (partners.cumsum() - partners)
        self.right = np.arange(len(self.left)) + shift[self.left]
        keys, block = np.unique(bus[self.right] * size + bus[self.left], return_inverse=True)
        column, row = np.divmod(keys, max(size, 1))
        self.is_small = self.size <= MAX_DENSE
        turn = 0 if self.is_small else factorise(_laplacian(row, column, size), "MMD_AT_PLUS_A").perm_c
        self.place: Ints = np.argsort(np.argsort(np.where(boundary, size, turn), kind="stable"))
        order = np.argsort(self.place[column] * size + self.place[row])
        self.row, self.column, self.block = (
            self.place[row[order]],
            self.place[column[order]],
            order.argsort()[block],
        )

        starts, blocks = self.column.searchsorted(np.arange(size + 1)), np.arange(len(keys))
        first = 2 * (starts[self.column] + blocks)
        second = first + 2 * np.diff(starts)[self.column]
        #: Where each block's entries are among G's, by its column and then its row.
        self.positions = np.column_stack([first, first + 1, second, second + 1])
        self.diagonal = self.positions[self.row == self.column, ::3].ravel()
        #: Each of G's entries in the whole matrix, column by column.
        self.dense_positions = np.empty(4 * len(keys), np.int64)
        self.dense_positions[self.positions] = (4 * size * self.column + 2 * self.row)[:, None] + (
            0,
            1,
            2 * size,
            2 * size + 1,
        )

    @cached_property
    def matrix(self) -> sparse.csc_array:
        size = 2 * self.size
        column, row = np.divmod(self.dense_positions, max(size, 1))
        pointers = column.searchsorted(np.arange(size + 1)).astype(np.int32)
        return sparse.csc_array((np.zeros(len(row)), row.astype(np.int32), pointers), (size, size))

    @cached_property
    def fill(self) -> "_Fill":
        return _Fill(self)


def _laplacian(row: Ints, column: Ints, size: int) -> sparse.csc_array:
    """A grounded Laplacian of this pattern. No entry of its factors can cancel."""
    starts = column.searchsorted(np.arange(size + 1))
    values = np.where(row == column, np.diff(starts)[column] - 1 + 1e-6, -1.0)
    return sparse.csc_array((values, row.astype(np.int32), starts.astype(np.int32)), (size, size))


class _Fill:
    """The pattern of U, bus by bus. An inner bus's clique is itself and the later buses in its row."""

    def __init__(self, ordering: Ordering) -> None:
        self.size = size = ordering.size
        lower = factorise(_laplacian(ordering.row, ordering.column, size)).L
        lower.sort_indices()
        self.starts, self.later = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
        self.bus = np.repeat(np.arange(size), np.diff(self.starts))
        self.keys = self.bus * size + self.later
        # A clique, less its own bus, lies within the clique of the next bus in it, or within the boundary.
        second = self.later[np.minimum(self.starts[:-1] + 1, self.starts[1:] - 1)]
        self.parent = np.minimum(second, ordering.inner)
        of_entry = self.parent[self.bus]
        within = np.searchsorted(self.keys, of_entry * size + self.later) - self.starts[of_entry]
        self.within_parent = states_of(within)
        earlier, later = np.minimum(ordering.row, ordering.column), np.maximum(ordering.row, ordering.column)
        self.of_blocks = np.searchsorted(self.keys, earlier * size + later)


class Factor:
    """One factorisation of G, good for any number of right-hand sides."""

    def __init__(self, ordering: Ordering, entries: Floats) -> None:
        """`entries` are G's, at the ordering's positions. They are altered."""
        self.ordering, self.inner = ordering, 2 * ordering.inner
        self._shift = entries[ordering.diagonal[self.inner :]]
        entries[ordering.diagonal[self.inner :]] *= 2
        ordering.matrix.data = entries
        self._factors, last = factorise(ordering.matrix), np.zeros((len(self._shift),) * 2)
        if len(last):
            upper = self._factors.U
            starts = upper.indptr[self.inner :]
            rows, columns = (
                upper.indices[starts[0] :] - self.inner,
                np.arange(len(last)).repeat(np.diff(starts)),
            )
            last[rows[rows >= 0], columns[rows >= 0]] = upper.data[starts[0] :][rows >= 0]
        self._shifted = last.T @ (last / last.diagonal()[:, None])
        self._influence: Floats | None = None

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
        change = boundary - partial[self.inner :]
        if partial.shape[1] <= MANY_COLUMNS:
            whole = partial + self._from_boundary(self._shifted @ change)
        else:
            if self._influence is None:
                self._influence = self._from_boundary(self._shifted)
            whole = partial + (change.T @ self._influence.T).T
        whole[self.inner :] = boundary
        return whole

    def _from_boundary(self, boundary_rhs: Floats) -> Floats:
        rhs = np.zeros((2 * self.ordering.size, boundary_rhs.shape[1]), order="F")
        rhs[self.inner :] = boundary_rhs
        return self._factors.solve(rhs, "T")

    def covariance(self, boundary: Floats) -> Floats:
        """G⁻¹'s blocks (blocks, 2, 2) wherever G has one, given the boundary's block: Takahashi's recurrence.

        For bus j with later buses s in its clique, Z_sj = Z_ss M and Z_jj = (its pivot)⁻¹ + Mᵀ Z_sj.
        """
        fill, inner = self.ordering.fill, self.ordering.inner
        result = self._multipliers()
        starts, parents = (2 * fill.starts).tolist(), fill.parent.tolist()
        waiting = np.bincount(fill.parent[:inner], minlength=inner + 1).tolist()
        cliques = {inner: boundary}
        for bus in reversed(range(inner)):
            start, stop, parent = starts[bus], starts[bus + 1], parents[bus]
            column, within = result[start:stop], fill.within_parent[start + 2 : stop]
            later = cliques.get(parent, boundary).take(within, 0).take(within, 1)
            across = later @ column[2:]
            column[:2] += across.T @ column[2:]
            column[2:] = across
            if waiting[bus]:
                clique = cliques[bus] = np.empty((stop - start, stop - start))
                clique[2:, 2:], clique[:, :2], clique[:2, 2:] = later, column, across.T
            waiting[parent] -= 1
            if not waiting[parent]:
                cliques.pop(parent, None)
        blocks, last = result.reshape(-1, 2, 2), fill.starts[inner]
        shaped = boundary.reshape(fill.size - inner, 2, fill.size - inner, 2)
        blocks[last:] = shaped[fill.later[last:] - inner, :, fill.bus[last:] - inner]
        found, above = blocks[fill.of_blocks], self.ordering.row < self.ordering.column
        found[above] = found[above].transpose(0, 2, 1)
        return found

    def _multipliers(self) -> Floats:
        """Two rows an entry of the fill: the pivot's inverse on the diagonal, M = −(U_jj⁻¹ U_js)ᵀ below."""
        fill, upper = self.ordering.fill, self._factors.U
        row, column = upper.indices.astype(np.int64), np.arange(2 * fill.size).repeat(np.diff(upper.indptr))
        entry = np.searchsorted(fill.keys, (row >> 1) * fill.size + (column >> 1))
        blocks = np.zeros((len(fill.keys), 2, 2))
        blocks[entry, column & 1, row & 1] = upper.data
        own = fill.starts[:-1]
        first, second = blocks[own, 0, 0], blocks[own, 1, 1]
        ratio = blocks[own, 1, 0] / first
        blocks[:, :, 1] /= -second[fill.bus, None]
        blocks[:, :, 0] = -blocks[:, :, 0] / first[fill.bus, None] - ratio[fill.bus, None] * blocks[:, :, 1]
        inverse = 1 / first + ratio**2 / second, -ratio / second, -ratio / second, 1 / second
        blocks[own] = np.column_stack(inverse).reshape(-1, 2, 2)
        return blocks.reshape(-1, 2)
