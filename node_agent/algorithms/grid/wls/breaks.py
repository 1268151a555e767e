"""Unreported trips that cut off part of a feeder, where forecasts stand in for meters.

Such a trip leaves no residual of its own: the load that was forecast behind it is merely missing. When
forecasts look too high, or a voltmeter reads dead, the areas report their *silent* buses, at which no reading
shows life, and the root finds the bridges among them. A bridge's column a holds the forecasts and charging
behind it, in sigmas. Setting them to zero would lower the cost by 2g − S, in the terms of `residuals`. One
more column allows for a bias that all forecasts share.

- If a dead voltmeter or an idle branch lies behind it, the best bridge is taken as open. Buses on which the
  bridges that fit about as well disagree are unobservable.
- Otherwise the load may just be low. The estimate stands, with standard errors that reach down to 0 volts.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from node_agent.algorithms.grid.maths.bridges import bridges, covered, sums
from node_agent.algorithms.grid.maths.data import VM, AreaData, Q
from node_agent.algorithms.grid.maths.model import Linearisation, MeterModel, Scan
from node_agent.algorithms.grid.maths.pattern import as_complex
from node_agent.algorithms.grid.wls.islands import LIVE_SIGMAS, failed_voltmeters, live_buses, signs_of_life
from node_agent.algorithms.grid.wls.memory import ScanSetup
from node_agent.algorithms.grid.wls.messages import Bridge, Doubts, SilentBranch, SilentBus, SilentPart
from node_agent.algorithms.grid.wls.residuals import LEAST_VARIANCE, Columns, Residuals
from node_agent.arrays import Floats, Ints, Mask

MAX_BRIDGES = 128  # examined; any others that might fit are doubted
MAX_NAMED = 6
LOADED = 9.0  # a bus has a load if its forecasts, in sigmas and squared, add up to more
SIGN = 0.7  # of the threshold: a forecast's normalised residual that, with its twin's, may amount to a break
CLOSE = 12.0  # a bridge whose gain is this much below the best one's is ruled out
BENDING = 0.02  # and this share more, for the losses that its column lacks
BIAS = 9.0  # what a common bias must gain to be believed


def may_be_cut(model: MeterModel, setup: ScanSetup, scan: Scan, residual: Floats, large: Mask) -> bool:
    """Whether a silent bus is beside a sign of a break, or has a `large` residual that asks for less load."""
    data = model.data
    beside = data.at[large & data.pseudo & (residual * scan.value > 0)]
    beside = np.concatenate([beside, _beside_dead(model, setup), data.at[failed_voltmeters(data, setup)]])
    return bool(len(beside)) and not live_buses(data, scan.value, scan.sigma)[beside].all()


def _beside_dead(model: MeterModel, setup: ScanSetup) -> Ints:
    """The own live end of each branch that is reported closed, and leads to a dead bus."""
    dead, ends = model.topology.dead, model.pattern.ends
    if not dead.any():
        return ends[:0, 0]
    ends = ends[setup.reported.closed & (dead[ends].sum(axis=1) == 1)]
    return ends[~dead[ends] & (ends < model.data.owned)]


def _injections(linear: Linearisation, scan: Scan) -> tuple[Floats, Floats]:
    """For each row of an injection, in sigmas: its forecast, and what shunts and lines' charging add."""
    model, data = linear.model, linear.model.data
    shunt = np.pad(as_complex(data.shunt)[:, 0], (0, len(data.bus) - data.owned))
    lines = np.setdiff1d(np.flatnonzero(model.topology.ratio == 0), data.switches)
    np.add.at(shunt, model.pattern.ends[lines], model.branches[lines].sum(axis=2))
    scale = linear.scale * (data.kind <= Q)
    return data.pseudo * scan.value * scale, np.where(data.kind == Q, shunt.imag[data.at], 0) * scale


def coarsest_idle(data: AreaData, scan: Scan) -> float:
    """The largest sigma of a branch's meter that shows no flow. A smaller load could hide behind it."""
    idle = (data.terminal >= 0) & (abs(scan.value) < LIVE_SIGMAS * scan.sigma) & (data.kind < VM)
    return float(scan.sigma.max(initial=0, where=idle & (scan.sigma < np.inf)))


def silent_part(linear: Linearisation, setup: ScanSetup, scan: Scan, idle_sigma: float) -> SilentPart:
    """An area's silent buses, their branches, and its ties."""
    model, (forecasts, shunts) = linear.model, _injections(linear, scan)
    data, ends, size = model.data, model.pattern.ends, len(model.data.bus)
    silent = ~live_buses(data, scan.value, scan.sigma) & ~model.topology.dead
    silent[data.owned :] = False
    of_buses = (
        data.bus,
        np.bincount(data.at, (forecasts + shunts) * linear.residual, size),
        np.bincount(data.at, forecasts**2 / (1 + (idle_sigma * linear.scale) ** 2), size),
        np.bincount(data.at[failed_voltmeters(data, setup)], minlength=size),
        np.bincount(_beside_dead(model, setup), minlength=size),
    )
    flowing, idle = (
        np.bincount(data.terminal[rows & (data.terminal >= 0)] // 2, minlength=len(ends))
        for rows in signs_of_life(data, scan.value, scan.sigma)[1:]
    )
    listed = model.conducting & (silent[ends] | (ends >= data.owned)).any(axis=1)
    of_branches = data.branch, *data.bus[ends].T, flowing, idle
    return SilentPart(
        list(map(SilentBus, *(each[silent].tolist() for each in of_buses))),
        list(map(SilentBranch, *(each[listed].tolist() for each in of_branches))),
    )


def columns(linear: Linearisation, scan: Scan, order: list[int], spans: list[tuple[int, int]]) -> Columns:
    """All the area's forecasts; and then, for each span of the buses in `order`, what is injected there."""
    data, (forecasts, shunts) = linear.model.data, _injections(linear, scan)
    place, rows = {bus: at for at, bus in enumerate(order)}, np.flatnonzero((forecasts != 0) | (shunts != 0))
    at = np.array([place.get(bus, -1) for bus in data.bus[data.at[rows]].tolist()], np.int64)[:, None]
    start, stop = np.array(spans).T
    behind = (forecasts + shunts)[rows, None] * ((start <= at) & (at < stop))
    return Columns(rows, np.column_stack([forecasts[rows], behind]))


def candidates(part: SilentPart) -> tuple[list[int], list[Bridge]]:
    """The silent buses in order, and the bridges that might be open, the most pressing first."""
    place, size = {each.bus: at for at, each in enumerate(part.buses)}, len(part.buses)
    live, idle, joins = np.arange(size + 1) == size, Counter[int](), {}
    for each in part.branches:  # a tie comes from both ends
        joins[each.branch] = place.get(each.start, size), place.get(each.end, size)
        idle[each.branch] += each.idle_meters
        live[list(joins[each.branch])] |= each.flowing_meters > 0
    found = bridges(np.array(list(joins.values()), np.int64).reshape(-1, 2), live)
    buses, branch = [part.buses[at] for at in found.order], np.array(list(joins), np.int64)[found.branch]
    excess, weight, loads, voltmeters, blackouts = (
        sums(np.array(values), found.spans).tolist()
        for values in (
            [bus.excess for bus in buses],
            [bus.weight for bus in buses],
            [bus.weight > LOADED for bus in buses],
            [bus.dead_voltmeters for bus in buses],
            [bus.blackouts for bus in buses],
        )
    )
    listed = [
        Bridge(name, start, stop, weight[at], voltmeters[at], blackouts[at], idle[name] > 1 and loads[at] > 1)
        for at, (name, (start, stop)) in enumerate(zip(branch.tolist(), found.spans.tolist(), strict=True))
    ]
    pressing = [(bool(each.signs or each.idle), excess[at], -each.branch) for at, each in enumerate(listed)]
    ranked = sorted(range(len(listed)), key=pressing.__getitem__, reverse=True)
    kept = [listed[at] for at in ranked if pressing[at][0] or 2 * excess[at] > CLOSE]
    return [bus.bus for bus in buses], kept


class Located(NamedTuple):
    opened: int | None  # the branch to take as open
    doubts: Doubts
    behind: list[int]  # the ids of the buses that this cuts off


class BridgeTest:
    """`residuals` are those of the bias and the first bridges. The rest are taken to fit as well as any."""

    def __init__(self, order: list[int], found: list[Bridge], residuals: Residuals, threshold: float) -> None:
        self._order, self._found, self._significant = np.array(order, np.int64), found, threshold**2
        self._spans = np.array([(each.start, each.stop) for each in found], np.int64)
        self._signs, self._idle = np.array([(each.signs, each.idle) for each in found]).T
        seen = residuals.covariance[0, 0] > LEAST_VARIANCE
        unbiased = residuals.without(residuals.directions([0])) if seen else residuals
        self._bias, self._tested = float(residuals.scores(1)[0]), len(residuals.value) - 1
        self._alone, self._beside_bias = (
            np.pad((2 * each.value - each.covariance.diagonal())[1:], (0, len(found) - self._tested))
            for each in (residuals, unbiased)
        )

    def locate(self, may_open: bool) -> Located:
        doubts, gain = Doubts(), self._gains()
        start, stop = self._spans.T
        idle_behind = sums(np.bincount(start[self._idle > 0], minlength=len(self._order)), self._spans) > 0
        left = (self._signs > 0) | idle_behind & (gain > self._significant)
        while left.any():
            best = int(np.where(left, gain - 1e-6 * (stop - start), -np.inf).argmax())
            nested = (start < stop[best]) & (start[best] < stop)
            least = max(0, gain[best]) * (1 - BENDING) - CLOSE
            fitting = nested & (left | (self._signs[best] == 0)) & (gain > least)
            fitting |= nested & left & (np.arange(len(gain)) >= self._tested)
            opened = may_open and gain[best] > (1 if self._found[best].blackouts else CLOSE)
            count = covered(len(self._order), self._spans[fitting])
            settled = (count == fitting.sum()) & opened & (least > 0)
            found = self._order[(count > 0) & ~settled].tolist()
            fitting[best] &= not opened
            if opened:
                behind = self._order[start[best] : stop[best]].tolist()
                doubts = Doubts(found, [], self._names(fitting, gain))
                return Located(self._found[best].branch, doubts, behind)
            doubts.unknown += found
            doubts.branches += self._names(fitting, gain)
            left &= ~nested
        fitting = (self._alone > max(CLOSE, self._bias - BIAS)) | (self._beside_bias > CLOSE)
        fitting &= self._signs == 0
        fitting[self._tested :] = fitting.any() or self._bias > CLOSE
        doubts.maybe_dead = self._order[covered(len(self._order), self._spans[fitting]) > 0].tolist()
        doubts.branches += self._names(fitting, gain)
        return Located(None, doubts, [])

    def _gains(self) -> Floats:
        """Over the network as it stands, each with or without a bias. One break may explain several signs."""
        biased = self._bias - BIAS
        gain = np.maximum(self._alone, biased + self._beside_bias) - max(0, biased)
        weight, (start, stop) = np.array([each.weight for each in self._found]), self._spans.T
        for at in np.flatnonzero(self._idle):  # a break further on would leave loads that the meters lack
            behind = (start[at] < start) & (start < stop[at])
            gain[behind] = np.minimum(gain[behind], gain[at] - weight[at] + weight[behind])
        return np.asarray(gain + self._significant * np.maximum(self._signs - 1, 0))

    def _names(self, fitting: Mask, gain: Floats) -> list[int]:
        return [self._found[at].branch for at in np.argsort(-gain, kind="stable") if fitting[at]][:MAX_NAMED]
