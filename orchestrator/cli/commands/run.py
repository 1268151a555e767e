"""`consensor run`."""

import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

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
    results: list[RunResult] = []
    with ExitStack() as stack:
        view = Listener()
        if watch:
            from orchestrator.watch import live_view

            view = stack.enter_context(live_view(watch_at))
        if junit:
            write_junit(junit, [])  # so that a bad path is known before the work
        for scenario in loaded:
            if out:
                repeats = sum(result.name == scenario.name for result in results)
                folder = out / (scenario.name + f"-{repeats + 1}" * bool(repeats)) if len(loaded) > 1 else out
            else:
                folder = _unused(Path("results") / f"{scenario.name}-{time.strftime('%Y%m%d-%H%M%S')}")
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
            console.show_result(result)
            results.append(result)
            if junit:
                write_junit(junit, results)
            if result.interrupted:
                break
    raise typer.Exit(not all(result.passed for result in results))


def _unused(folder: Path) -> Path:
    candidates = (
        folder.with_name(f"{folder.name}-{number}") if number > 1 else folder for number in count(1)
    )
    return next(candidate for candidate in candidates if not candidate.exists())
