"""Files that hold an agent's state or its stored job: versioned, checksummed and replaced whole."""

import os
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from node_agent.errors import InputError
from node_agent.runtime import wire
from node_agent.transport.protocol import Assign

FORMAT = 1

T = TypeVar("T")


class Sealed(msgspec.Struct):
    format: int
    crc32: int
    body: bytes


class Checkpoint(msgspec.Struct):
    run: str
    nodes: list[int]
    round: int
    state: bytes


def seal(value: object) -> bytes:
    body = wire.encode(value)
    return wire.encode(Sealed(FORMAT, zlib.crc32(body), body))


def unseal(raw: bytes, kind: type[T]) -> T:
    """Raises `WireError`."""
    sealed = wire.decode(raw, Sealed)
    if sealed.format != FORMAT:
        raise wire.WireError(f"it has format {sealed.format}; this release reads {FORMAT}")
    if zlib.crc32(sealed.body) != sealed.crc32:
        raise wire.WireError("its checksum is wrong")
    return wire.decode(sealed.body, kind)


def replace_file(path: Path, content: bytes, durable: bool) -> None:
    """A kill leaves the old file or the new one. So does a power cut, if `durable`."""
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def read_checkpoint(path: Path, run: str, nodes: list[int]) -> Checkpoint | None:
    """None if there is none for this run and these nodes. Raises `WireError` or `OSError`."""
    if not path.exists():
        return None
    checkpoint = unseal(path.read_bytes(), Checkpoint)
    return checkpoint if (checkpoint.run, checkpoint.nodes) == (run, nodes) else None


def read_job(path: Path) -> Assign:
    try:
        return unseal(path.read_bytes(), Assign)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except wire.WireError as error:
        raise InputError(f"{path}: not a stored job: {error}") from error
