"""Turns a TOML table into a Struct, naming every problem in it rather than the first."""

import difflib
import math
import re
import types
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta

Probability = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1, le=2**40)]

S = TypeVar("S", bound=msgspec.Struct)

_TYPE_WORDS = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a scenario."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    known = list(known)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return (
        "choose from " + ", ".join(known[:30]) + (", …" if len(known) > 30 else "")
        if known
        else "none is known here"
    )


def convert(table: object, kind: type[S], where: str, problems: list[str]) -> S | None:
    """`table` as a `kind`; or None, with what is wrong added to `problems`. `where` is its dotted key.

    A choice that is written in capitals is put in lower case, in `table` too.
    """
    if found := list(_problems_in(table, kind, where)):
        problems += found
        return None
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:  # from a Struct's own `__post_init__`
        problems.append(f"{where}: {error}" if where else str(error))
        return None


def _problems_in(value: object, kind: object, where: str) -> Iterator[str]:
    for option in _options(kind):
        if isinstance(value, dict) and isinstance(option, type) and issubclass(option, msgspec.Struct):
            yield from _problems_in_table(value, option, where)
            return
        if isinstance(value, list | dict) and get_origin(option) is type(value):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
                place = f"{where}.{key}" if isinstance(value, dict) else f"{where}[{key}]"
                yield from _problems_in(item, get_args(option)[-1], place)
            return
    if isinstance(value, float) and not math.isfinite(value):
        yield f"{where}: expected a finite number, got {value}"
        return
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        if (choices := _choices(kind)) and isinstance(value, str):
            yield f"{where}: unknown value {value!r}; {suggest(value, choices)}"
        else:
            yield f"{where}: {_in_words(str(error))}, got {value!r:.60}"


def _problems_in_table(table: dict[str, object], kind: type[msgspec.Struct], where: str) -> Iterator[str]:
    fields = _fields_of(kind)
    prefix = f"{where}." if where else ""
    for key, value in table.items():
        if key in fields:
            if isinstance(value, str) and value.lower() in _choices(fields[key].type):
                table[key] = value.lower()
            yield from _problems_in(table[key], fields[key].type, prefix + key)
        else:
            yield f"{prefix}{key}: unknown key; {suggest(str(key), fields)}"
    yield from (
        f"{prefix}{key}: missing" for key, field in fields.items() if field.required and key not in table
    )


@lru_cache(maxsize=256)
def _fields_of(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _options(kind: object) -> tuple[object, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _choices(kind: object) -> list[str]:
    return [word for option in _options(kind) if get_origin(option) is Literal for word in get_args(option)]


def _in_words(message: str) -> str:
    """msgspec's "Expected `int | null`, got `str`" in a scenario's terms."""

    def words(match: re.Match[str]) -> str:
        return " or ".join(_TYPE_WORDS.get(name, name) for name in match[1].split(" | ") if name != "null")

    message = re.sub(r"`([\w |]+)`", words, message.partition(", got")[0])
    return message[0].lower() + message[1:]
