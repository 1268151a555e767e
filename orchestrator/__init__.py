"""Seeds data, injects faults and scores estimates.

import orchestrator

result = orchestrator.run("demo", on="mqtt")
print(result["tree-em"].metrics)
"""

import importlib
from typing import TYPE_CHECKING, Any

from node_agent.errors import InputError, RunError

if TYPE_CHECKING:
    from orchestrator.api import run
    from orchestrator.storage import load_results
    from orchestrator.studies.api import study

__all__ = ["InputError", "RunError", "load_results", "run", "study"]
__version__ = "0.1.0"

_HOMES = {"run": "api", "load_results": "storage", "study": "studies.api"}


def __getattr__(name: str) -> Any:
    """Loads NumPy only on first use, so that the command starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
    return getattr(importlib.import_module(f"orchestrator.{_HOMES[name]}"), name)
