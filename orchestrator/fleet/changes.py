"""The changes that can be made to a running fleet. Each rewrites its folder, then delivers that."""

from collections.abc import Sequence
from pathlib import Path

from node_agent.errors import InputError
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.fleet_folder import Manifest, kit_of
from orchestrator.deploy.membership import Edit
from orchestrator.deploy.planning import (
    FleetPlan,
    ProvisionRequest,
    has_own_network,
    manifest_in,
    plan_edit,
    plan_scenario,
    plan_unchanged,
)
from orchestrator.deploy.provisioning import write_fleet
from orchestrator.fleet.delivery import Receipt, deliver
from orchestrator.network.names import Names, listing

MOST_ID_CHARACTERS = 100


def add(folder: Path, node: str, neighbours: Sequence[str]) -> Receipt:
    """A former node gets its neighbours back if none are given."""
    with fleet_folder.locked(folder):
        earlier = manifest_in(folder)
        if not (node.isprintable() and node == node.strip() and 0 < len(node) <= MOST_ID_CHARACTERS):
            raise InputError(f"{node!r}: a node's name is 1 to {MOST_ID_CHARACTERS} printable characters")
        if Names(list(earlier.links)).find(node) is not None:
            raise InputError(f"{folder}: already has a node {node!r}")
        last = [edit.neighbours for edit in earlier.edits if edit.node == node][-1:]
        linked = _members(earlier, neighbours, "--neighbours") or [
            other for others in last for other in others if other in earlier.links
        ]
        if not linked:
            raise InputError("--neighbours: missing; name the nodes that the new one is to hear")
        plan = plan_edit(folder, earlier, Edit("add", node, linked))
        if plan.job.table and not earlier.options.has_sensors:
            plan.notes.append(f"This fleet has no sensors, so node {node} holds no data and only relays.")
        return _carry_out(plan, folder, earlier)


def remove(folder: Path, node: str, revoke: bool) -> Receipt:
    """A retired device is told to stop before it is locked out. A revoked one is locked out first."""
    with fleet_folder.locked(folder):
        earlier = manifest_in(folder)
        if node in earlier.former:
            return deliver(folder, earlier)
        (node,) = _members(earlier, [node], str(folder))
        if revoke and (len(earlier.links) == 1 or has_own_network(folder)):  # it must keep its place
            plan = plan_unchanged(folder, earlier)
        else:
            plan = plan_edit(folder, earlier, Edit("remove", node, sorted(earlier.links[node])))
        return _carry_out(plan, folder, earlier, revoked=node if revoke else None)


def apply(folder: Path, request: ProvisionRequest | None) -> Receipt:
    """With no request, what the folder already says is delivered again."""
    with fleet_folder.locked(folder):
        earlier = manifest_in(folder)
        if request is None:
            return deliver(folder, earlier)
        plan = plan_scenario(request, earlier)
        if earlier.digest and not plan.job.table:
            raise InputError(*(f"{request.scenario}: {note}" for note in plan.notes))
        kits = [folder / kit_of(node) for node in earlier.links if (folder / kit_of(node)).is_dir()]
        for name, code in plan.plugins.files.items():
            if not all((kit / name).is_file() and (kit / name).read_bytes() == code for kit in kits):
                raise InputError(
                    f"{request.scenario}: the devices lack this {Path(name).name}, and no message can carry "
                    "code; use `consensor provision --force`, and install their kits again"
                )
        held = earlier.reading.get("columns", [])
        if held and (new := [name for name in plan.manifest.reading.get("columns", ()) if name not in held]):
            again = " Each device reads its file again." if earlier.options.data not in ("", "-") else ""
            plan.notes.append(
                f"The devices' readings so far lack {listing(new)}, so they are dropped.{again}"
            )
        return _carry_out(plan, folder, earlier)


def _carry_out(plan: FleetPlan, folder: Path, earlier: Manifest, revoked: str | None = None) -> Receipt:
    manifest = plan.manifest
    renewed = [revoked] if revoked and revoked in manifest.links else []
    outcome = write_fleet(plan, folder, earlier, renewed, software=False)
    leaving = [node for node in earlier.links if node not in manifest.links and node != revoked]
    coming = [node for node in manifest.links if node not in earlier.links]
    receipt = deliver(folder, manifest, leaving, [*coming, *renewed])
    receipt.notes[:0] = [*plan.notes, *outcome.in_words(folder)]
    if revoked and manifest.options.accounts == "fixed":
        receipt.notes.append(
            f"This fleet's accounts are fixed, so {revoked} can log in until its broker's kit is installed. "
            "With `consensor provision --force --accounts live`, the next one is cut off at once."
        )
    return receipt


def _members(manifest: Manifest, names: Sequence[str], where: str) -> list[str]:
    ids, problems = list(manifest.links), list[str]()
    numbers = Names(ids).numbers(names, where, problems)
    if problems:
        raise InputError(*problems)
    return [ids[number] for number in dict.fromkeys(numbers)]
