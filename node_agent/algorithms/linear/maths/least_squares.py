"""Least squares from triangular factors, which merge like the normal equations but keep twice the digits.

The factor of rows [X y] is the R of their QR decomposition, so RᵀR = [X y]ᵀ[X y].
"""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, cast

import msgspec
import numpy as np
from msgspec import Meta

from node_agent.algorithms.linear.samples import GeneratedSamples, LinearData, design_of
from node_agent.arrays import NO_VALUES, Floats, Ints, Plain, convert
from node_agent.data.feed import Feed, feed_of
from node_agent.network.topology import View

#: The weight that a sample keeps each time its node takes another. Left out, it suits a generator's drift.
Forgetting = Annotated[float, Meta(gt=0, le=1)] | None
#: Columns, each scaled to length 1, count as dependent below this ratio of singular values.
RANK_TOLERANCE = 1e-11
#: A long table is factored in blocks that fit a processor's cache, which is up to three times as fast.
BLOCK_VALUES = 50_000


def merged(factor: Floats, pieces: Iterable[Floats]) -> Floats:
    """A square `factor` with more rows, or other factors, taken in."""
    for rows in pieces:
        factor = cast(Floats, np.linalg.qr(np.concatenate([factor, rows]), mode="r"))
    return factor


def blocks_of(rows: Floats) -> list[Floats]:
    step = max(BLOCK_VALUES // rows.shape[1], 8 * rows.shape[1])
    return [rows[at : at + step] for at in range(0, len(rows), step)]


def factor_of(rows: Floats) -> Floats:
    return merged(np.zeros((rows.shape[1], rows.shape[1])), blocks_of(rows))


def aged(rows: Floats, forgetting: float | None) -> Floats:
    """One node's rows, oldest first, scaled so that a squared error weighs `forgetting` to its age."""
    if not forgetting or forgetting == 1:
        return rows
    return rows * (forgetting ** (np.arange(len(rows))[::-1] / 2))[:, None]


def solve(rows: Floats) -> tuple[Floats, bool]:
    """The best coefficients for rows or their factor, and whether they are the only best ones."""
    lengths = np.linalg.norm(rows[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    scaled, _, rank, _ = np.linalg.lstsq(rows[:, :-1] / lengths, rows[:, -1], rcond=RANK_TOLERANCE)
    return scaled / lengths, bool(rank == len(lengths))


class RunningFactor(msgspec.Struct):
    """Of a generator's samples, up to the round `read`."""

    round: int = 0  # the node's own
    factor: Floats = NO_VALUES
    read: int = 0


class OwnSamples(NamedTuple):
    """A table's factor; or an empty one, with a generator or a feed."""

    view: View
    factor: Floats
    rows: int
    intercept: bool
    generator: GeneratedSamples | None = None
    forgetting: float = 1.0
    feed: Feed | None = None

    @classmethod
    def of(cls, plain: Plain, view: View, nodes: Ints, forgetting: float | None) -> "OwnSamples":
        data = convert(plain, LinearData)
        if data.stream:
            empty = np.zeros((data.stream.dimension + 1,) * 2)
            generator = GeneratedSamples(data.stream, data.sensor.reshape(-1, 3), nodes, view.seed)
            return cls(view, empty, 0, False, generator, forgetting or data.stream.forgetting)
        design = design_of(data.rows, data.intercept)
        if forgetting:
            tables = np.split(design, np.cumsum(data.sizes[:-1], dtype=int))
            design = np.concatenate([aged(rows, forgetting) for rows in tables])
        return cls(
            view, factor_of(design), len(data.rows), data.intercept, None, forgetting or 1.0, feed_of(plain)
        )

    def until(self, round: int, running: RunningFactor) -> Floats:
        """The factor of the table, or of the generator's samples up to `round`."""
        factor = running.factor if running.read else self.factor
        if self.generator and round > running.read:
            faded = factor * self.forgetting ** ((round - running.read) / 2)
            factor = merged(faded, self.generator.history(running.read, round, self.forgetting))
            running.factor, running.read = factor, round
        return factor
