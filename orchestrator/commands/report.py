"""`consensor report`."""

from pathlib import Path
from typing import Annotated

import typer


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's results.")]) -> None:
    """Rebuild DIR/report.html."""
    from orchestrator import storage

    print(storage.write_report(storage.load_results(folder), folder))
