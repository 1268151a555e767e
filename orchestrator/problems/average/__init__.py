"""The mean of all nodes' rows."""

from orchestrator.problems.average.problem import AverageProblem

PROBLEM = AverageProblem
