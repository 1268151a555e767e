"""The estimate as a report draws it."""

from orchestrator.problems.vectors.figures import section

__all__ = ["section"]
