"""MATPOWER cases, as `.m` text or as a `.mat` file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats
from node_agent.errors import InputError
from orchestrator.data.tables import read_text
from orchestrator.problems.grid.case import GridCase
from orchestrator.problems.grid.case_checks import checked
from orchestrator.problems.grid.formats.matlab import interpret
from orchestrator.problems.grid.formats.matlab_tokens import Refusal

MAX_CHARACTERS = 64_000_000
_WIDTHS = {"baseMVA": 1, "bus": 13, "gen": 10, "branch": 11}


def read_m(path: Path) -> GridCase:
    """Version 1 or 2."""
    text = read_text(path)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: a case file may hold at most {MAX_CHARACTERS // 10**6} MB")
    return parse_case(text, str(path))


def parse_case(text: str, name: str) -> GridCase:
    try:
        found = interpret(text)
    except Refusal as refusal:
        raise InputError(f"{name}, {refusal}") from None
    if any(key.startswith("mpc.") for key in found):
        found = {key.removeprefix("mpc."): matrix for key, matrix in found.items() if key.startswith("mpc.")}
    return _case_of(name, found)


def read_mat(path: Path) -> GridCase:
    """A struct of any name, or version 1's loose matrices. pandapower's own fields are honoured."""
    from scipy.io import loadmat

    try:
        with path.open("rb") as file:
            content = loadmat(file, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{path}: this is MATLAB's HDF5 format; save it with -v7") from None
    fields = next((each for each in content.values() if isinstance(each, dict) and "bus" in each), content)
    matrices = {
        name: np.atleast_2d(np.asarray(fields[name], float))
        for name in (*_WIDTHS, "gencost")
        if name in fields
    }
    case = _case_of(str(path), matrices)
    if len(names := np.atleast_1d(fields.get("bus_name", ()))) == len(case.bus):
        case = replace(case, bus_names=[str(name).strip() for name in names])
    if np.size(conductance := fields.get("branch_g", ())) == len(case.branch):
        case = replace(case, conductance=np.atleast_1d(conductance).astype(float))
    return case


def _case_of(name: str, found: dict[str, Floats]) -> GridCase:
    matrices, problems = {}, []
    for field, width in _WIDTHS.items():
        matrix = found.get(field, np.empty((0, 0)) if field == "gen" else None)
        if matrix is None or (matrix.size == 0 and field in ("baseMVA", "bus")):
            problems.append(f"mpc.{field} is missing; is this a MATPOWER case?")
        elif matrix.size and matrix.shape[1] < width:
            problems.append(f"mpc.{field} has {matrix.shape[1]} columns, and needs at least {width}")
        else:
            matrices[field] = matrix if matrix.size else np.empty((0, width))
    if problems:
        raise InputError(*(f"{name}: {problem}" for problem in problems))
    base_mva, bus, gen, branch = matrices.values()
    return checked(GridCase(name, float(base_mva[0, 0]), bus, gen, branch, found.get("gencost")))
