"""Offline HTML reports. `page` and `charts` serve any page; the other modules describe a run."""

from orchestrator.report.document import render

__all__ = ["render"]
