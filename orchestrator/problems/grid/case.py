"""A power network in MATPOWER's matrices, with what other formats add to them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.data import (
    GENERATOR_BUS,
    NO_INDICES,
    OTHER_BUS,
    SLACK_BUS,
    Assets,
    Complexes,
    occurrences,
)
from node_agent.algorithms.grid.maths.pattern import as_complex
from node_agent.algorithms.grid.maths.taps import TAP_COLUMNS
from node_agent.algorithms.grid.scans.rows import RawRows, pair_keys
from node_agent.algorithms.grid.wls.islands import components
from node_agent.arrays import Floats, Ints, Mask

# MATPOWER's columns, counted from 0.
NUMBER, TYPE, LOAD_P, LOAD_Q, SHUNT_G, SHUNT_B, AREA, VM, VA, BASE_KV, ZONE, VM_MAX, VM_MIN = range(13)
FROM, TO, RESISTANCE, REACTANCE, CHARGING, RATING, TAP, SHIFT, STATUS = 0, 1, 2, 3, 4, 5, 8, 9, 10
GEN_BUS, GEN_P, GEN_Q, GEN_VM, GEN_STATUS = 0, 1, 2, 5, 7
LOAD, GENERATOR, SLACK, ISOLATED = 1, 2, 3, 4

NO_IMPEDANCE = 1e-12


@dataclass(frozen=True)
class GridCase:
    """The file's matrices, whole and in its order. A bus or a branch is known by its row."""

    name: str
    base_mva: float
    bus: Floats
    gen: Floats
    branch: Floats
    gencost: Floats | None = None

    bus_names: list[str] = field(default_factory=list)
    branch_names: list[str] = field(default_factory=list)
    conductance: Floats | None = None  # (branches,) to ground, as CHARGING is
    two_ports: Complexes | None = None  # (branches, 2, 2) in place of those that `branch` gives
    rated_currents: Floats | None = None  # (branches, 2) per unit, in place of RATING
    max_loading: Floats | None = None  # (branches,) per cent; 100 where it is not given
    tap_steps: Floats | None = None  # see `Assets`
    tapped_at_to: Ints = field(default_factory=NO_INDICES.copy)
    half_open: Ints = field(default_factory=NO_INDICES.copy)  # terminals that stay connected while open
    occupied: Mask | None = None  # the buses with a load or a generator, even one that is at zero
    internal: Ints = field(default_factory=NO_INDICES.copy)  # buses that can have neither
    readings: RawRows | None = None  # the measurements that came in the file
    notes: list[str] = field(default_factory=list)  # on how the file was read

    @cached_property
    def numbers(self) -> Ints:
        return self.bus[:, NUMBER].astype(np.int64)

    def rows_of(self, numbers: Floats | Ints) -> Ints:
        """The row of each bus number, or -1."""
        order = np.argsort(self.numbers)
        rows = order[np.searchsorted(self.numbers, numbers, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.numbers[rows] == numbers, rows, -1)

    @cached_property
    def ends(self) -> Ints:
        """(branches, 2): the rows of the from and to buses."""
        return self.rows_of(self.branch[:, [FROM, TO]])

    @cached_property
    def closed(self) -> Mask:
        """The branches in service."""
        return (self.branch[:, STATUS] != 0) & (self.bus[self.ends, TYPE] != ISOLATED).all(axis=1)

    @cached_property
    def usable(self) -> Mask:
        """The branches that are in service, or could be switched in."""
        tap = abs(self.branch[:, TAP])
        sound = (self.ends[:, 0] != self.ends[:, 1]) & ((tap == 0) | (tap >= 1e-6))
        return sound & (self.bus[self.ends, TYPE] != ISOLATED).all(axis=1)

    @cached_property
    def is_switch(self) -> Mask:
        return np.hypot(self.branch[:, RESISTANCE], self.branch[:, REACTANCE]) < NO_IMPEDANCE

    @cached_property
    def connected(self) -> Mask:
        """The buses in service as the case stands: slacks, and those with a branch in service."""
        mask = self.bus[:, TYPE] == SLACK
        mask[self.ends[self.closed]] = True
        return mask

    @cached_property
    def modelled(self) -> Mask:
        """Those, and the buses that switching could bring in."""
        mask = self.connected.copy()
        mask[self.ends[self.usable]] = True
        return mask

    @cached_property
    def rank(self) -> Ints:
        rank = np.full(len(self.bus), OTHER_BUS)
        rank[self.rows_of(self.gen[self.gen[:, GEN_STATUS] > 0, GEN_BUS])] = GENERATOR_BUS
        rank[self.bus[:, TYPE] == SLACK] = SLACK_BUS
        return rank

    def empty_buses(self, everywhere: bool) -> Ints:
        """Those with no load and no generator: all, or only the internal ones and those on switches."""
        empty = ~self.bus[:, [LOAD_P, LOAD_Q]].any(axis=1) if self.occupied is None else ~self.occupied
        empty &= self.modelled & (self.bus[:, TYPE] != SLACK) & ~np.isin(self.numbers, self.gen[:, GEN_BUS])
        if not everywhere:
            empty &= np.isin(
                np.arange(len(empty)), np.append(self.ends[self.is_switch & self.usable], self.internal)
            )
        return np.flatnonzero(empty)

    def equivalent_sources(self) -> tuple[Ints, Floats]:
        """The internal buses that hold a voltage, as an extended ward's does, and those voltages."""
        rows = self.rows_of(self.gen[:, GEN_BUS])
        inner = np.isin(rows, self.internal) & self.modelled[rows] & (self.gen[:, GEN_P] == 0)
        return rows[inner], self.gen[inner, GEN_VM]

    @cached_property
    def graph(self) -> sparse.csr_array:
        """How many branches in service join each pair of buses."""
        ends = self.ends[self.closed]
        one_way = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self.bus),) * 2)
        return one_way + one_way.T

    @cached_property
    def reference(self) -> Ints:
        """For each bus, its island's angle reference: the first slack, or generator, or bus."""
        island, by_rank = (
            components(len(self.bus), self.ends[self.closed]),
            np.argsort(self.rank, kind="stable"),
        )
        return by_rank[np.unique(island[by_rank], return_index=True)[1]][island]

    @cached_property
    def no_load_angles(self) -> Floats:
        """Each bus's reference angle in radians, turned by the transformers' vector groups on the way there.

        A shifter inside a mesh of plain branches drives a flow round it instead, and is not counted. An
        island with no source takes its angles through open branches.
        """
        shift, references = self.branch[:, SHIFT], np.unique(self.reference)
        zone = components(len(self.bus), self.ends[self.closed & (shift == 0)])
        angle = {zone[row]: self.bus[row, VA] for row in references[self.rank[references] < OTHER_BUS]}
        steps = defaultdict(list)
        for crossed in (self.closed & (shift != 0), self.usable & ~self.closed):
            for (near, far), lag in zip(zone[self.ends[crossed]], shift[crossed], strict=True):
                steps[near].append((far, -lag))
                steps[far].append((near, lag))
            _spread(angle, steps, list(angle))
        for row in references:
            if zone[row] not in angle:
                angle[zone[row]] = self.bus[row, VA]
                _spread(angle, steps, [zone[row]])
        return np.radians([angle[each] for each in range(len(angle))])[zone]

    @cached_property
    def shunts(self) -> Complexes:
        return as_complex(self.bus[:, [SHUNT_G, SHUNT_B]] / self.base_mva)[:, 0]

    @cached_property
    def admittances(self) -> Complexes:
        """(branches, 2, 2): the currents into a branch's two ends when it is closed, from the voltages there.

        A switch's current is a state of its own, times a typical admittance.
        """
        result, real = np.zeros((len(self.branch), 2, 2), complex), self.usable & ~self.is_switch
        if self.two_ports is None:
            branch = self.branch[real]
            conductance = 0 if self.conductance is None else self.conductance[real]
            to_ground = np.asarray(conductance + 1j * branch[:, CHARGING], complex)
            ratio = np.where(branch[:, TAP] == 0, 1, branch[:, TAP]) * np.exp(
                1j * np.radians(branch[:, SHIFT])
            )
            result[real] = two_ports(
                branch[:, RESISTANCE] + 1j * branch[:, REACTANCE], to_ground / 2, to_ground / 2, ratio
            )
        else:
            result[real] = self.two_ports[real]
        typical = float(np.median(abs(result[real, 0, 1]))) if real.any() else 10.0
        result[self.usable & self.is_switch] = typical * np.array([[0, 1], [0, -1]])
        return result

    @cached_property
    def assets(self) -> Assets:
        def given(values: Floats) -> Floats:
            return np.where(values > 0, values, np.nan)

        rating = (
            self.branch[:, [RATING, RATING]] / self.base_mva
            if self.rated_currents is None
            else self.rated_currents
        )
        no_steps = np.full((len(self.branch), TAP_COLUMNS), np.nan)
        most = np.zeros(len(self.branch)) if self.max_loading is None else self.max_loading
        return Assets(
            case=self.name,
            base_mva=self.base_mva,
            number=self.numbers,
            bus_name=self.bus_names,
            base_kv=given(self.bus[:, BASE_KV]),
            vm_limits=given(self.bus[:, [VM_MIN, VM_MAX]]),
            ends=self.ends,
            circuit=occurrences(pair_keys(self.ends[:, 0], self.ends[:, 1], len(self.bus))) + 1,
            branch_name=self.branch_names,
            closed=self.closed,
            ratio=self.branch[:, TAP] * ~self.is_switch,
            rating=given(rating),
            max_loading=np.where(most > 0, most, 100.0),
            tap_steps=no_steps if self.tap_steps is None else self.tap_steps,
            rated_by_current=self.rated_currents is not None,
        )


def two_ports(impedance: Complexes, at_from: Complexes, at_to: Complexes, ratio: Complexes) -> Complexes:
    """(branches, 2, 2): π sections with these shunts, behind an ideal transformer at the from end."""
    series = 1 / impedance
    entries = (series + at_from) / abs(ratio) ** 2, -series / ratio.conj(), -series / ratio, series + at_to
    return np.column_stack(entries).reshape(-1, 2, 2)


def _spread(angle: dict[int, float], steps: dict[int, list[tuple[int, float]]], reached: list[int]) -> None:
    for near in reached:
        for far, turn in steps[near]:
            if far not in angle:
                angle[far] = angle[near] + math.remainder(turn, 360)
                reached.append(far)


def some(items: Ints | Sequence[object], limit: int = 10) -> str:
    """A list for a message, cut short."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(str(item) for item in items[:limit]) + more
