"""`consensor report`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's results.")],
) -> None:
    """Rebuild DIR/report.html."""
    from orchestrator import api
    from orchestrator.studies import store
    from orchestrator.studies.api import rebuild_report

    if (folder / store.FILE).exists():
        print(rebuild_report(folder))
    else:
        print(api.write_report(api.load_results(folder), folder))
