"""From a history, of one trial or many, to a curve that is light enough to draw."""

from dataclasses import dataclass

import numpy as np

from node_agent.arrays import Floats, Ints
from orchestrator.core.aggregation import mean_of
from orchestrator.core.results import Table

MOST_POINTS = 1000
#: A band holds the trials between these percentiles.
BAND = (5, 95)


@dataclass(frozen=True)
class Curve:
    """With one trial, `low` and `high` equal `mean`."""

    x: Floats
    mean: Floats
    low: Floats
    high: Floats


def curve(history: Table, metric: str, against: str = "round") -> Curve | None:
    """The mean over trials at each round, or None if either column was never measured.

    A trial that ended early keeps its last values, so the curve ends on the summary's figure.
    """
    if not (history.get(metric) and history.get(against)):
        return None
    trials, rounds, xs, values = (
        np.array(history[name], float) for name in ("trial", "round", against, metric)
    )
    known = np.isfinite(xs + values)
    if not known.any():
        return None
    trials, rounds, xs, values = (column[known] for column in (trials, rounds, xs, values))
    rows = _rows_by_round(trials, rounds)
    values = values[rows]
    mean = np.array([mean_of(metric, own) for own in values.T.tolist()])
    x = np.maximum.reduce(xs[rows]) if against == "round" else xs[rows].mean(0)
    kept = outline(mean)
    return Curve(x[kept], mean[kept], *np.percentile(values[:, kept], BAND, axis=0))


def outline(values: Floats) -> Ints:
    """Which points to draw: the first ones, then each block's lowest and highest, so no spike is lost."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    head = MOST_POINTS // 5
    blocks = np.array_split(np.arange(head, len(values)), (MOST_POINTS - head) // 2 - 1)
    extremes = [part[pick(values[part])] for part in blocks for pick in (np.argmin, np.argmax)]
    return np.unique([*range(head), *extremes, len(values) - 1])


def _rows_by_round(trials: Floats, rounds: Floats) -> Ints:
    """(trials, rounds): each trial's latest row, from the first round in which all have one."""
    starts = np.flatnonzero(np.diff(trials, prepend=-1))
    grid = np.unique(rounds[rounds >= rounds[starts].max()])
    owns = np.split(rounds, starts[1:])
    return np.array([np.searchsorted(own, grid, "right") - 1 for own in owns]) + starts[:, None]
