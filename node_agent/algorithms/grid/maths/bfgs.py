"""The BFGS estimate of an inverse Hessian, and Armijo's rule."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from node_agent.arrays import Floats

TRIAL_STEPS = tuple(0.5**halvings for halvings in range(20))
LONGEST_STEP = 0.1  # until the curvature is learnt, a longer one can land in another valley
DENSE_STATES = 1000  # up to here the thesis's full matrix is kept, unless `memory` says otherwise
PAIRS = 10


class InverseHessian(msgspec.Struct):
    kept: int  # pairs; 0 with the full matrix
    pairs: list[tuple[Floats, Floats]]  # changes of the state and of the gradient
    matrix: Floats | None
    scale: float


def pairs_kept(states: int, memory: int | None) -> int:
    """How many pairs of changes a limited memory keeps; 0 for the full matrix."""
    return memory or (PAIRS if states > DENSE_STATES else 0)


def numbers_held(states: int, memory: int | None) -> int:
    return 2 * states * (pairs_kept(states, memory) or states)


def start(states: int, memory: int | None, scale: float = 1.0) -> InverseHessian:
    kept = pairs_kept(states, memory)
    return InverseHessian(kept, [], None if kept else scale * np.eye(states), scale)


def learn(inverse: InverseHessian, step: Floats, change: Floats) -> None:
    """The thesis's (5.21), from a step and the change of gradient over it, if the curvature is positive."""
    curvature = float(step @ change)
    if not curvature > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
        return
    if inverse.matrix is None:
        inverse.pairs = [*inverse.pairs, (step, change)][-inverse.kept :]
        inverse.scale = curvature / float(change @ change)
        return
    turned = inverse.matrix @ change / curvature
    half = np.outer(step, step * (1 + change @ turned) / (2 * curvature) - turned)
    inverse.matrix = inverse.matrix + half + half.T


def direction(inverse: InverseHessian, gradient: Floats) -> Floats:
    """−H g, cut to `LONGEST_STEP`."""
    way = _newton_step(inverse, gradient)
    return way * (LONGEST_STEP / max(LONGEST_STEP, abs(way).max(initial=0)))


def _newton_step(inverse: InverseHessian, gradient: Floats) -> Floats:
    """With limited memory, by the two-loop recursion."""
    if inverse.matrix is not None:
        return -(inverse.matrix @ gradient)
    result, shares = -gradient, []
    for step, change in reversed(inverse.pairs):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    result *= inverse.scale
    for (step, change), share in zip(inverse.pairs, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


def armijo(rises: Iterable[float], slope: float) -> float:
    """The longest trial step whose rise in cost is negative enough, or 0."""
    return next(
        (step for step, rise in zip(TRIAL_STEPS, rises, strict=True) if rise <= 1e-4 * step * slope),
        0.0,
    )


def descend(
    inverse: InverseHessian,
    cost: Callable[[Floats], float],
    gradient: Callable[[Floats], Floats],
    x: Floats,
    slope: Floats,
) -> tuple[Floats, Floats]:
    """One whole iteration from `x`, whose gradient is `slope`. Returns the new point and its gradient."""
    way, before = direction(inverse, slope), cost(x)
    step = armijo((cost(x + trial * way) - before for trial in TRIAL_STEPS), float(slope @ way)) * way
    new_slope = gradient(x + step)
    learn(inverse, step, new_slope - slope)
    return x + step, new_slope
