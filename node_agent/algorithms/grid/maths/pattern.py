"""Which states each of an area's meters depends on. It is the same whatever is switched.

Every measurement is a function of its bus's voltage V and of one phasor I = Σ y V_k: the current into a
branch, the current injected at the bus, or V itself.

A state has shape (points, 2), and is read as complex numbers. The first points are the buses, where it is
log V: the logarithm of the magnitude, and the angle. So dV = V d(state), and no step can make a magnitude
negative. A switch has no impedance, so its current is a point of its own, and a closed switch makes its two
buses' states equal. There the state is the current itself, over an arbitrary admittance.
"""

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.data import VM, AreaData, Complexes, GridTopology, Q, is_angle
from node_agent.algorithms.grid.maths.taps import tap_changes
from node_agent.arrays import Floats, Ints, Mask


def as_complex(pairs: Floats) -> Complexes:
    """(..., 2n) real numbers as (..., n) complex ones."""
    return np.ascontiguousarray(pairs, dtype=float).view(complex)


def states_of(points: Ints) -> Ints:
    return (2 * points[:, None] + (0, 1)).ravel()


def charging(two_ports: Complexes) -> Complexes:
    """(branches, 2): the admittance at each end while the other is open. A switch has none."""
    determinant = two_ports[:, 0, 0] * two_ports[:, 1, 1] - two_ports[:, 0, 1] * two_ports[:, 1, 0]
    far = two_ports[:, [1, 0], [1, 0]]
    return np.asarray(determinant[:, None] / np.where(far == 0, 1, far))


class Pattern:
    """The entries of the matrix (rows, points) of the y, row by row. A row's own bus always has one."""

    def __init__(self, data: AreaData) -> None:
        self.data, self.rows, self.buses = data, len(data.kind), len(data.bus)
        self.points, self.ends = self.buses + len(data.switches), data.assets.ends
        #: The points whose voltages give each branch's currents.
        self.across = self.ends.copy()
        self.across[data.switches, 1] = np.arange(self.buses, self.points)
        switch_ends = self.ends[data.switches]
        self.ids = np.concatenate([data.bus, -1 - data.branch[data.switches]])
        is_own = (switch_ends < data.owned).astype(np.int64)
        self.ties = np.concatenate([data.ties, is_own[:, 0] - is_own[:, 1]])
        self.start = np.concatenate([data.start, np.zeros(len(switch_ends))])

        self.powers = int(data.kind.searchsorted(VM))
        self.part = np.where(data.kind[: self.powers] % 2, -1j, 1)  # Re(part × z) is P or Q
        self.angles = np.flatnonzero(is_angle(data.kind))
        #: Each flow's row with its terminal, and each injection's with every terminal at its bus.
        self.term_row, self.term = self._terms()
        self._index_entries()

    def flat(self) -> Floats:
        return np.column_stack([np.zeros(self.points), self.start])

    def phasors(self, state: Floats) -> tuple[Complexes, Complexes]:
        """Each point's V, and dV / d(state)."""
        value = as_complex(state)[:, 0]
        voltage = np.exp(value[: self.buses])
        if self.points == self.buses:
            return voltage, voltage
        return np.append(voltage, value[self.buses :]), np.append(voltage, np.ones(self.points - self.buses))

    def polar(self, states: Floats) -> Floats:
        """Magnitudes and angles, from states (..., points, 2)."""
        result, currents = states.copy(), as_complex(states[..., self.buses :, :])[..., 0]
        result[..., : self.buses, 0] = np.exp(states[..., : self.buses, 0])
        result[..., self.buses :, 0], result[..., self.buses :, 1] = abs(currents), np.angle(currents)
        return result

    def conducting(self, topology: GridTopology) -> Mask:
        return topology.closed & ~topology.dead[self.ends].any(axis=1)

    def when_closed(self, topology: GridTopology) -> Complexes:
        """The admittances (branches, 2, 2), at the topology's taps."""
        data, (moved, change) = self.data, tap_changes(self.data.assets, topology.ratio)
        admittances = as_complex(data.admittance).copy()
        if len(moved):
            at_to = np.isin(moved, data.tapped_at_to)
            scale = np.column_stack([np.where(at_to, 1, 1 / change), np.where(at_to, change, 1)])
            admittances[moved] *= scale[:, :, None].conj() * scale[:, None, :]
        return admittances

    def branch_admittances(self, topology: GridTopology) -> Complexes:
        """(branches, 2, 2), as the topology has them switched."""
        closed = self.when_closed(topology)
        admittances = closed * self.conducting(topology)[:, None, None]
        if topology.half_open.any():
            branch, end = np.nonzero(topology.half_open & ~topology.dead[self.ends])
            admittances[branch, end, end] = charging(closed[branch])[np.arange(len(end)), end]
        return admittances

    def entries(self, branches: Complexes, shunts: Complexes) -> Complexes:
        parts = np.concatenate([branches, shunts, (1, 0)], axis=None)[self._source]
        size = len(self.entry_row)
        return np.bincount(self._entry, parts.real, size) + 1j * np.bincount(self._entry, parts.imag, size)

    def real_matrix(self, entries: Floats) -> sparse.csr_array:
        """(rows, 2 × points), from two numbers for each entry."""
        return sparse.csr_array((entries, *self._real_indices), shape=(self.rows, 2 * self.points))

    def _terms(self) -> tuple[Ints, Ints]:
        data, terminal_bus = self.data, self.ends.ravel()
        flows, injections = np.flatnonzero(data.terminal >= 0), np.flatnonzero(data.kind <= Q)
        degree = np.bincount(terminal_bus, minlength=self.buses)
        counts = degree[data.at[injections]]
        shift = degree.cumsum()[data.at[injections]] - counts.cumsum()
        at_bus = terminal_bus.argsort(kind="stable")[shift.repeat(counts) + np.arange(counts.sum())]
        return np.concatenate([flows, injections.repeat(counts)]), np.concatenate(
            [data.terminal[flows], at_bus]
        )

    def _index_entries(self) -> None:
        data, shunts = self.data, 4 * len(self.ends)
        one, zero = shunts + data.owned, shunts + data.owned + 1
        own = np.where(data.kind <= Q, shunts + data.at, np.where(data.terminal < 0, one, zero))
        self._source = np.concatenate([own, states_of(self.term)])
        rows = np.concatenate([np.arange(self.rows), self.term_row.repeat(2)])
        points = np.concatenate([data.at, self.across[self.term // 2]], axis=None)
        keys, self._entry = np.unique(rows * self.points + points, return_inverse=True)
        self.entry_row, self.entry_point = np.divmod(keys, max(self.points, 1))
        self.own_entry = self._entry[: self.powers]
        self.row_starts = self.entry_row.searchsorted(np.arange(self.rows + 1))
        self._real_indices = (
            states_of(self.entry_point).astype(np.int32),
            (2 * self.row_starts).astype(np.int32),
        )
