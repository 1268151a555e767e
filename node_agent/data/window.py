"""A node's newest readings, in order of time."""

import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats

#: The columns of an entry: its time, its number at this node, and its values.
TIME, NUMBER, VALUES = 0, 1, slice(2, None)
#: However short the window, this many readings are kept to judge new ones by.
HISTORY = 256
BLOCK = 1024


class Window(msgspec.Struct):
    """`entries[start:end]` are in the window. Some that have left it stand before them."""

    entries: Floats
    start: int = 0
    end: int = 0
    newest: float = -math.inf  # the time of the last reading that came in
    changes: int = 0  # how many readings have come in or left
    passed: int = 0  # how many entries once stood before the first
    edits: int = 0  # how often entries have changed places

    @classmethod
    def empty(cls, columns: int) -> "Window":
        return cls(np.zeros((16, 2 + columns)))

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def rows(self) -> Floats:
        """A view, which the next change may spoil."""
        return self.entries[self.start : self.end, VALUES]

    @property
    def times(self) -> Floats:
        return self.entries[self.start : self.end, TIME]

    @property
    def oldest(self) -> float:
        return self.entries.item(self.start, TIME) if self.start < self.end else math.inf

    @property
    def last_row(self) -> list[float]:
        row: list[float] = self.entries[self.end - 1, VALUES].tolist()
        return row

    @property
    def history(self) -> Floats:
        """The entries of the window, and earlier ones if it is short."""
        return self.entries[max(min(self.start, self.end - HISTORY), 0) : self.end]

    def add(self, entry: Sequence[float]) -> None:
        if self.end == len(self.entries):
            self._make_room()
        place, time = self.end, entry[TIME]
        if time >= self.newest:
            self.newest = time
        else:
            while place > self.start and self.entries.item(place - 1, TIME) > time:
                place -= 1
            self.entries[place + 1 : self.end + 1] = self.entries[place : self.end]
            self.edits += 1
        self.entries[place] = entry
        self.end += 1
        self.changes += 1

    def trim(self, until: float, most: int) -> None:
        """Let go of readings up to this time, and of all but the newest `most`."""
        start = max(self.start, self.end - most)
        while start < self.end and self.entries.item(start, TIME) <= until:
            start += 1
        self.changes += start - self.start
        self.start = start

    def retract(self, first: int, last: int) -> list[int]:
        """Forget the readings with these numbers and those between. Returns the numbers of those found."""
        numbers = self.entries[: self.end, NUMBER]
        gone = (numbers >= first) & (numbers <= last)
        found: list[int] = numbers[gone].astype(int).tolist()
        self.entries[: self.end - len(found)] = self.entries[: self.end][~gone]
        self.start -= int(gone[: self.start].sum())
        self.end -= len(found)
        self.changes, self.edits = self.changes + len(found), self.edits + 1
        return found

    def _make_room(self) -> None:
        kept, size = self.history, len(self)
        if len(kept) * 9 // 8 + 32 > len(self.entries):
            self.entries = np.zeros((len(kept) * 5 // 4 + 64, kept.shape[1]))
        self.entries.ravel()[: kept.size] = kept.ravel()  # flat, so that an overlap needs no copy
        self.passed += self.end - len(kept)
        self.start, self.end = len(kept) - size, len(kept)


class BlockSums:
    """Sums a function of rows over a long window, and works out only the blocks of rows that are new."""

    def __init__(self) -> None:
        self._key: object = None
        self._sums: dict[int, Floats] = {}  # by where each block begins, among all entries ever

    def over(self, window: Window, summed: Callable[[Floats], Floats], key: object) -> Floats:
        """`key` changes whenever the function does."""
        if len(window) < 4 * BLOCK:
            return summed(window.rows)
        known, self._key = self._sums if self._key == (key, window.edits) else {}, (key, window.edits)
        rows, first = window.rows, window.passed + window.start
        starts = range(-first % BLOCK, len(rows) - BLOCK + 1, BLOCK)
        self._sums = {
            first + at: known[first + at] if first + at in known else summed(rows[at : at + BLOCK])
            for at in starts
        }
        ends = np.concatenate([rows[: starts[0]], rows[starts[-1] + BLOCK :]])
        total: Floats = np.sum([*self._sums.values(), summed(ends)], axis=0)
        return total
