"""All the readings of a trial's stream, and the window that they form at any time."""

from functools import cached_property

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from orchestrator.data.spec import Readings
from orchestrator.streams.model import Pooled


class Recording:
    """A *place* is a reading's index when all nodes' tables stand one under another."""

    def __init__(self, tables: list[Floats], times: list[Floats], source: Readings | None) -> None:
        self.tables, self.times, self._source = tables, times, source
        self.dated = bool(source and not source.is_counter)
        self.starts: Ints = np.cumsum([0, *map(len, tables)])  # each node's first place

    def spell(self, time: float, node: int | None = None) -> str:
        if self._source is None:
            return f"{time:.15g}"
        return self._source.spell(time, node)

    def places(self, now: float, window: float, learnt: Mask, members: Mask) -> Ints:
        """The learnt readings of these nodes with now − window < time ≤ now, in order of time."""
        order, times = self._in_order
        first, last = times.searchsorted([now - window, now], "right")
        places = order[first:last]
        return places[learnt[places] & members[self._nodes[places]]]

    def pooled(self, places: Ints) -> Pooled:
        return Pooled(self._rows[places], self._nodes[places])

    @cached_property
    def _in_order(self) -> tuple[Ints, Floats]:
        times = np.concatenate(self.times)
        order = np.argsort(times, kind="stable")
        return order, times[order]

    @cached_property
    def _rows(self) -> Floats:
        return np.concatenate(self.tables)

    @cached_property
    def _nodes(self) -> Ints:
        return np.repeat(np.arange(len(self.tables)), np.diff(self.starts))
