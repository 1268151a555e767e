"""Looks back at a node's first readings, which had nothing to be judged against when they came."""

import numpy as np

from node_agent.arrays import Floats, Mask
from node_agent.data.alerts import AlertKind
from node_agent.data.baseline import LEAST_ROWS
from node_agent.data.tables.codes import is_code

#: They are judged for the last time among this many, so that the start of a step is not taken for a spike.
OPENING = LEAST_ROWS + 3
#: A spike is this many times further out than all readings but two.
SPIKE = 10.0


def refuted(rows: Floats) -> list[tuple[int, int, AlertKind, float]]:
    """The row, column, kind of alert and score of each reading that the others show to be wrong."""
    if not 3 <= len(rows) <= OPENING:
        return []
    middle = np.median(rows, axis=0)
    offsets = np.abs(rows - middle)
    if len(rows) <= LEAST_ROWS:
        garbage = np.flatnonzero(_garbage(rows, middle, offsets).any(axis=1)).tolist()
        return [(row, int(offsets[row].argmax()), AlertKind.INVALID, 0.0) for row in garbage]
    if len(rows) < OPENING:
        return []
    third = np.sort(offsets, axis=0)[-3]
    ratios = offsets[:LEAST_ROWS] / np.where(third > 0, third, np.inf)
    spikes = np.flatnonzero((ratios > SPIKE).any(axis=1)).tolist()
    scores = offsets / np.delete(rows, spikes, axis=0).std(axis=0).clip(1e-100)
    worst = [(row, int(ratios[row].argmax())) for row in spikes]
    return [(row, column, AlertKind.ANOMALY, float(scores[row, column])) for row, column in worst]


def _garbage(rows: Floats, middle: Floats, offsets: Floats) -> Mask:
    usual = np.sort(offsets, axis=0)[len(rows) * 3 // 4 - 1]
    wrong: Mask = offsets > 500 * np.maximum(np.maximum(np.abs(middle), usual), 1.0)
    for row, column in np.argwhere(offsets > np.maximum(50 * usual, np.abs(middle))).tolist():
        wrong[row, column] |= is_code(rows[row, column])
    return wrong
