"""The classical test of observability, on the decoupled model.

Active powers count towards angles, reactive powers towards magnitudes, and every branch has an arbitrary
weight near one. The AC Jacobian can have full rank where this test fails, through losses or the size of a
current. But such equations have two solutions or none, so the rows that lean on them are left out.

The test uses a *probe*: a made-up error in every state, put through the same iteration as the estimate. The
measurements remove it wherever they determine the state, and what is left marks the rest.
"""

import numpy as np

from node_agent.algorithms.grid.maths.data import PF, VA, VM, Complexes, P, is_angle
from node_agent.algorithms.grid.maths.model import MeterModel, Scan
from node_agent.arrays import Floats, Ints, Mask

TRACE = 1e-5  # a probe that keeps more than this has found an unobservable state


def new_probe(model: MeterModel) -> Floats:
    """An arbitrary error (points, 2), the same in every area that holds the point."""
    ids = model.pattern.ids
    return _arbitrary(np.column_stack([2 * ids, 2 * ids + 1])) * ~model.unused_points[:, None]


def decoupled_jacobian(model: MeterModel, scan: Scan) -> Complexes:
    """Its entries, in the model's pattern. They are scaled far above the damping."""
    data, pattern = model.data, model.pattern
    branches = (_arbitrary(data.branch) * model.conducting)[:, None] * np.array([1, -1, -1, 1], complex)
    branches[data.switches, ::2] = 0
    weights = pattern.entries(branches, np.zeros(data.owned, complex)).real
    counted = 1e6 * (scan.sigma < np.inf) * ~scan.ammeters
    of_angle = (data.kind == P) | (data.kind == PF) | is_angle(data.kind)
    return weights * (counted * np.where(of_angle, 1j, 1 + 0j))[pattern.entry_row]


def undetermined_flows(probe: Floats, near: Ints, far: Ints) -> Mask:
    """A flow between two points needs both magnitudes, and the angle between."""
    unknown = abs(probe[:, 0]) > TRACE
    return unknown[near] | unknown[far] | (abs(probe[near, 1] - probe[far, 1]) > TRACE)


def unusable_rows(model: MeterModel, scan: Scan, probe: Floats) -> Ints:
    """The rows still in use that involve an undetermined flow. One in a switch does no harm."""
    data, pattern = model.data, model.pattern
    unknown = undetermined_flows(probe, *pattern.ends.T) & model.conducting
    rows = np.unique(pattern.term_row[unknown[pattern.term // 2]])
    at_unknown = np.flatnonzero((abs(probe[data.at, 0]) > TRACE) & (data.kind != VM) & (data.kind != VA))
    rows = np.union1d(rows, at_unknown)
    return rows[scan.sigma[rows] < np.inf]


def _arbitrary(index: Ints) -> Floats:
    """Between 1 and 2, with no linear relation among neighbours."""
    return 1 + np.sqrt(index % 1_000_003 + 0.5) * 12345.6789 % 1
