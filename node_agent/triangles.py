"""Symmetric or upper-triangular matrices as the vectors of their upper triangles, row by row.

Any leading axes are kept.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats, Ints

#: Indices are kept for matrices up to this side. For larger ones they would outweigh the work.
LARGEST_KEPT = 160


class _Indices(NamedTuple):
    entries: Ints  # of the flat matrix, for each packed number
    numbers: Ints  # (side, side): of the packed triangle, for each entry
    copies: Floats


def _made(side: int) -> _Indices:
    rows, columns = np.triu_indices(side)
    numbers = np.empty((side, side), dtype=np.int64)
    numbers[rows, columns] = numbers[columns, rows] = np.arange(len(rows))
    return _Indices(rows * side + columns, numbers, np.where(rows == columns, 1.0, 2.0))


_kept = lru_cache(maxsize=LARGEST_KEPT)(_made)


def _indices(side: int) -> _Indices:
    return _kept(side) if side <= LARGEST_KEPT else _made(side)


def packed(matrices: Floats) -> Floats:
    side = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], side * side).take(_indices(side).entries, axis=-1)


def symmetric(values: Floats) -> Floats:
    return values.take(_indices(math.isqrt(2 * values.shape[-1])).numbers, axis=-1)


def upper(values: Floats) -> Floats:
    return np.triu(symmetric(values))


def copies(side: int) -> Floats:
    """How often each packed number stands in its symmetric matrix. Never write to it."""
    return _indices(side).copies
