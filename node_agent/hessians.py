"""Hessians that may be indefinite, singular or badly scaled."""

import numpy as np

from node_agent.arrays import Floats

#: A direction with less than this share of the largest curvature is taken to have that much.
FLATTEST = 1e-13
#: A negative curvature below this share may be a finite difference's error.
CLEARLY_NEGATIVE = 1e-6


def inverse_root(hessian: Floats) -> Floats:
    """R such that R Rᵀ is the inverse of the Hessian, made positive definite."""
    scales, curvatures, directions = _decomposed(hessian)
    return directions / _positive_roots(curvatures) / scales


def definite(hessians: Floats) -> Floats:
    """(…, dimension, dimension), with each negative curvature reversed and none quite zero."""
    scales, curvatures, directions = _decomposed(hessians)
    root = directions * _positive_roots(curvatures) * scales
    return root @ root.mT


def is_singular(hessian: Floats) -> bool:
    """Whether it is about as flat in some direction as the other functions here can tell."""
    curvatures = np.abs(_decomposed(hessian)[1])
    return bool(curvatures.min() <= 10 * FLATTEST * curvatures.max())


def way_down(hessian: Floats) -> Floats | None:
    """At a saddle or a maximum, a direction of negative curvature whose largest entry is 1."""
    scales, curvatures, directions = _decomposed(hessian)
    if not curvatures[0] < -CLEARLY_NEGATIVE * np.abs(curvatures).max():
        return None
    direction: Floats = directions[:, 0] / scales[:, 0]
    return direction / direction.item(np.abs(direction).round(6).argmax())


def _decomposed(hessians: Floats) -> tuple[Floats, Floats, Floats]:
    """Scaled to a unit diagonal, so that units do not matter."""
    scales = np.sqrt(np.abs(hessians.diagonal(0, -2, -1)))[..., None]
    scales[scales == 0] = 1.0
    return scales, *np.linalg.eigh(hessians / (scales * scales.mT))


def _positive_roots(curvatures: Floats) -> Floats:
    least = FLATTEST * curvatures.max(axis=-1, keepdims=True, initial=1.0)
    return np.sqrt(np.maximum(np.abs(curvatures), least))[..., None, :]
