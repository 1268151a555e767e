"""What makes a case unusable, whatever file it came from."""

import numpy as np

from node_agent.algorithms.grid.maths.data import occurrences
from node_agent.arrays import Floats, Mask
from node_agent.errors import InputError
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase, some

MAX_BUSES = 100_000
MAX_NEIGHBOURS = 500  # an injection joins them all in a dense block


def checked(case: GridCase) -> GridCase:
    """Raises `InputError`."""
    if problems := _value_problems(case) or _network_problems(case):
        raise InputError(*(f"{case.name}: {problem}" for problem in problems))
    return case


def _at_rows(*checks: tuple[str, Mask, str]) -> list[str]:
    return [
        f"mpc.{field}, row {some(np.flatnonzero(bad) + 1)}: {cause}"
        for field, bad, cause in checks
        if bad.any()
    ]


def _value_problems(case: GridCase) -> list[str]:
    def wild(values: Floats) -> Mask:
        return np.asarray(~(abs(values) < 1e15).all(axis=1))

    number = case.bus[:, columns.NUMBER]
    used = [
        columns.FROM,
        columns.TO,
        columns.RESISTANCE,
        columns.REACTANCE,
        columns.CHARGING,
        columns.TAP,
        columns.SHIFT,
        columns.STATUS,
    ]
    problems = _at_rows(
        ("bus", wild(case.bus[:, :10]), "a value is not a finite number"),
        ("bus", (number < 0) | (number != np.floor(number)), "a bus number must be whole and not negative"),
        ("bus", ~np.isin(case.bus[:, columns.TYPE], (1, 2, 3, 4)), "the type must be 1, 2, 3 or 4"),
        (
            "gen",
            wild(
                case.gen[
                    :, [columns.GEN_BUS, columns.GEN_P, columns.GEN_Q, columns.GEN_VM, columns.GEN_STATUS]
                ]
            ),
            "a value is not a finite number",
        ),
        ("branch", wild(case.branch[:, used]), "a value is not a finite number"),
    )
    if not 1e-9 < case.base_mva < 1e15:
        problems.append("mpc.baseMVA must be a positive number")
    if len(case.bus) > MAX_BUSES:
        problems.append(f"it has {len(case.bus):,} buses, and the limit is {MAX_BUSES:,}")
    return problems


def _network_problems(case: GridCase) -> list[str]:
    tap = abs(case.branch[:, columns.TAP])
    transforms = ~np.isin(tap, (0, 1)) | (case.branch[:, columns.SHIFT] != 0)
    problems = _at_rows(
        ("bus", occurrences(case.numbers) > 0, "an earlier row has this bus number"),
        ("gen", case.rows_of(case.gen[:, columns.GEN_BUS]) < 0, "its bus is not in mpc.bus"),
        ("branch", case.ends.min(axis=1) < 0, "one of its buses is not in mpc.bus"),
        (
            "branch",
            case.closed & (case.branch[:, columns.FROM] == case.branch[:, columns.TO]),
            "it joins a bus to itself",
        ),
        ("branch", case.closed & case.is_switch & transforms, "a transformer needs an impedance"),
        ("branch", case.closed & (tap > 0) & (tap < 1e-6), "its tap ratio is nearly zero"),
    )
    if problems or not case.connected.any():
        return problems or ["no bus is in service"]
    crowded = np.diff(case.graph.indptr) > MAX_NEIGHBOURS
    return _at_rows(("bus", crowded, f"it has branches to more than {MAX_NEIGHBOURS} buses, the limit"))
