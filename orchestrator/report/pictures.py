"""Each problem's own picture of the estimate, from what its scorer left in `picture` and `tables`.

A problem's module `figures` has `section(run)`, and perhaps `findings(run)` for the verdict.
"""

import importlib
from types import ModuleType

from orchestrator.core.results import RunResult
from orchestrator.figures import page
from orchestrator.problem_registry import package_of


def section(run: RunResult) -> page.Block:
    return _figures_of(run).section(run) if run.results else None


def findings(run: RunResult) -> list[page.Finding]:
    return _figures_of(run).findings(run) if run.results and hasattr(_figures_of(run), "findings") else []


def _figures_of(run: RunResult) -> ModuleType:
    return importlib.import_module(f"orchestrator.problems.{package_of(run[0].problem)}.figures")
