"""`consensor replay`."""

from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's results.")]) -> None:
    """Play a recorded run again in the simulator and compare. Exits with 1 if the two differ."""
    from orchestrator import api
    from orchestrator.common.formatting import printable
    from orchestrator.replay import replay
    from orchestrator.scenario import loading

    matches = set()
    for comparison in replay(api.load_results(folder), loading.load(folder / "scenario.toml")):
        print(printable(f"{comparison.label}: {comparison.remark}"), flush=True)
        matches.add(comparison.same)
    if matches <= {None}:
        raise InputError(f"{folder}: holds no run that can be replayed")
    raise typer.Exit(False in matches)
