"""How a least-squares fit follows a stream.

Coefficients are compared in standard units: a slope times its column's standard deviation, and the
prediction at the columns' means, each over the target's standard deviation.
"""

import numpy as np

from node_agent.algorithms.linear.maths.least_squares import OwnSamples, aged, solve
from node_agent.algorithms.linear.samples import design_of
from node_agent.arrays import NO_VALUES, Floats
from node_agent.data.feed import Feed
from node_agent.data.summary import Summary
from node_agent.data.suspicion import Misfit
from node_agent.data.tracker import Influence, scale_of

#: Residuals are trusted to judge readings and nodes by once there are this many rows for each coefficient.
ROWS_PER_COEFFICIENT = 20
#: Rows older than this many times the forgetting's horizon have no weight left.
HORIZONS = 40


def standard_units(summary: Summary, intercept: bool) -> Floats:
    """The matrix that puts a change of coefficients in them."""
    sizes = np.where(summary.spread > 0, summary.spread, np.abs(summary.mean))[:-1]
    units = np.diag(np.append(sizes, 1.0) if intercept else sizes)
    if intercept:
        units[-1, :-1] = summary.mean[:-1]
    return units / scale_of(summary)[-1]


def influence(parameters: Floats, rows: Floats, forgetting: float | None) -> Floats:
    """(XᵀX / n)⁻¹ Σ x · residual. `parameters` are the coefficients, above that matrix in standard units."""
    if forgetting and forgetting < 1:
        rows = rows[-int(HORIZONS / (1 - forgetting)) :]
    design = aged(design_of(rows, parameters.shape[1] == rows.shape[1]), forgetting)
    return parameters[1:] @ ((design[:, -1] - design[:, :-1] @ parameters[0]) @ design[:, :-1])


def take_in(
    local: OwnSamples, feed: Feed, summary: Summary, fit: Floats, factor: Floats, influence: Influence
) -> None:
    """Tell the feed of the network's fit, and of the factor that it came from."""
    if not len(fit):
        feed.hear(summary, NO_VALUES, influence)
        return
    lengths = np.linalg.norm(factor[:, :-1], axis=0).clip(1e-100)
    inverse = np.linalg.pinv(factor[:, :-1] / lengths) / lengths[:, None]
    gain = standard_units(summary, local.intercept) @ inverse @ inverse.T * summary.rows
    weight, whiteners, misfit = float(summary.rows), NO_VALUES, Misfit()
    if local.forgetting < 1:
        weight = min(weight, summary.nodes / (1 - local.forgetting))
        feed.tracker.look_within = int(feed.plan.tolerance / (1 - local.forgetting))
    if weight >= ROWS_PER_COEFFICIENT * len(fit):
        noise = max(abs(factor[-1, -1]) / weight**0.5, 1e-6 * scale_of(summary)[-1])
        slopes, constant = (fit[:-1], fit[-1]) if local.intercept else (fit, 0.0)
        whiteners = np.concatenate([-slopes, [1.0, -constant]])[None, None] / noise
        if local.forgetting == 1 and 2 * len(feed.told) < summary.rows:
            misfit = Misfit(_misfit(local, feed, factor, summary), len(summary.mean) - 1)
    feed.hear(summary, np.vstack([fit, gain]), influence, whiteners, misfit)


def _misfit(local: OwnSamples, feed: Feed, factor: Floats, summary: Summary) -> float:
    """This node's residuals beside the others', as root mean squares, under the others' fit."""
    told, own = design_of(feed.told, local.intercept), design_of(feed.window.rows, local.intercept)
    moments = factor.T @ factor - told.T @ told
    fit = np.append(solve(moments[:-1])[0], -1.0)
    theirs = max(fit @ moments @ fit / (summary.rows - len(told)), 1e-12 * scale_of(summary)[-1] ** 2)
    return float(np.sqrt(np.square(own @ fit).sum() / max(len(own), 1) / theirs))
