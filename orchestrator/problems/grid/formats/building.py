"""Puts a case together from another library's tables, which give each branch as a two-port."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from node_agent.algorithms.grid.maths.data import Complexes, P, Q, occurrences
from node_agent.algorithms.grid.maths.taps import TAP_COLUMNS, TapChangers
from node_agent.algorithms.grid.scans.rows import Categories, RawRows, pair_keys, text_of
from node_agent.arrays import Floats, Ints, Mask
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase
from orchestrator.problems.grid.case_checks import checked


class Branches(NamedTuple):
    ends: Ints  # (branches, 2) rows of the buses
    two_ports: Complexes  # (branches, 2, 2) per unit; zero for a switch
    connected: Mask  # (branches, 2) at each end
    names: Sequence[object]
    ratio: Floats | float = 0.0
    shift_deg: Floats | float = 0.0
    rated_ka: Floats | float = np.nan  # (branches, 2)
    tap_steps: Floats | float = np.nan  # (branches, TAP_COLUMNS), as in `Assets`
    tap_at_star: Mask | bool = False  # the changer is at the other end from the winding that it regulates
    max_loading: Floats | float = np.nan  # per cent


class MeterReading(NamedTuple):
    kind: str
    bus: int  # its row
    value: float
    sigma: float
    unit: str
    tag: str = ""
    terminal: int = -1
    element: str = ""


class CaseBuilder:
    """Buses are known by their rows, which adding them returns. Powers are in MW and MVAr."""

    def __init__(self, name: str, base_mva: float) -> None:
        self.name, self.base_mva = name, base_mva
        self.bus, self.occupied, self.internal = np.empty((0, 13)), np.empty(0, bool), np.empty(0, np.int64)
        self.ends, self._names = np.empty((0, 2), np.int64), list[str]()
        self._gen, self._branches = np.empty((0, 10)), list[Branches]()
        self.notes: list[str] = []

    def add_buses(self, numbers: Ints | None, names: Iterable[object], kv: Floats) -> Ints:
        """With no numbers they are internal, such as star points, and get the next that are free."""
        rows, bus = len(self.bus) + np.arange(len(kv)), np.zeros((len(kv), 13))
        if numbers is None:
            numbers = int(self.bus[:, columns.NUMBER].max(initial=0)) + 1 + np.arange(len(kv))
            self.internal = np.append(self.internal, rows)
        bus[:, columns.NUMBER], bus[:, columns.BASE_KV] = numbers, kv
        bus[:, [columns.TYPE, columns.AREA, columns.VM]] = 1
        self.bus, self.occupied = (
            np.vstack([self.bus, bus]),
            np.append(self.occupied, np.zeros(len(kv), bool)),
        )
        self._names += map(text_of, names)
        return rows

    def add_branches(self, branches: Branches) -> Ints:
        rows = len(self.ends) + np.arange(len(branches.ends))
        self.ends = np.vstack([self.ends, branches.ends])
        self._branches.append(branches)
        return rows

    def add_switches(self, ends: Ints, closed: Mask, names: Sequence[object]) -> Ints:
        return self.add_branches(
            Branches(ends, np.zeros((len(ends), 2, 2), complex), np.column_stack([closed] * 2), names)
        )

    def add_loads(self, rows: Ints, p: Floats | float, q: Floats | float) -> None:
        np.add.at(self.bus[:, columns.LOAD_P], rows, np.nan_to_num(p))
        np.add.at(self.bus[:, columns.LOAD_Q], rows, np.nan_to_num(q))
        self.occupied[rows] = True

    def add_shunts(self, rows: Ints, siemens: Complexes) -> None:
        at_rated = siemens * self.bus[rows, columns.BASE_KV] ** 2
        np.add.at(self.bus[:, columns.SHUNT_G], rows, at_rated.real)
        np.add.at(self.bus[:, columns.SHUNT_B], rows, at_rated.imag)

    def add_generators(self, rows: Ints, p: Floats | float, vm: Floats) -> None:
        """Those that hold their bus's voltage. The others are negative loads."""
        gen = np.zeros((len(rows), 10))
        gen[:, columns.GEN_BUS], gen[:, columns.GEN_P], gen[:, columns.GEN_VM] = (
            self.bus[rows, columns.NUMBER],
            p,
            vm,
        )
        gen[:, columns.GEN_STATUS], self.bus[rows, columns.TYPE] = 1, columns.GENERATOR
        self._gen, self.occupied[rows] = np.vstack([self._gen, gen]), True

    def set_slacks(self, rows: Ints, va_deg: Floats | float) -> None:
        self.bus[rows, columns.TYPE], self.bus[rows, columns.VA] = columns.SLACK, va_deg

    def rows_of(self, readings: list[MeterReading], elements: Iterable[tuple[int, str]]) -> RawRows:
        """The rows of a measurement table. `elements` are every (bus, name) that a total needs."""
        numbers, ends = self.bus[:, columns.NUMBER].tolist(), self.ends.ravel().tolist()
        circuits = (occurrences(pair_keys(self.ends[:, 0], self.ends[:, 1], len(numbers))) + 1).tolist()
        texts = {
            name: Categories.of(getattr(each, name) for each in readings)
            for name in ("kind", "unit", "tag", "element")
        }
        terminals = [each.terminal for each in readings]
        texts |= {
            "bus": Categories.of(
                numbers[each.bus if each.terminal < 0 else ends[each.terminal]] for each in readings
            ),
            "to_bus": Categories.of(None if at < 0 else numbers[ends[at ^ 1]] for at in terminals),
            "circuit": Categories.of(None if at < 0 else circuits[at // 2] for at in terminals),
        }
        value, sigma = np.array([(each.value, each.sigma) for each in readings], float).reshape(-1, 2).T
        return RawRows(
            texts,
            value,
            sigma,
            lambda column, row: text_of(float(getattr(readings[row], column))),
            frozenset((kind, int(bus), name) for bus, name in elements for kind in (P, Q)),
        )

    def case(self, readings: RawRows | None = None) -> GridCase:
        def joined(field: str, *shape: int) -> np.ndarray:
            parts = [
                np.broadcast_to(getattr(each, field), (len(each.ends), *shape)) for each in self._branches
            ]
            return np.concatenate(parts) if parts else np.empty((0, *shape))

        two_ports, connected, steps = (
            joined("two_ports", 2, 2),
            joined("connected", 2) != 0,
            joined("tap_steps", TAP_COLUMNS),
        )
        branch, is_switch = np.zeros((len(self.ends), 13)), two_ports[:, 0, 1] == 0
        branch[:, [columns.FROM, columns.TO]] = self.bus[self.ends, columns.NUMBER]
        branch[~is_switch, columns.REACTANCE] = abs(1 / two_ports[~is_switch, 0, 1])
        branch[:, columns.TAP], branch[:, columns.SHIFT] = joined("ratio"), joined("shift_deg")
        branch[:, columns.STATUS] = connected.all(axis=1) & (self.ends[:, 0] != self.ends[:, 1])
        names = [text_of(name) for each in self._branches for name in each.names]
        case = GridCase(
            self.name,
            self.base_mva,
            self.bus,
            self._gen,
            branch,
            bus_names=self._names if any(self._names) else [],
            branch_names=names if any(names) else [],
            two_ports=two_ports,
            rated_currents=joined("rated_ka", 2)
            * np.sqrt(3)
            * self.bus[self.ends, columns.BASE_KV]
            / self.base_mva,
            max_loading=joined("max_loading"),
            tap_steps=steps,
            tapped_at_to=np.flatnonzero((TapChangers.of(steps).sign < 0) != joined("tap_at_star")),
            half_open=np.flatnonzero(connected & ~connected[:, ::-1] & ~is_switch[:, None]),
            occupied=self.occupied,
            internal=self.internal,
            readings=readings,
            notes=self.notes,
        )
        return checked(case)
