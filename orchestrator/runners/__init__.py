"""Where a task runs: in this process, in agent processes, in containers or on a fleet."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.runners.base import Runner

PLACES = ("sim", "mqtt", "docker", "fleet")


def find(on: str) -> "type[Runner]":
    return importlib.import_module(f"orchestrator.runners.{on}").RUNNER
