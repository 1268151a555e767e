"""The course of a mixture: its fixed points on the nodes' sketches, now and as forecast.

EM's fixed point can vanish as the window moves, and the estimate must then jump to another. The one that it
jumps to has usually existed for a while. So a course that would jump is worked out backwards from its end,
which makes the jump early, while both are right.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments, streaming
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import LocalData
from node_agent.algorithms.mixture.maths.local_weights import best_counts
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.maths.solver import Centre
from node_agent.arrays import Floats
from node_agent.data.bits import BitReader, BitWriter
from node_agent.data.sketch import Sketch
from node_agent.data.summary import Summary

#: The root fits to at most so many stand-ins, unless that leaves a node fewer than the second number.
MOST_ROWS, LEAST_NODE_ROWS = 8000, 24
#: A course bends only at multiples of one part in this many.
PARTS = 8
#: As shares of the tolerance: the precision of a fit, the bend that is worth a knot, and the rounding.
PRECISION, BEND, ROUNDING = 0.1, 0.25, 0.125

#: By part, the mixture's table in the data's units.
Knots = dict[int, Floats]


class StandIns:
    """Rows made from the sketches. `like` gives the settings, and `columns` the readings' resolution."""

    def __init__(self, sketches: Sequence[Sketch], like: LocalData, columns: ColumnSummary) -> None:
        self._sketches, self._like, self._real = sketches, like, columns
        rows = sum(sketch.rows for sketch in sketches)
        self._stride = max(rows / max(MOST_ROWS, LEAST_NODE_ROWS * len(sketches)), 1.0)
        self._rows = [one.rows_at(_places(one.rows + one.coming, self._stride)) for one in sketches]
        self.summary = msgspec.structs.replace(
            Summary.of(np.concatenate(self._tables(0))), rows=rows, nodes=len(sketches)
        )
        self.scale, self._centres = streaming.scale_for(self.summary), dict[int, Centre]()

    def fit(self, part: int, start: Floats, tolerance: float, search: bool = False) -> tuple[Floats, float]:
        """The fixed point that a start leads to, or the best that a search finds; and its objective a row."""
        centre = self._centre(part)
        if centre is None:
            return start, 0.0
        fitting = centre.fitting
        known = fitting.statistics_behind(start)
        selection = centre.search([known]) if search else Selection.of(known)
        table = fitting.estimate(centre.refined(selection, PRECISION * tolerance))
        volume = float(np.log(fitting.columns.scale).sum())
        return table, selection.current.objective / float(fitting.columns.count) - volume

    def course(self, first: Floats, tolerance: float) -> Knots:
        """From the fixed point now."""
        last = self.fit(PARTS, first, tolerance)[0]
        knots = {0: first, PARTS: last}
        if self._is_straight(knots, 0, PARTS, tolerance):
            return knots
        knots[PARTS // 2] = self.fit(PARTS // 2, last, tolerance)[0]
        knots[0] = self.fit(0, knots[PARTS // 2], tolerance)[0]
        spans = [(0, PARTS // 2), (PARTS // 2, PARTS)]
        while spans:
            start, end = spans.pop()
            if end - start > 1 and not self._is_straight(knots, start, end, tolerance):
                middle = (start + end) // 2
                knots[middle] = self.fit(middle, knots[end], tolerance)[0]
                spans += [(start, middle), (middle, end)]
        return dict(sorted(knots.items()))

    def _is_straight(self, knots: Knots, start: int, end: int, tolerance: float) -> bool:
        if streaming.distance(knots[start], knots[end], self.scale) < tolerance:
            return True
        middle = (knots[start] + knots[end]) / 2
        found = self.fit((start + end) // 2, middle, tolerance)[0]
        return streaming.distance(found, middle, self.scale) < BEND * tolerance

    def _tables(self, part: int) -> list[Floats]:
        spans = (sketch.span_after(part / PARTS) for sketch in self._sketches)
        tables = (
            rows[round(first / self._stride) : round(end / self._stride)]
            for rows, (first, end) in zip(self._rows, spans, strict=True)
        )
        return [rows for rows in tables if len(rows)]

    def _centre(self, part: int) -> Centre | None:
        if part not in self._centres and (tables := self._tables(part)):
            columns = ColumnSummary.of(np.concatenate(tables))
            columns.closeness[:], columns.repeats[:] = self._real.closeness, self._real.repeats
            local = LocalData(tables, self._like.settings, self._like.prior)
            self._centres[part] = Centre(local.under(columns.values))
        return self._centres.get(part)


def own_weights(knots: Knots, rows: Floats, sketch: Sketch, inference: Likelihood) -> Floats:
    """(K, J): a node's best weights at each knot. `rows` are its window's, and then those to come."""
    places = _places(len(rows), max(len(rows) / 256, 1.0))
    first, end = np.array([sketch.span_after(part / PARTS) for part in knots]).T[..., None]
    inside = (places >= first) & (places < end)
    _, means, covariances = moments.from_table(np.array(list(knots.values())))
    factors = _cholesky(covariances)
    whitened = np.linalg.inv(factors) @ (rows[places.astype(int)].T - means[..., None])
    logs = -0.5 * (whitened * whitened).sum(axis=2) - np.log(moments.diagonal(factors)).sum(axis=2)[..., None]
    inside[~inside.any(axis=1)] = True
    densities, sizes = (
        np.exp(logs - logs.max(axis=1, keepdims=True)) * inside[:, None],
        inside.sum(axis=1)[:, None],
    )
    likeliest = densities.sum(axis=2)
    guess = (likeliest / sizes) ** 8 + 1e-4  # most nodes' rows lie in one component
    return inference.weights(
        best_counts(densities, inference, guess * sizes / guess.sum(axis=1)[:, None], sizes, 5e-3)
    )


def packed(knots: Knots, summary: Summary, tolerance: float) -> bytes:
    """Each knot goes as its change from the last, in numbers that no rounding can make invalid.

    They are each component's root weight, its mean, and the logarithms and ratios in its Cholesky factor.
    """
    weights, means, covariances = moments.from_table(np.array(list(knots.values())))
    scale, step, bits = streaming.scale_for(summary), _step(tolerance), BitWriter()
    factors = _cholesky(covariances / np.outer(scale, scale))
    spreads = moments.diagonal(factors)
    finer = np.clip(np.ceil(np.log2(8 * step / spreads.min(axis=(0, 2)))), 0, 40)  # for a narrow component
    ratios = (factors / spreads[..., None, :])[..., np.tri(len(scale), k=-1, dtype=bool)]
    means = (means - summary.mean) / scale * 2 ** finer[:, None]
    numbers = np.concatenate([np.sqrt(weights)[..., None], means, 2 * np.log(spreads), ratios], axis=2)
    bits.count(len(finer) - 1, 1)
    bits.count(sum(1 << part - 1 for part in knots if 0 < part < PARTS))
    for one in finer.tolist():
        bits.count(int(one))
    for at, changes in enumerate(np.diff(np.rint(numbers / step), axis=0, prepend=0).reshape(len(knots), -1)):
        for change in changes.tolist():
            bits.signed(int(change), 3 if at else 8)
    return bits.packed()


def unpacked(raw: bytes, summary: Summary, tolerance: float) -> Knots:
    scale, bits = streaming.scale_for(summary), BitReader(raw)
    size, inner, width = bits.count(1) + 1, bits.count(), len(scale)
    parts = [0, *(part for part in range(1, PARTS) if inner >> part - 1 & 1), PARTS]
    finer = np.array([bits.count() for _ in range(size)])
    count = size * moments.feature_count(width)
    changes = np.array([[bits.signed(3 if part else 8) for _ in range(count)] for part in parts], float)
    numbers = changes.cumsum(axis=0).reshape(len(parts), size, -1) * _step(tolerance)
    weights, means = numbers[..., 0] ** 2 + 1e-12, numbers[..., 1 : 1 + width] / 2.0 ** finer[:, None]
    factors = np.tile(np.eye(width), (len(parts), size, 1, 1))
    factors[..., np.tri(width, k=-1, dtype=bool)] = numbers[..., 1 + 2 * width :]
    factors *= np.exp(numbers[..., None, 1 + width : 1 + 2 * width] / 2) * scale[:, None]
    gaussians = moments.Gaussians(
        weights / weights.sum(axis=1, keepdims=True), summary.mean + means * scale, factors @ factors.mT
    )
    return dict(zip(parts, moments.to_table(gaussians), strict=True))


def _cholesky(covariances: Floats) -> Floats:
    return np.linalg.cholesky(covariances).astype(np.float64, copy=False)


def _step(tolerance: float) -> float:
    return min(ROUNDING * tolerance, 0.02)


def _places(rows: int, stride: float) -> Floats:
    return np.floor((np.arange(max(round(rows / stride), 1)) + 0.5) * min(stride, rows))
