"""Writes a plan into a fleet's folder, and says what changed. docs/fleets.md lists what the folder holds."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import tomli_w

from broker.access import LIVE_ACCOUNTS, Account, Files, text
from node_agent.agent.checkpoints import seal
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.runtime import wire
from node_agent.transport.topics import level
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.accounts import FleetAccounts
from orchestrator.deploy.agent_files import credentials, inside
from orchestrator.deploy.broker_kits import broker_identity, broker_service, broker_settings
from orchestrator.deploy.broker_tree import Address
from orchestrator.deploy.device_kits import (
    SETTINGS,
    device_logins,
    device_settings,
    device_software,
    layout_of,
    merged_settings,
    usual_layout,
)
from orchestrator.deploy.fleet_folder import AUTHORITY, JOB, MANIFEST, STANDING, Authority, Manifest, kit_of
from orchestrator.deploy.membership import pairs_in
from orchestrator.deploy.planning import FleetPlan
from orchestrator.network.names import Names, listing
from orchestrator.scenario.loading import read_toml

_ACCOUNT_FILES = (LIVE_ACCOUNTS, "passwords", "acl")


@dataclass
class FleetChanges:
    changes: list[str]  # in words
    new_job: bool
    #: Kits that must be taken to their machines, since no message can carry what is new in them.
    devices: list[str] = field(default_factory=list)
    brokers: list[str] = field(default_factory=list)

    def in_words(self, folder: Path) -> Iterator[str]:
        changes = self.changes or (["the standing job"] if self.new_job else [])
        yield from ["Changed:", *(f"  {change}" for change in changes)] if changes else ["Nothing changed."]
        if kits := [*self.brokers, *map(kit_of, self.devices)]:
            yield f"Install these kits on their machines: {listing([str(folder / kit) for kit in kits])}"


def write_fleet(
    plan: FleetPlan, folder: Path, earlier: Manifest | None, renew: Sequence[str] = (), software: bool = True
) -> FleetChanges:
    """Nodes in `renew` get new passwords. Without `software`, kits that exist keep their programs."""
    manifest = plan.manifest
    has_authority = earlier or (folder / AUTHORITY).exists()
    authority = fleet_folder.read(folder / AUTHORITY, Authority) if has_authority else None
    authority = authority or Authority.new(manifest.name)
    manifest.name = authority.fleet
    renewed = _forget_passwords(authority, list(manifest.links), renew)
    accounts = FleetAccounts(manifest, authority)
    authority.passwords = {account.username: account.password for account in accounts.everyone()}
    outcome = FleetChanges(list(_changes(plan, earlier, folder)) if earlier else [], _stamp(plan))
    outcome.changes += [f"node {node} has a new password" for node in renewed]

    files = {".gitignore": b"*\n", AUTHORITY: fleet_folder.encoded(authority)}
    certificate = {"ca.crt": authority.certificate.encode()}
    files |= inside("orchestrator", certificate | {"credentials.toml": credentials(accounts.orchestrator)})
    viewer = _viewer_options(accounts.viewer, accounts.addresses[0])
    files |= inside("viewer", certificate | {"mosquitto_sub": viewer})
    files |= _broker_kits(manifest, accounts, authority, earlier, folder, software, outcome)
    files |= _device_kits(plan, accounts, certificate, earlier, folder, software, outcome)
    if plan.job.table:
        files |= plan.job.files | {STANDING: tomli_w.dumps(plan.job.table).encode()}
    fleet_folder.write(folder, files | {MANIFEST: fleet_folder.encoded(manifest)})

    unused = [f"brokers/{n + 1}/{name}" for n in range(len(accounts.addresses)) for name in _ACCOUNT_FILES]
    for name in {STANDING, *unused} - files.keys():
        (folder / name).unlink(missing_ok=True)
    return outcome


def _forget_passwords(authority: Authority, ids: list[str], renew: Sequence[str]) -> list[str]:
    problems: list[str] = []
    nodes = [ids[number] for number in Names(ids).numbers(renew, "--renew", problems)]
    if problems:
        raise InputError(*problems)
    for node in nodes:
        for kind in ("agent", "sensor"):
            authority.passwords.pop(f"{kind}-{level(node)}", None)
    return nodes


def _stamp(plan: FleetPlan) -> bool:
    """Give the jobs a revision, and say whether it is new. As a time, it outranks an earlier folder's too."""
    manifest, assigns = plan.manifest, plan.job.assigns
    hashed = hashlib.sha256()
    for node in sorted(assigns):
        assign = assigns[node]
        assign.run, assign.standing = "", msgspec.structs.replace(assign.standing, revision=0)
        hashed.update(wire.encode(assign))
    digest = hashed.hexdigest()[:16] if assigns else ""
    if new := digest != manifest.digest or not manifest.revision:
        manifest.digest, manifest.revision = digest, max(manifest.revision + 1, int(time.time()))
    for assign in assigns.values():
        assign.run = f"{manifest.revision:x}"
        assign.standing = msgspec.structs.replace(assign.standing, revision=manifest.revision)
    return new


def _broker_kits(
    manifest: Manifest,
    accounts: FleetAccounts,
    authority: Authority,
    earlier: Manifest | None,
    folder: Path,
    software: bool,
    outcome: FleetChanges,
) -> Files:
    before = FleetAccounts(earlier, Authority(fleet="", certificate="", key="")).addresses if earlier else []
    files: Files = {}
    for index, address in enumerate(accounts.addresses):
        home, kit = f"brokers/{index + 1}", broker_settings(manifest, accounts, index)
        is_new = before[index : index + 1] != [address] or not (folder / home / "server.key").exists()
        if is_new:
            kit |= broker_identity(address, authority)
        if _differs({name: kit[name] for name in kit if name != LIVE_ACCOUNTS}, folder / home):
            outcome.brokers.append(home)
        files |= inside(home, kit | broker_service() if software or is_new else kit)
    return files


def _device_kits(
    plan: FleetPlan,
    accounts: FleetAccounts,
    certificate: Files,
    earlier: Manifest | None,
    folder: Path,
    software: bool,
    outcome: FleetChanges,
) -> Files:
    manifest, programs = plan.manifest, device_software(plan.plugins)
    files: Files = {}
    usual = usual_layout(
        [folder / kit_of(node) for node in earlier.links] if earlier and not software else []
    )
    for node in manifest.links:
        home = folder / kit_of(node)
        before = device_settings(earlier, node) if earlier and node in earlier.links else {}
        after = device_settings(manifest, node)
        kit, whole = device_logins(accounts, node), software or not (before and home.exists())
        kit |= plan.plugins.files if whole else {}
        # A job brings its own columns, so a change of those alone needs no visit.
        if before | {"columns": None} != after | {"columns": None} or (home.exists() and _differs(kit, home)):
            outcome.devices.append(node)
        if whole:
            kit |= programs | certificate
        if not whole and set(after.get("columns", ())) <= set(layout_of(home)):
            after |= {"columns": before["columns"]} if "columns" in before else {}  # its sensor's order stays
        elif not before and "columns" in after and set(after["columns"]) <= set(usual):
            after |= {"columns": usual}
        kit[SETTINGS] = merged_settings(home, before, after, plan.plugins if whole else None)
        if node in plan.job.assigns:
            kit[JOB] = seal(plan.job.assigns[node])
        files |= inside(kit_of(node), kit)
    return files


def _differs(files: Files, folder: Path) -> bool:
    return any(not (folder / name).is_file() or (folder / name).read_bytes() != files[name] for name in files)


def _changes(plan: FleetPlan, earlier: Manifest, folder: Path) -> Iterator[str]:
    now = plan.manifest
    for verb, one, two in (("added", now, earlier), ("removed", earlier, now)):
        if nodes := [node for node in one.links if node not in two.links]:
            yield f"nodes {verb}: {listing(nodes)}"
        if links := sorted(set(pairs_in(one.links)) - set(pairs_in(two.links))):
            yield f"links {verb}: {listing(['–'.join(link) for link in links])}"
    old_table = read_toml(folder / STANDING) if (folder / STANDING).is_file() else {}
    before, after = _facts(earlier, old_table), _facts(now, plan.job.table or {})
    for key in before | after:
        if (key in before and key in after) or key.startswith("--"):
            if before.get(key) != after.get(key):
                yield f"{key}: {before.get(key, 'not given')} → {after.get(key, 'not given')}"
        elif key.startswith("stream."):
            yield f"{key}: {before.get(key, 'none')} → {after.get(key, 'none')}"


def _facts(manifest: Manifest, table: Plain) -> dict[str, str]:
    """Each option, and each setting of the standing job, by name."""
    facts = {"--broker": ", ".join(broker.address.url for broker in manifest.brokers)}
    for words in manifest.options.as_flags():
        name, _, value = words.partition(" ")
        facts[name] = f"{facts.get(name, '')} {value or 'on'}".strip()
    sections = table | {"algorithm": table.get("algorithms", [{"name": "none"}])[0]}
    for section in ("algorithm", "problem", "stream", "runtime", "faults"):
        facts |= {f"{section}.{key}": str(value) for key, value in sections.get(section, {}).items()}
    for key in ("algorithm.label", "problem.data", "problem.node_column", "problem.time_column"):
        facts.pop(key, None)
    return facts


def _viewer_options(viewer: Account, broker: Address) -> bytes:
    """mosquitto_sub reads these from $XDG_CONFIG_HOME, which keeps the password off its command line."""
    login = [f"-u {viewer.username}", f"-P {viewer.password}"]
    return text([f"-h {broker.host}", f"-p {broker.port}", "--cafile ca.crt", *login])
