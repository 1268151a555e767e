"""A column as any format gives it: an array of numbers, or else its distinct cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from node_agent.arrays import Mask


@dataclass(frozen=True)
class Labels:
    """The distinct cells of a column, and which of them each row holds."""

    codes: np.ndarray  # of whole numbers
    cells: Sequence[object]

    @classmethod
    def of(cls, column: "Column") -> "Labels":
        if isinstance(column, Labels):
            return column
        distinct, codes = np.unique(column, return_inverse=True)
        return cls(codes, ["" if cell != cell else cell for cell in distinct.tolist()])

    @classmethod
    def joined(cls, parts: "Sequence[Labels]") -> "Labels":
        """The parts' rows one after another, with each text once."""
        places: dict[str, int] = {}
        codes = [
            part.each([places.setdefault(text, len(places)) for text in part.texts] or [0]) for part in parts
        ]
        return cls(np.concatenate(codes), list(places))

    @cached_property
    def texts(self) -> list[str]:
        """The cells without padding."""
        return [cell.strip() if type(cell) is str else as_text(cell) for cell in self.cells]

    def each(self, of_cell: object) -> np.ndarray:
        """Spread a list with an item for each distinct cell over the rows."""
        return np.asarray(of_cell).take(self.codes)

    def tolist(self) -> list[object]:
        return [self.cells[code] for code in self.codes.tolist()]

    def __getitem__(self, rows: Mask | slice) -> "Labels":
        is_used = np.bincount(self.codes[rows], minlength=len(self.cells)) > 0
        return Labels((np.cumsum(is_used) - 1)[self.codes[rows]], list(compress(self.cells, is_used)))

    def __len__(self) -> int:
        return len(self.codes)


Column = np.ndarray | Labels
Columns = list[tuple[str, Column]]  # with their names


def as_text(cell: object) -> str:
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
