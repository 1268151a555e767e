"""An area's part in finding bad data and wrong topology: name suspects, and give the columns to test them.

A suspect meter's column is a unit error in its row. A branch has four, each the change in every reading when
its terminal currents change: by a series current in phase, by one in quadrature, by its present currents, and
by a change of tap. Any wrong status lies in the span of the first three.
"""

from collections import defaultdict

import numpy as np

from node_agent.algorithms.grid.maths.data import PF, AreaData, is_angle
from node_agent.algorithms.grid.maths.model import IDLE_SIGMAS, Linearisation, MeterModel, Scan
from node_agent.algorithms.grid.wls.islands import components
from node_agent.algorithms.grid.wls.memory import AreaMemory, rejected_rows
from node_agent.algorithms.grid.wls.messages import (
    CRITICAL,
    MAX_CANDIDATES,
    MAX_SUSPECTS,
    BranchCandidate,
    Screening,
    SuspectMeter,
)
from node_agent.arrays import Floats, Ints

BRANCH_COLUMNS = 4
HINT_SIGMAS = 3.0  # a reading below this shows nothing
HINT_MARGIN = 1.3  # how far below the threshold a normalised residual is still a hint
LINES, TRANSFORMERS = 8, 2  # candidates from each area


def hinted_branches(data: AreaData, rows: Ints, readings: Floats, residuals: Floats) -> Ints:
    """The branches whose meters all read nothing, though the estimate has a flow at one of these rows.

    `readings` (all rows) and `residuals` (these rows) are in sigmas. A lightly loaded line can trip without
    making any one measurement a suspect.
    """
    own = readings[rows]
    rows = rows[(data.kind[rows] // 2 == PF // 2) & (abs(own) < HINT_SIGMAS) & (abs(own - residuals) > 2)]
    if not len(rows):
        return rows
    flowing = data.terminal[(abs(readings) > HINT_SIGMAS) & ~is_angle(data.kind)] // 2
    return np.setdiff1d(data.terminal[rows] // 2, flowing)


def screen(memory: AreaMemory, linear: Linearisation, scan: Scan, threshold: float, wild: int) -> Screening:
    data, residual, redundancy = linear.model.data, linear.residual, memory.redundancy
    used = scan.sigma < np.inf
    score = np.where(redundancy > CRITICAL, residual**2 / np.maximum(redundancy, CRITICAL), 0)
    large = np.flatnonzero(score > threshold**2)
    memory.suspect = data.channel[large]
    found = Screening(float(redundancy[used].sum()), forecasts=int((data.pseudo & used).sum()), wild=wild)
    worst = large[np.lexsort((data.channel[large], -score[large]))[:MAX_SUSPECTS]]
    found.suspects = [
        SuspectMeter(float(score[row]), int(data.channel[row]), int(data.branch[at // 2]) if at >= 0 else -1)
        for row, at in zip(worst, data.terminal[worst], strict=True)
    ]
    notable = np.flatnonzero(score > max(0, threshold - HINT_MARGIN) ** 2)
    hinted = hinted_branches(data, notable, scan.value / scan.sigma, residual[notable])
    if len(large) or len(hinted):
        found.candidates = _candidates(linear, scan, redundancy, large, hinted)
    if len(linear.model.pattern.angles):
        rejected = rejected_rows(data, memory.setup)
        good = np.unique(data.at[is_angle(data.kind) & used])
        found.good_angles = len(good)
        found.bad_angles = len(np.setdiff1d(data.at[rejected[is_angle(data.kind[rejected])]], good))
    return found


def merge(total: Screening, child: Screening) -> None:
    total.freedom, total.forecasts = total.freedom + child.freedom, total.forecasts + child.forecasts
    total.good_angles += child.good_angles
    total.bad_angles += child.bad_angles
    total.wild += child.wild
    total.suspects = sorted(total.suspects + child.suspects, key=lambda one: (-one.score, one.channel))[
        :MAX_SUSPECTS
    ]
    candidates = {one.branch: one for one in total.candidates}
    for one in child.candidates:
        if candidates.setdefault(one.branch, one) is not one:  # a tie, seen from both ends
            candidates[one.branch].score += one.score
    ranked = sorted(candidates.values(), key=lambda one: (-one.score, one.branch))
    kinds = defaultdict(list)  # so that well-metered neighbours cannot crowd out an unmetered branch
    for one in ranked:
        kinds[one.plausible, one.is_switch and one.closed].append(one)
    total.candidates = [one for kind in kinds.values() for one in kind[:MAX_CANDIDATES]]


def _candidates(
    linear: Linearisation, scan: Scan, redundancy: Floats, suspects: Ints, hinted: Ints
) -> list[BranchCandidate]:
    """The branches whose rows' residuals look most like a flow that the model has wrong."""
    model = linear.model
    data, pattern, topology = model.data, model.pattern, model.topology
    of_power = pattern.term_row < pattern.powers
    rows, terminals = pattern.term_row[of_power], pattern.term[of_power]
    slot, size = terminals - terminals % 2 + data.kind[rows] % 2, pattern.ends.size  # by branch, P and Q
    total = np.bincount(slot, (linear.residual * linear.scale)[rows] * (1 - 2 * (terminals % 2)), size)
    variance = np.bincount(slot, (np.maximum(redundancy, 0) * linear.scale**2)[rows], size)
    score = (total**2 / np.maximum(variance, 1e-30)).reshape(-1, 2).sum(axis=1)
    # Without meters of its own, a branch's error spreads, and only the size of the residuals points to it.
    score += np.bincount(terminals // 2, linear.residual[rows] ** 2, len(score)) / 4
    is_switch, ranked = np.isin(np.arange(len(score)), data.switches), np.argsort(-score, kind="stable")
    ranked = ranked[
        ~(is_switch & model.conducting)[ranked] & ~topology.dead[pattern.ends[ranked]].all(axis=1)
    ]
    shown, idle = _meters(model, scan).T
    plausible = np.where(model.conducting, shown == 0, (shown > 0) | (idle == 0))  # as a wrong status
    chosen = [hinted[:LINES]]
    if len(suspects):
        chosen += [
            ranked[:2],
            ranked[plausible[ranked]][:LINES],
            ranked[topology.ratio[ranked] > 0][:TRANSFORMERS],
            _switches(model, scan, suspects),
        ]
    return [
        BranchCandidate(
            float(score[at]),
            int(data.branch[at]),
            bool(model.conducting[at]),
            float(topology.ratio[at]),
            bool(plausible[at]),
            bool(is_switch[at]),
            bool(topology.closed[at] and not model.conducting[at]),
        )
        for at in np.unique(np.concatenate(chosen))
    ]


def _switches(model: MeterModel, scan: Scan, suspects: Ints) -> Ints:
    """The closed switches in the substations that the suspects touch, unless a meter shows their flow."""
    pattern, switches = model.pattern, model.data.switches
    if not len(switches := switches[model.conducting[switches]]):
        return switches
    busbar = components(pattern.points, pattern.ends[switches])
    touched = busbar[pattern.entry_point[np.isin(pattern.entry_row, suspects)]]
    near = switches[np.isin(busbar[pattern.ends[switches, 0]], touched)]
    return near[_meters(model, scan)[near, 0] == 0][:MAX_CANDIDATES]


def _meters(model: MeterModel, scan: Scan) -> Ints:
    """(branches, 2): how many of a branch's meters show a flow, and how many show none."""
    data = model.data
    rows = np.flatnonzero((data.terminal >= 0) & ~is_angle(data.kind) & (scan.sigma < np.inf))
    idle = abs(scan.value[rows]) < IDLE_SIGMAS * scan.sigma[rows]
    return np.bincount(data.terminal[rows] // 2 * 2 + idle, minlength=model.pattern.ends.size).reshape(-1, 2)


def columns(
    linear: Linearisation, scan: Scan, channels: list[int], branches: list[int]
) -> tuple[Floats, Floats]:
    """The columns (rows, columns) as far as they are in this area's rows, and the evidence on each branch."""
    model = linear.model
    data, pattern, meters = model.data, model.pattern, _meters(model, scan)
    of_branches = np.zeros((pattern.rows, len(branches), BRANCH_COLUMNS))
    evidence = np.zeros((len(branches), BRANCH_COLUMNS + 2))
    for index, branch in zip(*np.nonzero(np.array(branches)[:, None] == data.branch), strict=True):
        terms = np.flatnonzero(pattern.term // 2 == branch)
        rows, currents = pattern.term_row[terms], _currents(linear, branch)[pattern.term[terms] % 2]
        of_branches[rows, index] = ((linear.by_phasor * linear.scale)[rows, None] * currents).real
        evidence[index] = *(of_branches[rows, index] ** 2).sum(axis=0), *meters[branch]
    of_meters = data.channel[:, None] == np.array(channels, np.int64)
    return np.hstack([of_meters, of_branches.reshape(pattern.rows, len(branches) * BRANCH_COLUMNS)]), evidence


def _currents(linear: Linearisation, branch: int) -> Floats:
    """(2, BRANCH_COLUMNS): the changes of current at the branch's two ends."""
    model = linear.model
    admittance, voltage = model.branches[branch], linear.voltage[model.pattern.across[branch]]
    series = (
        np.array([1, -np.exp(1j * np.diff(model.data.start[model.pattern.ends[branch]])[0])]) * voltage[0]
    )
    by_tap = np.array([0, 1] if branch in model.data.tapped_at_to else [-1, 0])  # d log(scale) / d log(ratio)
    tap = (admittance * (by_tap[:, None] + by_tap)) @ voltage
    return np.column_stack([series, 1j * series, admittance @ voltage, tap])
