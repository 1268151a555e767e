"""A summary of many rows, of bounded size: the count, mean and covariance of each of some cells.

A node makes cells of its rows by k-means, and joins them with its children's by Ward's method, which merges
those that add least to the scatter. No cell holds fewer than `LEAST_ROWS`, unless the node itself does.
Where weights are local, the summary also says how many of a cell's rows each of a few groups of similar
nodes holds. Everything is in standard units.
"""

from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments, packing
from node_agent.algorithms.mixture.maths.rows import expanded
from node_agent.arrays import Floats, Ints, Mask

LEAST_ROWS = 3
MOST_GROUPS = 16
#: Groups are alike if no column's χ² between them is more than this many times its degrees of freedom.
ALIKE = 4
FEW_COLUMNS = 4
#: A cell that is this many times as wide as most is taken to span two clusters.
MIXED = 2.5
#: k-means places its centres on a sample of this many rows for each cell.
SAMPLE_PER_CELL = 6
TILE_NUMBERS = 50_000
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples stand in for random numbers


class Cells(msgspec.Struct, frozen=True):
    statistics: Floats  # (K, F)
    shares: Floats  # (G, K): the share of each cell that each group of nodes holds

    @classmethod
    def of(cls, rows: Floats, most: int, owners: Ints | None = None) -> "Cells":
        """At most so many cells of the rows (n, d), some of which may be too small until they are `merged`.

        `owners` (n,) numbers the rows' nodes, for local weights.
        """
        labels = _k_means(rows / _row_units(rows), min(most, len(rows) // LEAST_ROWS) or len(rows))
        statistics, shares = _statistics(rows, labels), np.ones((1, labels.max() + 1))
        if owners is not None:
            places = np.unique(owners, return_inverse=True)[1] * len(statistics) + labels
            counts = np.bincount(places, minlength=(places.max() // len(statistics) + 1) * len(statistics))
            shares = counts.reshape(-1, len(statistics)) / statistics[:, 0]
        return cls(statistics, shares)

    @classmethod
    def joined(cls, parts: Sequence["Cells"], own_weights: bool) -> "Cells":
        if len(parts) == 1:
            return parts[0]
        statistics = np.concatenate([part.statistics for part in parts])
        if not own_weights:
            return cls(statistics, np.ones((1, len(statistics))))
        shares, group, cell = np.zeros((sum(len(part.shares) for part in parts), len(statistics))), 0, 0
        for part in parts:
            groups, cells = part.shares.shape
            shares[group : group + groups, cell : cell + cells] = part.shares
            group, cell = group + groups, cell + cells
        return cls(statistics, shares)

    @property
    def rows(self) -> float:
        return float(self.statistics[:, 0].sum())

    def unmixed(self) -> "Cells":
        """Without the small cells that are so long that they must hold a stray row from another cluster."""
        counts, means, covariances = moments.gaussians_of(self.statistics)
        lengths = (moments.diagonal(covariances) / cell_units(means, covariances) ** 2).mean(axis=1)
        kept = (lengths < MIXED**2) | (counts > 2 * np.median(counts))
        return Cells(self.statistics[kept], self.shares[:, kept])

    def merged(self, most: int, least: int = 0) -> "Cells":
        statistics, shares = self.statistics, self.shares
        if len(statistics) > most or statistics[:, 0].min() < least - 0.5:
            counts, means, covariances = moments.gaussians_of(statistics)
            members = _ward(counts, means / cell_units(means, covariances), most, least)
            statistics = members @ statistics
            shares = (shares * counts) @ members.T / statistics[:, 0]
        if len(shares) > MOST_GROUPS:
            shares = _ward(*_outlines(shares @ statistics), MOST_GROUPS, 0) @ shares
        return Cells(statistics, shares)

    def pooled(self) -> "Cells":
        """With one group, if the groups' means and spreads differ no more than chance would make them."""
        counts, outlines = _outlines(self.shares @ self.statistics)
        dimension, usual = outlines.shape[1] // 2, counts @ outlines / counts.sum()
        deviations = (outlines - usual) / (np.tile(usual[dimension:], 2) + 1e-150)
        if (counts @ deviations**2).max() > ALIKE * (len(counts) - 1):
            return self
        return Cells(self.statistics, np.ones((1, len(self.statistics))))

    def encoded(self, floor: Floats) -> bytes:
        """Each cell's root count, mean, log spreads and the factor of its correlations, in 6 to 12 bits each.

        Rounding must not fill out the direction in which a cell is thinnest.
        """
        counts, means, covariances = moments.gaussians_of(self.statistics)
        dimension, variances = means.shape[1], np.einsum("kii->ki", covariances)  # a view to write to
        variances += moments.CANCELLATION * (means**2 + np.abs(variances))
        np.maximum(variances, floor, out=variances)
        narrowest = variances[counts >= np.sort(counts)[len(counts) // 2]].min(axis=0)
        # No cell may be narrower than the rounding of its mean, or a component there would miss its rows.
        spreads = np.sqrt(np.maximum(variances, narrowest / 100, out=variances))
        factors = np.linalg.cholesky(covariances) / spreads[:, :, None]
        thinness = max(np.sort(moments.diagonal(factors).min(axis=1))[len(counts) // 4], 1 / 16)
        below = factors[:, _lower(dimension)]
        table = np.concatenate([np.sqrt(counts)[None], means.T, np.log(spreads).T, below.T, self.shares[1:]])
        steps = np.full(len(table), thinness / 24)
        steps[0], steps[len(table) - len(self.shares) + 1 :] = 1 / 16, 1 / 32
        steps[1 + dimension : 1 + 2 * dimension] = thinness / 16
        steps[1 : 1 + dimension] = np.sqrt(narrowest) * thinness / 3
        return msgspec.msgpack.encode((len(table), len(counts), packing.packed_to(table, steps)))

    @classmethod
    def decoded(cls, raw: bytes, dimension: int) -> "Cells":
        fields, size, body = msgspec.msgpack.decode(raw)
        table, features = packing.unpacked_from(body, fields, size), moments.feature_count(dimension)
        means, spreads = table[1 : 1 + dimension].T, np.exp(table[1 + dimension : 1 + 2 * dimension]).T
        factors = np.zeros((size, dimension, dimension))
        factors[:, _lower(dimension)] = table[1 + 2 * dimension : features + dimension - 1].T
        factors[:, 0, 0] = 1
        covariances, others = factors @ factors.mT * moments.outer(spreads), table[features + dimension - 1 :]
        shares = np.concatenate([np.maximum(1 - others.sum(axis=0, keepdims=True), 0), others])
        return cls(moments.statistics_of(table[0] ** 2, means, covariances), shares / shares.sum(axis=0))


def least_rows(own_rows: int) -> int:
    """In any cell that leaves a node."""
    return LEAST_ROWS if own_rows >= LEAST_ROWS else 0


def _outlines(statistics: Floats) -> tuple[Floats, Floats]:
    """Each group's count, and its columns' means and then their spreads."""
    counts, means, covariances = moments.gaussians_of(statistics)
    return counts, np.hstack([means, np.sqrt(np.abs(moments.diagonal(covariances)))])


@cache
def _lower(dimension: int) -> Mask:
    """The entries of a correlation matrix's triangular factor, but for the first, which is 1."""
    places = np.arange(dimension)[:, None]
    return (places >= places.T) & (places > 0)


def cell_units(means: Floats, covariances: Floats) -> Floats:
    """The length in which to measure each column: the spread of one of the wider cells in it."""
    variances = np.sort(moments.diagonal(covariances), axis=0)[3 * len(means) // 4]
    squares = np.sort((means - np.sort(means, axis=0)[len(means) // 2]) ** 2, axis=0)
    usual = squares[3 * len(means) // 4]
    resolved = variances > 1e-4 * usual + 1e-12 * (means**2).min(axis=0)
    return np.sqrt(np.where(resolved, variances, np.where(usual > 0, 0.1 * usual, 1.0)))


def _row_units(rows: Floats) -> Floats:
    """The length in which to measure each column, which is about the spread of one of its modes.

    Otherwise a column with clear modes would count for no more than one of noise, and a column with one
    huge outlier for nothing. The gaps between quantiles show how much less room than a Gaussian it takes.
    """
    if rows.shape[1] == 1 or len(rows) < 20:
        return np.ones(rows.shape[1])
    sample = np.sort(rows[:: 1 + len(rows) // 2000], axis=0)
    quantiles = sample[(2 * np.arange(16) + 1) * len(sample) // 32]
    spread = np.sqrt(((quantiles - quantiles.sum(axis=0) / 16) ** 2).sum(axis=0) / 16)
    room = np.sort(quantiles[1:] - quantiles[:-1], axis=0)[3:10].sum(axis=0) / 1.3
    trust = len(sample) / (len(sample) + 100)
    units = spread * np.minimum(np.maximum(room / (spread + 1e-150), 0.3), 1.0) ** (2 * trust)
    return np.where(spread > 1e-7 * np.abs(quantiles[8]) + 1e-100, units, 1.0)


def _k_means(points: Floats, most: int) -> Ints:
    """Each point's cell."""
    if most >= len(points):
        return np.arange(len(points))
    lifted = np.ones((len(points), 1 + points.shape[1]))  # the first column sums to a cell's count
    np.subtract(
        points, np.sort(points[:: 1 + len(points) // 9], axis=0)[min(len(points), 9) // 3], lifted[:, 1:]
    )
    steps = 1 if points.shape[1] <= FEW_COLUMNS else 5  # in many columns a row is a noisy centre
    sample = lifted[:: max(len(points) // (SAMPLE_PER_CELL * (2 * steps - 1) * most), 1)].copy()
    centres = _spread_centres(sample, most, 2 * steps)
    for _ in range(steps):
        sums = _sums_by(_nearest(sample, centres), sample)
        sums = sums[sums[:, 0] > 0]
        centres = sums / sums[:, :1]
    labels = _nearest(lifted, centres)
    return ((np.bincount(labels) > 0).cumsum() - 1)[labels]


def _spread_centres(sample: Floats, most: int, batches: int) -> Floats:
    """A few are drawn evenly, and the rest in batches from far off (k-means‖)."""
    size = len(sample)
    centres = new = sample[(2 * np.arange(most // 4 + 1) + 1) * size // (2 * (most // 4 + 1))]
    luck, distances = np.log(np.arange(1, size + 1) * GOLDEN_RATIO % 1), np.full(size, np.inf)
    luck, squares = np.concatenate([luck, luck]), (sample[:, 1:] ** 2).sum(axis=1)
    for left in range(batches, 0, -1):
        if len(new):
            distances = np.minimum(distances, np.abs(squares - 2 * (_forms(new) @ sample.T).max(axis=0)))
        odds = (np.sqrt(distances) if batches == 2 else distances**2) / luck[-7 * left % size :][:size]
        new = sample[odds.argsort()[: (most - len(centres)) // left]]
        centres = np.concatenate([centres, new])
    return centres


def _forms(centres: Floats) -> Floats:
    """Their product with a point, which begins with 1 as they do, is greatest for the nearest centre."""
    forms = centres.copy()
    forms[:, 0] = -0.5 * (centres[:, 1:] ** 2).sum(axis=1)
    return forms


def _sums_by(labels: Ints, rows: Floats) -> Floats:
    width = rows.shape[1]
    sums = np.bincount((labels[:, None] * width + np.arange(width)).ravel(), rows.ravel())
    return np.asarray(sums, np.float64).reshape(-1, width)


def _nearest(points: Floats, centres: Floats) -> Ints:
    forms, step = _forms(centres).T, TILE_NUMBERS // len(centres)
    return np.concatenate(
        [(points[at : at + step] @ forms).argmax(axis=1) for at in range(0, len(points), step)]
    )


def _statistics(rows: Floats, labels: Ints) -> Floats:
    order, counts = labels.astype(np.int16).argsort(kind="stable"), np.bincount(labels)
    lifted, starts = np.ones((1 + rows.shape[1], len(rows))), counts.cumsum() - counts
    lifted[1:] = rows[order].T
    if len(rows) * moments.feature_count(rows.shape[1]) < 4 * TILE_NUMBERS:
        return np.add.reduceat(expanded(lifted[None])[0], starts, axis=1).T
    return moments.pack(np.array([part @ part.T for part in np.split(lifted, starts[1:], axis=1)]))


def _ward(counts: Floats, points: Floats, most: int, least: float) -> Floats:
    """Which of the weighted points (K,) each of at most `most` clusters holds, with `least` weight or more.

    In each pass, up to a third of the clusters join their cheapest partners at once.
    """
    labels, points = np.arange(len(counts)), points - np.sort(points, axis=0)[len(points) // 2]
    while len(counts) > most or (len(counts) > 1 and counts.min() < least - 0.5):
        places, sizes, small = np.arange(len(counts)), 1 / counts, counts < least - 0.5
        movers = places if len(counts) > most else places[small]
        squares = (points**2).sum(axis=1)
        costs = (-2 * points[movers]) @ points.T
        costs += squares
        costs += squares[movers, None]
        costs /= sizes[movers, None] + sizes
        costs[places[: len(movers)], movers] = np.inf
        partners = costs.argmin(axis=1)
        # Worked out so that two that choose each other tie exactly, and rounding cannot say which moves.
        chosen = ((points[movers] - points[partners]) ** 2).sum(axis=1) / (sizes[movers] + sizes[partners])
        order = chosen.argsort(kind="stable")
        targets = _moves(movers[order].tolist(), partners[order].tolist(), small.tolist(), most)
        renumbered = ((targets == places).cumsum() - 1)[targets]
        sums = _sums_by(renumbered, points * counts[:, None])
        counts, labels = np.bincount(renumbered, counts).astype(np.float64), renumbered[labels]
        points = sums / counts[:, None]
    return (np.arange(len(counts))[:, None] == labels).astype(np.float64)


def _moves(movers: list[int], partners: list[int], small: list[bool], most: int) -> Ints:
    """Where each cluster goes in one pass, the cheapest moves first. One that takes another in stays."""
    targets, stays, surplus = list(range(len(small))), set(), len(small) - most
    for rank, (one, other) in enumerate(zip(movers, partners, strict=True)):
        wanted = small[one] or (surplus > 0 and 3 * rank < 2 * len(small))
        if wanted and one not in stays and targets[other] == other:
            targets[one], surplus = other, surplus - 1
            stays.add(other)
    return np.array(targets)
