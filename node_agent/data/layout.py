"""Reads some of a sensor's columns, in any order, from lines that have no header."""

from collections.abc import Sequence
from contextlib import suppress

from node_agent.data.tables.records import Fields
from node_agent.data.tables.stream import LineReader, SkippedError


class LayoutReader(LineReader):
    """Goes on from an `earlier` reader. A line without names holds the `layout`, with the columns in it."""

    def __init__(self, columns: Sequence[str], layout: Sequence[str], earlier: LineReader) -> None:
        super().__init__([name for name in layout if name in columns], earlier.format)
        self._layout = layout
        with suppress(SkippedError):
            super().read(earlier.header_line)

    def read(self, line: str) -> list[Fields]:
        if self.header_line:
            return super().read(line)
        try:
            return LineReader(self._layout, self.format).read(line) or super().read(line)
        except SkippedError:
            if not any(map(str.isalpha, line)):
                raise
            return super().read(line)  # a line with names needs only the columns
