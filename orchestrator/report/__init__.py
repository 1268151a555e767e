"""A run's offline HTML report, and its figures."""

from orchestrator.report.document import figures, render

__all__ = ["figures", "render"]
