"""Elimination of a small area's inner buses by LAPACK, which there beats sparse methods several times over.

With G_ii = L Lᵀ and W = L⁻¹ G_ib, the Schur complement is G_bb − WᵀW. See `elimination` for the methods.
"""

import numpy as np
from scipy.linalg import blas, lapack

from node_agent.algorithms.grid.maths.elimination import Ordering, products
from node_agent.arrays import Floats


class DenseFactor:
    def __init__(self, ordering: Ordering, entries: Floats) -> None:
        """Raises `LinAlgError` where rounding has left G short of positive definite."""
        self.ordering, self.inner, size = ordering, 2 * ordering.inner, 2 * ordering.size
        flat = np.zeros(size * size)
        flat[ordering.dense_positions] = entries
        gain, inner = flat.reshape(size, size).T, self.inner
        self._lower, failed = lapack.dpotrf(gain[:inner, :inner], lower=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError
        self._coupling = self._solve(gain[:inner, inner:], transposed=False)
        self._schur = gain[inner:, inner:] - self._coupling.T @ self._coupling

    def schur(self) -> Floats:
        return self._schur

    def reduce(self, rhs: Floats, *, separately: bool = False) -> tuple[Floats, Floats, Floats]:
        partial = self._solve(rhs[: self.inner], transposed=False)
        return partial, rhs[self.inner :] - self._coupling.T @ partial, products(partial, partial, separately)

    def extend(self, partial: Floats, boundary: Floats) -> Floats:
        return np.concatenate([self._solve(partial - self._coupling @ boundary, transposed=True), boundary])

    def covariance(self, boundary: Floats) -> Floats:
        """G⁻¹ is G_ii⁻¹ + M Z_bb Mᵀ, where M takes the boundary's states to all."""
        ordering, inner = self.ordering, self.inner
        influence = np.concatenate([-self._solve(self._coupling, transposed=True), np.eye(len(boundary))])
        inverse = (influence @ boundary) @ influence.T
        if inner:
            inverse[:inner, :inner] += lapack.dpotri(self._lower, lower=True)[
                0
            ].T  # only one triangle is right
        column, row = np.divmod(ordering.dense_positions[ordering.positions], 2 * ordering.size)
        return (
            inverse[np.minimum(row, column), np.maximum(row, column)]
            .reshape(-1, 2, 2)
            .transpose(0, 2, 1)
            .copy()
        )

    def _solve(self, rhs: Floats, transposed: bool) -> Floats:
        """L⁻¹ or L⁻ᵀ × rhs, as rhsᵀ L⁻ᵀ or rhsᵀ L⁻¹, which spares a copy into Fortran's order."""
        if not rhs.size:
            return rhs
        if rhs.shape[1] == 1:
            return blas.dtrsv(self._lower, rhs[:, 0], lower=True, trans=transposed)[:, None]
        return blas.dtrsm(1.0, self._lower, rhs.T, side=1, lower=True, trans_a=not transposed).T
