"""`consensor figures`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's results.")],
    format: Annotated[str, typer.Option(metavar="svg|pdf|png", help="The kind of file.")] = "svg",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, DIR/figures.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Save just this figure.")] = None,
) -> None:
    """Save every figure of a report as a file, with no browser."""
    from orchestrator import api, report
    from orchestrator.studies import folder as study_folder

    if study_folder.holds_study(folder):
        figures = study_folder.load_study(folder).figures()
    else:
        figures = report.figures(api.load_results(folder))
    saved = figures.save(out or folder / "figures", format, only or ())
    print("\n".join(map(str, saved)) or f"{folder}: its report has no figures")
