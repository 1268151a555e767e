"""An agent's settings: a TOML file, with the command line on top."""

import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from node_agent.errors import InputError
from node_agent.transport.access import Access
from node_agent.transport.topics import level

T = TypeVar("T")
Cell = str | int | float | bool

_PATH_KEYS = (
    "model",
    *("credentials", "ca", "certificate", "key", "state", "job"),
    *("data", "sensor_folder", "topic_credentials", "topic_ca"),
)
_LEVEL = r"(\+|[^/+#\x00-\x1f]*)"
_FILTER = re.compile(rf"(?=[^$])({_LEVEL}/)*({_LEVEL}|#)")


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
    certificate: str = ""
    key: str = ""
    state: str = ""  # this agent's own folder
    plugins: list[str] = []
    job: str = ""  # a stored job, to run whenever no orchestrator has another
    model: str = ""  # a file that only this device holds, such as a grid area's own network
    temporary: bool = False  # lives for one run: retains nothing and never waits for the disk
    home_assistant: bool = False

    # The node's own readings come from one of these three.
    data: str = ""  # a file, or "-" for standard input
    sensor: str = ""  # a command
    topics: list[str] = []
    sensor_folder: str = ""  # where the command runs; left out, beside this file
    topic_broker: str = ""  # left out: the fleet's, with the agent's own login
    topic_credentials: str = ""
    topic_ca: str = ""

    columns: list[str] = []
    paths: dict[str, str] = {}  # by column, its place in a JSON reading
    where: dict[str, Cell | list[Cell]] = {}
    missing: list[str] = []
    decimal: Literal[".", ","] | None = None
    time_column: str | list[str] | None = None
    day_first: bool | None = None
    keep_rows: Annotated[int, msgspec.Meta(ge=1)] = 100_000  # the newest, of a stream
    # What a power cut can lose. Each flush may also cost a page, for the file's modification time.
    flush_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 10.0

    @property
    def has_source(self) -> bool:
        return bool(self.data or self.sensor or self.topics)

    @property
    def reads_file(self) -> bool:
        return self.data not in ("", "-")

    @property
    def agent_name(self) -> str:
        return self.name or level(self.nodes[0])

    @property
    def state_folder(self) -> Path:
        if self.state:
            return Path(self.state)
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return home / "consensor" / level(self.fleet) / self.agent_name

    def access(self) -> Access:
        login, url = _login(self.credentials), self.broker or os.environ.get("CONSENSOR_BROKER", "")
        return Access.from_environment(
            url, login.username, login.password, self.ca, self.certificate, self.key
        )

    def topic_access(self) -> Access:
        """The fleet's login never goes to another broker."""
        if not self.topic_broker:
            return self.access()
        login, ca = _login(self.topic_credentials), Path(self.topic_ca) if self.topic_ca else None
        return Access(self.topic_broker, login.username, login.password, ca)

    def problems(self) -> list[str]:
        sources = sum(map(bool, (self.data, self.sensor, self.topics)))
        checks = {
            "--broker: missing": not (self.broker or os.environ.get("CONSENSOR_BROKER")),
            "--node: missing; give the id of the node to host": not (self.nodes or self.name),
            "--node: an id is empty": not all(self.nodes),
            "--name: use only letters, digits, - and _": any(
                level(part) != part for part in self.name.split("~")
            ),
            "--data, --sensor and --topic: give only one": sources > 1,
            "--data: needs --columns, to say which to read": sources and not (self.columns or self.job),
            "--data: holds one node's readings, so give exactly one --node": sources and len(self.nodes) != 1,
        }
        found = [problem for problem, wrong in checks.items() if wrong]
        return found + source_problems(self.sensor, self.topics)


def source_problems(command: str, topics: Iterable[str]) -> list[str]:
    problems = [
        f"--topic: {topic!r} is not an MQTT topic or filter"
        for topic in topics
        if not _FILTER.fullmatch(topic)
    ]
    try:
        if command and not shlex.split(command):
            problems.append("--sensor: names no program")
    except ValueError as error:
        problems.append(f"--sensor: not a command: {error}")
    return problems


def column_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def json_paths(texts: Iterable[str]) -> dict[str, str]:
    pairs = [[part.strip() for part in text.partition("=")] for text in texts]
    if not all(map(all, pairs)):
        raise InputError("--path: expected COLUMN=PATH, such as t=AM2301.Temperature")
    return {column: path for column, _, path in pairs}


def load_config(path: Path | None, flags: Mapping[str, Any]) -> Config:
    """A source among the flags takes the place of the file's."""
    config, given = _from_file(path) if path else Config(), {key: flags[key] for key in flags if flags[key]}
    if given.keys() & {"data", "sensor", "topics"}:
        config = msgspec.structs.replace(config, data="", sensor="", topics=[])
    if "sensor" in given:
        config.sensor_folder = ""
    return msgspec.structs.replace(config, **given)


def _from_file(path: Path) -> Config:
    config = _convert(_read(path), Config, str(path))
    config.sensor_folder = config.sensor_folder or "."
    for key in _PATH_KEYS:
        if getattr(config, key) not in ("", "-"):
            setattr(config, key, str(path.parent / getattr(config, key)))
    config.plugins = [str(path.parent / plugin) for plugin in config.plugins]
    return config


def _login(file: str) -> Credentials:
    return _convert(_read(Path(file)), Credentials, file) if file else Credentials()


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
