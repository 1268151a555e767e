"""Tables of numbers in as few bits as a wanted precision needs.

Each row is rounded to multiples of a power of two. The bytes are each row's exponent, then each row's
width in bits, then every row's multiples at that width. A row of zeros takes only its first two bytes.
"""

import numpy as np

from node_agent.arrays import Floats

MOST_BITS = 52
_PLACES = np.arange(MOST_BITS + 2)
_POWERS = np.exp2(np.arange(MOST_BITS + 2.0))
_OFFSETS: Floats = np.floor(_POWERS / 2)


def packed(table: Floats, steps: Floats) -> tuple[bytes, Floats]:
    """The bytes of a table (R, C), each row to within half its step (R,), and the table that they hold."""
    largest = np.abs(table).max(axis=1)
    exponents = np.frexp(np.maximum(steps, largest * 2.0 ** (2 - MOST_BITS) + 2.0**-127))[1] - 1
    units = np.ldexp(1.0, exponents)
    multiples, top = np.rint(table / units[:, None]), np.rint(largest / units)
    widths = np.frexp(2 * top)[1]
    shifted = (multiples + _offsets(widths)).astype("<u8", order="C")
    most = int(widths.max())
    bits = np.unpackbits(shifted[..., None].view(np.uint8), axis=2, count=most, bitorder="little")
    used = bits.mT[_PLACES[:most] < widths[:, None]]
    header = np.concatenate([exponents, widths]).astype(np.int8)
    return header.tobytes() + np.packbits(used).tobytes(), multiples * units[:, None]


def unpacked(raw: bytes, rows: int, columns: int) -> Floats:
    exponents, widths = np.frombuffer(raw, np.int8, 2 * rows).reshape(2, rows)
    used = _PLACES[: widths.max()] < widths[:, None]
    count = np.count_nonzero(used)
    bits = np.zeros((*used.shape, columns))
    body = np.frombuffer(raw, np.uint8, offset=2 * rows)
    bits[used] = np.unpackbits(body, count=count * columns).reshape(count, columns)
    multiples: Floats = _POWERS[: used.shape[1]] @ bits - _offsets(widths)
    return multiples * powers_of_two(exponents)[:, None]


def powers_of_two(exponents: np.ndarray) -> Floats:
    powers: Floats = np.ldexp(1.0, exponents)
    return powers


def _offsets(widths: np.ndarray) -> Floats:
    return _OFFSETS[widths, None]
