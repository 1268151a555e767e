"""The classical test of observability, on the network's skeleton.

Active powers count towards angles, reactive powers towards magnitudes, and every branch has an arbitrary
weight near one. The AC Jacobian can have full rank where this test fails, through losses or the size of a
current. But such equations have two solutions or none, so the rows that lean on them are left out.
"""

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.model import IA, PF, VA, VM, Model, P, Readings, phasor_matrix
from node_agent.arrays import Floats, Ints

TRACE = 1e-5  # a probe that keeps more than this has found an unobservable state


def new_probe(bus: Ints) -> Floats:
    """An arbitrary error (buses, 2), the same in every area that holds the bus."""
    return _arbitrary(np.column_stack([2 * bus, 2 * bus + 1]))


def skeleton(model: Model, readings: Readings) -> sparse.csr_array:
    """A Jacobian of the same pattern as the model's, scaled far above the damping."""
    data = model.data
    admittance = _arbitrary(data["branch"])[:, None, None] * np.array([[1, 0, -1, 0], [-1, 0, 1, 0]])
    weights = phasor_matrix({**data, "admittance": admittance, "shunt": 0 * data["shunt"]}).data.real
    counted = 1e6 * (readings.sigma < np.inf) * ~readings.lone_currents
    of_angle = np.isin(data["kind"], (P, PF, VA, IA))
    entries = weights[:, None] * (counted[:, None] * np.column_stack([~of_angle, of_angle]))[model.entry_row]
    return sparse.csr_array((entries.ravel(), *model.pattern), shape=(model.rows, 2 * model.buses))


def open_pairs(probe: Floats, near: Ints, far: Ints) -> Ints:
    """The pairs of buses whose flow is undetermined. It needs both magnitudes, and the angle between."""
    traces = probe[near, 0], probe[far, 0], probe[near, 1] - probe[far, 1]
    return np.flatnonzero(np.abs(traces).max(axis=0) > TRACE)


def unusable_rows(model: Model, readings: Readings, probe: Floats) -> Ints:
    """The rows still in use that involve an undetermined flow."""
    entries = open_pairs(probe, model.data["at"][model.entry_row], model.entry_bus)
    rows = np.unique(model.entry_row[entries])
    return rows[(readings.sigma[rows] < np.inf) & ~np.isin(model.data["kind"][rows], (VM, VA))]


def _arbitrary(index: Ints) -> Floats:
    """Between 1 and 2, with no linear relation among neighbours."""
    return 1 + np.sqrt(index + 0.5) * 12345.6789 % 1
