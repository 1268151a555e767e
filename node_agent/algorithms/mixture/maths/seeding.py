"""Starts for a mixture, made from cells: fresh ones by k-means++, and variations on a good mixture."""

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.cells import cell_units
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.arrays import Floats

LLOYD_STEPS = 3


class Seeder:
    """Mixtures are sufficient statistics (J, F), and come in batches (S, J, F)."""

    def __init__(self, inference: Likelihood, cells: Floats, seed: int = 0) -> None:
        self._inference, self._cells, self._random = inference, cells, np.random.default_rng(seed)
        self._rows, means, covariances = moments.gaussians_of(cells)
        self._places = (means - np.median(means, axis=0)) / cell_units(means, covariances)

    def fresh(self, components: int, count: int) -> Floats:
        """Mostly with the columns stretched anew, and some heeding distance only faintly, so that not all
        spend components on outliers."""
        vigour = np.maximum(self._random.uniform(-0.5, 1.2, (count, 1, 1)), 0)
        places = self._places * np.exp(vigour * self._random.normal(size=(count, 1, self._places.shape[1])))
        greed = self._random.choice([0.1, 1.0, 2.0], (count, 1), p=[0.2, 0.4, 0.4])
        return self._k_means(places, components, greed)[0]

    def best_k_means(self, components: int, count: int) -> Floats:
        """The one with the least scatter, which no chance shape of a cell can mislead."""
        mixtures, scatters = self._k_means(self._places[None].repeat(count, axis=0), components, np.ones(1))
        best: Floats = mixtures[scatters.argmin()]
        return best

    def _k_means(self, places: Floats, components: int, greed: Floats) -> tuple[Floats, Floats]:
        """k-means++ and a few of Lloyd's steps, on several versions of the cells' `places` (S, K, d)."""
        count, size, _ = places.shape
        nearest, distances = np.ones((count, size)), np.empty((count, components, size))
        for component in range(components):
            odds = self._rows * nearest**greed / self._random.exponential(size=nearest.shape)
            distances[:, component] = (
                (places - places[np.arange(count), odds.argmax(axis=1), None]) ** 2
            ).sum(axis=-1)
            nearest = np.minimum(nearest, distances[:, component]) if component else distances[:, 0]
        for _ in range(LLOYD_STEPS):
            members = (distances == distances.min(axis=1, keepdims=True)) * self._rows + 1e-100
            centres = members @ places / members.sum(axis=2, keepdims=True)
            distances = (centres**2).sum(axis=2, keepdims=True) - 2 * centres @ places.mT
        members = (distances == distances.min(axis=1, keepdims=True)).astype(np.float64)
        return members / members.sum(axis=1, keepdims=True) @ self._cells, distances.min(axis=1) @ self._rows

    def varied(self, mixture: Floats, growth: int, count: int) -> Floats:
        """With one component more or fewer; or, with no `growth`, with one moved elsewhere."""
        mixtures = self._without_one(mixture, count) if growth <= 0 else np.tile(mixture, (count, 1, 1))
        return self._with_another(mixtures) if growth >= 0 else mixtures

    def _without_one(self, mixture: Floats, count: int) -> Floats:
        """Merge two components, more likely two that lose little by it."""
        later, earlier = np.tril_indices(len(mixture), -1)
        usual = float(self._volumes(mixture) @ self._inference.weights(mixture[:, 0]))
        alone = self._loss(mixture, usual)
        losses = [self._loss(mixture[place] + mixture[:place], usual) for place in range(1, len(mixture))]
        order = np.argsort(np.concatenate(losses) - alone[later] - alone[earlier], kind="stable")
        chosen = order[(self._random.geometric(min(2 / len(mixture), 0.5), count) - 1) % len(order)]
        mixtures, trials = np.tile(mixture, (count, 1, 1)), np.arange(count)
        mixtures[trials, earlier[chosen]] += mixture[later[chosen]]
        mixtures[trials, later[chosen]] = mixture[-1]
        return mixtures[:, :-1]

    def _loss(self, statistics: Floats, usual: float) -> Floats:
        """Minus the log-likelihood, but for a constant, of rows that belong wholly to each component.

        One of few rows is narrow by chance, so it is given at least the `usual` volume.
        """
        counts, volumes = statistics[..., 0] + moments.GHOST_ROWS, self._volumes(statistics)
        few = counts < 3 * (self._inference.columns.dimension + 1)
        return counts * (0.5 * np.where(few, np.maximum(volumes, usual), volumes) - np.log(counts))

    def _volumes(self, statistics: Floats) -> Floats:
        volumes: Floats = np.linalg.slogdet(self._inference.gaussians(statistics).covariances)[1]
        return volumes

    def _with_another(self, mixtures: Floats) -> Floats:
        """Add a component: part of a present one, or one of the cells."""
        random, (count, size, _), trials = self._random, mixtures.shape, np.arange(len(mixtures))
        volumes = self._volumes(mixtures) + 2 * np.log(mixtures[..., 0] + moments.GHOST_ROWS)
        ranks = (
            random.geometric(min(2 / size, 0.5)) - 1 + trials
        ) % size  # the widest and fullest are tried most
        chosen = np.argsort(-volumes, axis=1, kind="stable")[trials, ranks]
        kept, added = self._parts(mixtures[trials, chosen])
        from_cells = random.random((count, 1)) < min(0.25, 0.8 / self._places.shape[1])
        odds = self._rows**0.5 / random.exponential(size=(count, len(self._cells)))
        cells = self._cells[odds.argmax(axis=1)] + 0.01 * added * (self._rows.mean() / (added[:, :1] + 1))
        mixtures[trials, chosen] = np.where(from_cells, mixtures[trials, chosen], kept)
        return np.concatenate([mixtures, np.where(from_cells, cells, added)[:, None]], axis=1)

    def _parts(self, components: Floats) -> Floats:
        """(2, S, F): each Gaussian cut through its mean, mostly across a long axis; or a core and a halo."""
        counts, means, covariances = moments.floored(
            moments.gaussians_of(components), self._inference.columns.floor
        )
        random = self._random
        direction = random.normal(size=means.shape)[..., None]
        for _ in range(3):
            longer = covariances @ direction
            longer /= np.linalg.norm(longer, axis=1, keepdims=True)
            direction = np.where(random.random((len(means), 1, 1)) < 0.5, longer, direction)
        shift = (covariances @ direction / np.sqrt(direction.mT @ covariances @ direction * np.pi / 2))[
            ..., 0
        ]
        nested, signs = random.random((len(means), 1)) < 0.15, np.array([-1.0, 1.0])[:, None, None]
        shift = np.where(nested, 0, shift)
        spreads = (covariances - moments.outer(shift)) * (1 + 0.5 * signs * nested)[..., None]
        return moments.statistics_of(np.stack([counts, counts]) / 2, means + signs * shift, spreads)
