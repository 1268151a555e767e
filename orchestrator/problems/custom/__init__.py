"""Runs and scores a `CustomProblem`."""

from orchestrator.problems.custom.problem import AdaptedProblem, problem_of

__all__ = ["PROBLEM", "problem_of"]

PROBLEM = AdaptedProblem
