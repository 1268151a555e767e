"""Starts for a mixture, made from sums alone.

A few k-means waves, each splitting the widest cells of the last, leave a survey: the count, mean and
covariance of a few dozen cells. Whoever holds it can try many starts on it, treating the rows of a
cell as one, at no cost in messages.
"""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.rows import relative_densities
from node_agent.arrays import Floats

#: The variance of the blur with which k-means assigns rows, as a share of the variance within cells.
BLUR = 0.25
LEAST_ROWS_TO_SPLIT = 6
REHEARSAL_STEPS = 15


def finer_cells(cells: Floats, most: int) -> Floats:
    """The next survey question: up to three times as many cells, all equal balls, by halving the widest."""
    units = _bulk_units(occupied(cells))
    factors = moments.pack(moments.outer(np.concatenate([[1.0], units])))
    parts = list(occupied(cells) / factors)
    wanted = min(most, max(4, 3 * len(parts)))
    widths = [_width(part) for part in parts]
    while len(parts) < wanted and max(widths) > 0:
        widest = int(np.argmax(widths))
        parts[widest : widest + 1] = pair = list(_halves(parts[widest]))
        widths[widest : widest + 1] = [_width(part) for part in pair]
    counts, means, covariances = moments.gaussians_of(np.array(parts))
    spread = np.average(moments.diagonal(covariances).mean(axis=1), weights=counts)
    ball = BLUR * spread * moments.identity(means.shape[1])
    return factors * moments.statistics_of(np.full(len(parts), counts.mean()), means, ball)


def occupied(cells: Floats) -> Floats:
    return cells[cells[:, 0] > min(0.4, cells[:, 0].mean() / 2)]


def _bulk_units(cells: Floats) -> Floats:
    """1 for each column; but where outliers dwarf nine tenths of the rows, the spread of those."""
    counts, means, covariances = moments.gaussians_of(cells)
    middle = np.quantile(means, 0.5, axis=0, weights=counts, method="inverted_cdf")
    squares = (means - middle) ** 2 + moments.diagonal(covariances)
    bulk = np.quantile(squares, 0.9, axis=0, weights=counts, method="inverted_cdf")
    resolved = bulk > moments.CANCELLATION * middle**2 + 1e-26
    return np.sqrt(np.where(resolved & (bulk < 0.01), bulk, 1.0))


def _width(cell: Floats) -> float:
    count, _, covariance = moments.gaussians_of(cell)
    longest = max(np.linalg.eigvalsh(covariance)[-1], 0)
    return float(count * np.sqrt(longest)) if count > LEAST_ROWS_TO_SPLIT - 0.1 else 0.0


def _halves(component: Floats, direction: Floats | None = None) -> Floats:
    """The statistics (2, F) of a Gaussian cut through its mean, by default across its longest axis."""
    count, mean, covariance = moments.gaussians_of(component)
    variances, axes = np.linalg.eigh(covariance)
    roots = axes * np.sqrt(2 / np.pi * np.maximum(variances, 0))
    # An eigenvector's sign is up to rounding, so neither choice may depend on it.
    if direction is None:
        shift = roots[:, -1] * np.copysign(1, roots[:, -1] @ np.sqrt(np.arange(2, len(mean) + 2)))
    else:
        shift = roots @ (direction @ axes) / np.linalg.norm(direction)
    means = mean + np.array([[-1.0], [1.0]]) * shift
    return moments.statistics_of(np.full(2, count / 2), means, covariance - moments.outer(shift))


def fresh_starts(cells: Floats, components: int, count: int, random: np.random.Generator) -> Floats:
    """(count, J, F): k-means++ on the cells, each time with the columns stretched anew.

    Some starts heed distance only faintly, so that not all spend components on outliers.
    """
    rows, means, _ = moments.gaussians_of(cells)
    stretch = np.exp(random.normal(size=(count, 1, means.shape[1])) * random.uniform(0, 1.5, (count, 1, 1)))
    places, trial = means * stretch / _bulk_units(cells), np.arange(count)
    greed = np.where(random.random((count, 1)) < 0.3, 0.1, 1.0)
    nearest, distances = np.ones((count, len(cells))), np.empty((count, components, len(cells)))
    for component in range(components):
        chosen = np.argmax(rows * nearest**greed / random.exponential(size=nearest.shape), axis=1)
        distances[:, component] = ((places - places[trial, chosen, None]) ** 2).sum(axis=-1)
        nearest = distances[:, : component + 1].min(axis=1)
    members = distances == nearest[:, None]
    return members / members.sum(axis=1, keepdims=True) @ cells


def rehearse(starts: Floats, cells: Floats, rule: Likelihood) -> tuple[Floats, Floats]:
    """EM on the cells from each start (S, J, F). Returns the mixtures, and bounds on their objectives."""
    typical_rows = (cells / cells[:, :1]).T
    for _ in range(REHEARSAL_STEPS):
        asked = starts
        coefficients = moments.weighted(rule.coefficients(asked), rule.log_weights(asked[..., 0]))
        densities, peak = relative_densities(coefficients @ typical_rows)
        total = densities.sum(axis=1, keepdims=True)
        starts = densities / total @ cells
    costs = rule.components_cost(asked) + rule.weights_cost(asked[..., 0])
    return starts, (peak + np.log(total))[:, 0] @ cells[:, 0] - costs


def without_one(mixture: Floats, rule: Likelihood, random: np.random.Generator) -> Floats:
    """Merge two components, more likely two that lose little by it."""
    if len(mixture) == 1:
        return mixture
    alone = _loss(mixture, rule)
    losses = [
        _loss(one + mixture[:place], rule) - alone[:place] - alone[place] for place, one in enumerate(mixture)
    ]
    order = np.argsort(np.concatenate(losses), kind="stable")
    chosen = order[min(random.geometric(1.5 / len(mixture)), len(order)) - 1]
    pair = np.array(np.tril_indices(len(mixture), -1))[:, chosen]
    return np.vstack([np.delete(mixture, pair, axis=0), mixture[pair].sum(axis=0)])


def _loss(statistics: Floats, rule: Likelihood) -> Floats:
    """Minus the log-likelihood, but for a constant, of rows that belong wholly to each component."""
    counts = statistics[..., 0] + moments.GHOST_ROWS
    return counts * (0.5 * np.linalg.slogdet(rule.gaussians(statistics).covariances)[1] - np.log(counts))


def with_another(mixture: Floats, cells: Floats, random: np.random.Generator) -> Floats:
    """Add a component: one of the survey's cells, or half of a present component."""
    if random.random() < 0.4:
        return np.vstack([mixture, cells[random.integers(len(cells))]])
    chosen = np.argmax(np.sqrt(mixture[:, 0]) / random.exponential(size=len(mixture)))
    direction = random.normal(size=len(moments.unpack(mixture[0])) - 1)
    return np.vstack([np.delete(mixture, chosen, axis=0), _halves(mixture[chosen], direction)])


def distinct(mixtures: Sequence[Floats], most: int, apart: float) -> list[int]:
    """The places of the first mixtures that differ from all before them, whatever their components' order."""
    kept: dict[int, Floats] = {}
    for place, mixture in enumerate(mixtures):
        counts, means, covariances = moments.gaussians_of(mixture)
        spreads = 0.25 * np.log(np.abs(moments.diagonal(covariances)) + 1e-12)
        marks = np.column_stack([np.sqrt(counts / counts.sum()), means, spreads])
        gaps = (np.abs(marks[:, None] - one).max(axis=-1) for one in kept.values() if len(one) == len(marks))
        if all(max(gap.min(axis=0).max(), gap.min(axis=1).max()) > apart for gap in gaps):
            kept[place] = marks
        if len(kept) == most:
            break
    return list(kept)


def in_order(mixture: Floats) -> Floats:
    """With its components sorted by the mean of the first column."""
    return mixture[np.argsort(moments.gaussians_of(mixture).means[:, 0], kind="stable")]
