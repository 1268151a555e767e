"""The centralised minimum of a smooth loss, by SciPy."""

from collections.abc import Callable

import numpy as np

from node_agent.arrays import Floats
from node_agent.hessians import inverse_root, way_down

Function = Callable[[Floats], Floats]

MOST_PASSES = 8
#: A pass that moves less than this, as the curvature measures it, is the last.
SETTLED = 1.0
_TRUST = {"initial_trust_radius": 10.0, "max_trust_radius": 1e15}


@np.errstate(over="ignore", invalid="ignore")  # at a trial point, which is then refused
def minimum(loss: Function, gradient: Function, hessian: Function, start: Floats) -> Floats:
    """Each pass works in the units of the curvature where it begins, so scales and offsets do not matter."""
    from scipy import optimize

    point = start
    for _ in range(MOST_PASSES):
        curvature = hessian(point)
        if not gradient(point).any() and (down := way_down(curvature)) is not None:
            point = point + 1e-3 * down
        local = _Whitened(loss, gradient, hessian, point, inverse_root(curvature))
        found = optimize.minimize(
            local.loss,
            0 * point,
            method="trust-exact",
            jac=local.gradient,
            hess=local.hessian,
            options=_TRUST,
        ).x
        if np.linalg.norm(found) < SETTLED:
            refined = optimize.root(local.gradient, found, jac=local.hessian, tol=1e-14).x
            return local.point(min(refined, found, key=lambda u: float(np.abs(local.gradient(u)).max())))
        point = local.point(found)
    return point


class _Whitened:
    """The loss as a function of u, at origin + basis u."""

    def __init__(
        self, loss: Function, gradient: Function, hessian: Function, origin: Floats, basis: Floats
    ) -> None:
        self._loss, self._gradient, self._hessian = loss, gradient, hessian
        self._origin, self._basis = origin, basis

    def point(self, u: Floats) -> Floats:
        return self._origin + self._basis @ u

    def loss(self, u: Floats) -> float:
        return float(np.nan_to_num(self._loss(self.point(u)), nan=np.inf))

    def gradient(self, u: Floats) -> Floats:
        return self._gradient(self.point(u)) @ self._basis

    def hessian(self, u: Floats) -> Floats:
        return np.nan_to_num(self._basis.T @ self._hessian(self.point(u)) @ self._basis, posinf=0, neginf=0)
