"""All that a device needs: the algorithms, the round engine and the agent."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from node_agent.agent.embedded import Agent

__all__ = ["Agent"]


def __getattr__(name: str) -> object:
    """`Agent` is imported on first use, so that commands can start without NumPy."""
    if name == "Agent":
        return importlib.import_module("node_agent.agent.embedded").Agent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
