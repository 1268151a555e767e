"""`consensor fleet`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from node_agent.agent.config import column_names
from node_agent.errors import InputError, RunError
from orchestrator.cli.arguments import Settings

if TYPE_CHECKING:
    from orchestrator.fleet.delivery import Receipt
    from orchestrator.fleet.health import DeviceHealth

app = typer.Typer(help="See and change a running fleet.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="What `consensor provision` wrote.")]
Node = Annotated[str, typer.Argument(metavar="NODE")]


@app.command()
def status(
    folder: Folder,
    wait: Annotated[float, typer.Option(min=0, max=3600, metavar="SECONDS", help="For answers.")] = 4.0,
    json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if anything is wrong.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Serve a live view, until Ctrl-C.")] = False,
    watch_at: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 is any free one.")
    ] = "127.0.0.1:0",
) -> None:
    """Show each device, its sensor, its job and whom it hears."""
    import msgspec
    from tabulate import tabulate

    from orchestrator.common.formatting import printable
    from orchestrator.fleet.health import Monitor

    with Monitor(folder) as monitor:
        monitor.wait(wait)
        if watch:
            from orchestrator.watch.fleet import watch_fleet

            watch_fleet(watch_at, monitor.look)
        health = monitor.look()
    if json:
        print(msgspec.json.format(msgspec.json.encode(health)).decode())
    else:
        rows = [list(map(printable, _row(device))) for device in health.devices]
        headers = "device", "estimate", "nodes", "rows", "newest", "job", "sensor", "hears"
        print(tabulate(rows, headers, disable_numparse=True), end="\n\n")
        print(*map(printable, [health.summary, *health.problems]), sep="\n")
    if check and health.problems:
        raise typer.Exit(1)


@app.command()
def add(
    folder: Folder,
    node: Node,
    neighbours: Annotated[str, typer.Option(metavar="A,B", help="The nodes that it is to hear.")] = "",
) -> None:
    """Write a kit for a new device, and have the others expect it."""
    from orchestrator.fleet import changes

    _print(changes.add(folder, node, column_names(neighbours)), folder)


@app.command()
def retire(folder: Folder, node: Node) -> None:
    """Stop a device, withdraw its estimate and close its account."""
    from orchestrator.fleet import changes

    _print(changes.remove(folder, node, revoke=False), folder)


@app.command()
def revoke(folder: Folder, node: Node) -> None:
    """Cut a lost or stolen device off at once, and go on without it."""
    from orchestrator.fleet import changes

    _print(changes.remove(folder, node, revoke=True), folder)


@app.command()
def apply(
    folder: Folder,
    scenario: Annotated[
        str | None,
        typer.Argument(metavar="[SCENARIO]", help="Without one, the folder is delivered as it is."),
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(metavar="LABEL", help="What the devices are to run.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="What they are to read.")] = None,
    settings: Settings = None,
) -> None:
    """Give the running devices a new scenario."""
    from orchestrator.deploy.planning import ProvisionRequest
    from orchestrator.fleet import changes

    typed = {"algorithm": algorithm, "columns": None if columns is None else column_names(columns)}
    given = {key: value for key, value in typed.items() if value is not None}
    if scenario is None and (given or settings):
        raise InputError("--set, --algorithm and --columns need the SCENARIO that they change")
    _print(
        changes.apply(folder, ProvisionRequest(scenario, settings or (), given) if scenario else None), folder
    )


def _print(receipt: "Receipt", folder: Path) -> None:
    from orchestrator.common.formatting import printable

    print(*map(printable, receipt.notes), sep="\n", flush=True)
    if receipt.failures:
        again = f"The folder is up to date; once that is put right, run `consensor fleet apply {folder}`."
        raise RunError("\n".join(map(printable, [*receipt.failures, again])))


def _row(device: "DeviceHealth") -> list[str]:
    from orchestrator.network.names import listing

    if not device.online:
        return [device.id, "offline"]
    return [
        device.id,
        device.status or "online",
        f"{device.contributors}/{device.expected}" if device.contributors else "",
        f"{device.rows:,}" if device.rows else "",
        f"{max(time.time() - device.newest, 0):,.0f} s ago" if device.newest else "",
        device.algorithm if device.job == "current" else device.job,
        device.sensor,
        listing(device.hears, 6),
    ]
