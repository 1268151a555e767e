"""EM's fixed-point iteration, accelerated, for when every evaluation costs a wave across the network.

In the Fisher metric an EM step is the gradient of the objective, so the last few steps reveal its
curvature in the subspace they span. We take a Newton step there, with curvatures in absolute value so
that a saddle repels, and a plain EM step across it. A step that lowers the objective is dropped for
the EM step from the last good point, which cannot. The fixed points are exactly those of EM.
"""

from typing import TypedDict

import numpy as np

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.arrays import Floats

MEMORY = 10

#: The share of its count, or of its variance in any direction, that a component may lose in one leap.
MOST_SHRINKAGE = 0.7

#: A component with fewer rows than this takes only plain steps.
DYING = 1e-3

#: Where rounding or a flat ridge bars the tolerance, a climb ends after this many steps that neither
#: raise the objective nor halve EM's step.
PATIENCE = 30


class Climb(TypedDict):
    asked: Floats  # (J, F): the statistics whose mixture is to be evaluated next
    points: Floats  # (k, J, F): those evaluated so far, the best last
    images: Floats  # (k, J, F): the statistics that the rows had under each
    objectives: list[float]  # the best so far, after each of the last three evaluations
    age: int  # evaluations
    leap: float  # how far `asked` lies beyond the EM step, in lengths of that step
    reach: float  # the longest leap now trusted
    noise: float  # the rounding error in the objective
    change: float  # the size of the coming step
    mark: list[float]  # the objective and EM's step at the last sign of progress
    stuck: int  # steps since then


def begin(statistics: Floats) -> Climb:
    nothing = np.empty((0, *statistics.shape))
    return Climb(
        asked=statistics,
        points=nothing,
        images=nothing,
        objectives=[],
        age=0,
        leap=0.0,
        reach=4.0,
        noise=0.0,
        change=1.0,
        mark=[-1e300, 1e300],
        stuck=0,
    )


def best(climb: Climb) -> Floats:
    """The statistics of the best mixture known."""
    return climb["images"][-1] if len(climb["images"]) else climb["asked"]


def arrived(climb: Climb, tolerance: float) -> bool:
    return climb["change"] < tolerance or climb["stuck"] >= PATIENCE


def advance(climb: Climb, rule: Likelihood, own_weights: bool, image: Floats, objective: float) -> Climb:
    """Take in the statistics and the objective that the rows had under `asked`.

    Where nodes solve for their `own_weights`, the counts follow from the components and steer nothing.
    """
    climb = climb.copy()
    climb["age"] += 1
    climb["stuck"] += 1
    past = climb["objectives"][-2:]
    failed = climb["leap"] > 0 and not objective >= past[-1] - climb["noise"]
    place = len(climb["points"]) - failed  # a failed leap still tells of the curvature
    climb["points"] = np.insert(climb["points"], place, climb["asked"], axis=0)[-MEMORY:]
    climb["images"] = np.insert(climb["images"], place, image, axis=0)[-MEMORY:]
    climb["objectives"] = [*past, past[-1] if failed else objective]
    if failed:
        climb.update({"asked": best(climb), "reach": max(climb["leap"] / 2, 0.25), "leap": 0.0})
        return climb
    if climb["leap"] >= climb["reach"]:
        climb["reach"] *= 3
    return _leap(climb, _Metric(rule, own_weights, image))


def _leap(climb: Climb, metric: "_Metric") -> Climb:
    points, images = climb["points"], climb["images"]
    gradients = metric.flat(images - points)
    blend = _newton_blend(
        metric.flat(points[:-1] - points[-1]), gradients[:-1] - gradients[-1], gradients[-1]
    )
    extra = np.tensordot(blend, images[:-1] - images[-1], axes=1)
    extra[images[-1][:, 0] < DYING] = 0
    plain = metric.change(images[-1] - points[-1])
    climb["change"] = max(plain, metric.change(images[-1] + extra - points[-1]))
    if climb["objectives"][-1] > climb["mark"][0] + 10 * metric.noise or plain < climb["mark"][1] / 2:
        climb["mark"], climb["stuck"] = [climb["objectives"][-1], plain], 0
    length = float(np.linalg.norm(metric.flat(extra[None])) / (np.linalg.norm(gradients[-1]) + 1e-300))
    climb["noise"] = metric.noise
    climb["leap"] = min(length, climb["reach"])
    extra *= climb["reach"] / max(length, climb["reach"])
    climb["asked"] = images[-1] + extra / max(1.0, metric.shrinkage(extra) / MOST_SHRINKAGE)
    return climb


def _newton_blend(steps: Floats, differences: Floats, gradient: Floats) -> Floats:
    """The multiples of past `steps` that make a Newton step, given the `differences` in gradient."""
    lengths = np.linalg.norm(steps, axis=1, keepdims=True) + 1e-150
    steps, differences = steps / lengths, differences / lengths
    overlap, basis = np.linalg.eigh(steps @ steps.T)
    basis = basis[:, overlap > 1e-6] / np.sqrt(overlap[overlap > 1e-6])
    hessian = basis.T @ (steps @ differences.T) @ basis
    curvature, axes = np.linalg.eigh(0.5 * (hessian + hessian.T))
    basis = basis @ axes
    return basis @ (basis.T @ (steps @ gradient) / np.maximum(np.abs(curvature), 1e-4)) / lengths[:, 0]


class _Metric:
    """Measures a change of statistics against each component's own count, mean and covariance."""

    def __init__(self, rule: Likelihood, own_weights: bool, statistics: Floats) -> None:
        self._count_factor = 0.0 if own_weights else np.sqrt(2)
        _, means, covariances = rule.gaussians(statistics)
        inverse = np.linalg.inv(np.linalg.cholesky(covariances))
        self._whiten = np.zeros((len(means), 1 + means.shape[1], 1 + means.shape[1]))
        self._whiten[:, 0, 0] = 1
        self._whiten[:, 1:, :1] = -inverse @ means[:, :, None]
        self._whiten[:, 1:, 1:] = inverse
        self._counts = statistics[:, 0, None, None] + 1e-6
        # A log-density is a sum of terms this large, which mostly cancel if a component is narrow.
        terms = (self._whiten**2).sum(axis=1) * moments.diagonal(moments.unpack(statistics))
        self.noise = float(1e-15 * terms.sum() + 1e-11 * statistics[:, 0].sum())

    def _relative(self, changes: Floats) -> Floats:
        return self._whiten @ moments.unpack(changes) @ self._whiten.mT / self._counts

    def flat(self, changes: Floats) -> Floats:
        """Changes (k, J, F) as vectors whose dot product is the complete data's Fisher information."""
        relative = self._relative(changes)
        relative[..., 1:, 1:] -= relative[..., :1, :1] * moments.identity(relative.shape[-1] - 1)
        relative[..., 0, 0] *= self._count_factor
        return (relative * np.sqrt(self._counts)).reshape(len(changes), self._whiten.size)

    def change(self, change: Floats) -> float:
        return float(np.abs(self._relative(change)).max())

    def shrinkage(self, change: Floats) -> float:
        return float(-np.linalg.eigvalsh(self._relative(change))[:, 0].min())
