"""The power flow of a case that PYPOWER cannot hold: one with switches, iron losses or open ends."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.data import OTHER_BUS, SLACK_BUS, Complexes
from node_agent.algorithms.grid.maths.model import voltages
from node_agent.algorithms.grid.maths.pattern import as_complex
from node_agent.algorithms.grid.wls.islands import components
from node_agent.arrays import Floats
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase

DEAD_VOLTAGE = 1e-30  # a state holds its logarithm


def solve_general(case: GridCase) -> GridCase | None:
    """PYPOWER's Newton iteration on our own admittances, with the buses of each closed switch merged."""
    from pypower.newtonpf import newtonpf
    from pypower.ppoption import ppoption

    size, live = len(case.bus), case.rank[case.reference] < OTHER_BUS
    busbar = components(size, case.ends[case.closed & case.is_switch])
    merging = sparse.csr_array((np.ones(size), (busbar, np.arange(size))))
    gen = case.gen[case.gen[:, columns.GEN_STATUS] > 0]
    at, count = case.rows_of(gen[:, columns.GEN_BUS]), merging.shape[0]
    regulated, start = case.bus[at, columns.TYPE] != columns.LOAD, np.ones(count, complex)
    start[busbar[at[regulated]]] = gen[regulated, columns.GEN_VM]
    angles, slacks = np.zeros(count), case.rank == SLACK_BUS
    angles[busbar], angles[busbar[slacks]] = case.no_load_angles, np.radians(case.bus[slacks, columns.VA])
    references = np.union1d(busbar[slacks], busbar[case.reference[live]])
    held = np.setdiff1d(busbar[at[regulated]], references)
    free = np.setdiff1d(busbar[live], np.append(references, held))
    power = -_loads(case)
    np.add.at(power, at, (gen[:, columns.GEN_P] + 1j * np.nan_to_num(gen[:, columns.GEN_Q])) / case.base_mva)
    admittance = sparse.csr_matrix(merging @ _admittance(case) @ merging.T)
    options = ppoption(VERBOSE=0, PF_TOL=max(1e-10, 1e-14 * abs(admittance).max()), PF_MAX_IT=30)
    if not len(references):
        return None
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        voltage, solved, _ = newtonpf(
            admittance, merging @ power, start * np.exp(1j * angles), references, held, free, options
        )
    bus = case.bus.copy()
    bus[:, columns.VM] = np.where(live, abs(voltage[busbar]), DEAD_VOLTAGE)
    bus[:, columns.VA] = np.degrees(angles + np.angle(voltage * np.exp(-1j * angles)))[busbar]
    return replace(case, bus=bus) if solved else None


def switch_points(case: GridCase, state: Floats) -> Floats:
    """The states that carry the usable switches' currents. Generators take up the balance."""
    from scipy.sparse.linalg import spsolve

    switches, size = np.flatnonzero(case.is_switch & case.usable), len(case.bus)
    if not len(switches):
        return np.empty((0, 2))
    voltage, ends, closed = voltages(state), case.ends[switches], case.closed[switches]
    parts = np.outer(closed, (1, -1)).ravel(), (np.arange(len(ends)).repeat(2), ends.ravel())
    incidence, busbar = (
        sparse.csr_array(parts, (len(ends), size), dtype=float),
        components(size, ends[closed]),
    )
    supplied = (
        np.where(abs(voltage) > 1e-6, (-_loads(case) / voltage).conj(), 0) - _admittance(case) @ voltage
    )
    grounded, first = case.rank < OTHER_BUS, np.unique(busbar, return_index=True)[1]
    grounded[first[np.bincount(busbar, grounded) == 0]] = True
    incidence = incidence[:, ~grounded]
    current = np.zeros(len(ends), complex)
    if incidence.shape[1]:
        current = incidence @ np.atleast_1d(
            spsolve((incidence.T @ incidence).astype(complex).tocsc(), supplied[~grounded])
        )
    return (current / case.admittances[switches, 0, 1])[:, None].view(float)


def _loads(case: GridCase) -> Complexes:
    return as_complex(case.bus[:, [columns.LOAD_P, columns.LOAD_Q]] / case.base_mva)[:, 0]


def _admittance(case: GridCase) -> sparse.csr_array:
    """The bus admittance matrix, without the switches."""
    blocks = case.admittances * (case.closed & ~case.is_switch)[:, None, None]
    branch, end = np.divmod(case.half_open[case.usable[case.half_open // 2]], 2)
    whole = case.admittances[branch]
    blocks[branch, end, end] += (
        np.linalg.det(whole) / whole[np.arange(len(end)), 1 - end, 1 - end] * ~case.closed[branch]
    )
    places = case.ends.repeat(2, axis=1).ravel(), np.tile(case.ends, 2).ravel()
    return sparse.csr_array((blocks.ravel(), places), (len(case.bus),) * 2) + sparse.diags_array(case.shunts)
