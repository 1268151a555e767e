"""The folder that `consensor provision` writes: what it remembers, and how it is saved."""

import os
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec

from broker.access import Account, Files, new_password
from node_agent.errors import InputError

FORMAT = 1
MANIFEST, AUTHORITY, STANDING = "fleet.json", "authority.json", "standing.toml"


class Manifest(msgspec.Struct, kw_only=True):
    """All that `--on fleet` needs beside the orchestrator's credentials. It holds no secret."""

    format: int = FORMAT
    name: str
    broker: str  # the root of the tree
    neighbours: dict[str, set[str]]


class Authority(msgspec.Struct, kw_only=True):
    """Every secret, so that provisioning again does not lock out the devices already in the field."""

    format: int = FORMAT
    fleet: str  # its name, which is in every topic
    certificate: str
    key: str
    passwords: dict[str, str] = {}

    @classmethod
    def new(cls, fleet: str) -> "Authority":
        from broker.certificates import new_authority

        identity = new_authority(f"Consensor fleet {secrets.token_hex(4)}")
        return cls(fleet=fleet, certificate=identity.certificate.decode(), key=identity.key.decode())

    def enrol(self, account: Account) -> Account:
        """The account with the password that it has had before, if any."""
        password = self.passwords.setdefault(account.username, new_password())
        return Account(account.username, account.writes, account.reads, password)


class _Versioned(msgspec.Struct):
    format: int


Stored = TypeVar("Stored", Manifest, Authority)


def read(path: Path, kind: type[Stored]) -> Stored:
    try:
        raw = path.read_bytes()
        if (found := msgspec.json.decode(raw, type=_Versioned).format) != FORMAT:
            raise InputError(f"{path}: it has format {found}; this release reads {FORMAT}")
        return msgspec.json.decode(raw, type=kind)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; expected what `consensor provision` wrote") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: damaged: {error}") from error


def encoded(stored: Manifest | Authority) -> bytes:
    return msgspec.json.format(msgspec.json.encode(stored, order="deterministic")) + b"\n"


def earlier_authority(folder: Path, force: bool) -> Authority | None:
    """None for an unused folder."""
    if not any(folder.glob("[!.]*")):
        return None
    if not ((folder / MANIFEST).exists() or (folder / AUTHORITY).exists()):
        raise InputError(f"{folder}: is not empty, and holds no fleet; choose another folder")
    if not force:
        raise InputError(f"{folder}: already holds a fleet; --force rewrites it and keeps its credentials")
    return read(folder / AUTHORITY, Authority)


def write(folder: Path, files: Files) -> None:
    """Only the owner can read the files. Each is replaced whole, and others in the folder are left alone."""
    mask = os.umask(0o077)
    try:
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.new")
            draft.write_bytes(content)
            draft.chmod(0o700 if path.suffix == ".sh" else 0o600)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot be written: {error.strerror}") from error
    finally:
        os.umask(mask)
