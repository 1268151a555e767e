"""An area's part in correction bad data and wrong topology: name suspects, and give the columns to test them.

A suspect meter's column is a unit error in its row. A branch has four, each the change in every reading when
its terminal currents change: by a series current in phase, by one in quadrature, by its present currents, and
by a change of tap. An open branch's third is its charging, and its fourth the part of that at its from end.
Any wrong status lies in the span of a closed branch's first three, and of an open one's four.
"""

from collections import defaultdict

import numpy as np

from node_agent.algorithms.grid.maths.data import PF, QF, AreaData, Complexes, is_angle
from node_agent.algorithms.grid.maths.model import IDLE_SIGMAS, Linearisation, MeterModel, Scan
from node_agent.algorithms.grid.maths.pattern import as_complex, charging
from node_agent.algorithms.grid.maths.taps import TapChangers
from node_agent.algorithms.grid.wls import breaks
from node_agent.algorithms.grid.wls.islands import components
from node_agent.algorithms.grid.wls.memory import AreaMemory, rejected_rows
from node_agent.algorithms.grid.wls.messages import (
    CLOSE,
    CRITICAL,
    MAX_CANDIDATES,
    MAX_SUSPECTS,
    BranchCandidate,
    Screening,
    SuspectMeter,
)
from node_agent.algorithms.grid.wls.residuals import Columns
from node_agent.arrays import Floats, Ints

BRANCH_COLUMNS = 4
LINES, TRANSFORMERS = 8, 2  # candidates from each area
CHARGING_CURRENT, CHARGING_LOSS = 1.2, 0.03  # the most that a half-open line's meters show, over its charging


def screen(
    memory: AreaMemory, linear: Linearisation, scan: Scan, redundancy: Floats, threshold: float
) -> Screening:
    data, residual = linear.model.data, linear.residual
    used = scan.sigma < np.inf
    score = np.where(redundancy > CRITICAL, residual**2 / np.maximum(redundancy, CRITICAL), 0)
    slight = np.flatnonzero(score > max(threshold**2 - CLOSE, threshold**2 / 2))
    large = slight[score[slight] > threshold**2]
    memory.suspect = data.channel[large]
    found = Screening(float(redundancy[used].sum()), forecasts=int((data.pseudo & used).sum()))
    found.suspects = _described(data, large, score)
    found.near = _described(data, slight[(score[slight] <= threshold**2) & ~data.pseudo[slight]], score)
    if len(large):
        found.candidates = _candidates(linear, scan, redundancy, large)
    signs = score > (breaks.SIGN * threshold) ** 2
    found.may_be_cut = breaks.may_be_cut(linear.model, memory.setup, scan, residual, signs)
    found.idle_sigma = breaks.coarsest_idle(data, scan)
    if len(linear.model.pattern.angles):
        rejected = rejected_rows(data, memory.setup)
        good = np.unique(data.at[is_angle(data.kind) & used])
        found.good_angles = len(good)
        found.bad_angles = len(np.setdiff1d(data.at[rejected[is_angle(data.kind[rejected])]], good))
    return found


def _described(data: AreaData, rows: Ints, score: Floats) -> list[SuspectMeter]:
    if not len(rows):
        return []
    worst = rows[np.lexsort((data.channel[rows], -score[rows], data.pseudo[rows]))[:MAX_SUSPECTS]]
    branch = np.append(data.branch, -1)[data.terminal[worst] // 2]
    described = score[worst], data.channel[worst], branch, data.pseudo[worst]
    return list(map(SuspectMeter, *(each.tolist() for each in described)))


def _worst(suspects: list[SuspectMeter]) -> list[SuspectMeter]:
    return sorted(suspects, key=lambda one: (one.is_forecast, -one.score, one.channel))[:MAX_SUSPECTS]


def merge(total: Screening, child: Screening) -> None:
    total.freedom, total.forecasts = total.freedom + child.freedom, total.forecasts + child.forecasts
    total.good_angles += child.good_angles
    total.bad_angles += child.bad_angles
    total.wild += child.wild
    total.may_be_cut |= child.may_be_cut
    total.idle_sigma = max(total.idle_sigma, child.idle_sigma)
    total.suspects, total.near = _worst(total.suspects + child.suspects), _worst(total.near + child.near)
    if not child.candidates:
        return
    candidates = {one.branch: one for one in total.candidates}
    for one in child.candidates:
        if candidates.setdefault(one.branch, one) is not one:  # a tie, seen from both ends
            candidates[one.branch].score += one.score
            candidates[one.branch].charged |= one.charged
    ranked = sorted(candidates.values(), key=lambda one: (-one.score, one.branch))
    kinds = defaultdict(list)  # so that well-metered neighbours cannot crowd out an unmetered branch
    for one in ranked:
        kinds[one.plausible, one.is_switch and one.closed, one.shifts].append(one)
    total.candidates = [one for kind in kinds.values() for one in kind[:MAX_CANDIDATES]]


def _candidates(
    linear: Linearisation, scan: Scan, redundancy: Floats, suspects: Ints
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
    active, reactive, idle = _meters(model, scan).T
    plausible = np.where(model.conducting, active == 0, (active + reactive > 0) | (idle == 0))
    shifts = TapChangers.of(data.assets.tap_steps).shifts
    charged = _charging(model) ** 2 * np.bincount(slot, linear.scale[rows] ** 2, size)[1::2] > 1
    chosen = [
        ranked[:2],
        ranked[plausible[ranked]][:LINES],
        ranked[topology.ratio[ranked] > 0][:TRANSFORMERS],
        ranked[shifts[ranked]][:MAX_CANDIDATES],  # their errors show anywhere round a loop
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
            bool(shifts[at]),
            bool(charged[at]),
            int(topology.half_open[at] @ (1, 2)) - 1,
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
    return near[~_meters(model, scan)[near, :2].any(axis=1)][:MAX_CANDIDATES]


def _charging(model: MeterModel) -> Floats:
    """About what each branch would draw at 1 per unit, if one end were open."""
    return np.asarray(abs(charging(as_complex(model.data.admittance))).max(axis=1))


def _meters(model: MeterModel, scan: Scan) -> Ints:
    """(branches, 3): how many meters show a flow through it, what may be only charging, and nothing."""
    data = model.data
    rows = np.flatnonzero((data.terminal >= 0) & ~is_angle(data.kind) & (scan.sigma < np.inf))
    kind, beyond_noise = data.kind[rows], abs(scan.value[rows]) - IDLE_SIGMAS * scan.sigma[rows]
    most = _charging(model)[data.terminal[rows] // 2] * np.where(kind == PF, CHARGING_LOSS, CHARGING_CURRENT)
    shown = np.where(beyond_noise < 0, 2, (kind == QF) | (beyond_noise < most))
    return np.bincount(data.terminal[rows] // 2 * 3 + shown, minlength=3 * len(data.branch)).reshape(-1, 3)


def columns(
    linear: Linearisation, scan: Scan, channels: list[int], branches: list[int]
) -> tuple[Columns, Floats]:
    """The columns as far as they are in this area's rows, and the statistics on each branch."""
    model, statistics = linear.model, np.zeros((len(branches), BRANCH_COLUMNS + 3))
    data, pattern, width = model.data, model.pattern, len(channels) + len(branches) * BRANCH_COLUMNS
    meter, of_meter = np.nonzero(data.channel[:, None] == np.array(channels, np.int64))
    of_branch, branch = np.nonzero(np.array(branches, np.int64)[:, None] == data.branch)
    if not len(meter) + len(branch):
        return Columns(meter, np.zeros((0, width))), statistics
    which, terms = np.nonzero(branch[:, None] == pattern.term // 2)
    touched = pattern.term_row[terms]
    rows, place = np.unique(np.append(meter, touched), return_inverse=True)
    values = np.zeros((len(rows), width))
    values[place[: len(meter)], of_meter] = 1
    if len(branch):
        currents = _currents(linear, branch)[which, pattern.term[terms] % 2]
        at = len(channels) + BRANCH_COLUMNS * of_branch[which, None] + np.arange(BRANCH_COLUMNS)
        values[place[len(meter) :, None], at] = (
            (linear.by_phasor * linear.scale)[touched, None] * currents
        ).real
        statistics[:, :BRANCH_COLUMNS] = (
            (values[:, len(channels) :] ** 2).sum(axis=0).reshape(-1, BRANCH_COLUMNS)
        )
        statistics[of_branch, BRANCH_COLUMNS:] = _meters(model, scan)[branch]
    return Columns(rows, values), statistics


def _currents(linear: Linearisation, branches: Ints) -> Complexes:
    """(branches, 2, BRANCH_COLUMNS): the changes of current at their two ends."""
    model, data = linear.model, linear.model.data
    admittance, voltage = model.branches[branches], linear.voltage[model.pattern.across[branches], None]
    start = data.start[model.pattern.ends[branches], None]
    series = np.exp(1j * (start - start[:, :1])) * [[1], [-1]] * voltage[:, :1]
    ratio, in_case = model.topology.ratio[branches], data.assets.ratio[branches]
    setting = np.divide(ratio, in_case, out=np.ones(len(ratio)), where=in_case != 0)
    by_tap = np.isin(branches, data.tapped_at_to)[:, None] + np.array([-1, 0])  # d log(scale) / d log(ratio)
    by_tap = by_tap * TapChangers.of(data.assets.tap_steps, branches).slope(setting)[:, None]
    tap = (admittance * (by_tap[:, :, None].conj() + by_tap[:, None])) @ voltage
    shunt = 1j * abs(series) * linear.voltage[model.pattern.ends[branches], None]
    if_closed, if_open = np.dstack([admittance @ voltage, tap]), shunt * [[1, 1], [1, 0]]
    return np.dstack(
        [series, 1j * series, np.where(model.conducting[branches, None, None], if_closed, if_open)]
    )
