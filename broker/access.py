"""Mosquitto's files for a broker that admits only known accounts, each to its own topics."""

import base64
import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from broker.local import TUNING

#: What mosquitto_passwd uses. More would add nothing: the passwords are 192 random bits.
HASH_ITERATIONS = 101

#: Contents by relative path.
Files = dict[str, bytes]


def new_password() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True)
class Account:
    username: str
    writes: Sequence[str]  # topic filters
    reads: Sequence[str]
    password: str = field(default_factory=new_password, repr=False)


def secured(accounts: Sequence[Account], lines: Sequence[str]) -> Files:
    """`lines` give the listener and any bridge. Paths are relative: start Mosquitto in the files' folder."""
    tuning = TUNING.read_text(encoding="utf-8").splitlines()
    access = ["allow_anonymous false", "password_file passwords", "acl_file acl"]
    return {
        "mosquitto.conf": text([*tuning, "", *access, "", *lines]),
        "passwords": text([f"{account.username}:{_hashed(account.password)}" for account in accounts]),
        "acl": text([line for account in accounts for line in _rights(account)]),
    }


def text(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ITERATIONS)
    return f"$7${HASH_ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def _rights(account: Account) -> list[str]:
    writes = [f"topic write {topic}" for topic in account.writes]
    return [f"user {account.username}", *writes, *(f"topic read {topic}" for topic in account.reads), ""]
