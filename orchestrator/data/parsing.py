"""From regular rows to columns. A column of numbers that holds anything else is left as text."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import pandas as pd

from node_agent.data.tables.cells import NO_READING, Numbers, is_number
from node_agent.data.tables.header import Header
from orchestrator.data.lines import Rows

ARROW_ROWS = 20_000  # from here on pyarrow takes half the time of pandas

_LARGE_BYTES = 1 << 20  # a stretch of rows that is not worth copying
_NO_MARK = "\x01"  # as the decimal mark, this leaves every number that has a mark as text
_MANY_DIGITS = re.compile(r"[\d.,]{17}|[eE][-+]?[1-9]\d")


def parse(
    rows: Rows, header: Header, numbers: Sequence[int], texts: Sequence[int], format: Numbers, sample: str
) -> pd.DataFrame | None:
    """The columns by their places, or None if the rows are not regular. `sample` shows some numbers."""
    places, mark = sorted({*numbers, *texts}), format.mark or _NO_MARK
    words = [word for word in (*format.markers, *NO_READING, "nan", "NAN") if not is_number(word)]
    if not len(rows.lines):
        return pd.DataFrame(columns=places)
    if len(rows.lines) >= ARROW_ROWS and not rows.has_padded_quotes:
        with suppress(ValueError):
            return _with_arrow(rows, header, places, texts, words, mark)
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):  # of mixed columns
        return pd.read_csv(
            rows,
            sep=header.delimiter,
            names=range(len(header.names)),
            usecols=places,
            index_col=False,
            dtype=dict.fromkeys(texts, object)
            or None,  # as a category, pandas 3.1 turns the id 1.10 into 1.1
            na_values={at: words for at in numbers if at not in texts} if texts else words,
            keep_default_na=False,
            decimal=mark,
            float_precision="round_trip" if _MANY_DIGITS.search(sample) else None,  # else exact to 15 digits
            skipinitialspace=True,
            encoding_errors="replace",
        )
    return None


def _with_arrow(
    rows: Rows, header: Header, places: list[int], texts: Sequence[int], words: list[str], mark: str
) -> pd.DataFrame:
    import pyarrow
    from pyarrow import csv

    label = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    kinds = {str(at): label if at in texts else pyarrow.float64() for at in places}
    options = (
        csv.ReadOptions(column_names=list(map(str, range(len(header.names)))), use_threads=False),
        csv.ParseOptions(delimiter=header.delimiter),
        csv.ConvertOptions(
            column_types=kinds, include_columns=list(kinds), null_values=words, decimal_point=mark
        ),
    )
    runs = groupby(rows.pieces, lambda piece: len(piece) > _LARGE_BYTES)
    stretches = (each for is_large, run in runs for each in (run if is_large else [b"".join(run)]))
    table = pyarrow.concat_tables(csv.read_csv(pyarrow.BufferReader(each), *options) for each in stretches)
    frame = table.to_pandas(split_blocks=True, self_destruct=True, use_threads=False)
    frame.columns = places
    return frame
