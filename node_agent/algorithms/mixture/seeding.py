"""Starts for a mixture, made from sums alone.

A few k-means waves, each splitting the widest cells of the last, leave a survey: the count, mean and
covariance of a few dozen cells. Whoever holds it can try many starts on it, treating the rows of a
cell as one, at no cost in messages.
"""

import os

import numpy as np

from node_agent.algorithms.mixture import moments
from node_agent.algorithms.mixture.inference import Likelihood
from node_agent.algorithms.mixture.rows import relative_densities
from node_agent.arrays import Floats

P = dict(
    SOFT=0.25,
    POW=1.0,
    SK=25,
    OWN=0,
    CELLS=64,
    TRIALS=48,
    S=10,
    GEN=3,
    HOR=15,
    MINW=4,
    MSK=3,
    MOV=10,
    RND=0.3,
    MAXW=30,
    FAIL=1,
)
P.update(eval("dict(%s)" % os.environ.get("P", "")))


def finer_cells(cells: Floats, most: int) -> Floats:
    """The next survey question: up to three times as many cells, by halving the widest."""
    parts = list(cells[cells[:, 0] > 0.5])
    wanted = min(most, max(4, 3 * len(parts)))
    widths = [_width(part) for part in parts]
    while len(parts) < wanted and max(widths) > 0:
        widest = int(np.argmax(widths))
        parts[widest : widest + 1] = pair = list(halves(parts[widest]))
        widths[widest : widest + 1] = [_width(part) for part in pair]
    counts, means, covariances = moments.gaussians_of(np.array(parts))
    spread = np.average(moments.diagonal(covariances).mean(axis=1), weights=counts)
    ball = P["SOFT"] * spread * moments.identity(means.shape[1]) + P["OWN"] * covariances
    return moments.statistics_of(np.full(len(parts), counts.mean()), means, ball)


def _width(cell: Floats) -> float:
    count, _, covariance = moments.gaussians_of(cell)
    return float(count * max(np.linalg.eigvalsh(covariance)[-1], 0) ** (P["POW"] / 2)) if count >= 6 else 0.0


def halves(component: Floats, direction: Floats | None = None) -> Floats:
    """The statistics (2, F) of a Gaussian cut through its mean, by default across its longest axis."""
    count, mean, covariance = moments.gaussians_of(component)
    variances, axes = np.linalg.eigh(covariance)
    direction = (
        moments.identity(len(mean))[-1] if direction is None else direction / np.linalg.norm(direction)
    )
    shift = axes @ (np.sqrt(2 / np.pi * np.maximum(variances, 0)) * direction)
    means = mean + np.array([[-1.0], [1.0]]) * shift
    return moments.statistics_of(np.full(2, count / 2), means, covariance - moments.outer(shift))


def fresh_starts(cells: Floats, components: int, count: int, random: np.random.Generator) -> Floats:
    """(count, J, F): k-means++ on the cells, each time with the columns stretched anew."""
    rows, means, _ = moments.gaussians_of(cells)
    stretch = np.exp(random.normal(size=(count, 1, means.shape[1])) * random.uniform(0, 1.5, (count, 1, 1)))
    places, trial = means * stretch, np.arange(count)
    nearest = np.ones((count, len(cells)))
    greed = np.where(random.random((count, 1)) < P["RND"], 0.1, 1.0)
    distances = np.empty((count, components, len(cells)))
    for component in range(components):
        chosen = np.argmax(rows * nearest**greed / random.exponential(size=nearest.shape), axis=1)
        distances[:, component] = ((places - places[trial, chosen, None]) ** 2).sum(axis=-1)
        nearest = distances[:, : component + 1].min(axis=1)
    members = distances == nearest[:, None]
    return members / members.sum(axis=1, keepdims=True) @ cells


def without_one(mixture: Floats, rule: Likelihood, random: np.random.Generator) -> Floats:
    """Merge two components, more likely two that lose little by it."""
    merged = mixture[:, None] + mixture[None]
    alone, together = _spread(mixture, rule), _spread(merged, rule)
    first, second = np.triu_indices(len(mixture), 1)
    order = np.argsort(together[first, second] - alone[first] - alone[second], kind="stable")
    pair = order[min(random.geometric(1.5 / len(mixture)) - 1, len(order) - 1)]
    return np.vstack(
        [np.delete(mixture, [first[pair], second[pair]], axis=0), merged[first[pair], second[pair]]]
    )


def _spread(statistics: Floats, rule: Likelihood) -> Floats:
    """The loss in likelihood, but for a constant, of rows that belong wholly to each component."""
    counts = statistics[..., 0] + moments.GHOST_ROWS
    return counts * (0.5 * np.linalg.slogdet(rule.gaussians(statistics).covariances)[1] - np.log(counts))


def with_another(mixture: Floats, cells: Floats, random: np.random.Generator) -> Floats:
    """Add a component: one of the survey's cells, or half of a present component."""
    if random.random() < 0.4:
        return np.vstack([mixture, cells[random.integers(len(cells))]])
    chosen = np.argmax(np.sqrt(mixture[:, 0]) / random.exponential(size=len(mixture)))
    direction = random.normal(size=len(moments.unpack(mixture[0])) - 1)
    return np.vstack([np.delete(mixture, chosen, axis=0), halves(mixture[chosen], direction)])


def rehearse(starts: Floats, cells: Floats, rule: Likelihood, steps: int) -> tuple[Floats, Floats]:
    """EM on the cells from each start (S, J, F). Returns the mixtures, and bounds on their objectives."""
    typical_rows = (cells / cells[:, :1]).T
    for _ in range(steps):
        asked = starts
        coefficients = moments.weighted(rule.coefficients(asked), rule.log_weights(asked[..., 0]))
        densities, peak = relative_densities(coefficients @ typical_rows)
        total = densities.sum(axis=1, keepdims=True)
        starts = densities / total @ cells
    costs = rule.components_cost(asked) + rule.weights_cost(asked[..., 0])
    return starts, (peak + np.log(total))[:, 0] @ cells[:, 0] - costs
