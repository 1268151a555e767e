"""`consensor run`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError
from orchestrator.cli.arguments import Force, Settings, overrides_from


def command(
    scenarios: Annotated[
        list[str], typer.Argument(metavar="SCENARIO...", help="TOML files or bundled names.")
    ],
    on: Annotated[str, typer.Option(metavar="sim|mqtt|docker|fleet", help="Where the nodes run.")] = "sim",
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Use this broker, not a new one.")] = None,
    agents: Annotated[int | None, typer.Option(min=1, help="Spread the nodes over this many agents.")] = None,
    fleet: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What `consensor provision` wrote.")
    ] = None,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder in results/.")
    ] = None,
    force: Force = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Serve a live view of the network.")] = False,
    watch_at: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 is any free one.")
    ] = "127.0.0.1:0",
) -> None:
    """Run scenarios and score each algorithm. Exits with 1 if a run fails or an expectation does not hold."""
    from orchestrator import api
    from orchestrator.cli import console
    from orchestrator.core.junit import write_junit
    from orchestrator.core.observer import Listener
    from orchestrator.core.results import RunResult
    from orchestrator.scenario import loading

    loaded = [loading.load(name, overrides_from(settings)) for name in scenarios]
    names = [scenario.name for scenario in loaded]
    results: list[RunResult] = []
    with ExitStack() as stack:
        view = Listener()
        if watch:
            from orchestrator.watch import live_view

            view = stack.enter_context(live_view(watch_at))
        if junit:
            write_junit(junit, [], names)
        for index, scenario in enumerate(loaded):
            folder = _subfolder(out, names, index) if out else stack.enter_context(_new_folder(scenario.name))
            with console.progress(view, scenario.spec.trials) as listener:
                result = api.run(
                    scenario,
                    on,
                    out=folder,
                    force=force,
                    broker=broker,
                    agents=agents,
                    fleet=fleet,
                    listener=listener,
                )
            results.append(result)
            if junit:
                write_junit(junit, results, names[len(results) :])
            console.show_result(result)
            if result.interrupted:
                break
    raise typer.Exit(not all(result.passed for result in results))


def _subfolder(out: Path, names: list[str], index: int) -> Path:
    """Several scenarios each get their own."""
    if len(names) == 1:
        return out
    repeats = names[:index].count(names[index])
    return out / (f"{names[index]}-{repeats + 1}" if repeats else names[index])


@contextmanager
def _new_folder(name: str) -> Iterator[Path]:
    """Made at once, so that two runs in the same second get different ones. It is removed if left unused."""
    from orchestrator.core.output_folder import remove_if_unused

    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in count(1):
        folder = Path("results", f"{stem}-{number}" if number > 1 else stem)
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not folder.exists():
                raise InputError(f"{folder}: cannot write results there: {error.strerror}") from error
    try:
        yield folder
    finally:
        remove_if_unused(folder)
