"""From near a fixed point of EM to the point itself, in few E-steps, since each costs a wave.

In the Fisher metric an EM step is the objective's gradient g, and the Hessian is −(I − C), where C is the
missing information. The surrogate gives an estimate of C, the past steps correct it (BFGS), and Lanczos's
method finds the Newton step. Curvatures are taken in absolute value, so that a saddle repels, and the
step keeps within a trust region around EM's own. The fixed points are exactly those of EM, however poor
the surrogate.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.surrogate import Surrogate
from node_agent.arrays import NO_VALUES, Floats

Operator = Callable[[Floats], Floats]

MEMORY = 16
MOST_LANCZOS_STEPS, LANCZOS_NUMBERS = 40, 12_000
#: The share of its count, or of its variance in any direction, that a component may lose in one leap.
MOST_SHRINKAGE = 0.7
#: A component with fewer rows than this takes only plain steps, and is measured as if it had this many.
DYING = 1e-3
#: Where rounding or a flat ridge bars the tolerance, it ends after this many steps that neither
#: raise the objective nor halve EM's step.
PATIENCE = 20
DAMPINGS = np.append(0, np.geomspace(1e-5, 1e3, 64))[:, None]
#: A step below this is judged by the slopes at its ends.
SMALL_MOVE = 0.01
#: The longest EM step whose gain is counted on before it is made.
MOST_SLOPE = 0.1


class Refinement(msgspec.Struct):
    """Sizes are in each component's own standard deviations."""

    proposal: Floats  # (J, F): the statistics of the mixture to evaluate next
    points: list[Floats] = []  # those evaluated lately, in order
    results: list[Floats] = []  # the sufficient statistics that the rows had under each
    plain: Floats = NO_VALUES  # where an EM step leads from the best, which may be below the floor
    best: int = -1  # the best of them, as a negative index
    objective: float = -np.inf  # the best point's
    steps: int = 0
    radius: float = 0.1  # how far beyond EM's step the model is trusted
    leap: float = 0.0  # how far beyond it `proposal` lies
    change: float = 1.0  # the coming step's largest entry
    error: float = 1.0  # the likely error after it
    contraction: float = 0.1  # its ratio to the step before
    move: float = 0.03  # its root mean square
    gain: float = np.inf  # what it should add to the objective
    rate: float = 0.5  # the share of the error that a plain EM step leaves
    mark: tuple[float, float] = (-np.inf, np.inf)  # the objective and EM's step at the last sign of progress
    stuck: int = 0  # steps since then

    @property
    def stalled(self) -> bool:
        return self.stuck >= PATIENCE

    def resolution(self, tolerance: float) -> float:
        """The rounding in the next E-step's sums, for each row, that would not slow it down."""
        flatness, pace = max(1 - self.rate, 1e-3), min(max(self.contraction, 0.1), self.rate, 0.5)
        return flatness * max(0.3 * min(self.move, 0.3) * pace**2, tolerance / 30)

    def advance(self, model: "Curvature", point: Floats, result: Floats, objective: float) -> None:
        """Take in the sufficient statistics and the objective that the rows had under a `point`."""
        self.steps, self.stuck = self.steps + 1, self.stuck + 1
        point, floored = model.floored(np.array([point, result]))
        self.points, self.results = [*self.points, point][-MEMORY:], [*self.results, floored][-MEMORY:]
        metric = model.metric(result)
        gained = (
            self._slope_gain(metric) if self.leap and self.move < SMALL_MOVE else objective - self.objective
        )
        # A long step along a curved ridge falls off it a little, which the next EM step makes good.
        credit = min(
            float((metric.flat((floored - point)[None]) ** 2).sum()), (MOST_SLOPE * metric.root_rows) ** 2
        )
        if self.leap and not gained + credit >= 0:
            self.best -= 1
            self.radius = self.leap / 3 if self.best > -5 else 0.0
            metric = model.metric(self.plain)
        else:
            if gained + credit > 0.3 * self.gain or not self.leap:
                self.radius = max(self.radius, 2.5 * self.leap) or self.move
            self.best, self.objective, self.plain = -1, objective, result
        self._propose(metric, model.hessian(metric))

    def _slope_gain(self, metric: "FisherMetric") -> float:
        """The last step's gain by the trapezoid rule, which rounding in the objective cannot spoil."""
        before, after = self.points[self.best - 1], self.points[-1]
        slopes = self.results[self.best - 1] - before + self.results[-1] - after
        step, slope = metric.flat(np.array([after - before, slopes / 2]))
        return float(step @ slope)

    def _propose(self, metric: "FisherMetric", hessian: Operator) -> None:
        points, results = np.array(self.points), np.array(self.results)
        result, gradients = self.plain, metric.flat(results - points)
        gradient, steps = gradients[self.best], metric.flat(points[1:] - points[:-1])
        hessian = _corrected(hessian, steps, gradients[:-1] - gradients[1:])
        beyond, gain, self.rate = _newton_leap(hessian, gradient, self.radius * metric.root_rows)
        beyond = beyond.reshape(result.shape) * (result[:, :1] > DYING)
        extra = metric.statistics(beyond)
        kept = 1 / max(1.0, metric.shrinkage(extra) / MOST_SHRINKAGE)
        self.proposal, self.gain = result + kept * extra, kept * gain
        self.leap = kept * float(np.linalg.norm(beyond)) / metric.root_rows
        plain = gradient.reshape(result.shape) / np.sqrt(metric.counts)
        self._measure(np.abs(plain), np.abs(plain + kept * beyond / np.sqrt(metric.counts)), metric.noise)

    def _measure(self, plain: Floats, whole: Floats, noise: float) -> None:
        """From the sizes of EM's step and of the `whole` coming one."""
        change = float(max(plain.max(), whole.max()))
        free = self.best == -1 and self.leap < 0.5 * self.radius
        self.contraction = change / self.change if free or self.steps == 1 else 1.0
        self.error = change * min(max(4 * self.contraction, 0.1), 2.0) if self.steps > 1 else 2 * change
        self.change, self.move = change + 1e-300, float(np.sqrt((whole**2).mean()))
        if self.objective > self.mark[0] + 10 * noise or plain.max() < self.mark[1] / 2:
            self.mark, self.stuck = (self.objective, float(plain.max())), 0


class FisherMetric:
    """Measures a change of statistics against each component's own count, mean and covariance."""

    def __init__(self, inference: Likelihood, local_weights: bool, statistics: Floats) -> None:
        self.at, self.whitening = statistics, inference.whitening(statistics)
        self.counts, side = statistics[:, :1] + DYING, self.whitening.back.shape[-1]
        self.root_rows = float(np.sqrt(self.counts.sum()))
        self._variances = moments.pack(moments.identity(side)) * (np.arange(statistics.shape[1]) > 0)
        self._factors = np.where(self._variances, np.sqrt(0.5), 1.0)
        self._steering = self._factors.copy()
        self._steering[0] = not local_weights  # local weights follow from the components
        # A log-density is a sum of terms this large, which mostly cancel if a component is narrow.
        terms = (self.whitening.forward**2).sum(axis=1) * moments.diagonal(moments.unpack(statistics))
        self.noise = float(1e-15 * terms.sum() + 1e-11 * statistics[:, 0].sum())

    def relative(self, changes: Floats) -> Floats:
        return moments.transformed(self.whitening.forward, changes) / self.counts

    def flat(self, changes: Floats, scale: Floats | None = None) -> Floats:
        """Changes (k, J, F) as vectors whose dot product is the complete data's Fisher information."""
        whitened = moments.transformed(self.whitening.forward, changes)
        whitened -= whitened[..., :1] * self._variances
        whitened *= self._steering * (self.counts**-0.5 if scale is None else scale)
        return whitened.reshape(len(changes), self.at.size)

    def statistics(self, vector: Floats) -> Floats:
        """The inverse of `flat`."""
        whitened = vector.reshape(self.at.shape) * np.sqrt(self.counts) / self._factors
        return moments.transformed(self.whitening.back, whitened + whitened[:, :1] * self._variances)

    def coefficients(self, vectors: Floats, scale: Floats) -> Floats:
        """The adjoint of `flat`: the vectors as changes in the log-densities' coefficients."""
        whitened = vectors.reshape(-1, *self.at.shape) * (self._steering * scale)
        whitened[..., 0] -= whitened @ self._variances
        copies = moments.copies(self.whitening.back.shape[-1])
        return moments.transformed(self.whitening.forward.mT, whitened / copies) * copies

    def shrinkage(self, change: Floats) -> float:
        return float(-np.linalg.eigvalsh(moments.unpack(self.relative(change)))[:, 0].min())


class Curvature:
    """What is known of the objective's shape without a message. With no surrogate, that is nothing."""

    def __init__(self, inference: Likelihood, local_weights: bool, surrogate: Surrogate | None) -> None:
        self._inference, self._local_weights, self._surrogate = inference, local_weights, surrogate

    def floored(self, statistics: Floats) -> Floats:
        """What lies below the floor makes no difference to the mixture, so it must not count as a slope."""
        return self._inference.floored(statistics)

    def metric(self, statistics: Floats) -> FisherMetric:
        return FisherMetric(self._inference, self._local_weights, statistics)

    def hessian(self, metric: FisherMetric) -> Operator:
        """I − C. A component that is tiny or on the floor is left out of C."""
        if self._surrogate is None:
            return lambda vectors: vectors.copy()
        inference, statistics = self._inference, metric.at
        respond, counts = self._surrogate.sensitivity(
            statistics, inference.coefficients(statistics, metric.whitening)
        )
        floor, side = inference.columns.floor, 1 + inference.columns.dimension
        free = (metric.whitening.forward[:, 1:, 1:] ** 2 * floor).sum(axis=2) < 0.9
        free = moments.pack(moments.outer(np.column_stack([np.ones(len(free)), free])))
        scale = free * ((np.minimum(counts, statistics[:, 0]) > side) / np.sqrt(counts + 1))[:, None]

        def product(vectors: Floats) -> Floats:
            return vectors - metric.flat(respond(metric.coefficients(vectors, scale)), scale)

        return product


def _corrected(hessian: Operator, steps: Floats, differences: Floats) -> Operator:
    """With a BFGS update for each past step, and the `differences` that it made to the gradient."""
    if not len(steps):
        return hessian
    vectors, signs = np.zeros((2 * len(steps), steps.shape[1])), np.zeros(2 * len(steps))
    for place, (step, seen, expected) in enumerate(zip(steps, differences, hessian(steps), strict=True)):
        expected = expected + (vectors @ step * signs) @ vectors
        for slot, vector, sign in ((2 * place, expected, -1), (2 * place + 1, seen, 1)):
            curvature = float(vector @ step)
            if curvature**2 <= 1e-4 * float(vector @ vector) * float(step @ step):
                signs[2 * place] = 0
                break
            vectors[slot], signs[slot] = vector, sign / curvature
    return lambda given: hessian(given) + (given @ vectors.T * signs) @ vectors


def _newton_leap(hessian: Operator, gradient: Floats, radius: float) -> tuple[Floats, float, float]:
    """The step less the gradient, damped to within `radius`; what it should gain; and EM's rate."""
    length = float(np.linalg.norm(gradient))
    if length < 1e-100:
        return 0 * gradient, 0.0, 0.0
    basis, projected = _lanczos(hessian, gradient / length)
    curvatures, axes = np.linalg.eigh(projected)
    curvatures, parts = np.clip(np.abs(curvatures), 1e-5, 1), length * axes[0]
    damping = DAMPINGS
    extras = parts * (1 - curvatures) / (curvatures + damping)
    fitting = np.flatnonzero((extras**2).sum(axis=1) <= radius**2)
    extra = extras[fitting[0]] if len(fitting) else 0 * parts
    gain = (parts + extra) @ (parts - 0.5 * curvatures * (parts + extra))
    return axes @ extra @ basis, float(gain), float(1 - curvatures.min())


def _lanczos(operator: Operator, first: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis in which operator⁻¹(first) lies to within a hundredth, and the operator in it."""
    most = min(MOST_LANCZOS_STEPS, len(first), max(LANCZOS_NUMBERS // len(first), 12))
    basis, projected = np.zeros((most + 1, len(first))), np.zeros((most + 1, most + 1))
    basis[0], residual, pivot, link = first, 1.0, 1.0, 0.0
    for size in range(1, most + 1):
        vector = operator(basis[size - 1 : size])[0]
        overlaps = basis[:size] @ vector
        vector -= overlaps @ basis[:size]
        projected[size - 1, :size] = overlaps
        pivot, link = overlaps[-1] - link**2 / pivot or 1e-30, float(np.sqrt(vector @ vector))
        residual *= link / abs(pivot)
        if residual < 0.01 or link < 1e-6:
            break
        basis[size] = vector / link
    return basis[:size], projected[:size, :size]
