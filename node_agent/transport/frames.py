"""A frame: all that one node sends in one round."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from node_agent.algorithm import Message
from node_agent.runtime.wire import WireError
from node_agent.transport.protocol import MAX_MESSAGE_BYTES, Round

MAX_MESSAGES = 4096


class FramedMessage(msgspec.Struct, array_like=True, gc=False):
    values: bytes  # little-endian doubles
    tags: tuple[int, ...]
    to: int
    initialiser: bool
    packed: bytes = b""


class Frame(msgspec.Struct, array_like=True, gc=False):
    format: Literal[1]
    run: str
    attempt: int
    round: Round
    messages: Annotated[list[FramedMessage], msgspec.Meta(max_length=MAX_MESSAGES)]


class Received(NamedTuple):
    sender: int
    attempt: int
    round: int
    messages: list[Message]


class Reason(StrEnum):
    OVERSIZED = "oversized"
    MALFORMED = "malformed"
    FOREIGN = "foreign"
    NON_FINITE = "non_finite"


class Rejected(WireError):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def pack(run: str, attempt: int, round: int, messages: Iterable[Message]) -> bytes:
    """A diverging node's non-finite messages are left out, so that neighbours still accept its frame."""
    framed = [_fields(message) for message in messages if np.isfinite(message.values).all()]
    raw = _encoder.encode((1, run, attempt, round, framed))
    if len(raw) > MAX_MESSAGE_BYTES or len(framed) > MAX_MESSAGES:
        raise WireError(
            f"a node's {len(framed)} messages of one round take {len(raw):,} bytes; "
            f"the limits are {MAX_MESSAGES} and {MAX_MESSAGE_BYTES:,}"
        )
    return raw


def _fields(message: Message) -> tuple[object, ...]:
    """Those of a `FramedMessage`; the last is left out when it is empty."""
    fields = message.values.astype("<f8", copy=False).tobytes(), message.tags, message.to, message.initialiser
    return (*fields, message.packed) if message.packed else fields


def unpack(raw: bytes, run: str, sender: int) -> Received:
    """The topic, which the broker guards, says who the sender is. Raises `Rejected`."""
    if len(raw) > MAX_MESSAGE_BYTES:
        raise Rejected(Reason.OVERSIZED)
    try:
        frame = _decoder.decode(raw)
        messages = [
            Message(
                np.frombuffer(one.values, "<f8"),
                one.tags,
                one.to,
                sender,
                frame.round,
                one.initialiser,
                one.packed,
            )
            for one in frame.messages
        ]
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Rejected(Reason.MALFORMED) from error
    if frame.run != run:
        raise Rejected(Reason.FOREIGN)
    for message in messages:
        if not np.isfinite(message.values).all():
            raise Rejected(Reason.NON_FINITE)
    return Received(sender, frame.attempt, frame.round, messages)


_encoder = msgspec.msgpack.Encoder(enc_hook=lambda number: number.item())  # a NumPy integer as a tag
_decoder = msgspec.msgpack.Decoder(Frame)
