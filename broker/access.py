"""Mosquitto's files for a broker that admits only known accounts, each to its own topics."""

import base64
import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from broker.local import TUNING

#: What mosquitto_passwd uses. More would add nothing: the passwords are 192 random bits.
HASH_ITERATIONS = 101

#: Contents by relative path.
Files = dict[str, bytes]
Command = dict[str, object]

LIVE_ACCOUNTS = "accounts.json"
CONTROL_TOPIC = "$CONTROL/dynamic-security/v1"
RESPONSE_TOPIC = f"{CONTROL_TOPIC}/response"
_MARK = "Consensor "


def new_password() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True)
class Account:
    username: str
    writes: Sequence[str]  # topic filters
    reads: Sequence[str]
    password: str = field(default_factory=new_password, repr=False)

    def digest(self, purpose: str) -> bytes:
        """Bytes that look random, and stay the same for as long as the password does."""
        return hmac.digest(self.password.encode(), purpose.encode(), "sha256")


def secured(accounts: Sequence[Account], lines: Sequence[str], live: bool = False) -> Files:
    """`lines` give the listener and any bridge. Paths are relative: start Mosquitto in the files' folder.

    `live` accounts are kept by Mosquitto's dynamic-security plug-in, and can be changed while it runs.
    """
    if live:
        access = ["plugin mosquitto_dynamic_security.so", f"plugin_opt_config_file {LIVE_ACCOUNTS}"]
        access += [
            "# With this plug-in Mosquitto miscounts its memory, and under any limit refuses everyone.",
            "# The service has LimitDATA instead. By hand, first give `ulimit -d 409600`.",
            "memory_limit 0",
        ]
        files = {LIVE_ACCOUNTS: _live_accounts(accounts)}
    else:
        access = ["password_file passwords", "acl_file acl"]
        files = {
            "passwords": text([_password_line(account) for account in accounts]),
            "acl": text([line for account in accounts for line in _acl_lines(account)]),
        }
    tuning = TUNING.read_text(encoding="utf-8").splitlines()
    return files | {"mosquitto.conf": text([*tuning, "", "allow_anonymous false", *access, "", *lines])}


def text(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _salt_and_hash(account: Account) -> tuple[str, str]:
    salt = account.digest("salt")[:12]
    hashed = hashlib.pbkdf2_hmac("sha512", account.password.encode(), salt, HASH_ITERATIONS)
    return base64.b64encode(salt).decode(), base64.b64encode(hashed).decode()


def _password_line(account: Account) -> str:
    salt, hashed = _salt_and_hash(account)
    return f"{account.username}:$7${HASH_ITERATIONS}${salt}${hashed}"


def _acl_lines(account: Account) -> list[str]:
    writes = [f"topic write {topic}" for topic in account.writes]
    return [f"user {account.username}", *writes, *(f"topic read {topic}" for topic in account.reads), ""]


# The dynamic-security plug-in. Each account is a client with a role of the same name. The client's
# description is a digest of its password and rights, which shows what a running broker has wrong.


def _live_accounts(accounts: Sequence[Account]) -> bytes:
    clients = []
    for account in accounts:
        salt, hashed = _salt_and_hash(account)
        clients.append(_client(account) | {"password": hashed, "salt": salt, "iterations": HASH_ITERATIONS})
    # As with an ACL file, any subscription is granted, and each message is checked as it is delivered.
    default = {"publishClientSend": False, "publishClientReceive": False, "subscribe": True}
    table = {
        "defaultACLAccess": default | {"unsubscribe": True},
        "clients": clients,
        "roles": [_role(account) for account in accounts],
    }
    return json.dumps(table, indent=1).encode()


def commands_to_reach(accounts: Sequence[Account], found: Mapping[str, str]) -> list[Command]:
    """What turns the clients that a broker has, each with its description, into these accounts.

    The broker disconnects a client that is deleted or changed. Only Consensor's own are deleted.
    """
    commands: list[Command] = []
    wanted = {account.username for account in accounts}
    for name in [name for name in found if name not in wanted and found[name].startswith(_MARK)]:
        # In the other order, Mosquitto 2.0 crashes.
        commands.append({"command": "deleteClient", "username": name})
        commands.append({"command": "deleteRole", "rolename": name})
    for account in accounts:
        client = _client(account) | {"password": account.password}
        if account.username not in found:
            commands += [{"command": "createRole", **_role(account)}, {"command": "createClient", **client}]
        elif found[account.username] != client["textdescription"]:
            del client["roles"]
            commands += [{"command": "modifyRole", **_role(account)}, {"command": "modifyClient", **client}]
    return commands


def _client(account: Account) -> Command:
    digest = account.digest(json.dumps([account.writes, account.reads])).hex()[:16]
    name = account.username
    return {"username": name, "textdescription": f"{_MARK}{digest}", "roles": [{"rolename": name}]}


def _role(account: Account) -> Command:
    rights = {
        "publishClientSend": account.writes,
        "publishClientReceive": account.reads,
        "subscribeLiteral": {RESPONSE_TOPIC}.intersection(account.reads),  # no default covers it
    }
    acls = [{"acltype": kind, "topic": topic, "allow": True} for kind in rights for topic in rights[kind]]
    return {"rolename": account.username, "acls": acls}
