"""A kit for each of a fleet's brokers: its certificate, its accounts, its bridge and a systemd unit."""

import getpass
from pathlib import Path

from broker.access import Files, secured
from broker.certificates import Identity, issue
from node_agent.errors import InputError
from node_agent.transport.topics import Topics
from orchestrator.deploy.accounts import FleetAccounts
from orchestrator.deploy.broker_tree import Address
from orchestrator.deploy.fleet_folder import AUTHORITY, Authority, Manifest

TEMPLATES = Path(__file__).parent / "templates"


def broker_settings(manifest: Manifest, accounts: FleetAccounts, index: int) -> Files:
    """mosquitto.conf and the accounts of the broker at this place in `accounts.addresses`."""
    address = accounts.addresses[index]
    lines = [
        "# Started as root, Mosquitto becomes this user before it reads the other files.",
        f"user {getpass.getuser()}",
        f"listener {address.port} {address.host}" if address.is_loopback else f"listener {address.port}",
        "certfile server.crt",
        "keyfile server.key",
    ]
    if index in accounts.bridges:
        lines += _bridge_lines(manifest, accounts, index)
    return secured(accounts.guests(address), lines, live=manifest.options.accounts == "live")


def broker_identity(address: Address, authority: Authority) -> Files:
    try:
        server = issue(Identity(authority.certificate.encode(), authority.key.encode()), address.host)
    except ValueError as error:
        raise InputError(f"{AUTHORITY}: damaged: {error}") from error
    certificates = {"ca.crt": authority.certificate.encode(), "server.crt": server.certificate}
    return certificates | {"server.key": server.key}


def broker_service() -> Files:
    return {
        "consensor-broker.service": (TEMPLATES / "consensor-broker.service").read_bytes(),
        "install.sh": (TEMPLATES / "install-broker.sh").read_bytes(),
    }


def _bridge_lines(manifest: Manifest, accounts: FleetAccounts, index: int) -> list[str]:
    """The parent's access rules narrow the wildcards, so that most changes need no restart here.

    Client ids are secret, since a client that takes one evicts its holder.
    """
    account, topics, parent = accounts.bridges[index], Topics(manifest.name), manifest.brokers[index].parent
    parents = [accounts.addresses[parent]] if parent else [accounts.addresses[0], *accounts.standbys]
    frames = [topic for topic in account.writes if topic.endswith("/frame")]
    outward = [*frames, *accounts.shown(), topics.status("+"), topics.report("+")]
    return [
        "# Retained orders come over the bridge, which has no account here.",
        "check_retain_source false",
        "",
        "connection parent",
        "address " + " ".join(f"{one.host}:{one.port}" for one in parents),
        "bridge_cafile ca.crt",
        f"remote_username {account.username}",
        f"remote_password {account.password}",
        f"remote_clientid bridge-{account.digest('remote').hex()[:16]}",
        f"local_clientid bridge-{account.digest('local').hex()[:16]}",
        "cleansession true",
        "notifications false",
        "bridge_attempt_unsubscribe false",
        "keepalive_interval 10",
        "restart_timeout 1",
        *(f"topic {topic} out 0" for topic in outward),
        f"topic {topics.prefix}/node/+/frame in 0",
        f"topic {topics.order('+')} in 0",
    ]
