"""Finds algorithms by name.

A built-in algorithm `atc-lms` is the class of that name in `algorithms/*/atc_lms.py`. Others come from
the entry-point group `consensor.algorithms`, or from a file that the user names on this machine.
A name that arrives in a message can only select among these.
"""

import importlib
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from node_agent.algorithm import Algorithm, Report
from node_agent.arrays import Plain
from node_agent.custom_problem import named_parts
from node_agent.plugins import load_plugin

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


def find(name: str, plugins: Sequence[Path] = ()) -> type[Algorithm] | None:
    """The algorithm called `name`. Plug-in files come first."""
    modules = [load_plugin(path).module for path in plugins]
    modules += [importlib.import_module(module) for module in _modules() if _name_of(module) == name]
    found = algorithms_in(modules).get(name)
    return found or next((point.load() for point in _entry_points() if point.name == name), None)


def installed() -> dict[str, type[Algorithm]]:
    """Every algorithm on this machine. Imports them all."""
    built_in = algorithms_in(map(importlib.import_module, _modules()))
    return {point.name: point.load() for point in _entry_points()} | built_in


def summary(algorithm: type[Algorithm]) -> str:
    """The first line of its module's docstring."""
    return (sys.modules[algorithm.__module__].__doc__ or "").strip().partition("\n")[0]


def describe(problem: str, data: Plain, report: Report) -> Plain:
    """One node's estimate with named parts in the data's own units, ready for JSON."""
    if "problem" in data:  # a `CustomProblem`'s
        return named_parts(data["problem"]["parts"], report.estimate)
    return importlib.import_module(f"node_agent.algorithms.{problem}").describe(data, report)


@cache
def _modules() -> list[str]:
    files = sorted((Path(__file__).parent / "algorithms").glob("*/[!_]*.py"))
    return [f"node_agent.algorithms.{file.parent.name}.{file.stem}" for file in files]


def _name_of(module: str) -> str:
    return module.rpartition(".")[2].replace("_", "-")


def algorithms_in(modules: Iterable[ModuleType]) -> dict[str, type[Algorithm]]:
    return {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Algorithm) and "name" in vars(member)
    }


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group="consensor.algorithms")
