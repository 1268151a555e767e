"""Finds a case by its name, and reads it by its kind of file."""

import importlib.util
import logging
from pathlib import Path
from types import ModuleType

import msgspec

from node_agent.errors import InputError
from orchestrator.common.section import suggest
from orchestrator.data.tables import read_text
from orchestrator.problems.grid import power_flow
from orchestrator.problems.grid.case import GridCase
from orchestrator.problems.grid.formats import matpower
from orchestrator.problems.grid.formats.ieee import IEEE_CASES, ieee_case

BUILT_IN = (*IEEE_CASES, *power_flow.NESTED)
_POWSYBL = (".raw", ".rawx", ".zip", ".xiidm")
_EXTRAS = {
    "pandapower_nets": ("pandapower", "pandapower"),
    "power_grid_model_json": ("power_grid_model", "power-grid-model"),
    "powsybl": ("pypowsybl", "powsybl"),
}


class _JsonKind(msgspec.Struct):
    pandapower_class: str = msgspec.field(name="_class", default="")
    dataset: str = msgspec.field(name="type", default="")


def load_case(name: str, folder: Path = Path()) -> GridCase:
    if name in BUILT_IN:
        return ieee_case(name) if name in IEEE_CASES else power_flow.nested(name)
    if not Path(name).suffix and not (folder / name).exists():
        raise InputError(
            f"problem.case: {name!r} is neither a file nor a built-in case; {suggest(name, BUILT_IN)}"
        )
    return read_case(folder / name)


def read_case(path: Path) -> GridCase:
    """Raises `InputError`."""
    suffix = path.suffix.lower()
    if suffix not in (".mat", ".json", *_POWSYBL):
        return matpower.read_m(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if suffix == ".mat":
            return matpower.read_mat(path)
        if suffix in _POWSYBL:
            logging.getLogger("powsybl").setLevel(logging.ERROR)  # its import warns of unused extras
            return optional_format("powsybl", path).read_powsybl(path)
        if _is_pandapower(path):
            return optional_format("pandapower_nets", path).read_pandapower(path)
        return optional_format("power_grid_model_json", path).read_power_grid_model(path)
    except InputError:
        raise
    except Exception as error:  # other projects' readers raise whatever a damaged file leads them to
        raise InputError(f"{path}: it cannot be read as a grid: {type(error).__name__}: {error}") from error


def optional_format(module: str, what: object) -> ModuleType:
    """A reader that needs another project's library."""
    library, extra = _EXTRAS[module]
    if importlib.util.find_spec(library) is None:
        raise InputError(
            f"{what}: reading it needs {library}; install it with: pip install 'consensor[{extra}]'"
        )
    return importlib.import_module(f"orchestrator.problems.grid.formats.{module}")


def _is_pandapower(path: Path) -> bool:
    kind = msgspec.json.decode(read_text(path), type=_JsonKind)
    if kind.pandapower_class != "pandapowerNet" and kind.dataset != "input":
        raise InputError(f"{path}: it is neither a pandapower network nor power-grid-model input")
    return kind.dataset != "input"
