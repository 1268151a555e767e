"""The hook for a family, such as grids, that takes its own records in place of a table of readings."""

import importlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from node_agent import registry
from node_agent.agent.config import Config
from node_agent.algorithm import Report
from node_agent.arrays import Plain
from node_agent.data.sources import InputRecord
from node_agent.errors import InputError
from node_agent.transport.protocol import Assign


class RecordFeed(Protocol):
    """What a family's function `intake` makes of a node's data."""

    columns: Sequence[str]  # that every record has
    skipped: Counter[str]

    def update(self, records: list[InputRecord], now: float) -> Plain | None:
        """Called each round. Returns the node's data if they have changed."""

    def results(self, report: Report) -> Sequence[Plain]:
        """Called each round. Each is published once."""


def record_feed(assign: Assign, config: Config) -> RecordFeed | None:
    kind = registry.find(assign.job.algorithm, [Path(plugin) for plugin in config.plugins])
    if kind is None or "rows" in assign.data[0] or "problem" in assign.data[0]:
        return None
    family = importlib.import_module(f"node_agent.algorithms.{kind.problem}")
    if not hasattr(family, "intake"):
        return None
    try:
        model = Path(config.model).read_bytes() if config.model else None
    except OSError as error:
        raise InputError(f"model: {config.model}: {error.strerror}") from error
    feed: RecordFeed = family.intake(assign.data[0], model)
    return feed
