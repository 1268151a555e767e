"""`consensor report`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's results.")],
) -> None:
    """Rebuild DIR/report.html."""
    from orchestrator import storage
    from orchestrator.studies import api, store

    if (folder / store.FILE).exists():
        print(api.rebuild_report(folder))
    else:
        print(storage.write_report(storage.load_results(folder), folder))
