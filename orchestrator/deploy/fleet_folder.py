"""The folder that `consensor provision` writes: what it remembers, and how it is saved."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from broker.access import Account, Files, new_password
from node_agent.agent.checkpoints import read_job
from node_agent.agent.config import Config
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.transport.access import Access
from node_agent.transport.protocol import Assign
from node_agent.transport.topics import level
from orchestrator.deploy.broker_tree import Broker
from orchestrator.deploy.membership import Edit, Links
from orchestrator.deploy.options import FleetOptions, Override

FORMAT = 1
MANIFEST, AUTHORITY, STANDING, JOB = "fleet.json", "authority.json", "standing.toml", "job.bin"


class Manifest(msgspec.Struct, kw_only=True):
    """A fleet as it should be. It holds no secret. The first release wrote only up to `neighbours`."""

    format: int = FORMAT
    name: str
    broker: str  # the root of the tree, then any standbys
    neighbours: Links  # whose frames each node may read, in any run
    links: Links = {}  # those of the standing job
    brokers: list[Broker] = []
    options: FleetOptions = msgspec.field(default_factory=FleetOptions)
    overrides: dict[str, Override] = {}
    reading: Plain = {}  # the keys of agent.toml that come from the scenario's `[problem]`
    edits: list[Edit] = []  # made since, to the scenario's network
    former: list[str] = []  # nodes that have left
    generated: bool = False  # the kits hold generated data
    revision: int = 0  # of the standing job
    digest: str = ""  # of all the devices' jobs; empty if they have none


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


def holds_fleet(folder: Path) -> bool:
    """False for an unused folder. Any other is refused."""
    if not any(folder.glob("[!.]*")):
        return False
    if not ((folder / MANIFEST).exists() or (folder / AUTHORITY).exists()):
        raise InputError(f"{folder}: is not empty, and holds no fleet; choose another folder")
    return True


def kit_of(node: str) -> str:
    return f"devices/{level(node)}"


def job_of(folder: Path, node: str) -> Assign:
    return read_job(folder / kit_of(node) / JOB)


def orchestrator_access(folder: Path, broker: str) -> Access:
    home = folder / "orchestrator"
    return Config(broker=broker, credentials=str(home / "credentials.toml"), ca=str(home / "ca.crt")).access()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Two changes at once would lose one of them."""
    if not folder.is_dir():
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"{folder}: another command is changing this fleet; try again") from error
        yield
    finally:
        os.close(descriptor)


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
