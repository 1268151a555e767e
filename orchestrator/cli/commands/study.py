"""`consensor study`."""

from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError
from orchestrator.cli.arguments import Settings, overrides_from


def command(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study or scenario file, or a bundled name.")
    ],
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B,...", help="Run each of these values of a key.")
    ] = None,
    settings: Settings = None,
    trials: Annotated[int | None, typer.Option(min=1, help="By default the file's, or else 10.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="For `thesis`: smaller, and few trials.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, results/study-NAME.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Discard the folder's runs that are not this study's.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes; by default one a core.")] = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler.")] = None,
) -> None:
    """Run a sweep with trials and write its comparison. The same command resumes an interrupted one."""
    from orchestrator.studies import api, console, definition

    out = out or Path("results") / f"study-{Path(study).stem}{'-quick' if quick else ''}"
    axes = [definition.parse_axis(text) for text in sweep or ()]
    if len(dict(axes)) < len(axes):
        raise InputError("--sweep: a key is given twice; list its values once, as KEY=A,B")
    with console.progress(out) as progress:
        result = api.study(
            study,
            sweep=dict(axes),
            trials=trials,
            overrides=overrides_from(settings),
            quick=quick,
            out=out,
            force=force,
            workers=workers,
            dask=dask,
            progress=progress,
        )
    console.show(result)
    raise typer.Exit(bool(result.failures))
