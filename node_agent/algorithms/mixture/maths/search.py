"""The multi-start search on a summary, which costs no messages.

Many k-means++ starts run EM on the cells. The best of them go on to the finer surrogate, and then
variations on the leader are tried until enough have failed. Where the number of components is free, a
ladder of sizes is tried first, and variations may add or drop a component.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.seeding import Seeder
from node_agent.algorithms.mixture.maths.surrogate import Batch, Surrogate
from node_agent.arrays import Floats, Mask

#: Gains in the objective below this, for each row, do not count as a better optimum.
NEGLIGIBLE = 1e-4
#: With fewer rows than this for each parameter, optima are many: the search is wider.
SCARCE_ROWS = 40
#: A start stays while it would take the lead by keeping its pace for this many more cycles.
HORIZON = 6
MOST_CYCLES, MOST_ROUNDS = 20, 40
#: A start is dropped if it is this far behind on the cells, for each row; up to thrice that for unlike nodes.
SLACK = 0.1
#: The best k-means partition is the runner-up, as if it were this far behind for each row.
K_MEANS_BEHIND = 0.01
#: For each of `n_init`, the search may do the work of so many passes over all rows, or so many steps.
PASSES, LEAST_STEPS = 4, 25
SIZES = (1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 100)
#: The surrogate's points are a sample too: a component must gain this, for each parameter and point.
CHANCE_GAIN = 0.6
#: So must one that holds fewer cells than this, since it can gain by settling on one.
RESOLVED = 8


class Candidate(msgspec.Struct):
    statistics: Floats
    score: float  # its objective on the surrogate, less its `size_cost`


def size_cost(inference: Likelihood, mixtures: Floats, weight_sets: int, exact: bool = False) -> Floats:
    """The price of a mixture's size, and the gain of any spike on a handful of rows, which is chance.

    On `exact` statistics a spike is a component on the floor. On a summary it is any narrow one.
    """
    counts, columns = mixtures[..., 0], inference.columns
    cost = np.full(counts.shape[:-1], inference.size_cost(counts.shape[-1], weight_sets))
    few = counts < 2 * (columns.dimension + 1)
    if few.any():
        gaussians = inference.gaussians(mixtures)
        if exact:
            few &= moments.floored_columns(gaussians, columns.floor).any(axis=-1)
        volumes = np.linalg.slogdet(gaussians.covariances)[1]
        usual = (gaussians.weights * volumes).sum(axis=-1, keepdims=True)
        cost += 0.5 * (few * counts * np.maximum(usual - volumes, 0)).sum(axis=-1)
    return cost + _lattice_gain(inference, mixtures) if inference.choosing else cost


def _lattice_gain(inference: Likelihood, mixtures: Floats) -> Floats:
    """What components gain by sitting on a coarse column's levels, over which a density sums to more than 1.

    That sum is at most 1 + 2 exp(−2π²σ² / step²), by Poisson's formula. Left free, each level gets one.
    """
    precisions = (inference.point(mixtures).whitening.forward[..., 1:, 1:] ** 2).sum(axis=-2)
    excess = 2 * np.exp(-(np.pi**2) / (6 * precisions * inference.columns.floor))
    return (mixtures[..., :1] * np.log1p(excess)).sum(axis=(-2, -1))


class MultiStart:
    """`weight_sets` is the number of nodes that have weights of their own, or 1."""

    def __init__(self, cells: Cells, fine: Surrogate, weight_sets: int, n_init: int) -> None:
        self._inference, self._fine, self._weight_sets, self._n_init = (
            fine.inference,
            fine,
            weight_sets,
            n_init,
        )
        self._coarse, self._seeder = (
            Surrogate.coarse(fine.inference, cells),
            Seeder(fine.inference, cells.statistics),
        )
        self._cells, self._rows = cells, float(fine.inference.columns.count)
        self._margin = NEGLIGIBLE * self._rows
        groups = moments.gaussians_of(cells.shares @ cells.statistics)
        unlike = float(
            groups.weights @ ((groups.means - np.average(groups.means, 0, groups.weights)) ** 2).sum(axis=1)
        )
        self._slack = SLACK * self._rows * min(1 + 10 * unlike / cells.rows, 3)
        self._found: list[Candidate] = []
        self._coarse_best: dict[int, float] = {}  # by size
        narrow = 1 + 12 // cells.statistics.shape[1] * 2  # steps in few columns cost little
        self._steps_left = n_init * max(PASSES * self._rows / fine.points, LEAST_STEPS * narrow)

    def candidates(self, components: int | None, known: Sequence[Floats] = ()) -> list[Candidate]:
        """The best optima found, the best first. With no number of `components`, it is chosen."""
        for mixture in known:
            self._run(mixture[None])
        if components is None:
            self._steps_left *= 2
            self._try_sizes()
        else:
            self._try_fresh(components, self._width(components))
        failures = 0
        for _ in range(MOST_ROUNDS if components != 1 else 0):
            leader = self._found[0]
            if failures >= self._patience(len(leader.statistics)) or self._steps_left <= 0:
                break
            self._vary(leader.statistics, free=components is None)
            failures = 0 if self._found[0].score > leader.score + 3 * self._margin else failures + 1
        first, *others = self._found
        plain = self._seeder.best_k_means(len(first.statistics), 3 * self._n_init)
        if not alike(first.statistics, plain):
            others.insert(0, Candidate(plain, first.score - K_MEANS_BEHIND * self._rows))
        return [Candidate(moments.in_order(one.statistics), one.score) for one in (first, *others)]

    def _scarce(self, components: int) -> bool:
        return self._rows < SCARCE_ROWS * components * self._cells.statistics.shape[1]

    def _width(self, components: int) -> int:
        """How many starts run on the fine surrogate at once."""
        return max(self._n_init // (1 if self._scarce(components) else 2), 1) if components > 1 else 1

    def _patience(self, components: int) -> int:
        return 0 if self._n_init == 1 else 1 + components // 4 + self._scarce(components)

    def _try_sizes(self) -> None:
        """Up the ladder, until the leader has a third as many components."""
        for size in SIZES:
            if self._found and size > min(
                max(3 * len(self._found[0].statistics), 19), len(self._cells.statistics) // 2
            ):
                break
            self._try_fresh(size, min(2, self._width(size)))

    def _try_fresh(self, components: int, width: int) -> None:
        self._run(self._screened(self._seeder.fresh(components, 4 * width + 4), width, 8))

    def _vary(self, mixture: Floats, free: bool) -> None:
        size, width = len(mixture), self._width(max(len(mixture), 2))
        for growth in (1, -1, 0) if free else (0,):
            if (growth > 0 or size > 1) and size + growth <= SIZES[-1]:
                varied = self._seeder.varied(mixture, growth, 2 * width + size)
                self._run(self._screened(varied, width, 4, mixture))

    def _screened(self, starts: Floats, most: int, steps: int, known: Floats | None = None) -> Floats:
        """Those that do best on the cells, and differ from each other and from a `known` optimum."""
        batch = self._coarse.begin(starts)
        for _ in range(steps):
            batch = self._coarse.step(*batch[:2])
        scores, size = batch.objectives - size_cost(self._inference, batch.statistics, 1), starts.shape[1]
        best = self._coarse_best[size] = max(scores.max(), self._coarse_best.get(size, -np.inf))
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= best - self._slack)]
        ranked = batch.statistics[order]
        if not len(ranked):
            return ranked
        if known is not None and known.shape == ranked.shape[1:]:
            return starts[order[_distinct(np.concatenate([known[None], ranked]), 0.15)[1:]][:most]]
        return ranked[_distinct(ranked, 0.15)][:most]

    def _run(self, starts: Floats) -> None:
        """EM on the fine surrogate, for each start until it has converged or cannot catch the leader."""
        batch, scores = self._fine.begin(starts), np.full(len(starts), -np.inf)
        for cycle in range(MOST_CYCLES if len(starts) else 0):
            batch, at_first = self._fine.accelerated_steps(batch)
            before, scores = scores, batch.objectives - self._cost(batch.statistics)
            lead = max(scores.max(), self._found[0].score if self._found else -np.inf)
            gains = scores - before if cycle else batch.objectives - at_first
            self._steps_left -= 3 * len(scores)
            going = (gains > self._margin / 5) & (scores + HORIZON * gains >= lead)
            going &= cycle < (MOST_CYCLES - 1 if self._steps_left > 0 else 2)
            for statistics, score in zip(batch.statistics[~going], scores[~going].tolist(), strict=True):
                # Under VB an empty component would be worth having, since it narrows the others' prior.
                if self._inference.choosing and not (filled := statistics[:, 0] >= 0.5).all():
                    self._run(statistics[None, filled])
                else:
                    self._keep(Candidate(statistics, score))
            if not going.any():
                break
            batch, scores = Batch(*(part[going] for part in batch)), scores[going]

    def _cost(self, mixtures: Floats) -> Floats:
        inference, (_, size, features) = self._inference, mixtures.shape
        cost = size_cost(inference, mixtures, self._weight_sets)
        price = inference.size_cost(size, self._weight_sets)
        unseen = inference.weight_sets_cost(size, self._weight_sets) * (
            1 - self._fine.groups / self._weight_sets
        )
        chance = CHANCE_GAIN * size * features * self._rows / self._fine.points
        unresolved = np.maximum(
            1 - mixtures[..., 0] * len(self._cells.statistics) / (RESOLVED * self._rows), 0
        )
        return (
            cost
            + chance / size * max(1, inference.columns.dimension / 5) * unresolved.sum(axis=1)
            + max(chance + unseen - price, 0)
        )

    def _keep(self, new: Candidate) -> None:
        for old in self._found:
            if alike(old.statistics, new.statistics):
                if new.score > old.score:
                    old.statistics, old.score = new.statistics, new.score
                break
        else:
            self._found.append(new)
        self._found.sort(key=lambda one: -one.score)
        del self._found[self._n_init :]


def alike(one: Floats, other: Floats, apart: float = 0.1) -> bool:
    """Whether two mixtures are on their way to the same optimum."""
    return one.shape == other.shape and not _distinct(np.array([one, other]), apart)[1]


def _distinct(mixtures: Floats, apart: float) -> Mask:
    """Which mixtures differ from all before them, whatever their components' order."""
    counts, means, covariances = moments.gaussians_of(mixtures)
    variances = np.abs(moments.diagonal(covariances)) + 1e-30
    shares = np.sqrt(counts / counts.sum(axis=1, keepdims=True))[..., None]
    units = np.sqrt(np.sort(variances[0], axis=0)[len(means[0]) // 2]) * 2
    marks = np.concatenate([shares, means / units, 0.25 * np.log(variances)], axis=2)
    marks = marks.reshape(-1, marks.shape[-1])
    squares = (marks**2).sum(axis=1)
    gaps = (squares[:, None] + squares - 2 * marks @ marks.T).reshape(*counts.shape, *counts.shape)
    alike = gaps.min(axis=3).max(axis=1) < apart**2 * means.shape[-1]
    return ~np.tril(alike & alike.T, -1).any(axis=1)
