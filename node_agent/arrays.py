"""Names for the array types that the whole code base passes around."""

from typing import Any, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

#: Numbers, strings, None, arrays, and lists and dicts of those: what can be sent and saved.
Plain = dict[str, Any]

NO_VALUES: Floats = np.empty(0)

T = TypeVar("T")


def check_array(kind: type, value: object) -> np.ndarray:
    """msgspec's `dec_hook` for fields that hold arrays."""
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return value


def to_json(value: object) -> bytes:
    """Arrays become lists, and NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def convert(plain: object, kind: type[T]) -> T:
    """Plain data, arrays included, as a Struct. Raises `msgspec.ValidationError`."""
    return msgspec.convert(plain, kind, dec_hook=check_array)


def shaped_like(example: T, plain: object) -> T:
    """`plain` as a Struct of the example's type, or unchanged if the example is plain too."""
    return convert(plain, type(example)) if isinstance(example, msgspec.Struct) else cast(T, plain)
