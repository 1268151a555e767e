"""Rejecting a few meters without a new factorisation, by Woodbury's identity.

For their rows K, let U = G⁻¹Kᵀ and S = I − KU. Without them, G⁻¹ becomes G⁻¹ + U S⁻¹ Uᵀ. So each wave carries
Kᵀ beside Jᵀr, and the root *blends* the solutions into the step and U S^(−1/2), which mends the covariances.
"""

import numpy as np

from node_agent.algorithms.grid.wls.equations import Equations
from node_agent.algorithms.grid.wls.memory import AreaMemory
from node_agent.algorithms.grid.wls.residuals import whitened
from node_agent.arrays import Floats

MAX_METERS = 8


def blend_of(gains: Floats, meters: list[int]) -> Floats:
    """From a reply's gains, for these of the columns tested. The meters may still be in the fit, or out."""
    at, blend = 1 + np.array(meters), np.zeros((len(gains), 1 + len(meters)))
    root = whitened(-gains[at[:, None], at], 1.0)
    blend[0, 0], blend[at, 0], blend[at, 1:] = 1, root @ (gains[0, at] @ root), root
    return blend


def covariances(memory: AreaMemory, equations: Equations) -> tuple[Floats, Floats]:
    """The standard errors (points, 2) and the rows' redundancies, without the meters rejected."""
    if not memory.downdate.size:
        return memory.errors, memory.redundancy
    errors = np.hypot(memory.errors, np.linalg.norm(memory.downdate, axis=1).reshape(-1, 2))
    frontal, used = equations.frontal(memory.basis), equations.scan(memory.setup).sigma < np.inf
    lost = sum(frontal.times(column) ** 2 for column in memory.downdate.T)
    return errors, np.where(used, memory.redundancy - lost, 1.0)
