"""What nodes tell an observer after a round. It holds estimates and costs, never readings."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from node_agent.algorithm import Report
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.data.alerts import Log
from node_agent.runtime.energy import Meter
from node_agent.status import Status


class Snapshot(msgspec.Struct, kw_only=True):
    """Arrays and lists follow `nodes`."""

    round: int
    nodes: Ints
    alive: Mask
    ready: Mask  # has an estimate
    settled: Mask
    iterations: Ints
    covers: Ints
    contributors: Ints
    rows: Ints
    newest: Floats
    estimates: Any  # (nodes, width) from a batch, else a list of vectors; msgspec has no such union
    statuses: dict[int, Status]  # by node, only where there is one
    details: dict[int, Plain]  # likewise
    meter: Meter
    logs: dict[int, Log] = {}  # likewise: a replayed stream's alerts since the last recorded round

    def report(self, row: int) -> Report:
        node = int(self.nodes[row])
        return Report(
            estimate=self.estimates[row],
            settled=bool(self.settled[row]),
            iterations=int(self.iterations[row]),
            status=self.statuses.get(node),
            covers=int(self.covers[row]),
            contributors=int(self.contributors[row]),
            rows=int(self.rows[row]),
            newest=float(self.newest[row]),
            details=self.details.get(node, {}),
        )

    @classmethod
    def merge(cls, parts: Sequence["Snapshot"]) -> "Snapshot":
        """Several hosts' snapshots as one, in order of node, at the latest of their rounds."""
        order = np.argsort(np.concatenate([part.nodes for part in parts]))

        def join(things: Sequence[Any], name: str) -> Any:
            pieces = [getattr(thing, name) for thing in things]
            if all(isinstance(piece, np.ndarray) for piece in pieces):
                return np.concatenate(pieces)[order]
            rows = [row for piece in pieces for row in piece]
            return [rows[index] for index in order]

        by_node = (
            "nodes",
            "alive",
            "ready",
            "settled",
            "iterations",
            "covers",
            "contributors",
            "rows",
            "newest",
            "estimates",
        )
        return cls(
            round=max(part.round for part in parts),
            statuses={node: status for part in parts for node, status in part.statuses.items()},
            details={node: details for part in parts for node, details in part.details.items()},
            logs={node: log for part in parts for node, log in part.logs.items()},
            meter=Meter(*(join([part.meter for part in parts], name) for name in Meter.__struct_fields__)),
            **{name: join(parts, name) for name in by_node},
        )
