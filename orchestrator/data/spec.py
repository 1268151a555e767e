"""A scenario's table keys, and the readings that they give each node."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

if TYPE_CHECKING:
    from node_agent.arrays import Floats


class TableSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a problem's readings are, and how their files are laid out."""

    data: str | None = None  # a file, a folder or a glob
    node_column: str | None = None  # without it, each file is a node
    columns: tuple[str, ...] = ()
    missing: tuple[str | float, ...] = ()
    wide: bool = False  # a column for each sensor
    header: bool | None = None  # whether a wide table's first row names its columns
    column_names: tuple[str | int, ...] = ()  # for a file with no header; "6..14" stands for 6 to 14
    every: Annotated[int, msgspec.Meta(ge=1)] = 1  # keep each node's every n-th row
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True)
class Readings:
    nodes: list[str]
    rows: "list[Floats]"  # one (rows, columns + extra) array for each node
    columns: list[str]  # without the extra ones
    rows_used: int
    skipped: dict[str, int]  # rows, by reason; each cell of a wide table counts as a row
