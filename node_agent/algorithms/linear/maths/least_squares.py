"""Least squares from triangular factors, which merge like the normal equations but keep twice the digits.

The factor of rows [X y] is the R of their QR decomposition, so RᵀR = [X y]ᵀ[X y].
"""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, cast

import numpy as np
from msgspec import Meta

from node_agent.algorithms.linear.samples import Stream, stream_of, table_of
from node_agent.arrays import Floats, Ints, Plain
from node_agent.network.topology import View

#: The weight that a stream's sample keeps each round. Left out, it suits the stream's drift.
Forgetting = Annotated[float, Meta(gt=0, le=1)] | None
#: Columns, each scaled to length 1, count as dependent below this ratio of singular values.
RANK_TOLERANCE = 1e-11


def merged(factor: Floats, pieces: Iterable[Floats]) -> Floats:
    """A square `factor` with more rows, or other factors, taken in."""
    for rows in pieces:
        factor = cast(Floats, np.linalg.qr(np.concatenate([factor, rows]), mode="r"))
    return factor


def factor_of(rows: Floats) -> Floats:
    return merged(np.zeros((rows.shape[1], rows.shape[1])), [rows])


def solve(rows: Floats) -> tuple[Floats, bool]:
    """The best coefficients for rows or their factor, and whether they are the only best ones."""
    lengths = np.linalg.norm(rows[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    scaled, _, rank, _ = np.linalg.lstsq(rows[:, :-1] / lengths, rows[:, -1], rcond=RANK_TOLERANCE)
    return scaled / lengths, bool(rank == len(lengths))


class Evidence(NamedTuple):
    """A table's factor, or a stream and an empty one."""

    view: View
    factor: Floats
    stream: Stream | None = None
    forgetting: float = 1.0

    @classmethod
    def of(cls, data: Plain, view: View, nodes: Ints, forgetting: float | None) -> "Evidence":
        if "rows" in data:
            return cls(view, factor_of(table_of(data)))
        stream = stream_of(data, nodes, view.seed)
        empty = np.zeros((stream.dimension + 1, stream.dimension + 1))
        return cls(view, empty, stream, forgetting or data["stream"]["forgetting"])

    def until(self, round: int, memory: Plain) -> Floats:
        """The factor of the table, or of the stream up to `round`. `memory` keeps the running one."""
        if self.stream is None:
            return self.factor
        factor, read = memory.get("factor", self.factor), memory.get("read", 0)
        if round > read:
            aged = factor * self.forgetting ** ((round - read) / 2)
            factor = merged(aged, self.stream.history(read, round, self.forgetting))
            memory.update(factor=factor, read=round)
        return factor
