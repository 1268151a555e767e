"""From near a fixed point of EM to the point itself, in few E-steps, since each costs a wave.

In the Fisher metric an EM step is the objective's gradient g, and the Hessian is −(I − C), where C is the
missing information. The surrogate gives an estimate of C, whose curvatures are taken in absolute value so
that a saddle repels. Past steps correct it (L-BFGS), and the step keeps within a trust region around EM's
own. The fixed points are exactly those of EM, however poor the surrogate.
"""

from math import sqrt

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths.curvature import DYING, Curvature, FisherMetric, Hessian, Operator
from node_agent.arrays import NO_VALUES, Floats

#: The past steps that are kept, and the most numbers in them.
MEMORY, MEMORY_NUMBERS = 30, 40_000
MOST_LANCZOS_STEPS, LANCZOS_NUMBERS = 25, 6000
#: The share of its count, or of its variance in any direction, that a component may lose in one leap.
MOST_SHRINKAGE = 0.7
#: Where rounding or a flat ridge bars the tolerance, it ends after this many steps that neither
#: raise the objective nor halve EM's step.
MOST_IDLE_STEPS = 20
#: The surrogate cannot tell curvatures apart that are below this share of its error, within these bounds.
DAMPING, LEAST_DAMPING, MOST_DAMPING = 0.25, 1e-3, 0.1
#: Past steps further off than this say less of the curvature here than a surrogate with no error does.
NEAR = 0.03
#: A step below this is judged by the slopes at its ends.
SMALL_MOVE = 0.01
#: Over a step below this, a ridge does not bend.
STRAIGHT = 1e-3
#: The longest EM step whose gain is counted on before it is made.
MOST_SLOPE = 0.1
#: A component with more than this many times its column's variance needs a finer tolerance, down to the last.
WIDE, FINEST = 3.0, 1e-11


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
    lost: bool = False  # the last step was taken on credit
    cautious: bool = False  # it has been stuck, so every step must now gain at once
    widest: float = 1.0  # the largest variance of any component, in its column's

    @property
    def stalled(self) -> bool:
        return self.stuck >= MOST_IDLE_STEPS

    def narrowed(self, tolerance: float) -> float:
        """So that it also holds in the columns' units, where a component of gross outliers is vast."""
        return min(tolerance, max(tolerance * WIDE / self.widest, FINEST))

    def resolution(self, tolerance: float) -> float:
        """The rounding in the next E-step's sums, for each row, that would not slow it down."""
        flatness, pace = max(1 - self.rate, 1e-3), min(max(self.contraction, 0.1), self.rate, 0.5)
        finer = 0.5**self.stuck  # in case the rounding itself is what holds it up
        return flatness * max(0.3 * finer * min(self.move, 0.3) * pace**2, tolerance / 30)

    def advance(self, model: Curvature, point: Floats, result: Floats, objective: float) -> None:
        """Take in the sufficient statistics and the objective that the rows had under a `point`."""
        self.steps, self.stuck = self.steps + 1, self.stuck + 1
        kept = min(MEMORY, max(MEMORY_NUMBERS // point.size, 8))
        point, floored = model.floored(np.array([point, result]))
        self.points, self.results = [*self.points, point][-kept:], [*self.results, floored][-kept:]
        metric = model.metric(result)
        gained = (
            self._slope_gain(metric) if self.leap and self.move < SMALL_MOVE else objective - self.objective
        )
        # A long step along a curved ridge falls off it a little, which the next EM step makes good.
        credit = min(
            float((metric.flat((floored - point)[None]) ** 2).sum()), (MOST_SLOPE * metric.root_rows) ** 2
        )
        credit = 0.0 if self.cautious or self.lost else credit
        if self.leap and not gained + credit >= 0:
            self.best -= 1
            self.radius = self.leap / 3 if self.best > -5 else 0.0
            metric = model.metric(self.plain)
        else:
            self.lost = bool(self.leap and gained < 0)
            if gained > 0.3 * self.gain or not self.leap:
                self.radius = max(self.radius, 2.5 * self.leap) or self.move
            elif self.lost:
                self.radius = 0.7 * self.leap
            self.best, self.objective, self.plain = -1, objective, result
        if self.stuck >= MOST_IDLE_STEPS // 2 and not self.cautious:
            self.cautious, self.stuck, self.mark = True, 0, (self.objective, np.inf)
        if self.stuck >= MOST_IDLE_STEPS - 3:
            self.radius = 0.0  # plain steps, which cannot fail unless it has arrived
        self.widest = float((metric.whitening.back[:, 1:, 1:] ** 2).sum(axis=2).max())
        self._propose(metric, model.hessian(metric))

    def _slope_gain(self, metric: FisherMetric) -> float:
        """The last step's gain by the trapezoid rule, which rounding in the objective cannot spoil."""
        before, after = self.points[self.best - 1], self.points[-1]
        slopes = self.results[self.best - 1] - before + self.results[-1] - after
        step, slope = metric.flat(np.array([after - before, slopes / 2]))
        return float(step @ slope)

    def _propose(self, metric: FisherMetric, hessian: Hessian) -> None:
        points, results = np.array(self.points), np.array(self.results)
        result, gradients = self.plain, metric.flat(results - points)
        gradient, places = gradients[self.best], metric.flat(points - points[self.best])
        offsets = np.linalg.norm(places[1:] + places[:-1], axis=1) / (2 * metric.root_rows)
        near = offsets < NEAR + hessian.error**2 / NEAR
        steps, differences = (places[1:] - places[:-1])[near], (gradients[:-1] - gradients[1:])[near]
        step, self.rate = _newton_step(hessian, steps, differences, gradient)
        beyond = (step - gradient).reshape(result.shape) * (result[:, :1] > DYING)
        beyond *= (
            within := min(1.0, self.radius * metric.root_rows / (float(np.linalg.norm(beyond)) + 1e-300))
        )
        extra = _as_statistics(beyond, metric, hessian)
        kept = 1 / max(1.0, metric.shrinkage(extra) / MOST_SHRINKAGE)
        self.proposal, further = result + kept * extra, max(float(gradient @ beyond.ravel()), 0.0)
        self.gain = 0.5 * float(gradient @ gradient) + kept * (1 - kept * within / 2) * further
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


def _as_statistics(step: Floats, metric: FisherMetric, hessian: Hessian) -> Floats:
    """A flat step (J, F) as a change of statistics.

    Two components that share a cluster must keep their joint moments, so a ridge is nearly straight in the
    statistics, but only if the counts move too. Local weights are no part of the step, so they are foreseen.
    """
    if hessian.following and np.linalg.norm(step) > STRAIGHT * metric.root_rows:
        counts, step = metric.counts[:, 0], step.copy()
        step[:, 0] = (
            np.clip(hessian.following(step), -counts / 2, counts) / np.sqrt(counts) * (counts > 2 * DYING)
        )
    return metric.statistics(step)


def _newton_step(
    hessian: Hessian, steps: Floats, differences: Floats, gradient: Floats
) -> tuple[Floats, float]:
    """The step, and EM's rate. `differences` are those that the past `steps` made to the gradient."""
    curvatures = (steps * differences).sum(axis=1)
    sound = curvatures > 0.01 * np.linalg.norm(steps, axis=1) * np.linalg.norm(differences, axis=1) + 1e-200
    steps, differences, curvatures = steps[sound], differences[sound], curvatures[sound]
    rest, shares = gradient.copy(), np.zeros(len(steps))
    for past in reversed(range(len(steps))):
        shares[past] = steps[past] @ rest / curvatures[past]
        rest -= shares[past] * differences[past]
    length = float(np.linalg.norm(rest)) + 1e-150
    damping = min(max(DAMPING * hessian.error, LEAST_DAMPING), MOST_DAMPING)
    basis, projected = _lanczos(hessian.missing, 1 + damping, rest / length)
    values, axes = np.linalg.eigh(projected)
    values = np.minimum(np.abs(1 - values) + damping, 1.0)
    step = axes @ (length * axes[0] / values) @ basis
    for past in range(len(steps)):
        step += (shares[past] - differences[past] @ step / curvatures[past]) * steps[past]
    return step, 1 - min(float(values.min()), float(gradient @ step + 1e-300) / float(step @ step + 1e-300))


def _lanczos(operator: Operator, shift: float, first: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis that holds (shift − operator)⁻¹ first to within 2%, and the operator in it."""
    most = min(MOST_LANCZOS_STEPS, len(first), max(LANCZOS_NUMBERS // len(first), 6))
    basis, projected = np.zeros((most + 1, len(first))), np.zeros((most + 1, most + 1))
    basis[0], residual, pivot, link = first, 1.0, 1.0, 0.0
    for size in range(1, most + 1):
        vector, so_far = operator(basis[size - 1]), basis[:size]
        overlaps = projected[size - 1, :size] = so_far @ vector
        vector -= overlaps @ so_far
        pivot, link = shift - overlaps.item(-1) - link**2 / pivot or 1e-30, sqrt(vector @ vector)
        residual *= link / abs(pivot)
        if residual < 0.02 or link < 1e-6:
            break
        basis[size] = vector / link
    return basis[:size], projected[:size, :size]
