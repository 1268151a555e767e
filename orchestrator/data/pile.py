"""All the files' rows together, before they are dealt to the nodes."""

from collections.abc import Sequence

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from orchestrator.data.columns import Labels
from orchestrator.data.parts import Reader
from orchestrator.data.times import read_times


class Pile:
    """Arrays with an item for each row. `values` and `invalid` are (columns, rows)."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.spec, self.parts = reader, reader.spec, reader.parts
        self.columns = ["value"] if self.spec.wide else reader.columns
        self.owners: Ints = _joined([part.owners for part in self.parts])
        self.values: Floats = _joined([part.values for part in self.parts])
        self.invalid: Mask = _joined([part.unreadable for part in self.parts])
        self.times: Floats | None = None
        self.is_counter = False
        self.spellings: Sequence[str] = ()
        self.spelling_of: Ints | None = None
        if self.spec.time_column:
            self._read_times()
        elif self.spec.wide and reader.keep_invalid:  # blank cells must not shift a sensor's later readings
            import pandas as pd

            self.times = pd.Series(self.owners).groupby(self.owners).cumcount().to_numpy(float) + 1
            self.is_counter = True

    def keep(self, rows: Ints) -> None:
        if len(rows) == len(self.owners) and (rows[1:] > rows[:-1]).all():
            return
        self.owners = self.owners[rows]
        self.values = self.values.take(rows, axis=1)
        self.invalid = self.invalid.take(rows, axis=1)
        self.times = None if self.times is None else self.times[rows]
        self.spelling_of = None if self.spelling_of is None else self.spelling_of[rows]

    def without(self, rows: Ints, unwanted: Mask, reason: str) -> Ints:
        """`rows` less those that `unwanted`, a mask of the whole pile, marks. They are counted as skipped."""
        kept = rows[~unwanted[rows]] if unwanted.any() else rows
        self.reader.skipped[reason] += len(rows) - len(kept)
        return kept

    def ends(self) -> Ints:
        """Where each node's rows end, once they are in order of node."""
        return np.searchsorted(self.owners, np.arange(len(self.reader.nodes), dtype=np.int32), "right")

    def place(self, row: int) -> str:
        """The file and line of a row, counted over the files as they were read."""
        for part in self.parts:
            if row < len(part.owners):
                break
            row -= len(part.owners)
        return f"{part.file}, line {part.lines[row % len(part.lines)]}"

    def instants(self) -> Ints | None:
        """A number for each row, the same where the time is. A missing time is -1."""
        if self.times is not None:
            return np.where(np.isnan(self.times), -1, np.unique(self.times, return_inverse=True)[1])
        columns = [part.time.labels for part in self.parts if part.time]
        if len(columns) < len(self.parts):
            return None
        labels = Labels.joined(columns)
        return labels.each([code if text else -1 for code, text in enumerate(labels.texts)] or [-1])

    def labels(self) -> dict[str, Labels]:
        """The columns that describe the values, blank where a file lacks one."""
        blanks = [Labels(np.broadcast_to(0, len(part.owners)), [""]) for part in self.parts]
        return {
            name: Labels.joined(
                [p.labels.get(name, blank) for p, blank in zip(self.parts, blanks, strict=True)]
            )
            for name in dict.fromkeys(name for part in self.parts for name in part.labels)
        }

    def _read_times(self) -> None:
        columns = [part.time for part in self.parts if part.time]
        seconds, self.is_counter = read_times(columns, self.spec.day_first, self.reader.keep_invalid)
        self.spellings = [text for column in columns for text in column.labels.texts]
        places = zip(self.parts, columns, np.cumsum([0, *map(len, seconds[:-1])]), strict=True)
        self.spelling_of = _joined([np.resize(c.labels.codes + at, len(p.owners)) for p, c, at in places])
        self.times = _joined(seconds)[self.spelling_of]


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
