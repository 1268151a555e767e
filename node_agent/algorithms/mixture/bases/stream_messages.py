"""What a stream adds to the messages of a mixture's fit on the tree."""

from enum import IntEnum

import msgspec

from node_agent.cooperation.tree import Payload


class StreamTag(IntEnum):
    """A payload's first tag. The fit's own are never negative."""

    FIT = 0  # stands for any of those
    REFIT = -1  # down: answer as in a first wave, without sketches
    REFIT_END = -2  # down: the fit's final broadcast, after the length and the bytes of a `RefitEnd`
    SKETCHES = -3  # up: see `stream_forecast`
    COURSE = -4  # down: likewise
    MIXED = -5  # up: only some of the nodes sent sketches

    @classmethod
    def of(cls, payload: Payload) -> "StreamTag":
        return cls(payload.tags[0]) if payload.tags and payload.tags[0] < 0 else cls.FIT


class Arrivals(msgspec.Struct, array_like=True):
    """With a first wave's answer."""

    summary: bytes
    readings: int  # since the last refit
    hops: int  # that they would have travelled, if collected
    moving: bool  # some node's readings are still coming
    noise: bytes  # singles: `noise_in`, then the nodes' gaps between readings times their rows


class RefitEnd(msgspec.Struct, array_like=True, omit_defaults=True):
    summary: bytes
    exact: bool
    pause: int
    horizon: float  # of the first course; 0 if readings are not to be forecast
    stamina: float = 0.0  # see `Refit.stamina`

    def before(self, final: Payload) -> Payload:
        own = msgspec.msgpack.encode(self)
        return Payload(
            final.values, (StreamTag.REFIT_END.value, len(own), *final.tags), True, own + final.packed
        )

    @classmethod
    def split(cls, payload: Payload) -> tuple["RefitEnd", Payload]:
        """The inverse of `before`."""
        _, length, *tags = payload.tags
        final = msgspec.structs.replace(payload, tags=tuple(tags), packed=payload.packed[length:])
        return msgspec.msgpack.decode(payload.packed[:length], type=cls), final
