"""A scenario's table keys, and the readings that they give each node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from node_agent.arrays import Floats, Ints, Mask

Cell = str | int | float | bool


class Pivot(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The two columns of a table that holds one quantity a row."""

    names: str
    values: str


class TableSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a problem's readings are, and how their files are laid out."""

    data: str | None = None  # a file, a folder or a glob
    node_column: str | None = None  # without it, each file is a node
    columns: tuple[str, ...] = ()  # names, or patterns such as "Temp*"
    missing: tuple[str | float, ...] = ()
    valid: dict[str, tuple[float, float]] = {}  # by column, the lowest and highest possible reading
    where: dict[str, Cell | tuple[Cell, ...]] = {}  # by column, the values of the rows to keep
    pivot: Pivot | None = None
    rename: dict[str, str] = {}  # node ids, from the data's spelling to the one to use
    time_column: str | tuple[str, ...] | None = None  # several are a date and a time, or year, month, day…
    day_first: bool | None = None
    wide: bool = False  # a column for each sensor
    header: bool | None = None  # whether a wide table's first row names its columns
    column_names: tuple[str | int, ...] = ()  # for a file with no header; "6..14" stands for 6 to 14
    every: Annotated[int, msgspec.Meta(ge=1)] = 1  # keep each node's every n-th row
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def time_columns(self) -> list[str]:
        return [self.time_column] if isinstance(self.time_column, str) else list(self.time_column or ())


@dataclass(frozen=True)
class Readings:
    """Each node's rows. The lists have one item for each node."""

    nodes: list[str]
    rows: list[Floats]  # (rows, columns + extra), in time order if there are times
    columns: list[str]  # without the extra ones
    rows_used: int
    skipped: dict[str, int]  # rows, by reason; each cell of a wide table counts as a row
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of the valid values
    times: list[Floats] | None = None  # Unix seconds, or a counter's values
    is_counter: bool = False
    invalid: list[Mask] | None = None  # shaped as `rows`; only where invalid readings were kept
    unused_columns: Sequence[str] = ()  # those of a wide table that were not taken for sensors
    spellings: Sequence[str] = ()  # the times as the data spell them
    spelling_of: Sequence[Ints] = ()  # each row's place in `spellings`

    def spell(self, time: float, node: int | None = None) -> str:
        """A time as the data spell it, preferring that node's rows. One that no row has is spelled anew."""
        for number in [*([] if node is None else [node]), *range(len(self.spelling_of))]:
            if self.times and self.spelling_of:
                row = self.times[number].searchsorted(time)
                if row < len(self.times[number]) and self.times[number][row] == time:
                    return self.spellings[self.spelling_of[number][row]]
        if self.is_counter:
            return f"{time:.15g}"
        return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")
