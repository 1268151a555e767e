"""Linear regression, on generated streams or on users' tables."""

from orchestrator.problems.linear.problem import LinearProblem

PROBLEM = LinearProblem
