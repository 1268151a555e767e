"""Joins columns that come on separate MQTT topics, as ESPHome sends them."""

from node_agent.data.sources.fields import Finder
from node_agent.data.tables.records import Fields

JOIN_S = 900  # how long a value from one topic waits for those from the others


class TopicJoin:
    def __init__(self, names: list[str]) -> None:
        self._names, self._finder = names, Finder(names)
        self._waiting: dict[int, tuple[object, float]] = {}  # by column: a value, and when it came

    def add(self, fields: Fields, now: float) -> list[Fields]:
        """A message with only some of the columns gives no record until the rest have come."""
        keys = self._finder.keys(tuple(fields))
        if None not in keys or not any(keys):
            return [fields]
        self._waiting |= {at: (fields[key], now) for at, key in enumerate(keys) if key is not None}
        self._waiting = {at: held for at, held in self._waiting.items() if now - held[1] < JOIN_S}
        if len(self._waiting) < len(keys):
            return []
        joined, self._waiting = {self._names[at]: cell for at, (cell, _) in self._waiting.items()}, {}
        return [{key: cell for key, cell in fields.items() if key not in keys} | joined]
