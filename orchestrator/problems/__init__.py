"""Data, ground truth and scoring, one module or package for each kind of problem."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.problems.base import Problem

KINDS = ("mixture", "grid", "linear", "average")


def find(kind: str) -> "type[Problem]":
    return importlib.import_module(f"orchestrator.problems.{kind}").PROBLEM
