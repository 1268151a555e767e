"""Seeds data, injects faults and scores estimates.

import orchestrator

result = orchestrator.run("demo", on="mqtt")
print(result["tree-em"].metrics)
"""

import importlib
from typing import TYPE_CHECKING, Any

from node_agent.errors import InputError, RunError
from node_agent.version import __version__

if TYPE_CHECKING:
    from orchestrator.api import load_results, run
    from orchestrator.studies.api import study

__all__ = ["InputError", "RunError", "__version__", "load_results", "run", "study"]

_HOMES = {"run": "api", "load_results": "api", "study": "studies.api"}


def __getattr__(name: str) -> Any:
    """Loads NumPy only on first use, so that the command starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
    return getattr(importlib.import_module(f"orchestrator.{_HOMES[name]}"), name)
