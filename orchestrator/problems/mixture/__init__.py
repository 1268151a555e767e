"""A Gaussian mixture whose components are common to all nodes, from users' tables or generated."""

from orchestrator.problems.mixture.problem import MixtureProblem

PROBLEM = MixtureProblem
