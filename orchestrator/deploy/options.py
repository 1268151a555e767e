"""The options of `consensor provision`. A fleet keeps them until they are given again."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal, Self

import msgspec

from node_agent.agent.config import source_problems
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.transport.access import Access

_SOURCES = ("data", "sensor", "topics")
#: A sensor's account may write its topics, so those must not reach into the fleet's.
_RESERVED = ("consensor", "+", "#")


class FleetOptions(msgspec.Struct, kw_only=True, omit_defaults=True):
    standby: list[str] = []  # addresses of brokers that stand in for the first
    accounts: Literal["live", "fixed"] = "live"
    algorithm: str = ""
    data: str = ""  # a path on the device, or "-"
    sensor: str = ""  # a command
    topics: list[str] = []
    topic_broker: str = ""
    paths: dict[str, str] = {}
    columns: list[str] = []
    home_assistant: bool = False

    @property
    def has_sensors(self) -> bool:
        return any(getattr(self, key) for key in _SOURCES)

    def with_given(self, given: Mapping[str, Any]) -> Self:
        """A device has one source, so a new one takes the place of the old. Empty values clear an option."""
        sources = [key for key in _SOURCES if given.get(key)]
        if len(sources) > 1:
            raise InputError(f"{' and '.join(map(flag, sources))}: a device has one source; give only one")
        cleared: Plain = {"data": "", "sensor": "", "topics": []} if sources else {}
        options = msgspec.structs.replace(self, **{**cleared, **given})
        if given.get("topic_broker") and not options.topics:
            raise InputError("--topic-broker needs --topic")
        problems = source_problems(options.sensor, options.topics)
        if options.topic_broker:
            Access(options.topic_broker)
        elif any(topic.split("/")[0] in _RESERVED for topic in options.topics):
            problems.append(
                f"--topic: must not begin with {' or '.join(_RESERVED)}, as the fleet's own topics do"
            )
        if problems:
            raise InputError(*problems)
        return options

    def as_flags(self) -> list[str]:
        """Those that are not at their defaults, as they would be typed."""
        words = []
        for key, value in msgspec.to_builtins(self).items():
            if key == "columns":
                value = ",".join(value)
            elif key == "paths":
                value = [f"{column}={path}" for column, path in value.items()]
            for one in value if isinstance(value, list) else [value]:
                words.append(flag(key) if one is True else f"{flag(key)} {shlex.quote(one)}")
        return words


def flag(key: str) -> str:
    return "--" + {"topics": "topic", "paths": "path"}.get(key, key).replace("_", "-")


class Override(msgspec.Struct):
    """A `--set`, which holds until the scenario's own value for that key is changed."""

    text: str
    hides: str


def overrides_after(earlier: Mapping[str, Override], given: list[str], table: Plain) -> dict[str, Override]:
    """By key. `table` is the scenario as its file has it."""
    kept = {key: one for key, one in earlier.items() if one.hides == _value_in(table, key)}
    keys = [text.partition("=")[0].strip() for text in given]
    return kept | {key: Override(text, _value_in(table, key)) for key, text in zip(keys, given, strict=True)}


def _value_in(table: Plain, key: str) -> str:
    value: object = table
    for part in key.split("."):
        if isinstance(value, dict):
            value = value.get(part)
    return repr(value)
