"""`consensor provision`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError
from orchestrator.cli.arguments import ScenarioName, Settings, overrides_from


def command(
    scenario: ScenarioName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A private folder for the fleet.")],
    broker: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Where devices reach the broker; by default 127.0.0.1:8883. Repeat it for bridged brokers.",
        ),
    ] = None,
    layout: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of brokers, their parents and nodes.")
    ] = None,
    algorithm: Annotated[
        str | None, typer.Option(metavar="LABEL", help="What devices run by themselves; else the first.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|-", help="Each device reads its own data from this path, or from a stream."
        ),
    ] = None,
    columns: Annotated[str, typer.Option(metavar="A,B", help="Of --data, if not the scenario's.")] = "",
    settings: Settings = None,
    force: Annotated[bool, typer.Option("--force", help="Rewrite a fleet, keeping its credentials.")] = False,
    renew: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="With --force, give this node a new password.")
    ] = None,
) -> None:
    """Write broker configuration, credentials and a kit for each device."""
    from orchestrator.common.formatting import printable
    from orchestrator.deploy import broker_tree
    from orchestrator.deploy.device_kits import DeviceKits, LocalData
    from orchestrator.deploy.fleet_folder import STANDING
    from orchestrator.deploy.provisioning import provision
    from orchestrator.scenario import loading

    if broker and layout:
        raise InputError("--broker and --layout both name the brokers; give only one")
    if columns and not data:
        raise InputError("--columns needs --data")
    local = LocalData(data, [name.strip() for name in columns.split(",") if columns]) if data else None
    kits = DeviceKits(loading.load(scenario, overrides_from(settings)), algorithm, local)
    network = kits.experiment.first.network
    if layout:
        brokers = broker_tree.from_layout(layout, network)
    else:
        brokers = broker_tree.from_addresses(broker or ["127.0.0.1"], network)
    provision(kits, brokers, out, force, renew or ())

    lines = [f"Wrote {network.size:,} device kits in {out / 'devices'}. Keep {out} private."]
    for number, one in enumerate(brokers, 1):
        reach = ", from this machine only (see --broker)" * one.address.is_loopback
        lines.append(
            f"{out / 'brokers' / str(number)} serves {len(one.nodes):,} at {one.address.url}{reach}."
        )
    if kits.task:
        lines.append(f"By themselves the devices run {kits.task.entry.label}, as {out / STANDING} describes.")
    else:
        lines.append("These algorithms need an orchestrator to keep time, so the devices wait for one.")
    again = [scenario, *(f"--set={setting}" for setting in settings or ())]
    lines += [
        "Copy each kit to its machine. In its folder, `sudo ./install.sh` makes it a service; or by hand:",
        "  a broker: mosquitto -c mosquitto.conf",
        "  a device: consensor-agent --config agent.toml",
        "Then: " + shlex.join(["consensor", "run", *again, "--on", "fleet", "--fleet", str(out)]),
    ]
    print(*map(printable, lines), sep="\n")
