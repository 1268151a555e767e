"""How far new readings pull a mixture, and how often the root lets the network refit it.

A mixture is compared in standard units: weights as they are, means in the columns' standard deviations,
and variances in the columns' variances.
"""

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.arrays import NO_VALUES, Floats
from node_agent.data.forecast import Course
from node_agent.data.sketch import Sketch
from node_agent.data.summary import Summary
from node_agent.data.tracker import scale_of

#: In judging readings a component is at least this wide, in the columns' standard deviations.
LEAST_WIDTH = 0.02
LEAST_WEIGHT = 0.02
#: The pull of a reading far out in a light component. A device looks as often as if each had that.
MOST_INFLUENCE = 100.0
#: Rows that are worked on at once, to spare a device's memory.
PIECE = 4096
#: What the tree adds to a wave, in bytes a node; and the share of nodes that pass a broadcast on.
WAVE_BYTES, FORWARDERS = 45, 0.5
#: The share of what collecting would cost that the root plans to spend, and how many refits it may run up.
BUDGET, OVERDRAFT = 0.7, 30
#: The fit is *jumpy* while more than this share of recent refits found it to have moved past the tolerance.
JUMPY, RECENT = 0.5, 30
#: Readings are smooth if their noise is at most these shares of the columns' and the components' variance.
#: Once they are being forecast, the limits are wider by the last factor.
OF_COLUMNS, OF_COMPONENTS, STAYING = 0.2, 1.2, 1.5
#: A refit's lag counts this much less with each later one.
FADING = 0.8
LATE = 8  # rows


def scale_for(summary: Summary) -> Floats:
    return np.where(summary.spread > 1e-9 * np.abs(summary.mean), scale_of(summary), 1.0)


def noise_in(rows: Floats) -> Floats:
    """Each column's variance about a smooth curve, in all or of late, times the number of rows."""
    if len(rows) < 3:
        return np.zeros(rows.shape[1])
    squares = np.diff(rows[-PIECE:], 2, axis=0) ** 2 / 6
    noise: Floats = len(rows) * np.maximum(squares.mean(axis=0), squares[-LATE:].mean(axis=0))
    return noise


def is_smooth(noise: Floats, summary: Summary, estimate: Floats, leeway: float = 1.0) -> bool:
    """Whether a node's next reading is like its last, and no fresh draw from the whole mixture."""
    weights, _, covariances = moments.from_table(estimate)
    most = np.minimum(OF_COLUMNS * summary.spread**2, OF_COMPONENTS * weights @ moments.diagonal(covariances))
    return bool((noise <= leeway * most).all())


def whiteners_of(estimate: Floats, scale: Floats) -> Floats:
    """(J, d, d + 1): each maps [reading, 1] to its component's standard normal coordinates."""
    _, means, covariances = moments.from_table(estimate)
    standard = covariances / np.outer(scale, scale) + LEAST_WIDTH**2 * np.eye(len(scale))
    inverse = np.linalg.inv(np.linalg.cholesky(standard)) / scale
    return np.concatenate([inverse, -inverse @ means[..., None]], axis=2)


def parameters_of(estimate: Floats, own_weights: Floats, scale: Floats) -> Floats:
    """(J, d + 3, d + 1), for `influence`: the whiteners, with three more rows for each component."""
    weights, means, covariances = moments.from_table(estimate)
    whiteners = whiteners_of(estimate, scale)
    volumes = np.log(np.abs(moments.diagonal(whiteners[..., :-1]))).sum(axis=1)
    rows = (
        np.column_stack([means, np.log(np.maximum(own_weights, LEAST_WEIGHT)) + volumes]),
        np.column_stack([moments.diagonal(covariances) / scale**2, weights]),
        np.tile(np.append(scale, 0.0), (len(weights), 1)),
    )
    return np.concatenate([whiteners, np.stack(rows, axis=1)], axis=1)


def influence(parameters: Floats, rows: Floats) -> Floats:
    """What one EM step would make of these rows: a row for each component's weight, means and variances."""
    if len(rows) > PIECE:
        return np.sum(
            [influence(parameters, rows[at : at + PIECE]) for at in range(0, len(rows), PIECE)], axis=0
        )
    whiteners, (first, second, third) = parameters[:, :-3], parameters[:, -3:].swapaxes(0, 1)
    means, constants, variances, weights = first[:, :-1], first[:, -1:], second[:, :-1], second[:, -1:]
    whitened = whiteners[..., :-1] @ rows.T + whiteners[..., -1:]  # (J, d, n)
    joint = constants - 0.5 * np.einsum("jdn,jdn->jn", whitened, whitened)
    shares = np.exp(joint - joint.max(axis=0))
    shares /= shares.sum(axis=0)
    offsets = (rows.T - means[..., None]) / third[:, :-1, None]
    counts, shares = shares.sum(axis=1, keepdims=True), shares[..., None]
    moves = np.hstack([(offsets @ shares)[..., 0], (offsets**2 @ shares)[..., 0] - counts * variances])
    return np.hstack([counts - len(rows) * weights, moves / np.maximum(weights, LEAST_WEIGHT)])


def leverage(estimate: Floats, whiteners: Floats, scale: Floats, row: Floats) -> float:
    """How far a change of one standard deviation in a row moves its component, times the number of rows."""
    weights, means, _ = moments.from_table(estimate)
    volumes = np.log(moments.diagonal(whiteners[..., :-1])).sum(axis=1)
    own = int((volumes - 0.5 * np.square(whiteners @ np.append(row, 1.0)).sum(axis=1)).argmax())
    return float(max(1.0, 2 * np.abs((row - means[own]) / scale).max()) / max(weights[own], LEAST_WEIGHT))


def lag(old: Floats, new: Floats, scale: Floats) -> float:
    """How far each component of the new table is from the nearest of the old, at most."""
    if old.shape != new.shape:
        return np.inf
    return float((np.abs(new[:, None] - old) / _units(scale)).max(axis=2).min(axis=1).max())


def distance(old: Floats, new: Floats, scale: Floats) -> float:
    """Between tables whose components stand in the same order."""
    return float((np.abs(new - old) / _units(scale)).max())


def _units(scale: Floats) -> Floats:
    return np.concatenate([[1.0], scale, moments.pack(np.outer(scale, scale))])


class Refit(msgspec.Struct):
    """The root's account of a stream.

    EM's fixed point can jump when the window barely moves, as where components overlap. No pace of refits
    then holds the tolerance, so they are spaced to cost no more than collecting the readings would.
    """

    summary: bytes = b""  # of the refit under way
    exact: bool = False  # no node's readings are still coming, so it goes to the fixed point
    before: Floats = NO_VALUES  # the last refit's estimate
    credit: float = 0.0  # bytes
    income: float = 0.0  # for one reading at each node
    spent: float = 0.0  # on the refit under way
    cost: float = 0.0  # of a recent refit
    missed: float = 0.0  # the share of recent refits
    spaced: bool = False
    peak: float = 0.0  # the largest recent lag, fading
    noise: Floats = NO_VALUES  # as in `Arrivals`
    # While readings are forecast.
    sketches: dict[int, Sketch] = {}  # by node
    course: Course | None = None  # from `before`, with the network's weights
    objective: float = np.inf  # a row, after the last search
    renewed: float = 0.0  # the share of the window since then

    def earn(self, readings: int, hops: int, nodes: int, columns: int) -> None:
        self.credit += BUDGET * 4 * columns * hops
        if readings:
            self.income = BUDGET * 4 * columns * hops / readings * nodes

    def spend(self, nodes: int, up: int, down: int) -> None:
        self.spent += nodes * (WAVE_BYTES + up + FORWARDERS * down)

    def stamina(self, lag: float, allowed: float) -> float:
        """How long the fit can be trusted to move less than is `allowed`, in gaps between refits."""
        self.peak = max(min(lag, 1.0), FADING * self.peak)
        return allowed / (2 * self.peak + 1e-9)

    def pause(self, missed: bool, window: float) -> int:
        """End a refit. Returns how many readings each node is to take before it asks for another.

        `window` is the number of readings in a node's window.
        """
        self.missed += (missed - self.missed) / RECENT
        self.cost += (self.spent - self.cost) / RECENT
        self.credit, self.spent = self.credit - self.spent, 0.0
        debt = -self.credit - OVERDRAFT * self.cost
        self.spaced = self.missed > JUMPY and debt > 0 and self.income > 0
        return round(min((self.cost + debt / RECENT) / self.income, window / 2)) if self.spaced else 0
