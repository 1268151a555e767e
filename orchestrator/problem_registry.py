"""Finds a kind of problem by name.

A built-in kind is the `PROBLEM` of the folder of that name in `problems`. Others are subclasses of
`CustomProblem`, from a file that the scenario names or from the entry-point group `consensor.problems`.
"""

import importlib
from collections.abc import Iterable
from importlib.metadata import entry_points

from node_agent.custom_problem import CustomProblem
from orchestrator.problem import Problem

BUILT_IN = ("mixture", "grid", "linear", "average", "logistic")
GROUP = "consensor.problems"


def kinds() -> list[str]:
    return [*BUILT_IN, *entry_points(group=GROUP).names]


def find(kind: str) -> type[Problem]:
    """What is known of a result's kind from its name alone: of a user's own, only what all those share."""
    return importlib.import_module(f"orchestrator.problems.{package_of(kind)}").PROBLEM


def package_of(kind: str) -> str:
    return kind if kind in BUILT_IN else "custom"


def select(kind: str, candidates: Iterable[object] = ()) -> type[Problem] | None:
    """The kind that a scenario names. `candidates`, the contents of its plug-in, come first."""
    own = [
        one
        for one in candidates
        if isinstance(one, type) and issubclass(one, CustomProblem) and vars(one).get("name") == kind
    ]
    if not own and kind in BUILT_IN:
        return find(kind)
    own = own or [point.load() for point in entry_points(group=GROUP, name=kind)]
    return importlib.import_module("orchestrator.problems.custom").problem_of(own[0]) if own else None
