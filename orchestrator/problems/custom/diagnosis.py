"""Why the nodes may have missed the minimum of a sum of costs."""

from collections.abc import Sequence

import numpy as np

from node_agent.arrays import Floats, Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.hessians import is_singular

#: Of the check of a gradient: its step, and the share of a loss that may be rounding in single precision.
_STEP, _ROUNDING = 1e-4, 1e-6
#: A curvature that has fallen to this share of its first value is gone.
_VANISHED = 1e-8


@np.errstate(all="ignore")
def no_single_minimum(cost: SumOfCosts, point: Floats, data: Sequence[Plain]) -> str | None:
    """The reason, if the loss on these data is flat in some direction at the point where the nodes ended."""
    first, last = (
        np.sum([cost.hessian(at, own) for own in data], axis=0)
        for at in (np.asarray(cost.start(data[0]), float), point)
    )
    if not np.isfinite([first, last]).all():
        return None
    if not is_singular(first) and np.linalg.eigvals(np.linalg.solve(first, last)).real.min() < _VANISHED:
        return (
            "The loss flattens out as the estimate grows, so it has no minimum. In a classification, the "
            "classes are separable, which a penalty mends, or the nodes that reach each other have only one."
        )
    if is_singular(last):
        return (
            "The loss is flat in some direction, to within rounding, so the data do not determine the "
            "minimum. Remove columns that depend on others, centre any with a large offset, and smooth "
            "any kinks in the loss."
        )
    return None


@np.errstate(all="ignore")
def wrong_gradient(cost: SumOfCosts, point: Floats, data: Plain) -> str | None:
    """The reference trusts the gradient, so a slip in it would otherwise show no gap.

    Along the gradient, its length must lie between the loss's slopes on either side, even at a kink.
    """
    gradient = np.asarray(cost.gradient(point, data), float)
    length, step = float(np.linalg.norm(gradient)), _STEP * max(float(np.abs(point).max()), 1.0)
    if not 0 < length < np.inf:
        return None
    losses = np.array(
        [cost.loss(point + side * step / length * gradient, data) for side in (-1, 0, 1)], float
    )
    slopes, slack = np.diff(losses.ravel()) / step, length / 100 + _ROUNDING * np.abs(losses).max() / step
    if length < slopes.min() - slack or length > slopes.max() + slack:
        return (
            f"`gradient` is not the derivative of `loss`: at one node it gives a slope of {length:.3g}, "
            f"where the loss has {slopes.mean():.3g}. The answer may not be the minimum."
        )
    return None
