"""The live view: a page that shows a run as it goes, and takes a few commands."""

from orchestrator.watch.server import live_view

__all__ = ["live_view"]
