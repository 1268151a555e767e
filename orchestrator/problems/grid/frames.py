"""One scan in a DataFrame, as the rows of a measurement table."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from node_agent.algorithms.grid.scans.rows import (
    QUALITY_SUFFIXES,
    TEXT_COLUMNS,
    Categories,
    RawRows,
    column_named,
    number_of,
    text_of,
)
from node_agent.arrays import Floats
from node_agent.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def long_frame(scan: object, tags: Collection[str]) -> "pd.DataFrame":
    """With our names for its columns. Values by tag may come as a mapping, a Series or one wide row."""
    import pandas as pd

    if isinstance(scan, pd.DataFrame):
        names = [column_named(str(name)) or name for name in scan.columns]
        frame = scan if names == scan.columns.tolist() else scan.set_axis(names, axis=1)
        if names.count("timestamp") > 1:  # such as a date and a time; they only tell scans apart
            stamps = frame["timestamp"].astype(str).itertuples(index=False, name=None)
            frame = frame.drop(columns="timestamp").assign(timestamp=list(stamps))
        scan = frame.iloc[0] if tags and "value" not in frame and len(frame) == 1 else frame
    if tags and isinstance(scan, Mapping | pd.Series):
        scan = pd.DataFrame(_by_tag(dict(scan.items()), tags), columns=["tag", "value", "quality"])
    if not isinstance(scan, pd.DataFrame):
        raise InputError("the scan must be a DataFrame; values by tag need `tags`, a tag map")
    if absent := [
        name for name in (("tag", "value") if tags else ("kind", "bus", "value", "sigma")) if name not in scan
    ]:
        raise InputError(
            f"the scan has no column {absent[0]!r}; it has {', '.join(map(str, scan.columns[:20]))}"
        )
    if _holds_several(scan):
        raise InputError("the scan holds several snapshots; pass one at a time, or all of them to `run`")
    return scan


def _by_tag(cells: dict[Hashable, object], tags: Collection[str]) -> list[tuple[object, object, object]]:
    """Each tag with its value and its quality, which is the whole row's unless it has its own."""
    cells.pop("timestamp", None)
    common = None if "quality" in tags else cells.pop("quality", None)
    flags = {
        tag: cells.pop(name)
        for tag in list(cells)
        for suffix in QUALITY_SUFFIXES
        if (name := f"{tag}{suffix}") in cells and name not in tags
    }
    return [(tag, value, flags.get(tag, common)) for tag, value in cells.items()]


def _holds_several(scan: "pd.DataFrame") -> bool:
    """By its labels, or because most meters are read more than once, at different times."""
    if "snapshot" in scan:
        return bool(scan["snapshot"].nunique() > 1)
    if "timestamp" not in scan or scan["timestamp"].nunique() < 2:
        return False
    meter = [name for name in TEXT_COLUMNS if name in scan and name != "quality"]
    return bool(scan.drop_duplicates([*meter, "timestamp"]).duplicated(meter).mean() > 0.25)


def frame_rows(frame: "pd.DataFrame", texts: Sequence[str]) -> RawRows:
    """With those of the text columns named that it has."""

    def spelling(name: str, row: int) -> str:
        return text_of(frame[name].iloc[row]) if name in frame else ""

    columns = {name: _categories(frame[name]) for name in texts if name in frame}
    return RawRows(columns, _numbers(frame, "value"), _numbers(frame, "sigma"), spelling)


def _numbers(frame: "pd.DataFrame", name: str) -> Floats:
    if name not in frame:
        return np.full(len(frame), np.nan)
    column = frame[name]
    return (
        column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind in "fiub"
        else _categories(column).numbers(number_of)
    )


def _categories(column: "pd.Series") -> Categories:
    codes, distinct = column.factorize()
    return Categories(codes.astype(np.int64) + 1, ["", *map(text_of, distinct.tolist())])
