"""The options of a fleet that the first release provisioned. It kept them only in the kits."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import msgspec

from node_agent.arrays import Plain
from node_agent.errors import InputError
from orchestrator.deploy.broker_tree import Address, Broker, serving
from orchestrator.deploy.device_kits import SETTINGS
from orchestrator.deploy.fleet_folder import STANDING, Manifest, kit_of
from orchestrator.deploy.options import FleetOptions
from orchestrator.scenario.loading import read_toml


def completed(manifest: Manifest, folder: Path) -> Manifest:
    paths = {node: folder / kit_of(node) / SETTINGS for node in manifest.neighbours}
    kits = {node: read_toml(path) for node, path in paths.items() if path.is_file()}
    if not kits:
        raise InputError(f"{folder}/devices: holds no kit, so the fleet's options are unknown; put one back")
    usual_data = Counter(kit.get("data", "") for kit in kits.values()).most_common(1)[0][0]
    usual = next(kit for kit in kits.values() if kit.get("data", "") == usual_data)
    standing = read_toml(folder / STANDING) if (folder / STANDING).is_file() else None
    options = FleetOptions(
        accounts="fixed",
        algorithm=standing["algorithms"][0]["label"] if standing else "",
        data=usual_data,
        columns=usual.get("columns", []),
    )
    return msgspec.structs.replace(
        manifest,
        links=manifest.neighbours,
        brokers=serving(_brokers(manifest, folder, kits), manifest.neighbours),
        options=options,
        reading={key: usual[key] for key in ("columns", "missing", "decimal") if key in usual},
        generated=bool(standing and not usual_data and not standing["problem"].get("data")),
        digest="unknown" if standing else "",
    )


def _brokers(manifest: Manifest, folder: Path, kits: dict[str, Plain]) -> list[Broker]:
    """A bridged broker's own address is in the name of its account."""
    brokers = [Broker(Address.parse(manifest.broker, "", []), None, [])]
    while (path := folder / f"brokers/{len(brokers) + 1}/mosquitto.conf").is_file():
        settings = path.read_text(encoding="utf-8")
        own = re.search(r"^remote_username bridge-(.+)-(\d+)$", settings, re.M)
        parent = re.search(r"^address (.+):(\d+)$", settings, re.M)
        earlier = [broker.address for broker in brokers]
        if not (own and parent and Address(parent[1], int(parent[2])) in earlier):
            break  # left from a time when the fleet had other brokers
        address = Address(unquote(own[1].replace("~", "%")), int(own[2]))
        brokers.append(Broker(address, earlier.index(Address(parent[1], int(parent[2]))), []))
    for broker in brokers:
        broker.nodes = [node for node, kit in kits.items() if kit.get("broker") == broker.address.url]
    return brokers
