"""The tree's messages. Each travels as a MessagePack list in `Message.packed`, beside its values."""

from enum import IntEnum
from typing import Annotated, final

import msgspec

from node_agent.cooperation.tree.payload import Coverage

NOBODY = -1
#: In `Beacon.replies`, for a neighbour that is not the sender's child.
NOT_A_CHILD = -1
MOST_ECHOES = 64


class Request(IntEnum):
    """What a subtree asks of the root."""

    NONE = 0
    REFRESH = 1  # a first wave, for new data
    REGROW = 2  # a new tree, for a node that this one left out


class WaveKind(IntEnum):
    FIRST = 0  # has no payload
    MIDDLE = 1
    FINAL = 2  # has no convergecast


class Envelope(msgspec.Struct, array_like=True, gc=False):
    """A tree's name is its epoch and its root. A later epoch is better, and then a lower root."""

    epoch: int
    root: int  # see `root_key`
    wave: int  # 0 while the tree is open to new members


@final
class Beacon(Envelope, tag=0):
    """Where the sender stands. It also serves as a call, a reply and an acknowledgement."""

    #: Neighbours that the sender has heard, each with the revision of its answer that the sender holds.
    replies: dict[int, int]
    calls: tuple[int, ...] = ()  # neighbours that should reply
    request: Request = Request.NONE
    timeout: int = 0  # `Links.news`
    depth: int | None = None  # these two only in wave 0, and not in a mere reply to a child
    parent: int = NOBODY
    #: How many more times to reply, since the sender has long heard no reply.
    echoes: Annotated[int, msgspec.Meta(le=MOST_ECHOES)] = 0


@final
class WaveBroadcast(Envelope, tag=1):
    """A wave on its way down."""

    #: The children that have yet to show that they have it, each with the revision of its last answer.
    children: dict[int, int]
    kind: WaveKind = WaveKind.FIRST
    coverage: Coverage | None = None  # see `compressed`
    tags: tuple[int, ...] = ()
    packed: bytes = b""


@final
class Convergecast(Envelope, tag=2):
    """A subtree's answer."""

    coverage: Coverage | None = None
    tags: tuple[int, ...] = ()
    packed: bytes = b""
    revision: int = 1  # more only in wave 0, after the subtree has changed
    absent: int = 0  # in wave 0, the subtree's links to neighbours that it has not heard in this tree


@final
class Detour(msgspec.Struct, array_like=True, tag=3, gc=False):
    """One of the others, on its way between a parent and its child through a neighbour of both."""

    origin: int
    target: int
    sent: int  # the origin's round
    packed: bytes


TreeMessage = Beacon | WaveBroadcast | Convergecast

_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(TreeMessage | Detour).decode


def encode(message: TreeMessage | Detour) -> bytes:
    fields = _without_last_defaults(message)
    if (type(message) is WaveBroadcast or type(message) is Convergecast) and (coverage := message.coverage):
        if coverage.newest.is_integer():  # at least four bytes fewer
            coverage = msgspec.structs.replace(coverage, newest=int(coverage.newest))
        fields[message.__struct_fields__.index("coverage")] = _without_last_defaults(coverage)
    return _encode([message.__struct_config__.tag, *fields])


def _without_last_defaults(struct: msgspec.Struct) -> list[object]:
    """msgspec fills in fields that a list lacks at its end, but always writes them."""
    fields = list(msgspec.structs.astuple(struct))
    for default in reversed(struct.__struct_defaults__):
        if fields[-1] != default:
            break
        fields.pop()
    return fields


def compressed(coverage: Coverage, before: Coverage) -> Coverage | None:
    """What must be sent to a peer that holds `before`: nothing, the rows and their time, or all."""
    if coverage == before:
        return None
    if (coverage.contributors, coverage.checksum) == (before.contributors, before.checksum):
        return Coverage(coverage.rows, coverage.newest)
    return coverage


def restored(sent: Coverage | None, before: Coverage) -> Coverage:
    if sent is None:
        return before
    return sent if sent.members else msgspec.structs.replace(before, rows=sent.rows, newest=sent.newest)
