"""True states for generated measurements, from PYPOWER, and the thesis's grid of 4200 buses."""

import warnings
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from node_agent.arrays import Floats
from node_agent.errors import InputError
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import (
    AREA,
    FROM,
    GEN_BUS,
    GENERATOR,
    NUMBER,
    SLACK,
    TO,
    TYPE,
    VA,
    VM,
    GridCase,
)
from orchestrator.problems.grid.formats.ieee import ieee_case
from orchestrator.problems.grid.general_flow import solve_general, switch_points

#: The thesis's large grids: the case that joins the areas, and the case that each area is.
NESTED = {"ieee4200": ("ieee300", "ieee14"), "ieee4200-reversed": ("ieee14", "ieee300")}
NO_RATING_MVA = 9900
SHORTEST_TIE = 0.04211


def solve(case: GridCase, *, optimal: bool = False) -> GridCase:
    """The case with its solved voltages and generation, at its own dispatch or the cheapest."""
    if case.two_ports is not None or case.conductance is not None or (case.is_switch & case.closed).any():
        if optimal:
            raise InputError(
                f"{case.name}: problem.dispatch = 'optimal' needs a MATPOWER case without switches"
            )
        return solve_general(case) or _unsolved(case, "power flow")
    from pypower.ppoption import ppoption
    from pypower.runpf import runpf

    bus = case.bus[:, :13].copy()
    bus[~case.connected, TYPE] = columns.ISOLATED
    given = {"version": "2", "baseMVA": case.base_mva, "bus": bus, "gen": _padded(case.gen, 21)}
    given["branch"] = _padded(case.branch, 13)
    # Rounding in the stiffest branch sets the smallest mismatch that can be reached.
    tolerance = max(1e-10, 1e-14 * abs(case.admittances[case.closed]).max(initial=0))
    options = ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=tolerance, PF_MAX_IT=30)
    job = "optimal power flow" if optimal else "power flow"
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            solved = _optimal(case, given, options) if optimal else runpf(given, options)[0]
        except (IndexError, ValueError):  # what PYPOWER raises for a case with no generator, for one
            solved = {"success": False}
    if not solved["success"]:
        _unsolved(case, job)
    gen = case.gen.copy()  # PYPOWER's reactive powers are NaN wherever a limit is infinite
    gen[:, [columns.GEN_P, columns.GEN_VM]] = solved["gen"][:, [columns.GEN_P, columns.GEN_VM]]
    return replace(case, bus=solved["bus"][:, :13], gen=gen)


def _unsolved(case: GridCase, job: str) -> NoReturn:
    raise InputError(
        f"{case.name}: its {job} does not solve, so no measurements can be generated; "
        "give your own as problem.measurements"
    )


def _optimal(case: GridCase, given: dict[str, Any], options: Any) -> Any:
    from pypower.opf import opf

    if case.gencost is None:
        raise InputError(f"{case.name}: problem.dispatch = 'optimal' needs mpc.gencost")
    branch = given["branch"].copy()  # PYPOWER fails unless some branch has a rating
    branch[branch[:, columns.RATING] == 0, columns.RATING] = NO_RATING_MVA
    return opf({**given, "branch": branch, "gencost": case.gencost}, options)


def _padded(matrix: Floats, width: int) -> Floats:
    return np.pad(matrix[:, :width], ((0, 0), (0, max(0, width - matrix.shape[1]))))


def state_of(case: GridCase) -> Floats:
    """The voltages written in a case as the model holds them: its buses, and then a point for each switch."""
    magnitude = np.where(case.connected, case.bus[:, VM], 1)
    state = np.column_stack([np.log(magnitude), np.radians(case.bus[:, VA])])
    return np.concatenate([state, switch_points(case, state)])


def nested(name: str) -> GridCase:
    """A whole IEEE grid in place of each bus of another, whose branches become ties between buses drawn once.

    Bus 7 of area 12 is numbered 120007. Ties lose their taps and charging, and none is shorter than IEEE 14's
    shortest branch: as they are, no power flow solves. It is solved with every area's slack, since one alone
    could not supply the ties; then only the first remains.
    """
    large, small = (ieee_case(each) for each in NESTED[name])
    small, offsets = solve(small), 10_000 * np.arange(1, len(large.bus) + 1)

    def copies(matrix: Floats, *numbered: int) -> Floats:
        tiled = np.tile(matrix, (len(offsets), 1))
        tiled[:, numbered] += offsets.repeat(len(matrix))[:, None]
        return tiled

    bus, gen, ties = copies(small.bus, NUMBER), copies(small.gen, GEN_BUS), large.branch.copy()
    bus[:, AREA] = bus[:, NUMBER] // 10_000
    ties[:, [FROM, TO]] = offsets[large.ends] + np.random.default_rng(4200).choice(
        small.numbers, large.ends.shape
    )
    ties[:, [columns.CHARGING, columns.TAP, columns.SHIFT]] = 0
    ties[:, columns.REACTANCE] = np.maximum(ties[:, columns.REACTANCE], SHORTEST_TIE)
    grid = solve(GridCase(name, small.base_mva, bus, gen, np.vstack([copies(small.branch, FROM, TO), ties])))
    grid.bus[np.flatnonzero(grid.bus[:, TYPE] == SLACK)[1:], TYPE] = GENERATOR
    return grid
