"""One node's cost, as its data name it."""

from typing import NamedTuple

import msgspec
import numpy as np

from node_agent.algorithms.optimisation.maths.logistic import Logistic
from node_agent.arrays import Floats, Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.errors import InputError
from node_agent.network.topology import View

#: A direction with less than this share of the largest curvature is taken to have that much.
FLATTEST = 1e-13


class LocalCost(NamedTuple):
    cost: SumOfCosts
    data: Plain
    view: View


def cost_of(data: Plain) -> SumOfCosts:
    name = data["problem"]["name"]
    if (kind := ({Logistic.name: Logistic} | SumOfCosts.loaded).get(name)) is None:
        raise InputError(f"it has no problem {name!r}; start it with --plugin FILE")
    return msgspec.convert(data["problem"]["parameters"], kind)


def inverse_root(hessian: Floats) -> Floats:
    """R such that R Rᵀ is the inverse of the Hessian, made positive definite."""
    scales, curvatures, directions = _decomposed(hessian)
    return directions / np.sqrt(curvatures) / scales


def definite(hessians: Floats) -> Floats:
    """(…, dimension, dimension), with each negative curvature reversed and none quite zero."""
    scales, curvatures, directions = _decomposed(hessians)
    root = directions * np.sqrt(curvatures) * scales
    return root @ root.mT


def _decomposed(hessians: Floats) -> tuple[Floats, Floats, Floats]:
    """Scaled to a unit diagonal, so that units do not matter."""
    scales = np.sqrt(np.abs(hessians.diagonal(0, -2, -1)))[..., None]
    scales[scales == 0] = 1.0
    curvatures, directions = np.linalg.eigh(hessians / (scales * scales.mT))
    least = FLATTEST * curvatures.max(axis=-1, keepdims=True, initial=1.0)
    return scales, np.maximum(np.abs(curvatures), least)[..., None, :], directions
