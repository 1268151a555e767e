"""The health file. A connected agent rewrites it every second, with its sensor's problem if there is one."""

import time
from pathlib import Path

HEALTH = "health"
HEALTHY_S = 15.0


def ailment(state_folder: Path) -> str:
    """What is wrong with the agent that has this folder; empty if nothing is."""
    path = state_folder / HEALTH
    try:
        if time.time() - path.stat().st_mtime < HEALTHY_S:
            return path.read_text(encoding="utf-8")
    except OSError:
        pass
    return "it is not running, or not connected"
