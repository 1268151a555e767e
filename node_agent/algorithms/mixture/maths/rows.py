"""The E-step and statistics kernel that every mixture algorithm runs on.

A row is expanded to [1, y, upper triangle of y yᵀ]. Log-densities are then one matrix product and the
statistics another. A node's rows are padded to a round number with all-zero features that count for nothing.
Nodes of one padded size share a bucket, so each gets the same result to the last bit as it would alone.
Work proceeds in tiles that fit the processor's cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from node_agent.algorithms.mixture.maths.moments import feature_count, pack, unpack
from node_agent.arrays import Floats, Ints

TILE_NUMBERS = 160_000
MOST_TILE_ROWS = 8192
LEAST_TILE_ROWS = 512

#: Expanded rows are kept up to this many columns, where they take four times the data's memory.
#: Wider rows are expanded a tile at a time, on every pass; or not at all for a few components.
WIDEST_KEPT = 6


@dataclass(frozen=True)
class Bucket:
    """Whole nodes of one padded size. Tiles are (nodes, F, rows), or (nodes, 1 + d, rows) unexpanded."""

    owners: Ints
    sizes: Floats  # (nodes, 1)
    stored: list[Floats]
    expanded: bool

    def tiles(self, components: int) -> Iterator[Floats]:
        """In the form that is quickest for so many components."""
        as_stored = self.expanded or 4 * components < self.stored[0].shape[1]
        return iter(self.stored) if as_stored else map(expanded, self.stored)

    @cached_property
    def real(self) -> Floats:
        """(nodes, 1, rows): 1 for a row, and 0 for padding."""
        return np.concatenate([tile[:, :1] for tile in self.stored], axis=-1)

    def densities(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """(nodes, J, rows) over each row's largest, zero on padding; and the largest's summed logarithm."""
        parts = [log_densities(coefficients, tile) for tile in self.tiles(coefficients.shape[1])]
        densities, peak = relative_densities(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1))
        fewest = int(self.sizes.min())
        densities[..., fewest:] *= self.real[..., fewest:]
        return densities, (peak @ self.real.mT)[:, 0, 0]

    def expect(self, coefficients: Floats) -> tuple[Floats, Floats]:
        tiles = self.tiles(coefficients[0, ..., 0].size)
        statistics, likelihood = _expect_tile(coefficients, next(tiles))
        for tile in tiles:
            sums, score = _expect_tile(coefficients, tile)
            statistics += sums
            likelihood += score
        return statistics, likelihood


class Rows:
    """The readings of one or many nodes, in standard units. `centre` and `scale` are (d,) or (nodes, d)."""

    def __init__(self, tables: Sequence[Floats], centre: Floats, scale: Floats) -> None:
        self.counts = np.array([len(table) for table in tables], dtype=np.float64)
        shape = (len(tables), centre.shape[-1])
        centres, scales = np.broadcast_to(centre, shape), np.broadcast_to(scale, shape)
        tile_rows = min(max(TILE_NUMBERS // feature_count(shape[1]), LEAST_TILE_ROWS), MOST_TILE_ROWS)
        self.buckets = [
            _bucket(owners, [tables[owner] for owner in owners], centres[owners], scales[owners], tile_rows)
            for owners in _of_one_size(tables, tile_rows)
        ]

    def expect(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """One E-step under each node's weighted coefficients (nodes, ..., J, F).

        Returns each node's statistics, of the same shape, and its log-likelihood (nodes, ...).
        """
        statistics = np.zeros(coefficients.shape)
        likelihood = np.zeros(coefficients.shape[:-2])
        for bucket in self.buckets:
            statistics[bucket.owners], likelihood[bucket.owners] = bucket.expect(coefficients[bucket.owners])
        return statistics, likelihood

    def expect_together(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The same under one mixture (J, F) for all."""
        return self.expect(np.broadcast_to(coefficients, (len(self.counts), *coefficients.shape)))


def relative_densities(logs: Floats) -> tuple[Floats, Floats]:
    """Densities (..., J, rows) over each row's largest, computed in place, and that largest's logarithm."""
    peak = logs.max(axis=-2, keepdims=True)
    logs -= peak
    np.maximum(logs, -200.0, out=logs)  # subnormal numbers would slow every later product
    return np.exp(logs, out=logs), peak


def log_densities(coefficients: Floats, tile: Floats) -> Floats:
    """(nodes, K, rows) from coefficients (nodes or 1, K, F)."""
    nodes, side, rows = tile.shape
    if side == coefficients.shape[-1]:
        return coefficients @ tile
    forms = np.triu(unpack(coefficients)).reshape(len(coefficients), -1, side)
    return np.einsum("nkar,nar->nkr", (forms @ tile).reshape(nodes, -1, side, rows), tile)


def weighted_sums(shares: Floats, tile: Floats, features: int) -> Floats:
    """(nodes, K, F): the statistics of the rows, with these `shares` (nodes, K, rows) of each."""
    nodes, side, rows = tile.shape
    if side == features:
        return shares @ tile.mT
    scaled = (shares[:, :, None] * tile[:, None]).reshape(nodes, -1, rows)
    return pack((scaled @ tile.mT).reshape(nodes, -1, side, side))


def _expect_tile(coefficients: Floats, tile: Floats) -> tuple[Floats, Floats]:
    (nodes, _, rows), (components, features) = tile.shape, coefficients.shape[-2:]
    logs = log_densities(coefficients.reshape(len(coefficients), -1, features), tile)
    densities, peak = relative_densities(logs.reshape(nodes, -1, components, rows))
    total = densities.sum(axis=2, keepdims=True)
    peak += np.log(total)
    densities *= np.reciprocal(total, out=total)
    statistics = weighted_sums(densities.reshape(nodes, -1, rows), tile, features)
    likelihood = peak[:, :, 0] @ tile[:, 0, :, None]
    return statistics.reshape(nodes, *coefficients.shape[1:]), likelihood.reshape(
        nodes, *coefficients.shape[1:-2]
    )


def _padded(rows: int) -> int:
    """At most an eighth more, but for the fewest."""
    step = 1 << max(rows.bit_length() - 4, 3)
    return -(-rows // step) * step if rows < MOST_TILE_ROWS else rows


def _of_one_size(tables: Sequence[Floats], tile_rows: int) -> Iterator[Ints]:
    """Groups of nodes that fill about one tile. Empty nodes are in none."""
    sizes = np.array([_padded(len(table)) for table in tables])
    for size in sorted(set(sizes.tolist()) - {0}):
        owners, most = np.flatnonzero(sizes == size), max(tile_rows // size, 1)
        yield from (owners[first : first + most] for first in range(0, len(owners), most))


def _bucket(owners: Ints, tables: list[Floats], centres: Floats, scales: Floats, tile_rows: int) -> Bucket:
    longest, dimension = _padded(len(tables[0])), tables[0].shape[1]
    tiles = []
    for first in range(0, longest, tile_rows):
        tile = np.zeros((len(tables), 1 + dimension, min(tile_rows, longest - first)))
        for padded, table, centre, scale in zip(tile, tables, centres, scales, strict=True):
            part = table[first : first + tile_rows]
            padded[0, : len(part)] = 1
            padded[1:, : len(part)] = (part.T - centre[:, None]) / scale[:, None]
        tiles.append(expanded(tile) if dimension <= WIDEST_KEPT else tile)
    sizes = np.array([[len(table)] for table in tables], np.float64)
    return Bucket(owners, sizes, tiles, dimension <= WIDEST_KEPT)


def expanded(tile: Floats) -> Floats:
    """(nodes, F, rows) from (nodes, 1 + d, rows)."""
    nodes, side, rows = tile.shape
    features = np.empty((nodes, feature_count(side - 1), rows))
    features[:, :side] = tile
    first = side
    for column in range(1, side):
        last = first + side - column
        np.multiply(tile[:, column, None], tile[:, column:], out=features[:, first:last])
        first = last
    return features
