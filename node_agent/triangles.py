"""A symmetric or upper-triangular matrix as the vector of its upper triangle, row by row."""

import math

import numpy as np

from node_agent.arrays import Floats


def packed(matrix: Floats) -> Floats:
    return matrix[~np.tri(len(matrix), k=-1, dtype=bool)]


def upper(values: Floats) -> Floats:
    size = math.isqrt(2 * len(values))
    matrix = np.zeros((size, size))
    matrix[~np.tri(size, k=-1, dtype=bool)] = values
    return matrix


def symmetric(values: Floats) -> Floats:
    matrix = upper(values)
    return matrix + np.triu(matrix, 1).T
