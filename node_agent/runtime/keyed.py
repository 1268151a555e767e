"""Randomness as a pure function of seed, purpose, round and global ids.

No draw depends on another, so results do not depend on how nodes are grouped into processes. Only
integer arithmetic and a table are used, so every processor draws the same numbers.
"""

import zlib
from functools import cache
from statistics import NormalDist

import numpy as np

from node_agent.arrays import Floats, Ints, Mask

Pick = Ints | slice
ALL = slice(None)

_WORD = 2**64 - 1
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # SplitMix64's
_FIRST_WORD, _SECOND_WORD, _HALF, _ELEVEN = map(np.uint64, (_FIRST, _SECOND, 32, 11))
_NORMALS_PER_WORD = 4
_DRAWS_AT_ONCE, _LEAST_ROUNDS_AT_ONCE, _MOST_ROUNDS_AT_ONCE = 2**14, 8, 128


def key(seed: int, purpose: str, *parts: int) -> int:
    """A 64-bit key."""
    value = _scramble(seed) ^ zlib.crc32(purpose.encode())
    for part in parts:
        value = _scramble(value) ^ int(part)
    return _scramble(value)


def generator(seed: int, purpose: str, *parts: int) -> "np.random.Generator":
    """A NumPy generator for draws that are made once, such as a node's data."""
    return np.random.default_rng(key(seed, purpose, *parts))


def membership(nodes: Ints) -> int:
    """A checksum of a set of nodes that adds up over disjoint sets. Never zero for a node."""
    return int(((_scramble_all(nodes.astype(np.uint64)) >> np.uint64(49)) + np.uint64(1)).sum())


class Keyed:
    """Draws for a fixed list of ids: one uniform, or `width` normals, for each id and round."""

    def __init__(self, seed: int, purpose: str, ids: Ints, width: int = 1) -> None:
        self._key = key(seed, purpose)
        self._width = width
        words = np.arange(-(-width // _NORMALS_PER_WORD), dtype=np.uint64)
        self._base = _scramble_all(
            _scramble_all(ids.astype(np.uint64) ^ np.uint64(self._key))[:, None] + words
        )

    def uniform(self, round: int, pick: Pick = ALL) -> Floats:
        """(ids,) in [0, 1)."""
        return _fractions(self._base[pick, 0] ^ self._round_key(round))

    def uniforms(self, rounds: Ints) -> Floats:
        """(rounds, ids): `uniform` for each of these rounds."""
        return _fractions(self._base[:, 0] ^ self._round_keys(rounds)[:, None])

    def chance(self, round: int, probability: Floats | float, pick: Pick = ALL) -> Mask:
        return self.uniform(round, pick) < probability

    def normal(self, round: int, pick: Pick = ALL) -> Floats:
        """(ids, width), each one of 65,536 equally likely quantiles of the standard normal."""
        return self._quantiles(self._base[pick] ^ self._round_key(round))

    def normals(self, rounds: Ints) -> Floats:
        """(rounds, ids, width): `normal` for each of these rounds."""
        return self._quantiles(self._base ^ self._round_keys(rounds)[:, None, None])

    def _round_keys(self, rounds: Ints) -> np.ndarray:
        return _scramble_all(rounds.astype(np.uint64) + np.uint64(self._key))

    def _round_key(self, round: int) -> np.uint64:
        return np.uint64(_scramble(self._key + round))

    def _quantiles(self, bits: np.ndarray) -> Floats:
        bits = _stirred(bits)
        bits ^= bits >> _HALF
        return _normal_table().take(bits.view("<u2")[..., : self._width], mode="wrap")


class Escapes:
    """Which ids escape a fault that strikes each at its own rate. Few ids draw for many rounds at once."""

    def __init__(self, seed: int, purpose: str, ids: Ints, rates: Floats) -> None:
        self._keyed, self._rates = Keyed(seed, purpose, ids), rates
        self._span = min(_DRAWS_AT_ONCE // max(len(ids), 1), _MOST_ROUNDS_AT_ONCE)
        self._first, self._table = 0, np.empty((0, 0), bool)

    def at(self, round: int, pick: Pick = ALL) -> Mask:
        """Not to be changed in place."""
        if self._span < _LEAST_ROUNDS_AT_ONCE:
            return self._keyed.uniform(round, pick) >= self._rates[pick]
        if not 0 <= round - self._first < len(self._table):
            rounds = np.arange(round, round + self._span)
            self._first, self._table = round, self._keyed.uniforms(rounds) >= self._rates
        return self._table[round - self._first][pick]


def _fractions(bits: np.ndarray) -> Floats:
    bits = _stirred(bits)
    bits >>= _ELEVEN
    return np.multiply(bits.view(np.int64), 2.0**-53)


def _stirred(bits: np.ndarray) -> np.ndarray:
    """In place. Half of `_scramble_all` is enough for words that are already scrambled."""
    bits *= _FIRST_WORD
    bits ^= bits >> _HALF
    bits *= _SECOND_WORD
    return bits


def _scramble(value: int) -> int:
    value = (value + _STEP) & _WORD
    value = ((value ^ value >> 30) * _FIRST) & _WORD
    value = ((value ^ value >> 27) * _SECOND) & _WORD
    return value ^ value >> 31


def _scramble_all(values: np.ndarray) -> np.ndarray:
    values = values + np.uint64(_STEP)
    values = (values ^ values >> np.uint64(30)) * np.uint64(_FIRST)
    values = (values ^ values >> np.uint64(27)) * np.uint64(_SECOND)
    return values ^ values >> np.uint64(31)


@cache
def _normal_table() -> Floats:
    quantile = NormalDist().inv_cdf
    lower = np.array([quantile((index + 0.5) / 2**16) for index in range(2**15)])
    return np.concatenate([lower, -lower[::-1]])
