"""Each problem's own picture of the estimate, from what its scorer left in `picture` and `tables`."""

import importlib

from orchestrator.core.results import RunResult
from orchestrator.problem_registry import package_of


def section(run: RunResult) -> str:
    """Nothing, for a run in which no algorithm has an estimate."""
    if not run.results:
        return ""
    return importlib.import_module(f"orchestrator.problems.{package_of(run[0].problem)}.figures").section(run)
