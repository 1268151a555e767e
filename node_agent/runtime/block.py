"""What the two shapes of algorithm have in common, as a host sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from node_agent.algorithm import Message, Report
from node_agent.arrays import Mask, Plain
from node_agent.network.topology import View
from node_agent.runtime.energy import Meter
from node_agent.runtime.link_faults import LinkFaults
from node_agent.runtime.plan import Job
from node_agent.runtime.snapshot import Snapshot


@dataclass
class Surroundings:
    """What a host shares with its blocks. Masks follow `view.nodes`."""

    job: Job
    view: View
    links: LinkFaults
    meter: Meter
    boundary: Mask  # has a neighbour on another host
    ignored: int = 0  # messages that did not fit the algorithm


class Block(Protocol):
    """One algorithm running on all of a host's nodes."""

    def is_due(self, round: int) -> bool:
        """Whether it may have anything to do, if no other host sends."""

    def emit(self, round: int, awake: Mask, idle: Mask) -> list[Message]:
        """Send for the round, and return what the boundary nodes sent."""

    def absorb(self, round: int, awake: Mask, idle: Mask, remote: Sequence[Message]) -> None:
        """Deliver the round's local messages and those of other hosts."""

    def start(self, initialisers: Mapping[int, Report]) -> None: ...

    def resume(self, rows: Mask) -> None: ...

    def update_data(self, row: int, data: Plain) -> None: ...

    def snapshot(self, round: int, alive: Mask) -> Snapshot: ...

    def save(self) -> bytes: ...

    def restore(self, raw: bytes, format: int) -> None: ...
