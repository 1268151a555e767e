"""Tables of whole numbers in as few bits as each row needs.

The bytes are each row's width in bits, then every row's numbers at that width. A row of zeros takes one byte.
"""

import numpy as np

from node_agent.arrays import Floats

MOST_BITS = 52
_POWERS = np.exp2(np.arange(MOST_BITS + 2.0))
#: By width: which of a number's bits are sent, and what is added so that none is negative.
_USED = np.arange(MOST_BITS + 2) < np.arange(MOST_BITS + 2)[:, None]
_OFFSETS = np.floor(_POWERS / 2)[:, None]


def rounded(table: Floats) -> Floats:
    """The nearest whole numbers that can be packed."""
    return np.maximum(np.minimum(np.rint(table), _POWERS[MOST_BITS - 1]), -_POWERS[MOST_BITS - 1])


def packed(numbers: Floats) -> bytes:
    widths = np.frexp(2 * np.abs(numbers).max(axis=1))[1]
    most, shifted = max(widths.tolist()), (numbers + _OFFSETS[widths]).astype("<u8", order="C")
    bits = np.unpackbits(shifted[..., None].view(np.uint8), axis=2, count=most, bitorder="little")
    return bytes(widths.tolist()) + np.packbits(bits.mT[_USED[widths, :most]]).tobytes()


def unpacked(raw: bytes, rows: int, columns: int) -> Floats:
    body, most, count = np.frombuffer(raw, np.uint8), max(raw[:rows]), sum(raw[:rows])
    widths, bits = body[:rows], np.zeros((rows, most, columns))
    bits[_USED[widths, :most]] = np.unpackbits(body[rows:], count=count * columns).reshape(count, columns)
    numbers: Floats = _POWERS[:most] @ bits - _OFFSETS[widths]
    return numbers


def packed_to(table: Floats, steps: Floats) -> bytes:
    """Any table, each row to within half its step. The steps lead the bytes, as powers of two."""
    least = np.abs(table).max(axis=1) * 2.0 ** (2 - MOST_BITS) + 2.0**-127
    exponents = np.frexp(np.maximum(steps, least))[1] - 1
    return exponents.astype(np.int8).tobytes() + packed(np.rint(np.ldexp(table, -exponents[:, None])))


def unpacked_from(raw: bytes, rows: int, columns: int) -> Floats:
    """The table that `packed_to` sent."""
    table: Floats = np.ldexp(unpacked(raw[rows:], rows, columns), np.frombuffer(raw, np.int8, rows)[:, None])
    return table
