"""The AC measurement model of one area, and its sparse Jacobian.

A state has shape (buses, 2): the logarithm of each voltage's magnitude, and its angle. Read as complex
numbers it is log V, so V = exp(state), dV = V d(state), and no step can make a magnitude negative.

Every measurement is a function of its bus's voltage V and of one phasor I = Σ y V_k: the current into a
branch, the current injected at the bus, or V itself. So every row of the Jacobian is Re(a dI + b dV).

An area's data, with buses counted within the area:

    bus         (buses,)  each bus's place in the whole grid: the area's own, then the far ends of its ties
    number      (buses,)  its number in the case
    owner       (buses,)  the node that owns it
    owned       how many of them are the area's own
    ties        (buses,)  the ties that end at an own bus, or minus this area's ties that end at a far one
    shunt       (owned, 2)  conductance and susceptance
    branch      (branches,)  each branch's place in the whole grid
    ends        (branches, 2)
    admittance  (branches, 2, 4)  real and imaginary parts of the 2 × 2 matrix from voltages to currents
    start       (buses,)  the angle of a flat start
    floating    (buses,)  whether measurements, and no reference bus, set the angles of this bus's island
    kind, at    (rows,)   an index into KINDS, and the measurement's bus
    terminal    (rows,)   2 × branch + end for a flow, else -1
    channel     (rows,)   a number unique in the grid; -1 for the row that holds a reference angle
    value, sigma  (snapshots, rows)  per unit and radians; sigma is infinite where a snapshot lacks the row

and settings that all areas share: `grid_buses`, `typical_sigma`, and `reject`, whether to reject bad data.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from node_agent.arrays import Floats, Ints, Mask, Plain

Complexes = NDArray[np.complex128]

KINDS = ("p", "q", "pf", "qf", "vm", "va", "im", "ia")  # an area's rows come in this order
P, Q, PF, QF, VM, VA, IM, IA = range(8)

FINEST = 1e-8  # no row may pin the state more finely, or its neighbours would drown in its rounding errors
ROUGHNESS = 0.01  # the error of a linearisation at a flat start, for a row of length one
ROUGH_SCALE = 1e4  # changes no step, but lifts rough rows far above the damping
# A reference angle is one more `va` row. Nothing contradicts it, so it is met exactly whatever its sigma.
REFERENCE_SIGMA = 1e-6


def as_complex(pairs: Floats) -> Complexes:
    """(..., 2n) real numbers as (..., n) complex ones."""
    return np.ascontiguousarray(pairs, dtype=float).view(complex)


def voltages(state: Floats) -> Complexes:
    return np.exp(as_complex(state)[:, 0])


def polar(state: Floats) -> Floats:
    """(buses, 2): magnitudes and angles."""
    return np.column_stack([np.exp(state[:, 0]), state[:, 1]])


def wrapped(angle: Floats) -> Floats:
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


@dataclass(frozen=True)
class Readings:
    """One snapshot. `phasors` (pairs, 2) holds the `im` and `ia` rows that together measure one current."""

    value: Floats
    sigma: Floats
    phasors: Ints
    lone_currents: Mask
    sensitivity: Floats  # about the length of each row of the Jacobian


class Model:
    """What an area's meters would read at a state. The Jacobian's pattern is built once."""

    def __init__(self, data: Plain) -> None:
        self.data, self.buses, self.rows = data, len(data["bus"]), len(data["kind"])
        kind, at = data["kind"], data["at"]
        self.admittance = phasor_matrix(data)
        self.powers = powers = int(np.searchsorted(kind, VM))
        self.part = np.where(kind[:powers] % 2, -1j, 1)  # Re(part × z) is the real or the imaginary part
        self.power_bus, self.angles = at[:powers], np.flatnonzero((kind == VA) | (kind == IA))
        self.entry_row = np.repeat(np.arange(self.rows), np.diff(self.admittance.indptr))
        self.entry_bus = self.admittance.indices.astype(np.int64)
        self.own_entry = np.flatnonzero(self.entry_bus == at[self.entry_row])[:powers]
        columns = (2 * self.entry_bus[:, None] + (0, 1)).ravel()
        self.pattern = columns.astype(np.int32), (2 * self.admittance.indptr).astype(np.int32)
        own = sparse.csr_array((self.part, self.power_bus, np.arange(powers + 1)), (powers, self.buses))
        self.gather = sparse.vstack([self.admittance, own], format="csr").T.tocsr()
        self._lengths = np.sqrt(np.bincount(self.entry_row, abs(self.admittance.data) ** 2, self.rows))

    def flat(self) -> Floats:
        return np.column_stack([np.zeros(self.buses), self.data["start"]])

    def readings(self, snapshot: int, without: Ints | None = None) -> Readings:
        """A snapshot, less the rows listed."""
        value, sigma = self.data["value"][snapshot], self.data["sigma"][snapshot].copy()
        if without is not None:
            sigma[without] = np.inf
        lone, sensitivity = self.data["kind"] >= IM, self._lengths.copy()
        phasors = self._phasors(sigma < np.inf) if lone.any() else np.empty((0, 2), np.int64)
        size, angle = phasors.T
        lone[phasors] = False
        if lone.any():  # a size below zero would put the minimum on a cusp, where no iteration settles
            value = np.where(lone & (self.data["kind"] == IM), np.maximum(value, 0), value)
        sensitivity[angle] /= np.maximum(value[size], sigma[size])
        return Readings(value, np.maximum(sigma, FINEST * sensitivity), phasors, lone, sensitivity)

    def predict(self, voltage: Complexes) -> tuple[Floats, Complexes, Complexes]:
        """Each row's reading, its phasor I, and the a in d(reading) = Re(a dI + b dV)."""
        phasor, powers, angles = self.admittance @ voltage, self.powers, self.angles
        reading, by_phasor = np.empty(self.rows), np.empty(self.rows, complex)
        np.conj(self.part * voltage[self.power_bus], out=by_phasor[:powers])  # P + jQ = V conj(I)
        reading[:powers] = (by_phasor[:powers] * phasor[:powers]).real
        size = np.abs(phasor[powers:], out=reading[powers:])
        by_phasor[powers:] = phasor[powers:].conj() * (
            (size > 1e-12) / (size + 1e-30)
        )  # d|I| = |I| Re(dI / I)
        if len(angles):
            by_phasor[angles] *= -1j / (reading[angles] + 1e-30)  # d∠I = Im(dI / I)
            reading[angles] = np.angle(phasor[angles])
        return reading, phasor, by_phasor

    def less(self, value: Floats, reading: Floats) -> Floats:
        residual = value - reading
        if len(self.angles):
            residual[self.angles] = wrapped(residual[self.angles])
        return residual

    def misfit(self, voltage: Floats, snapshot: int) -> Floats:
        """Residuals for a report, in the sigmas given, from magnitudes and angles that may be NaN."""
        with np.errstate(invalid="ignore"):
            reading = self.predict(voltage[:, 0] * np.exp(1j * voltage[:, 1]))[0]
        return self.less(self.data["value"][snapshot], reading) / self.data["sigma"][snapshot]

    def _phasors(self, present: Mask) -> Ints:
        sizes, angles = (np.flatnonzero((self.data["kind"] == kind) & present) for kind in (IM, IA))
        terminal = self.data["terminal"]
        _, of_size, of_angle = np.intersect1d(terminal[sizes], terminal[angles], return_indices=True)
        return np.column_stack([sizes[of_size], angles[of_angle]])


class Tangent:
    """The model linearised at a state: residuals r (rows,) and Jacobian J (rows, 2 × buses), in sigmas.

    `rough` suits a state far from the answer. Sigma then includes the error of linearising, so that
    branches of tiny impedance cannot throw the step, and currents count only as whole phasors.
    """

    def __init__(self, model: Model, state: Floats, readings: Readings, *, rough: bool = False) -> None:
        self._model, self._voltage = model, voltages(state)
        reading, self._phasor, self._by_phasor = model.predict(self._voltage)
        residual = model.less(readings.value, reading)
        if len(readings.phasors):
            _straighten(readings, self._phasor, residual, self._by_phasor, rough)
        self._scale = 1 / readings.sigma
        if rough:
            length = np.sqrt(np.bincount(model.entry_row, abs(self._slopes()) ** 2, model.rows))
            self._scale = ROUGH_SCALE * ~readings.lone_currents / np.hypot(readings.sigma, ROUGHNESS * length)
        self.residual: Floats = residual * self._scale

    def weigh(self, factor: Floats | float) -> None:
        """Multiply each row."""
        self.residual, self._scale = self.residual * factor, self._scale * factor

    def jacobian(self) -> sparse.csr_array:
        model = self._model
        entries = self._slopes().conj() * self._scale[model.entry_row]  # Re(s dz) = Re s d(log v) − Im s dθ
        return sparse.csr_array((entries.view(float), *model.pattern), shape=(model.rows, 2 * model.buses))

    def pull(self, rows: Floats) -> Floats:
        """Jᵀ × rows, at a fraction of the cost of building J."""
        model, weighted = self._model, rows * self._scale
        parts = self._by_phasor * weighted, self._phasor[: model.powers].conj() * weighted[: model.powers]
        return (model.gather @ np.concatenate(parts) * self._voltage).conj().view(float)

    def _slopes(self) -> Complexes:
        model = self._model
        slopes = self._by_phasor[model.entry_row] * model.admittance.data
        slopes[model.own_entry] += model.part * self._phasor[: model.powers].conj()
        return slopes * self._voltage[model.entry_bus]


def _straighten(
    readings: Readings, phasor: Complexes, residual: Floats, by_phasor: Complexes, rough: bool
) -> None:
    """Measure currents along and across the measured phasor wherever size and angle would misbehave.

    That is where the current is lost in the noise, or far from the reading. To first order it is the same.
    """
    size, angle = readings.phasors.T
    turn = np.exp(-1j * readings.value[angle])
    turned, measured = phasor[size] * turn, readings.value[size]
    chosen = rough | (measured < 10 * readings.sigma[size]) | (abs(turned - measured) > 0.5 * measured)
    size, angle, turn, turned, measured = (each[chosen] for each in (size, angle, turn, turned, measured))
    radius = np.maximum(measured, readings.sigma[size])
    residual[size], by_phasor[size] = measured - turned.real, turn
    residual[angle], by_phasor[angle] = -turned.imag / radius, -1j * turn / radius


def phasor_matrix(data: Plain) -> sparse.csr_array:
    """(rows, buses): each row's phasor I from the voltages. A row's own bus always has an entry."""
    buses, ends, kind = len(data["bus"]), data["ends"], data["kind"]
    terminals, own = 2 * len(ends), np.arange(data["owned"])
    values, columns = as_complex(data["admittance"]).ravel(), np.repeat(ends, 2, axis=0).ravel()
    # Stacked: the current at every terminal, the injection at every bus, the voltage of every bus.
    rows = (
        np.arange(terminals).repeat(2),
        terminals + ends.ravel().repeat(2),
        terminals + own,
        terminals + buses + own,
    )
    entries = values, values, as_complex(data["shunt"]).ravel(), np.ones(len(own))
    stacked = sparse.csr_array(
        (np.concatenate(entries), (np.concatenate(rows), np.concatenate([columns, columns, own, own]))),
        shape=(terminals + 2 * buses, buses),
    )
    at_bus = terminals + data["at"] + np.where(kind <= Q, 0, buses)
    return stacked[np.where(data["terminal"] < 0, at_bus, data["terminal"])]
