"""Finds a case by its name, and reads it by its kind of file."""

from pathlib import Path

from node_agent.errors import InputError
from orchestrator.common.section import suggest
from orchestrator.problems.grid import power_flow
from orchestrator.problems.grid.case import Case
from orchestrator.problems.grid.formats import matpower
from orchestrator.problems.grid.formats.ieee import IEEE_CASES, ieee_case

BUILT_IN = (*IEEE_CASES, *power_flow.NESTED)


def load_case(name: str, folder: Path = Path()) -> Case:
    if name in BUILT_IN:
        return ieee_case(name) if name in IEEE_CASES else power_flow.nested(name)
    if not Path(name).suffix and not (folder / name).exists():
        raise InputError(
            f"problem.case: {name!r} is neither a file nor a built-in case; {suggest(name, BUILT_IN)}"
        )
    return read_case(folder / name)


def read_case(path: Path) -> Case:
    return matpower.read_mat(path) if path.suffix.lower() == ".mat" else matpower.read_m(path)
