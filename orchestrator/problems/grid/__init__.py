"""The grid problem: cases, measurements, areas and scoring."""

from orchestrator.problems.grid.problem import GridProblem

PROBLEM = GridProblem
