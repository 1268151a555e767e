"""How things become bytes, and how many bytes a message counts for.

Everything is MessagePack. An array is extension type 1, holding the MessagePack list
`[dtype, shape, little-endian bytes]`, where dtype is "f8", "i8" or "b1". Decoding never runs code.
"""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from node_agent.algorithm import Message
from node_agent.arrays import check_array

#: What a radio would add to each message: sender, addressee, round and length, two bytes each.
HEADER_BYTES = 8
#: A quantised payload carries its scale as a 32-bit float.
SCALE_BYTES = 4

_ARRAY = 1
_DTYPES = {"f": "f8", "i": "i8", "u": "i8", "b": "b1"}

T = TypeVar("T")


class WireError(ValueError):
    """A peer, or a file, gave us bytes that are not what they should be."""


def payload_bytes(values: int, bits: int) -> int:
    return math.ceil(values * bits / 8) + (SCALE_BYTES if values and bits < 64 else 0)


def message_bytes(message: Message, bits: int) -> int:
    """Header, tags as a MessagePack list, values and packed bytes."""
    tag_bytes = len(_encoder.encode(message.tags)) if message.tags else 0
    return HEADER_BYTES + tag_bytes + len(message.packed) + payload_bytes(len(message.values), bits)


def encode(value: object) -> bytes:
    """Plain data or Structs of it."""
    return _encoder.encode(value)


def decode(raw: bytes, kind: type[T]) -> T:
    try:
        return cast(T, _decoder_of(cast(Hashable, kind)).decode(raw))
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise WireError(str(error)) from error


@lru_cache(maxsize=64)
def _decoder_of(kind: Hashable) -> msgspec.msgpack.Decoder[Any]:
    wanted = Any if kind is object else kind
    return msgspec.msgpack.Decoder(wanted, ext_hook=_unpack_array, dec_hook=check_array)


def _pack_numpy(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in _DTYPES:
        raise TypeError(
            f"{type(value).__name__} is not plain data: use numbers, lists, dicts and real arrays"
        )
    dtype = _DTYPES[value.dtype.kind]
    body = value.astype("<" + dtype, copy=False).tobytes()
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((dtype, value.shape, body)))


def _unpack_array(code: int, raw: memoryview) -> np.ndarray:
    dtype, shape, body = _array_decoder.decode(raw)
    if code != _ARRAY or dtype not in _DTYPES.values():
        raise ValueError("unknown extension type")
    return np.frombuffer(body, "<" + dtype).reshape(shape).copy()


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_numpy)
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], memoryview])
