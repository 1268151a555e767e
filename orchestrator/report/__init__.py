"""A run's offline HTML report."""

from orchestrator.report.document import render

__all__ = ["render"]
