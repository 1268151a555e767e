"""`consensor report`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's results.")],
) -> None:
    """Rebuild DIR/report.html."""
    from orchestrator import api
    from orchestrator.studies import folder as study_folder

    if study_folder.holds_study(folder):
        print(study_folder.rebuild_report(folder))
    else:
        print(api.write_report(api.load_results(folder), folder))
