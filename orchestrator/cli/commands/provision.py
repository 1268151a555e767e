"""`consensor provision`."""

import shlex
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from node_agent.agent.config import column_names, json_paths
from node_agent.errors import InputError
from orchestrator.cli.arguments import ScenarioName, Settings

if TYPE_CHECKING:
    from orchestrator.deploy.planning import FleetPlan
    from orchestrator.deploy.provisioning import FleetChanges


class Accounts(StrEnum):
    LIVE = "live"
    FIXED = "fixed"


def _option(metavar: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=help)


def command(
    scenario: ScenarioName,
    out: Annotated[Path, _option("DIR", "A private folder for the fleet.")],
    broker: Annotated[
        list[str] | None,
        _option(
            "HOST[:PORT]",
            "Where devices reach the broker; by default 127.0.0.1:8883. Repeat it for bridged brokers.",
        ),
    ] = None,
    layout: Annotated[
        Path | None, _option("FILE", "A TOML file of brokers, their parents and nodes.")
    ] = None,
    standby: Annotated[
        list[str] | None, _option("HOST[:PORT]", "A broker that stands in for the first; may be repeated.")
    ] = None,
    accounts: Annotated[
        Accounts | None, typer.Option(help="fixed suits a Mosquitto without its dynamic-security plug-in.")
    ] = None,
    algorithm: Annotated[
        str | None, _option("LABEL", "What devices run by themselves; else the first.")
    ] = None,
    data: Annotated[
        str | None, _option("FILE|-", "Each device follows this file, or standard input.")
    ] = None,
    sensor: Annotated[str | None, _option("COMMAND", "Each device runs this, and reads its lines.")] = None,
    topic: Annotated[
        list[str] | None,
        _option("TOPIC", "Each device reads this MQTT topic, where {node} is its kit's name."),
    ] = None,
    topic_broker: Annotated[str | None, _option("URL", "The broker of --topic, if not the fleet's.")] = None,
    path: Annotated[list[str] | None, _option("COLUMN=PATH", "Where a column is in a JSON reading.")] = None,
    columns: Annotated[
        str | None, _option("A,B", "What devices read, if not the scenario's columns.")
    ] = None,
    home_assistant: Annotated[
        bool | None, typer.Option(help="Announce each device to Home Assistant.", show_default=False)
    ] = None,
    settings: Settings = None,
    force: Annotated[
        bool, typer.Option("--force", help="Rewrite a fleet, keeping its credentials and options.")
    ] = False,
    renew: Annotated[
        list[str] | None, _option("NODE", "With --force, give this node a new password.")
    ] = None,
) -> None:
    """Write broker configuration, credentials and a kit for each device."""
    from orchestrator.common.formatting import printable
    from orchestrator.deploy import fleet_folder
    from orchestrator.deploy.planning import ProvisionRequest, manifest_in, plan_scenario
    from orchestrator.deploy.provisioning import write_fleet

    typed = {
        "standby": standby and list(filter(None, standby)),
        "accounts": accounts and accounts.value,
        "algorithm": algorithm,
        "data": data,
        "sensor": sensor,
        "topics": topic and list(filter(None, topic)),
        "topic_broker": topic_broker,
        "paths": path and json_paths(filter(None, path)),
        "columns": None if columns is None else column_names(columns),
        "home_assistant": home_assistant,
    }
    given = {key: value for key, value in typed.items() if value is not None}
    with fleet_folder.locked(out):
        if fleet_folder.holds_fleet(out) and not force:
            raise InputError(f"{out}: already holds a fleet; --force rewrites it and keeps its credentials")
        earlier = manifest_in(out) if (out / fleet_folder.MANIFEST).exists() else None
        plan = plan_scenario(ProvisionRequest(scenario, settings or (), given, broker or (), layout), earlier)
        outcome = write_fleet(plan, out, earlier, renew or ())
    advice = _after_rewriting(plan, outcome, out) if earlier else _first_steps(out)
    print(*map(printable, [*_summary(plan, out), *advice]), sep="\n")


def _summary(plan: "FleetPlan", out: Path) -> Iterator[str]:
    manifest = plan.manifest
    yield f"Wrote {len(manifest.links):,} device kits in {out / 'devices'}. Keep {out} private."
    for number, one in enumerate(manifest.brokers, 1):
        reach = ", from this machine only (see --broker)" if one.address.is_loopback else ""
        yield f"{out / 'brokers' / str(number)} serves {len(one.nodes):,} at {one.address.url}{reach}."
    for number, url in enumerate(manifest.broker.split(",")[1:], len(manifest.brokers) + 1):
        yield f"{out / 'brokers' / str(number)} stands by at {url}."
    yield from plan.notes
    if not plan.job.table:
        yield "These algorithms need an orchestrator, so the devices wait for one."
        return
    label = plan.job.table["algorithms"][0]["label"]
    yield f"By themselves the devices run {label}, as {out / 'standing.toml'} describes."
    if manifest.generated:
        yield "They have no sensors (see --data), and each estimate says that its data are generated."


def _first_steps(out: Path) -> Iterator[str]:
    yield "Copy each kit to its machine. In its folder, `sudo ./install.sh` makes it a service; or by hand:"
    yield "  a broker: mosquitto -c mosquitto.conf"
    yield "  a device: consensor-agent --config agent.toml"
    yield "Then: " + shlex.join(["consensor", "fleet", "status", str(out)])


def _after_rewriting(plan: "FleetPlan", outcome: "FleetChanges", out: Path) -> Iterator[str]:
    overrides = [f"--set {shlex.quote(one.text)}" for one in plan.manifest.overrides.values()]
    if flags := [*plan.manifest.options.as_flags(), *overrides]:
        yield f"Its options are: {' '.join(flags)}"
    yield from outcome.in_words(out)
    if outcome.changes or outcome.new_job:
        yield "To tell the running fleet: " + shlex.join(["consensor", "fleet", "apply", str(out)])
