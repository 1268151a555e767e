"""Live views: a page that shows a run as it goes and takes a few commands, and one of a fleet's health."""

from orchestrator.watch.server import live_view

__all__ = ["live_view"]
