"""The AC measurement model of one area, and its sparse Jacobian.

A state has shape (buses, 2): the logarithm of each voltage's magnitude, and its angle. Read as complex
numbers it is log V, so V = exp(state), dV = V d(state), and no step can make a magnitude negative.

Every measurement is a function of its bus's voltage V and of one phasor I = Σ y V_k: the current into a
branch, the current injected at the bus, or V itself. So every row of the Jacobian is Re(a dI + b dV).

An area's data, with buses counted within the area:

    bus         (buses,)  each bus's place in the whole grid: the area's own first, then the far ends of its ties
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


class Model:
    """What an area's meters would read at a state. The Jacobian's pattern is built once."""

    def __init__(self, data: Plain) -> None:
        self.data = data
        self.kind: Ints = data["kind"]
        self.at: Ints = data["at"]
        self.buses, self.rows = len(data["bus"]), len(self.kind)
        self.admittance = _phasor_matrix(data)
        self._powers = int(np.searchsorted(self.kind, VM))
        self._part = np.where(self.kind % 2 == 0, 1, -1j)  # Re(part × z) is the real or the imaginary part
        self._is_angle = self.kind[self._powers :] % 2 == 1
        self._angles = self._powers + np.flatnonzero(self._is_angle)
        self._entry_row = np.repeat(np.arange(self.rows), np.diff(self.admittance.indptr))
        self._entry_bus = self.admittance.indices.astype(np.int64)
        self._own_entry = np.flatnonzero(self._entry_bus == self.at[self._entry_row])[: self._powers]
        columns = (2 * self._entry_bus[:, None] + (0, 1)).ravel()
        self._pattern = columns.astype(np.int32), (2 * self.admittance.indptr).astype(np.int32)
        self._size = np.sqrt(np.bincount(self._entry_row, abs(self.admittance.data) ** 2, self.rows))

    def flat(self) -> Floats:
        return np.column_stack([np.zeros(self.buses), self.data["start"]])

    def readings(self, snapshot: int, without: Ints | None = None) -> Readings:
        """A snapshot, less the rows listed."""
        value, sigma = self.data["value"][snapshot], self.data["sigma"][snapshot].copy()
        if without is not None:
            sigma[without] = np.inf
        sizes, angles = (np.flatnonzero((self.kind == kind) & (sigma < np.inf)) for kind in (IM, IA))
        terminal = self.data["terminal"]
        _, of_size, of_angle = np.intersect1d(terminal[sizes], terminal[angles], return_indices=True)
        phasors = np.column_stack([sizes[of_size], angles[of_angle]])
        lone = self.kind >= IM
        lone[phasors] = False
        sensitivity = self._size.copy()
        sensitivity[phasors[:, 1]] /= np.maximum(value[phasors[:, 0]], sigma[phasors[:, 0]])
        return Readings(value, np.maximum(sigma, FINEST * sensitivity), phasors, lone)

    def predict(self, state: Floats) -> Floats:
        return self._read(voltages(state))[0]

    def residuals(self, state: Floats, readings: Readings) -> Floats:
        """As `linearise` gives them."""
        return self._compare(voltages(state), readings, False)[0] / readings.sigma

    def misfit(self, voltage: Floats, snapshot: int) -> Floats:
        """Residuals for a report, from magnitudes and angles that may be NaN, in the sigmas that were given."""
        with np.errstate(invalid="ignore"):
            predicted = self._read(voltage[:, 0] * np.exp(1j * voltage[:, 1]))[0]
        return self._less(self.data["value"][snapshot], predicted) / self.data["sigma"][snapshot]

    def linearise(
        self, state: Floats, readings: Readings, *, rough: bool = False
    ) -> tuple[Floats, sparse.csr_array]:
        """Residuals (rows,) and their Jacobian (rows, 2 × buses), each row divided by its sigma.

        `rough` suits a state far from the answer. Sigma then includes the error of linearising, so that
        branches of tiny impedance cannot throw the step, and currents count only as whole phasors.
        """
        voltage = voltages(state)
        residual, phasor, by_phasor = self._compare(voltage, readings, rough)
        slope = by_phasor[self._entry_row] * self.admittance.data
        slope[self._own_entry] += (self._part * phasor.conj())[: self._powers]
        slope *= voltage[self._entry_bus]
        scale = 1 / readings.sigma
        if rough:
            length = np.sqrt(np.bincount(self._entry_row, abs(slope) ** 2, self.rows))
            # The factor changes no step. It puts the rows far above the damping.
            scale = 1e4 * ~readings.lone_currents / np.hypot(readings.sigma, ROUGHNESS * length)
        entries = (slope.conj() * scale[self._entry_row]).view(float)  # Re(s dz) = Re s d(log v) − Im s dθ
        return residual * scale, sparse.csr_array(
            (entries, *self._pattern), shape=(self.rows, 2 * self.buses)
        )

    def _compare(
        self, voltage: Complexes, readings: Readings, rough: bool
    ) -> tuple[Floats, Complexes, Complexes]:
        predicted, phasor, by_phasor = self._read(voltage)
        residual = self._less(readings.value, predicted)
        if len(readings.phasors):
            _straighten(readings, phasor, residual, by_phasor, rough)
        return residual, phasor, by_phasor

    def _less(self, value: Floats, predicted: Floats) -> Floats:
        residual = value - predicted
        residual[self._angles] = wrapped(residual[self._angles])
        return residual

    def _read(self, voltage: Complexes) -> tuple[Floats, Complexes, Complexes]:
        """Each row's reading, its phasor I, and the a in d(reading) = Re(a dI + b dV)."""
        phasor, split = self.admittance @ voltage, self._powers
        by_power = (self._part[:split] * voltage[self.at[:split]]).conj()  # P + jQ = V conj(I)
        direct = phasor[split:]
        size = abs(direct)
        inverse = np.divide(1, direct, out=np.zeros_like(direct), where=size > 1e-12)  # d log I = dI / I
        by_direct = inverse * np.where(self._is_angle, -1j, size)
        readings = (by_power * phasor[:split]).real, np.where(self._is_angle, np.angle(direct), size)
        return np.concatenate(readings), phasor, np.concatenate([by_power, by_direct])


def _straighten(
    readings: Readings, phasor: Complexes, residual: Floats, by_phasor: Complexes, rough: bool
) -> None:
    """Measure currents along and across the measured phasor wherever size and angle would misbehave.

    That is where the current is lost in the noise, or far from what was measured. To first order it is the same.
    """
    size, angle = readings.phasors.T
    turn = np.exp(-1j * readings.value[angle])
    turned, measured = phasor[size] * turn, readings.value[size]
    chosen = rough | (measured < 10 * readings.sigma[size]) | (abs(turned - measured) > 0.5 * measured)
    size, angle, turn, turned, measured = (each[chosen] for each in (size, angle, turn, turned, measured))
    radius = np.maximum(measured, readings.sigma[size])
    residual[size], by_phasor[size] = measured - turned.real, turn
    residual[angle], by_phasor[angle] = -turned.imag / radius, -1j * turn / radius


def _phasor_matrix(data: Plain) -> sparse.csr_array:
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
