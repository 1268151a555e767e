"""A power network as MATPOWER describes it: read, checked, and reduced to what is in service."""

import importlib
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from node_agent.algorithms.grid.maths.model import Complexes, as_complex
from node_agent.arrays import Floats, Ints, Mask
from node_agent.errors import InputError
from orchestrator.data.tables import read_text
from orchestrator.problems.grid.matlab import interpret
from orchestrator.problems.grid.matlab_tokens import Refusal

MAX_CHARACTERS = 64_000_000
MAX_BUSES = 100_000
MAX_NEIGHBOURS = 500  # an injection joins them all in a dense block
IEEE_CASES = ("ieee14", "ieee30", "ieee57", "ieee118", "ieee300")

# MATPOWER's columns, counted from 0.
NUMBER, TYPE, LOAD_P, LOAD_Q, SHUNT_G, SHUNT_B, AREA, VM, VA, BASE_KV = range(10)
FROM, TO, RESISTANCE, REACTANCE, CHARGING, TAP, SHIFT, STATUS = 0, 1, 2, 3, 4, 8, 9, 10
GEN_BUS, GEN_P, GEN_Q, GEN_VM, GEN_STATUS = 0, 1, 2, 5, 7
LOAD, GENERATOR, SLACK, ISOLATED = 1, 2, 3, 4


@dataclass(frozen=True)
class Case:
    """The file's matrices, whole and in its order. A bus or a branch is known by its row."""

    name: str
    base_mva: float
    bus: Floats
    gen: Floats
    branch: Floats
    gencost: Floats | None = None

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
    def energised(self) -> Mask:
        """The buses that have a voltage to estimate: slacks, and those with a branch in service."""
        mask = self.bus[:, TYPE] == SLACK
        mask[self.ends[self.closed]] = True
        return mask

    @cached_property
    def graph(self) -> sparse.csr_array:
        """How many branches in service join each pair of buses."""
        ends = self.ends[self.closed]
        one_way = sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self.bus),) * 2)
        return one_way + one_way.T

    @cached_property
    def reference(self) -> Ints:
        """For each bus, its island's angle reference: the first slack, or failing that the first bus."""
        _, island = connected_components(self.graph, directed=False)
        by_rank = np.argsort(self.bus[:, TYPE] != SLACK, kind="stable")
        return by_rank[np.unique(island[by_rank], return_index=True)[1]][island]

    @cached_property
    def no_load_angles(self) -> Floats:
        """Each bus's reference angle in radians, turned by the transformers' vector groups on the way there.

        A shifter inside a mesh of plain branches drives a flow round it instead, and is not counted.
        """
        ends, shift = self.ends[self.closed], self.branch[self.closed, SHIFT]
        plain = ends[shift == 0]
        mesh = sparse.csr_array((np.ones(len(plain)), tuple(plain.T)), shape=self.graph.shape)
        _, zone = connected_components(mesh, directed=False)
        steps = defaultdict(list)
        for (near, far), lag in zip(zone[ends[shift != 0]], shift[shift != 0], strict=True):
            steps[near].append((far, -lag))
            steps[far].append((near, lag))
        angle = {zone[row]: self.bus[row, VA] for row in np.unique(self.reference)}
        reached = list(angle)
        for near in reached:
            for far, turn in steps[near]:
                if far not in angle:
                    angle[far] = angle[near] + math.remainder(turn, 360)
                    reached.append(far)
        return np.radians([angle[each] for each in range(len(angle))])[zone]

    @cached_property
    def shunts(self) -> Complexes:
        return as_complex(self.bus[:, [SHUNT_G, SHUNT_B]] / self.base_mva)[:, 0]

    @cached_property
    def admittances(self) -> Complexes:
        """(branches, 2, 2): the currents into a branch's two ends, from the voltages there. Zero if open."""
        branch = self.branch[self.closed]
        series = 1 / (branch[:, RESISTANCE] + 1j * branch[:, REACTANCE])
        own = series + 0.5j * branch[:, CHARGING]
        ratio = np.where(branch[:, TAP] == 0, 1, branch[:, TAP]) * np.exp(1j * np.radians(branch[:, SHIFT]))
        result = np.zeros((len(self.branch), 4), complex)
        result[self.closed] = np.c_[own / abs(ratio) ** 2, -series / ratio.conj(), -series / ratio, own]
        return result.reshape(-1, 2, 2)

    @cached_property
    def circuits(self) -> Ints:
        """Each branch's place, from 1 in file order, among those that join the same two buses."""
        return occurrences(self.pair_keys(*self.ends.T)) + 1

    def pair_keys(self, one: Ints, other: Ints) -> Ints:
        return np.minimum(one, other) * len(self.bus) + np.maximum(one, other)


def occurrences(keys: Ints) -> Ints:
    """How many times each key has appeared before."""
    order = np.argsort(keys, kind="stable")
    result = np.empty(len(keys), np.int64)
    result[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return result


def some(items: Ints | list[str], limit: int = 10) -> str:
    """A list for a message, cut short."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(str(item) for item in items[:limit]) + more


def ieee_case(name: str) -> Case:
    module = name.replace("ieee", "case")
    found = getattr(importlib.import_module(f"pypower.{module}"), module)()
    matrices = (np.asarray(found[key], float) for key in ("bus", "gen", "branch", "gencost"))
    case = Case(name, float(found["baseMVA"]), *matrices)
    if name == "ieee14":  # the thesis's figure 5.1
        case.bus[:, AREA] = (1, 1, 2, 2, 1, 3, 2, 2, 4, 4, 3, 3, 3, 4)
    return case


def read_case(path: Path) -> Case:
    """Read a MATPOWER file of version 1 or 2."""
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: a case file may hold at most {MAX_CHARACTERS // 10**6} MB")
    return parse_case(text, str(path))


def parse_case(text: str, name: str) -> Case:
    try:
        found = interpret(text)
    except Refusal as refusal:
        raise InputError(f"{name}, {refusal}") from None
    prefix = "mpc." if any(key.startswith("mpc.") for key in found) else ""
    found.setdefault(prefix + "gen", np.empty((0, 0)))
    matrices, problems = {}, []
    for field, width in {"baseMVA": 1, "bus": 13, "gen": 10, "branch": 11}.items():
        matrix = found.get(prefix + field)
        if matrix is None or (matrix.size == 0 and field in ("baseMVA", "bus")):
            problems.append(f"mpc.{field} is missing; is this a MATPOWER case?")
        elif matrix.size and matrix.shape[1] < width:
            problems.append(f"mpc.{field} has {matrix.shape[1]} columns, and needs at least {width}")
        else:
            matrices[field] = matrix if matrix.size else np.empty((0, width))
    if not problems:
        case = Case(
            name, float(matrices.pop("baseMVA")[0, 0]), **matrices, gencost=found.get(prefix + "gencost")
        )
        problems = _value_problems(case) or _network_problems(case)
    if problems:
        raise InputError(*(f"{name}: {problem}" for problem in problems))
    return case


def _at_rows(*checks: tuple[str, Mask, str]) -> list[str]:
    return [
        f"mpc.{field}, row {some(np.flatnonzero(bad) + 1)}: {cause}"
        for field, bad, cause in checks
        if bad.any()
    ]


def _value_problems(case: Case) -> list[str]:
    def wild(values: Floats) -> Mask:
        return np.asarray(~(abs(values) < 1e15).all(axis=1))

    number = case.bus[:, NUMBER]
    used = [FROM, TO, RESISTANCE, REACTANCE, CHARGING, TAP, SHIFT, STATUS]
    problems = _at_rows(
        ("bus", wild(case.bus[:, :10]), "a value is not a finite number"),
        ("bus", (number < 0) | (number != np.floor(number)), "a bus number must be whole and not negative"),
        ("bus", ~np.isin(case.bus[:, TYPE], (1, 2, 3, 4)), "the type must be 1, 2, 3 or 4"),
        (
            "gen",
            wild(case.gen[:, [GEN_BUS, GEN_P, GEN_Q, GEN_VM, GEN_STATUS]]),
            "a value is not a finite number",
        ),
        ("branch", wild(case.branch[:, used]), "a value is not a finite number"),
    )
    if not 1e-9 < case.base_mva < 1e15:
        problems.append("mpc.baseMVA must be a positive number")
    if len(case.bus) > MAX_BUSES:
        problems.append(f"it has {len(case.bus):,} buses, and the limit is {MAX_BUSES:,}")
    return problems


def _network_problems(case: Case) -> list[str]:
    impedance = np.hypot(case.branch[:, RESISTANCE], case.branch[:, REACTANCE])
    tap = abs(case.branch[:, TAP])
    problems = _at_rows(
        ("bus", occurrences(case.numbers) > 0, "an earlier row has this bus number"),
        ("gen", case.rows_of(case.gen[:, GEN_BUS]) < 0, "its bus is not in mpc.bus"),
        ("branch", case.ends.min(axis=1) < 0, "one of its buses is not in mpc.bus"),
        ("branch", case.closed & (case.branch[:, FROM] == case.branch[:, TO]), "it joins a bus to itself"),
        ("branch", case.closed & (impedance < 1e-12), "its impedance is zero; merge its two buses"),
        ("branch", case.closed & (tap > 0) & (tap < 1e-6), "its tap ratio is nearly zero"),
    )
    if problems or not case.energised.any():
        return problems or ["no bus is in service"]
    crowded = np.diff(case.graph.indptr) > MAX_NEIGHBOURS
    return _at_rows(("bus", crowded, f"it has branches to more than {MAX_NEIGHBOURS} buses, the limit"))
