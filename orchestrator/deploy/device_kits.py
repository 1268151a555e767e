"""A kit for each device: the agent's package, its settings and credentials, its job and a systemd unit."""

import io
import zipfile
from pathlib import Path
from statistics import mode

import tomli_w

from broker.access import Files
from node_agent.arrays import Plain
from node_agent.transport.topics import level
from orchestrator.deploy.accounts import FleetAccounts, sensor_topics
from orchestrator.deploy.agent_files import FORMAT, Plugins, agent_source, credentials
from orchestrator.deploy.broker_kits import TEMPLATES
from orchestrator.deploy.fleet_folder import JOB, Manifest
from orchestrator.scenario.loading import read_toml

SETTINGS = "agent.toml"
_AGENT = "/opt/consensor/bin/consensor-agent --config /etc/consensor/agent.toml --state /var/lib/consensor"


def device_software(plugins: Plugins) -> Files:
    """What is the same in every kit."""
    unit = (TEMPLATES / "consensor-agent.service").read_text(encoding="utf-8").format(start=_AGENT)
    return plugins.files | {
        "consensor-agent.service": unit.encode(),
        "consensor-agent.zip": _zipped(agent_source()),
        "install.sh": (TEMPLATES / "install-agent.sh").read_bytes(),
    }


def device_logins(accounts: FleetAccounts, node: str) -> Files:
    files = {"credentials.toml": credentials(accounts.agents[node])}
    if node in accounts.sensors:
        files["sensor-login.toml"] = credentials(accounts.sensors[node])
    return files


def device_settings(manifest: Manifest, node: str) -> Plain:
    """agent.toml as provisioning would have it, apart from the plug-ins."""
    options, home = manifest.options, next(one for one in manifest.brokers if node in one.nodes)
    settings = {
        "format": FORMAT,
        "broker": manifest.broker if home.parent is None else home.address.url,
        "fleet": manifest.name,
        "nodes": [node],
        "ca": "ca.crt",
        "state": "state",
        "credentials": "credentials.toml",
        "job": JOB if manifest.digest else "",
        "data": options.data.replace("{node}", level(node)),
        "sensor": options.sensor.replace("{node}", level(node)),
        "topics": sensor_topics(manifest, node),
        "topic_broker": options.topic_broker if options.topics else "",
        "paths": options.paths,
        "home_assistant": options.home_assistant,
    }
    return {key: value for key, value in settings.items() if value} | manifest.reading


def layout_of(kit: Path) -> list[str]:
    """The columns that the kit's sensor gives, in their order."""
    return list(read_toml(kit / SETTINGS).get("columns", ())) if (kit / SETTINGS).is_file() else []


def usual_layout(kits: list[Path]) -> list[str]:
    """A new device's sensor is taken to be like most others, whatever order later jobs have asked for."""
    return list(mode(tuple(layout_of(kit)) for kit in kits)) if kits else []


def merged_settings(kit: Path, before: Plain, after: Plain, plugins: Plugins | None) -> bytes:
    """The kit's agent.toml with what changed from `before` to `after`. Its owner's own changes stay."""
    path = kit / SETTINGS
    found = read_toml(path) if path.is_file() else {}
    changed = {key: value for key, value in after.items() if value != before.get(key) or not found}
    kept = {key: value for key, value in found.items() if key in after or key not in before}
    merged = kept | changed | ({"plugins": plugins.to_load} if plugins else {})
    return path.read_bytes() if merged == found else tomli_w.dumps(merged).encode()


def _zipped(files: Files) -> bytes:
    """With no dates, so that the same source gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(f"consensor-agent/{name}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
