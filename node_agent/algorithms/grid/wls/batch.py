"""Jᵀr for many scans of the same meters at once. Arrays have a column for each scan."""

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.data import IM, VA, Q, occurrences
from node_agent.algorithms.grid.maths.model import Linearisation, MeterModel, wrapped
from node_agent.algorithms.grid.maths.pattern import as_complex
from node_agent.arrays import Floats, Ints


class ScanBatch:
    """P and Q of one bus or terminal share a *site*, where the complex power is worked out once."""

    def __init__(self, model: MeterModel, sigma: Floats, scans: list[int]) -> None:
        data, pattern, powers = model.data, model.pattern, model.pattern.powers
        self._model, self.scans = model, scans
        self._weight = 1 / sigma
        self.value = data.value[data.scan.searchsorted(scans)].T.copy()
        kind = data.kind[:powers]
        self._part = kind % 2
        place = np.where(kind <= Q, data.at[:powers], pattern.buses + data.terminal[:powers])
        repeat = occurrences(2 * place + self._part)
        _, first, self._site = np.unique(
            place * (powers + 1) + repeat, return_index=True, return_inverse=True
        )
        self._at, self._admittance = data.at[first], model.admittance[first]
        self._back = self._admittance.T.conj().tocsr()
        self._to_buses = _summing(self._at, pattern.points)
        self._to_states = _summing(2 * data.at[powers:] + (data.kind[powers:] == VA), 2 * pattern.points)

    def narrow(self, scans: list[int]) -> None:
        """Go on with these alone."""
        if scans != self.scans:
            self.value, self.scans = self.value[:, np.searchsorted(self.scans, scans)], scans

    def gradient(self, states: Floats) -> tuple[Floats, Floats]:
        """Jᵀr (states, scans) and r (rows, scans)."""
        model = self._model
        if (model.data.kind[-1:] >= IM).any():
            gradient, residual = self._one_by_one(states)
        elif (states[:, -1] == states[:, 0]).all() and (states == states[:, :1]).all():
            gradient, residual = self._from_one_state(states[:, 0])
        else:
            gradient, residual = self._together(states)
        model.add_constraints(gradient, states, model.pattern.start[model.topology.references])
        return gradient, residual

    def _from_one_state(self, state: Floats) -> tuple[Floats, Floats]:
        model = self._model
        linear = Linearisation(
            model, state.reshape(-1, 2), model.scan(self.scans[0], np.flatnonzero(self._weight == 0))
        )
        change, angles = self.value - self.value[:, :1], model.pattern.angles
        change[angles] = wrapped(change[angles])
        change *= self._weight[:, None]
        change += linear.residual[:, None]
        return linear.jacobian().T @ change, change

    def _together(self, states: Floats) -> tuple[Floats, Floats]:
        data, powers, count = self._model.data, self._model.pattern.powers, len(self.scans)
        magnitude, angle = np.exp(states[0::2]), states[1::2]
        voltage = np.empty(magnitude.shape, complex)
        np.multiply(magnitude, np.cos(angle), out=voltage.real)
        np.multiply(magnitude, np.sin(angle), out=voltage.imag)
        buses = len(data.bus)
        voltage[buses:] = states[2 * buses :: 2] + 1j * angle[buses:]  # the switches' currents
        current, at_site = self._admittance @ voltage, voltage[self._at]
        power = (at_site * current.conj()).view(float).reshape(-1, count, 2)

        angles = int(data.kind.searchsorted(VA))
        at_voltmeters = magnitude[data.at[powers:angles]]
        readings = [power[self._site, :, self._part], at_voltmeters, angle[data.at[angles:]]]
        residual = self.value - np.concatenate(readings)
        residual[angles:] = wrapped(residual[angles:])
        residual *= self._weight[:, None]

        weighted = residual * self._weight[:, None]
        power[:] = 0
        power[self._site, :, self._part] = weighted[:powers]
        by_site = as_complex(power)[..., 0]
        total = self._back @ (by_site.conj() * at_site)
        total += (self._to_buses @ (by_site * current).view(float)).view(complex)
        total[:buses] *= voltage[:buses].conj()
        weighted[powers:angles] *= at_voltmeters
        gradient = self._to_states @ weighted[powers:]
        gradient[0::2] += total.real
        gradient[1::2] += total.imag
        return gradient, residual

    def _one_by_one(self, states: Floats) -> tuple[Floats, Floats]:
        """How a current enters the fit depends on its reading."""
        model, gradients, residuals = self._model, [], []
        for scan, state in zip(self.scans, states.T, strict=True):
            linear = Linearisation(
                model, state.reshape(-1, 2), model.scan(scan, np.flatnonzero(self._weight == 0))
            )
            gradients.append(linear.transposed_times(linear.residual))
            residuals.append(linear.residual)
        return np.transpose(gradients), np.transpose(residuals)


def _summing(rows: Ints, size: int) -> sparse.csc_array:
    """The matrix that adds each of its operand's rows to the row named."""
    return sparse.csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (size, len(rows)))
