"""A kit for each of a fleet's brokers: its certificate, its accounts, its bridge and a systemd unit."""

import getpass
import secrets
from collections.abc import Sequence
from pathlib import Path

from broker.access import Account, Files, secured
from broker.certificates import Identity, issue
from node_agent.errors import InputError
from orchestrator.deploy.broker_tree import Address
from orchestrator.deploy.fleet_folder import AUTHORITY, Authority

TEMPLATES = Path(__file__).parent / "templates"


def broker_kit(
    address: Address, accounts: Sequence[Account], authority: Authority, bridge: Sequence[str]
) -> Files:
    try:
        server = issue(Identity(authority.certificate.encode(), authority.key.encode()), address.host)
    except ValueError as error:
        raise InputError(f"{AUTHORITY}: damaged: {error}") from error
    lines = [
        "# Started as root, Mosquitto becomes this user before it reads the other files.",
        f"user {getpass.getuser()}",
        f"listener {address.port}" + f" {address.host}" * address.is_loopback,
        "certfile server.crt",
        "keyfile server.key",
    ]
    return secured(accounts, [*lines, *bridge]) | {
        "ca.crt": authority.certificate.encode(),
        "server.crt": server.certificate,
        "server.key": server.key,
        "consensor-broker.service": (TEMPLATES / "consensor-broker.service").read_bytes(),
        "install.sh": (TEMPLATES / "install-broker.sh").read_bytes(),
    }


def bridge_lines(account: Account, parent: Address) -> list[str]:
    """Client ids are secret, since a client that takes one evicts its holder."""
    return [
        "",
        "connection parent",
        f"address {parent.host}:{parent.port}",
        "bridge_cafile ca.crt",
        f"remote_username {account.username}",
        f"remote_password {account.password}",
        f"remote_clientid bridge-{secrets.token_hex(8)}",
        f"local_clientid bridge-{secrets.token_hex(8)}",
        "cleansession true",
        "notifications false",
        "bridge_attempt_unsubscribe false",
        "keepalive_interval 10",
        "restart_timeout 1",
        *(f"topic {topic} out 0" for topic in account.writes),
        *(f"topic {topic} in 0" for topic in account.reads),
    ]
