"""An agent's settings: a TOML file, with the command line on top."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from node_agent.errors import InputError
from node_agent.transport.access import Access
from node_agent.transport.topics import level

T = TypeVar("T")


class Credentials(msgspec.Struct, forbid_unknown_fields=True):
    username: str = ""
    password: str = ""


class Config(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    format: Literal[1] = 1
    broker: str = ""
    fleet: str = "default"
    nodes: list[str] = []  # left out: the agent hosts whichever nodes it is given
    name: str = ""  # left out: its first node's
    credentials: str = ""  # a TOML file with `username` and `password`
    ca: str = ""
    state: str = ""  # this agent's own folder, for checkpoints and the health file
    plugins: list[str] = []
    job: str = ""  # a stored job, to run whenever no orchestrator has another
    data: str = ""  # the node's own readings: a file, or "-" for standard input
    columns: list[str] = []
    missing: list[str] = []
    decimal: Literal[".", ","] | None = None
    keep_rows: Annotated[int, msgspec.Meta(ge=1)] = 100_000  # the newest, of a stream
    temporary: bool = False  # lives for one run: retains nothing and never waits for the disk

    @property
    def agent_name(self) -> str:
        return self.name or level(self.nodes[0])

    @property
    def state_folder(self) -> Path:
        if self.state:
            return Path(self.state)
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return home / "consensor" / level(self.fleet) / self.agent_name

    @property
    def health_file(self) -> Path:
        """Touched every second while the agent is connected."""
        return self.state_folder / "health"

    def access(self) -> Access:
        login = (
            _convert(_read(Path(self.credentials)), Credentials, self.credentials)
            if self.credentials
            else None
        )
        login = login or Credentials()
        url = self.broker or os.environ.get("CONSENSOR_BROKER", "")
        return Access.from_environment(url, login.username, login.password, self.ca)

    def problems(self) -> list[str]:
        checks = {
            "--broker: missing": not (self.broker or os.environ.get("CONSENSOR_BROKER")),
            "--node: missing; give the id of the node to host": not (self.nodes or self.name),
            "--node: an id is empty": not all(self.nodes),
            "--name: use only letters, digits, - and _": any(
                level(part) != part for part in self.name.split("~")
            ),
            "--data: needs --columns, to say which to read": self.data and not self.columns,
            "--data: holds one node's readings, so give exactly one --node": self.data
            and len(self.nodes) != 1,
        }
        return [problem for problem, found in checks.items() if found]


def load_config(path: Path | None, flags: Mapping[str, Any]) -> Config:
    config = _from_file(path) if path else Config()
    return msgspec.structs.replace(config, **{key: value for key, value in flags.items() if value})


def _from_file(path: Path) -> Config:
    config = _convert(_read(path), Config, str(path))
    for key in ("credentials", "ca", "state", "job", "data"):
        if getattr(config, key) not in ("", "-"):
            setattr(config, key, str(path.parent / getattr(config, key)))
    config.plugins = [str(path.parent / plugin) for plugin in config.plugins]
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from error


def _convert(table: dict[str, Any], kind: type[T], file: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: {error}") from error
