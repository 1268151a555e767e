"""Makes a running fleet what its folder says: the brokers' accounts, then the devices' jobs.

It can be repeated at any time. Brokers retain each job, so a device that is off gets it when it returns.
"""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from node_agent.errors import RunError
from node_agent.transport.base import Publication
from node_agent.transport.protocol import Install, Retire
from node_agent.transport.topics import Topics
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.accounts import FleetAccounts
from orchestrator.deploy.fleet_folder import AUTHORITY, Authority, Manifest
from orchestrator.fleet.admin import update_broker
from orchestrator.fleet.connection import FleetConnection
from orchestrator.network.names import listing

#: How long devices have to confirm, how often they are told again meanwhile, and how long one has to leave.
CONFIRM_S, RESEND_S, LEAVE_S = 8.0, 2.0, 1.0


@dataclass
class Receipt:
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # what must be put right by hand


def deliver(
    folder: Path, manifest: Manifest, retiring: Collection[str] = (), unborn: Collection[str] = ()
) -> Receipt:
    """Nodes in `retiring` are told so before they are locked out. Those in `unborn` are not waited for."""
    receipt = Receipt()
    if retiring:
        with closing(FleetConnection(folder, manifest)) as connection:
            _retire(connection, manifest, retiring)
    _update_brokers(folder, manifest, receipt)
    with closing(FleetConnection(folder, manifest)) as connection:
        connection.connect()
        if not connection.connected:
            receipt.failures.append(f"No device was told: {connection.problem}.")
            return receipt
        for node in manifest.former:
            connection.send(node, Retire(manifest.revision), retain=True)
        _install(connection, folder, manifest, unborn, receipt)
    return receipt


def _retire(connection: FleetConnection, manifest: Manifest, nodes: Collection[str]) -> None:
    connection.connect()
    for node in nodes:
        connection.send(node, Retire(manifest.revision), retain=True)
    deadline = time.monotonic() + LEAVE_S
    while connection.connected and time.monotonic() < deadline:
        connection.listen([])


def _update_brokers(folder: Path, manifest: Manifest, receipt: Receipt) -> None:
    accounts = FleetAccounts(manifest, fleet_folder.read(folder / AUTHORITY, Authority))
    topics, retained = Topics(manifest.name), []
    for node in manifest.former:
        retained += [
            Publication(topics.estimate(node), b"", True),
            Publication(topics.discovery(node), b"", True),
        ]
        retained.append(Publication(topics.availability(node), b"offline", True))
    for address, admin in accounts.admins.items():
        try:
            update_broker(address, folder / "orchestrator/ca.crt", admin, accounts.guests(address), retained)
        except RunError as error:
            receipt.failures.append(f"Broker {address.url} may still have its old accounts: {error}.")


def _install(
    connection: FleetConnection, folder: Path, manifest: Manifest, unborn: Collection[str], receipt: Receipt
) -> None:
    orders = {
        node: Install(fleet_folder.job_of(folder, node)) if manifest.digest else None
        for node in manifest.links
    }
    for node, order in orders.items():
        connection.send(node, order, retain=True)
    if not manifest.digest:
        return
    waiting = awaited = [node for node in orders if node not in unborn]
    deadline, resend_at = time.monotonic() + CONFIRM_S + len(orders) / 100, time.monotonic() + RESEND_S
    while waiting and time.monotonic() < deadline:
        connection.listen(waiting)
        waiting = [node for node in waiting if not _has_job(connection, node, manifest)]
        if time.monotonic() > resend_at:
            resend_at += RESEND_S
            for node in connection.heard.keys() & waiting:
                connection.send(node, orders[node])
    receipt.notes.append(f"{len(awaited) - len(waiting)} of {len(awaited)} devices have confirmed their job.")
    if silent := [node for node in waiting if node not in connection.heard]:
        receipt.notes.append(f"Offline, and to get it from the broker on returning: {listing(silent)}.")
    for node in connection.heard.keys() & waiting:
        health = connection.heard[node].status.health
        cause = health.problem if health else "its agent is older than this release; install its kit again"
        receipt.failures.append(f"Device {node} did not take its job: {cause or 'it does not say why'}.")


def _has_job(connection: FleetConnection, node: str, manifest: Manifest) -> bool:
    health = connection.heard[node].status.health if node in connection.heard else None
    return health is not None and health.revision >= manifest.revision
