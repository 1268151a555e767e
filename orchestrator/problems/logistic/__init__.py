"""Logistic regression, written as a user would write a sum of costs."""

from node_agent.algorithms.optimisation.maths.logistic import Logistic
from orchestrator.problems.custom import problem_of

PROBLEM = problem_of(Logistic)
