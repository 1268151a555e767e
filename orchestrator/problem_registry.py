"""Finds a kind of problem by name."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.problem import Problem

KINDS = ("mixture", "grid", "linear", "average")


def find(kind: str) -> "type[Problem]":
    return importlib.import_module(f"orchestrator.problems.{kind}").PROBLEM
