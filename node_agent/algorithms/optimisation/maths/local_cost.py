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
    """R such that R Rᵀ is the inverse of the Hessian, made positive definite. Units do not matter."""
    scales = np.sqrt(np.abs(hessian.diagonal()))
    scales[scales == 0] = 1.0
    curvatures, directions = np.linalg.eigh(hessian / np.outer(scales, scales))
    curvatures = np.maximum(np.abs(curvatures), FLATTEST * max(curvatures.max(), 1.0))
    return directions / np.sqrt(curvatures) / scales[:, None]
