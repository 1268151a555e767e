"""The AC measurement model of one area, and its sparse Jacobian.

See `pattern` for the state, and for each row's phasor I. Every row of the Jacobian is Re(a dI + b dV).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.data import IA, IM, NO_INDICES, AreaData, Complexes, GridTopology
from node_agent.algorithms.grid.maths.pattern import Pattern, as_complex, states_of
from node_agent.arrays import Floats, Ints, Mask

FINEST = 1e-8  # no row may fix the state more finely, or its neighbours would drown in its rounding errors
ROUGHNESS = 0.01  # the error of a linearisation at a flat start, for a row of length one
# A power's is at most this share of it. Otherwise voltmeters' noise would pass for great flows on a feeder.
POWER_ROUGHNESS = 0.3
LEAST_ROUGH = 0.01  # but no less than this share of the first, which bounds the weights
ROUGH_SCALE = 1e4  # changes no step, but lifts rough rows far above the damping
REFERENCE_WEIGHT = 1e18  # nothing contradicts a reference angle, so it is met whatever its weight
SWITCH_WEIGHT = 1e14  # holds the two sides of a closed switch together
IDLE_SIGMAS = 5  # a reading below this shows no flow


def voltages(state: Floats) -> Complexes:
    return np.exp(as_complex(state)[:, 0])


def polar(state: Floats) -> Floats:
    """(buses, 2): magnitudes and angles."""
    result = state.copy()
    result[:, 0] = np.exp(state[:, 0])
    return result


def wrapped(angle: Floats) -> Floats:
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


@dataclass(frozen=True)
class Scan:
    """One snapshot's readings as they enter the fit."""

    value: Floats
    sigma: Floats
    phasors: Ints  # (pairs, 2): the `im` and `ia` rows that together measure one current
    ammeters: Mask  # the other `im` rows
    idle_ammeters: Ints
    sensitivity: Floats  # about the length of each row of the Jacobian


class MeterModel:
    """What an area's meters would read at a state, with the network switched one way."""

    def __init__(self, pattern: Pattern, topology: GridTopology) -> None:
        self.pattern, self.topology = pattern, topology
        data = pattern.data
        self.conducting, self.branches = pattern.conducting(topology), pattern.branch_admittances(topology)
        self.entries = pattern.entries(self.branches, as_complex(data.shunt))
        self.admittance = sparse.csr_array(
            (self.entries, pattern.entry_point, pattern.row_starts), (pattern.rows, pattern.points)
        )
        self._lengths = np.sqrt(np.bincount(pattern.entry_row, abs(self.entries) ** 2, pattern.rows))
        self.held_angles = 2 * topology.references + 1
        #: The closed switches whose two sides this area holds together. A tie is its from end's to hold.
        self.holds_switch = self.conducting[data.switches] & (pattern.ends[data.switches, 0] < data.owned)
        self.joined = np.array([states_of(side) for side in pattern.ends[data.switches[self.holds_switch]].T])
        self.unused_points = np.concatenate([topology.dead, ~self.conducting[data.switches]])

    @property
    def data(self) -> AreaData:
        return self.pattern.data

    @cached_property
    def gather(self) -> sparse.csc_array:
        """Sums the terms in dI and then those in dV, point by point."""
        pattern, powers = self.pattern, self.pattern.powers
        parts = (
            np.concatenate([self.entries, pattern.part]),
            np.concatenate([pattern.entry_point, self.data.at[:powers]]),
            np.concatenate([pattern.row_starts, pattern.row_starts[-1] + 1 + np.arange(powers)]),
        )
        return sparse.csc_array(parts, (pattern.points, pattern.rows + powers))

    def scan(self, scan: int, without: Ints = NO_INDICES, loosened: Floats | float = 1.0) -> Scan:
        """A snapshot, less the rows listed and those at dead buses. `loosened` multiplies the sigmas."""
        data, (value, sigma) = self.data, self.data.readings(scan)
        sigma = np.where(self.topology.dead[data.at], np.inf, sigma * loosened)
        sigma[without] = np.inf
        if not len(data.kind) or data.kind[-1] < IM:
            floored = np.maximum(sigma, FINEST * self._lengths)
            return Scan(value, floored, NO_INDICES, np.zeros(len(sigma), bool), NO_INDICES, self._lengths)
        return self._with_currents(value.copy(), sigma)

    def _with_currents(self, value: Floats, sigma: Floats) -> Scan:
        """|I| has no derivative at zero, so an idle ammeter is read as "no current, give or take this"."""
        kind, terminal = self.data.kind, self.data.terminal
        sigma[(kind == IA) & (self._lengths == 0)] = np.inf
        sizes, angles = (np.flatnonzero((kind == each) & (sigma < np.inf)) for each in (IM, IA))
        _, of_size, of_angle = np.intersect1d(terminal[sizes], terminal[angles], return_indices=True)
        size, angle = sizes[of_size], angles[of_angle]
        ammeters, sensitivity = kind >= IM, self._lengths.copy()
        ammeters[size] = ammeters[angle] = False
        idle = sizes[ammeters[sizes] & (value[sizes] < IDLE_SIGMAS * sigma[sizes])]
        sigma[idle], value[idle] = np.hypot(sigma[idle], np.maximum(value[idle], 0)), 0
        sensitivity[angle] /= np.maximum(value[size], sigma[size])
        floored = np.maximum(sigma, FINEST * sensitivity)
        return Scan(value, floored, np.column_stack([size, angle]), ammeters, idle, sensitivity)

    def predict(self, voltage: Complexes) -> tuple[Floats, Complexes, Complexes]:
        """Each row's reading, its phasor I, and the a in d(reading) = Re(a dI + b dV)."""
        pattern, phasor = self.pattern, self.admittance @ voltage
        powers, angles = pattern.powers, pattern.angles
        reading, by_phasor = np.empty(pattern.rows), np.empty(pattern.rows, complex)
        np.conj(pattern.part * voltage[self.data.at[:powers]], out=by_phasor[:powers])  # P + jQ = V conj(I)
        reading[:powers] = (by_phasor[:powers] * phasor[:powers]).real
        size = np.abs(phasor[powers:], out=reading[powers:])
        by_phasor[powers:] = phasor[powers:].conj() * ((size > 1e-12) / (size + 1e-30))  # |I| Re(dI / I)
        if len(angles):
            by_phasor[angles] *= -1j / (reading[angles] + 1e-30)  # d∠I = Im(dI / I)
            reading[angles] = np.angle(phasor[angles])
        return reading, phasor, by_phasor

    def less(self, value: Floats, reading: Floats) -> Floats:
        residual, angles = value - reading, self.pattern.angles
        if len(angles):
            residual[angles] = wrapped(residual[angles])
        return residual

    def misfit(self, voltage: Floats, scan: int) -> Floats:
        """Residuals for a report, in the sigmas given, from magnitudes and angles that may be NaN."""
        value, sigma = self.data.readings(scan)
        with np.errstate(invalid="ignore"):
            return self.less(value, self.predict(voltage[:, 0] * np.exp(1j * voltage[:, 1]))[0]) / sigma

    def add_constraints(self, gradient: Floats, states: Floats, held_at: Floats | float) -> None:
        """Add the reference angles' and closed switches' part of Jᵀr. Both arrays have a row for a state."""
        if len(self.held_angles):
            gradient[self.held_angles] += REFERENCE_WEIGHT * (held_at - states[self.held_angles].T).T
        if self.joined.size:
            apart = SWITCH_WEIGHT * (states[self.joined[0]] - states[self.joined[1]])
            np.subtract.at(gradient, self.joined[0], apart)
            np.add.at(gradient, self.joined[1], apart)


class Linearisation:
    """The model at a state: residuals r (rows,) and Jacobian J (rows, 2 × points), in sigmas.

    `rough` suits a state far from the answer. Sigma then includes the error of linearising, so that
    branches of tiny impedance cannot throw the step, and currents count only as whole phasors.
    """

    def __init__(self, model: MeterModel, state: Floats, scan: Scan, *, rough: bool = False) -> None:
        self.model, self._idle = model, scan.idle_ammeters
        self.voltage, self._by_state = model.pattern.phasors(state)
        reading, self._phasor, self.by_phasor = model.predict(self.voltage)
        residual = model.less(scan.value, reading)
        if len(scan.phasors):
            _straighten(scan, self._phasor, residual, self.by_phasor, rough)
        self.scale = 1 / scan.sigma
        if rough:
            length = np.sqrt(np.bincount(model.pattern.entry_row, abs(self._slopes) ** 2, len(reading)))
            error, powers = ROUGHNESS * length, slice(model.pattern.powers)
            flowing = POWER_ROUGHNESS * (abs(scan.value[powers]) + abs(reading[powers]))
            error[powers] = flowing.clip(LEAST_ROUGH * error[powers], error[powers])
            self.scale = ROUGH_SCALE * ~scan.ammeters / np.hypot(scan.sigma, error)
        self.residual: Floats = residual * self.scale

    def weigh(self, factor: Floats | float) -> None:
        """Multiply each row."""
        self.residual, self.scale = self.residual * factor, self.scale * factor

    def entries(self) -> Complexes:
        """J's, in pairs: Re(s dz) = Re s d(log V) − Im s dθ."""
        return self._slopes.conj() * self.scale[self.model.pattern.entry_row]

    def jacobian(self) -> sparse.csr_array:
        return self.model.pattern.real_matrix(self.entries().view(float))

    def curvature(self) -> list[Complexes]:
        """An idle ammeter's cost is |I|², which curves across I as much as along it. J lacks that row."""
        if not len(self._idle):
            return []
        return [1j * self.entries() * np.isin(self.model.pattern.entry_row, self._idle)]

    def transposed_times(self, rows: Floats) -> Floats:
        """Jᵀ × rows, at a fraction of the cost of building J."""
        powers, weighted = self.model.pattern.powers, rows * self.scale
        parts = self.by_phasor * weighted, self._phasor[:powers].conj() * weighted[:powers]
        return (self.model.gather @ np.concatenate(parts) * self._by_state).conj().view(float)

    def times(self, change: Floats) -> Floats:
        """J × a change of state (points, 2)."""
        pattern = self.model.pattern
        entries = (self._slopes * as_complex(change)[pattern.entry_point, 0]).real
        return np.bincount(pattern.entry_row, entries, pattern.rows) * self.scale

    @cached_property
    def _slopes(self) -> Complexes:
        pattern = self.model.pattern
        slopes = self.by_phasor[pattern.entry_row] * self.model.entries
        slopes[pattern.own_entry] += pattern.part * self._phasor[: pattern.powers].conj()
        return slopes * self._by_state[pattern.entry_point]


def _straighten(scan: Scan, phasor: Complexes, residual: Floats, by_phasor: Complexes, rough: bool) -> None:
    """Measure currents along and across the measured phasor wherever size and angle would misbehave.

    That is where the current is lost in the noise, or far from the reading. To first order it is the same.
    """
    size, angle = scan.phasors.T
    turn = np.exp(-1j * scan.value[angle])
    turned, measured = phasor[size] * turn, scan.value[size]
    chosen = rough | (measured < 10 * scan.sigma[size]) | (abs(turned - measured) > 0.5 * measured)
    size, angle, turn, turned, measured = (each[chosen] for each in (size, angle, turn, turned, measured))
    radius = np.maximum(measured, scan.sigma[size])
    residual[size], by_phasor[size] = measured - turned.real, turn
    residual[angle], by_phasor[angle] = -turned.imag / radius, -1j * turn / radius
