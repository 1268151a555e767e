"""Where a batch of nodes gets each round's sample: from their own tables, or from simulated sensors.

A generator stands in for the world: it is a pure function of seed, node and round, and algorithms see only
its samples.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Ints, Plain, convert
from node_agent.runtime import keyed

#: The default step, as a share of the reciprocal of the regressors' power.
STEP_SHARE = 0.1
BLOCK_ROUNDS = 1024
BLOCK_VALUES = 2**16


class Sampling(msgspec.Struct, frozen=True):
    dimension: int
    drift: float
    forgetting: float  # that suits the drift


class LinearData(msgspec.Struct, frozen=True):
    """A node's data: a table, or else a generator with the node's sensor."""

    intercept: bool = False
    rows: Floats = NO_VALUES  # regressors, then the target
    sizes: tuple[int, ...] = ()  # of pooled rows: how many each node holds
    stream: Sampling | None = None
    sensor: Floats = NO_VALUES  # its noise, gain and offset; in pooled data, a row for each node


class TrueCoefficients:
    """The true coefficients: standard normal at round 0, then a random walk of `drift` a round in each."""

    def __init__(self, seed: int, dimension: int, drift: float) -> None:
        self._seed, self._drift = seed, drift
        self._start = keyed.generator(seed, "truth").standard_normal(dimension)
        self._paths: dict[int, Floats] = {}  # the latest two blocks
        self._block_starts = [self._start]

    def at(self, round: int) -> Floats:
        if not self._drift:
            return self._start
        block, place = divmod(round, BLOCK_ROUNDS)
        while len(self._block_starts) <= block:
            self._block_starts.append(self._path(len(self._block_starts) - 1)[-1].copy())
        return self._path(block)[place]

    def over(self, rounds: Ints) -> Floats:
        """(rounds, dimension), or one row for all of them."""
        return np.array([self.at(round) for round in rounds.tolist()] if self._drift else [self._start])

    def _path(self, block: int) -> Floats:
        if block not in self._paths:
            shape = BLOCK_ROUNDS, len(self._start)
            steps = self._drift * keyed.generator(self._seed, "drift", block).standard_normal(shape)
            path = np.cumsum(np.vstack([self._block_starts[block], steps]), axis=0)
            self._paths = dict([*self._paths.items()][-1:]) | {block: path}
        return self._paths[block]


class GeneratedSamples:
    """Standard normal regressors. A sensor reads `gain · (x·truth + noise · normal) + offset`."""

    def __init__(self, generator: Sampling, sensors: Floats, nodes: Ints, seed: int) -> None:
        self.dimension = generator.dimension
        self.truth = TrueCoefficients(seed, self.dimension, generator.drift)
        self._noise, self._gain, self._offset = sensors.T.copy()
        self._faulty = bool((self._gain != 1).any() or self._offset.any())
        self._keyed = keyed.Keyed(seed, "samples", nodes, self.dimension + 1)
        self.peak_power = np.ones(len(nodes))
        self.safe_steps = np.full(len(nodes), STEP_SHARE / (self.dimension + 2))

    def draw(self, round: int) -> tuple[Floats, Floats]:
        """Regressors (nodes, dimension) and targets (nodes,)."""
        normals = self._keyed.normal(round)
        regressors = normals[:, :-1]
        return regressors, self._read(regressors @ self.truth.at(round), normals[:, -1])

    def history(self, after: int, until: int, forgetting: float) -> Iterator[Floats]:
        """These rounds' rows, in pieces, scaled so that a squared error weighs `forgetting` to its age."""
        span = max(BLOCK_VALUES // (len(self._noise) * (self.dimension + 1)), 1)
        for first in range(after + 1, until + 1, span):
            rounds = np.arange(first, min(first + span, until + 1))
            rows = self._keyed.normals(rounds)
            clean = (rows[..., :-1] @ self.truth.over(rounds)[:, :, None])[..., 0]
            rows[..., -1] = self._read(clean, rows[..., -1])
            if forgetting < 1:
                rows *= (forgetting ** ((until - rounds) / 2))[:, None, None]
            yield rows.reshape(-1, self.dimension + 1)

    def _read(self, clean: Floats, normals: Floats) -> Floats:
        readings = clean + self._noise * normals
        return self._gain * readings + self._offset if self._faulty else readings


class TableSamples:
    """Each round a node draws one of its own rows at random. A node with none draws zeros, and so relays."""

    def __init__(self, tables: Sequence[Floats], nodes: Ints, seed: int) -> None:
        self.dimension: int = tables[0].shape[1] - 1
        self._tables = [rows if len(rows) else np.zeros((1, self.dimension + 1)) for rows in tables]
        self._counts = np.array([len(rows) for rows in self._tables])
        self._starts = np.cumsum(self._counts) - self._counts
        self._rows = np.concatenate(self._tables)
        self._keyed = keyed.Keyed(seed, "samples", nodes)

    def draw(self, round: int) -> tuple[Floats, Floats]:
        rows = self._rows[self._starts + (self._keyed.uniform(round) * self._counts).astype(np.int64)]
        return rows[:, :-1], rows[:, -1]

    @cached_property
    def peak_power(self) -> Floats:
        """Each node's largest |x|². No step below twice its reciprocal can make an error grow."""
        return np.maximum.reduceat(self._powers, self._starts)

    @cached_property
    def safe_steps(self) -> Floats:
        mean_power = np.add.reduceat(self._powers, self._starts) / self._counts
        power = np.maximum(mean_power / STEP_SHARE, self.peak_power)
        return np.divide(1.0, power, out=np.zeros_like(power), where=power > 0)

    @cached_property
    def _powers(self) -> Floats:
        return np.einsum("ij,ij->i", self._rows[:, :-1], self._rows[:, :-1])


def design_of(rows: Floats, intercept: bool) -> Floats:
    """The rows, with a column of ones before the target if the model has an intercept."""
    return np.column_stack([rows[:, :-1], np.ones(len(rows)), rows[:, -1]]) if intercept else rows


def samples_of(data: Sequence[Plain], nodes: Ints, seed: int) -> GeneratedSamples | TableSamples:
    typed = [convert(own, LinearData) for own in data]
    if generator := typed[0].stream:
        return GeneratedSamples(generator, np.array([own.sensor for own in typed]), nodes, seed)
    return TableSamples([design_of(own.rows, own.intercept) for own in typed], nodes, seed)
