"""The state that scheduled events have put the network in."""

from bisect import insort
from collections.abc import Iterable

import numpy as np

from node_agent.arrays import Ints, Mask
from node_agent.runtime.plan import Event


class Timeline:
    """Moves forward only. `version` changes whenever an event takes effect."""

    def __init__(self, events: Iterable[Event], size: int) -> None:
        self.pending = sorted(events, key=lambda event: event.round)
        self.version = 0
        self.dead: Mask = np.zeros(size, bool)
        self.asleep_until: Ints = np.zeros(size, np.int64)
        self._sides: Ints = np.zeros(size, np.int64)
        self._cuts: list[int] = []

    def add(self, event: Event) -> None:
        insort(self.pending, event, key=lambda event: event.round)

    def advance(self, round: int) -> None:
        while self.pending and self.pending[0].round <= round:
            self._apply(self.pending.pop(0))
            self.version += 1

    def joined(self, senders: Ints, receivers: Ints) -> Mask:
        """Which of these edges no partition or cut has severed."""
        joined = self._sides[senders] == self._sides[receivers]
        return joined & ~np.isin(senders * len(self.dead) + receivers, self._cuts) if self._cuts else joined

    def _apply(self, event: Event) -> None:
        match event.kind:
            case "crash" | "restart":
                self.dead[event.groups[0]] = event.kind == "crash"
            case "sleep":
                self.asleep_until[event.groups[0]] = event.round + event.rounds
            case "partition":
                self._sides[:] = 0
                for side, nodes in enumerate(event.groups, 1):
                    self._sides[nodes] = side
            case "cut":
                size = len(self.dead)
                self._cuts += [
                    edge for one, two in event.groups for edge in (one * size + two, two * size + one)
                ]
            case "heal":
                self._sides[:] = 0
                self._cuts = []
