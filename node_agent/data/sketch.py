"""A smooth signal's window as a few straight pieces, which a node and the root keep alike.

A piece has a number of rows and, for each column, a mean, a slope and a scatter about its line. No piece
stands for fewer than three rows. An *update* adds the pieces for a node's new rows, and says how many rows
have left the window, and how many will come and go before the next update. The last piece forecasts those
that will come.
"""

import heapq
import math
import zlib

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats
from node_agent.data.bits import BitReader, BitWriter

LEAST_ROWS = 3
#: In one update; and in a sketch, which is then made anew.
MOST_NEW_PIECES, MOST_PIECES = 32, 128
#: A piece is split if its scatter is over this many units, and the gain this many times the noise's variance.
CLOSE_ENOUGH, WORTH_SPLITTING = 1.0, 12.0


class Update(msgspec.Struct):
    """`pieces` are whole numbers: a count; the means' offsets from the forecast; the rises; the scatters."""

    gone: int
    pieces: list[list[int]]
    waiting: int  # rows too few for a piece
    coming: int
    leaving: int

    def write(self, bits: BitWriter) -> None:
        bits.count(self.coming, 3)
        bits.signed(self.leaving - self.coming)
        bits.count(self.waiting)
        bits.count(len(self.pieces), 1)
        for count, *values in self.pieces:
            bits.count(count - LEAST_ROWS, 2)
            for place, value in enumerate(values):
                bits.signed(value, 2) if 3 * place < 2 * len(values) else bits.count(value, 1)
        bits.signed(self.gone - sum(piece[0] for piece in self.pieces))

    @classmethod
    def read(cls, bits: BitReader, columns: int) -> "Update":
        coming = bits.count(3)
        leaving, waiting = coming + bits.signed(), bits.count()
        pieces = [
            [
                bits.count(2) + LEAST_ROWS,
                *(bits.signed(2) for _ in range(2 * columns)),
                *(bits.count(1) for _ in range(columns)),
            ]
            for _ in range(bits.count(1))
        ]
        return cls(bits.signed() + sum(piece[0] for piece in pieces), pieces, waiting, coming, leaving)


class Sketch(msgspec.Struct, frozen=True):
    """Rows are counted from the first that is still in the window."""

    pieces: Floats = NO_VALUES  # (P, 1 + 3d): the count, means, slopes for each row, and scatters
    gone: int = 0  # rows of the first piece
    covered: int = 0  # rows in pieces
    rows: int = 0  # in the window
    coming: int = 0
    leaving: int = 0

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.pieces.tobytes(), self.gone)

    def updated(self, update: Update, origin: Floats, units: Floats) -> "Sketch":
        """`origin` forecasts the first piece of all. Sums and products alone give the same bits anywhere."""
        pieces, gone = self.pieces.tolist(), self.gone + update.gone
        for count, *values in update.pieces:
            offset, rise, scatter = np.reshape(values, (3, -1)) * units
            mean = (_end_of(pieces[-1]) if pieces else origin) + offset
            pieces.append([count, *mean, *(rise / count), *(scatter / 2)])
        while pieces and pieces[0][0] <= gone:
            gone -= int(pieces.pop(0)[0])
        covered = int(sum(piece[0] for piece in pieces)) - gone
        if not pieces:
            return Sketch()
        return Sketch(
            np.array(pieces), gone, covered, covered + update.waiting, update.coming, update.leaving
        )

    def pieces_for(self, fresh: Floats, origin: Floats, units: Floats) -> list[list[int]]:
        """The pieces for these rows, which follow the sketch's."""
        pieces, level = [], _end_of(self.pieces[-1].tolist()) if len(self.pieces) else origin
        reached = np.zeros(len(units))
        for rows in _split((fresh - level) / units) if len(fresh) >= LEAST_ROWS else ():
            mean, slope, squares = _line(rows)
            offset, rise = np.rint(mean - reached), np.rint(slope * len(rows))
            reached += offset + rise / 2
            scatter = np.rint(2 * np.sqrt(squares / len(rows)))
            pieces.append([len(rows), *map(int, [*offset, *rise, *scatter])])
        return pieces

    def rows_at(self, places: Floats) -> Floats:
        """Stand-ins for the rows at these places, in rising order. Past the pieces they are forecasts."""
        counts, places = self.pieces[:, 0], places + self.gone
        ends = counts.cumsum()
        beyond = np.maximum(places - (ends[-1] - 1), 0)
        piece = np.minimum(ends.searchsorted(places, "right"), len(ends) - 1)
        mean, slope, scatter = self.pieces[piece, 1:].reshape(len(places), 3, -1).swapaxes(0, 1)
        rows = mean + slope * (places - beyond - (ends - (counts + 1) / 2)[piece])[:, None]
        if beyond[-1]:  # the trend dies away, and counts only as far as it stands clear of the scatter
            rise, fading = (slope[-1] * counts[-1]) ** 2, max(counts[-1] / 2, 4.0)
            trust = rise / (rise + 50 * scatter[-1] ** 2 / counts[-1] + 1e-300)
            rows += np.outer(fading * -np.expm1(-beyond / fading), trust * slope[-1])
        turns = np.outer(np.arange(len(places)), _FREQUENCIES[: rows.shape[1]])
        scattered: Floats = rows + scatter * (np.cos(turns) + np.cos(0.77 * turns + 1))
        return scattered

    def span_after(self, share: float) -> tuple[float, float]:
        """The window's first place and its end, after a share of the time to the next update."""
        return share * self.leaving, self.rows + share * self.coming


#: One for each column, so that their scatters have a variance of 1 and no correlation.
_FREQUENCIES = 2 + np.arange(1, 129) * (math.sqrt(5) - 1) / 2 % 1


def _end_of(piece: list[float]) -> Floats:
    mean, slope, _ = np.reshape(piece[1:], (3, -1))
    end: Floats = mean + slope * (piece[0] / 2)
    return end


def _line(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, its slope, and the sum of its squared residuals."""
    count = len(rows)
    mean, steps = rows.sum(axis=0) / count, np.arange(count) - (count - 1) / 2
    slope = steps @ rows * (12 / (count * (count**2 - 1)))
    residuals = rows - mean - steps[:, None] * slope
    return mean, slope, (residuals * residuals).sum(axis=0)


def _split(rows: Floats) -> list[Floats]:
    """Cut where it gains most, again and again, until each part is near enough to its line."""
    cuts, heap = [], [(*_best_cut(rows), 0, len(rows))]
    while heap[0][0] < 0 and len(heap) < MOST_NEW_PIECES:
        _, cut, start, end = heapq.heappop(heap)
        cuts.append(start + cut)
        for first, last in ((start, start + cut), (start + cut, end)):
            heapq.heappush(heap, (*_best_cut(rows[first:last]), first, last))
    return np.split(rows, sorted(cuts)) if cuts else [rows]


def _best_cut(rows: Floats) -> tuple[float, int]:
    """The change in the sum of squared residuals, and the place. The change is 0 if no cut is worth it."""
    count = len(rows)
    if count < 2 * LEAST_ROWS or (whole := float(_line(rows)[2].sum())) < CLOSE_ENOUGH**2 * rows.size:
        return 0.0, 0
    rows = rows - rows[0]
    squares = _leading_squares(rows) + _leading_squares(rows[::-1])[::-1]
    best = int(squares.argmin())
    gain = whole - float(squares[best])
    return (-gain, best + LEAST_ROWS) if gain * count > WORTH_SPLITTING * squares[best] else (0.0, 0)


def _leading_squares(rows: Floats) -> Floats:
    """The squared residuals of the line through the first 3, 4, … rows, leaving at least 3."""
    counts = np.arange(1.0, len(rows) + 1)[:, None]
    kept = slice(LEAST_ROWS - 1, -LEAST_ROWS)
    sums, moments, squares = (one.cumsum(axis=0)[kept] for one in (rows, rows * counts, rows * rows))
    counts = counts[kept]
    rises = moments - sums * (counts + 1) / 2
    left: Floats = (squares - sums**2 / counts - 12 * rises**2 / (counts * (counts**2 - 1))).sum(axis=1)
    return left
