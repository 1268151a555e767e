"""Plays rounds so that no mail can stop a free-running agent.

A frame may be well formed and still make a step raise. So the state before each round is kept, and after a
failure the round is rehearsed to find the frames that can be taken. If even a round without mail fails,
the harm is older: the nodes restart from that state, and as a last resort from nothing.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from node_agent.algorithm import Message
from node_agent.arrays import Plain
from node_agent.runtime.host import Host
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.frames import Received

#: Rounds in a row that may fail without mail before the nodes start afresh, and before the agent gives up.
RESUMES, RESETS = 2, 4


class Turn(NamedTuple):
    """The end of one round and the beginning of the next."""

    snapshot: Snapshot
    state: bytes
    outgoing: list[Message]


class Recovery:
    """`round` is the next to begin; none after `last` does. `counts` is told what had to be done."""

    def __init__(self, host: Host, new_host: Callable[[], Host], counts: Counter[str]) -> None:
        self.host, self._new_host, self._counts = host, new_host, counts
        self.round, self.last = 1, 2**53
        self.state = host.save()  # between the last two rounds
        self._open = 0  # the round that has begun, if one has
        self._failures = 0

    def turn(self, mail: Sequence[Received], data: Plain | None = None) -> Turn:
        """`data` replaces the only node's. Raises only if the algorithm fails by itself."""
        try:
            turn = self._play(mail, data)
            self._failures = 0
        except Exception:
            turn = self._sift(mail, data) if self._rehearse([], data) else self._restart(data)
        self.state, self._open = turn.state, self.round * (self.round <= self.last)
        self.round += bool(self._open)
        return turn

    def _play(self, mail: Sequence[Received], data: Plain | None) -> Turn:
        host = self.host
        if self._open:
            host.absorb([message for frame in mail for message in frame.messages])
        if data is not None:
            host.update_data(int(host.nodes[0]), data)
        return Turn(host.snapshot(), host.save(), host.emit(self.round) if self.round <= self.last else [])

    def _rehearse(self, mail: Sequence[Received], data: Plain | None) -> Turn | None:
        try:
            self.host.restore(self.state)
            if self._open:
                self.host.emit(self._open)
            return self._play(mail, data)
        except Exception:
            return None

    def _sift(self, mail: Sequence[Received], data: Plain | None) -> Turn:
        kept: list[Received] = []
        for frame in mail:
            if self._rehearse([*kept, frame], data):
                kept.append(frame)
        self._counts["ignored_unfit"] += len(mail) - len(kept)
        return self._rehearse(kept, data) or self._restart(data)

    def _restart(self, data: Plain | None) -> Turn:
        self._open = 0
        while True:
            self._failures += 1
            self.round = min(self.round + 1, self.last)  # a skipped round tells the nodes that they restarted
            self.host = self._new_host()
            if self._failures <= RESUMES:
                self.host.restore(self.state)
            self._counts["resumes" if self._failures <= RESUMES else "resets"] += 1
            try:
                if self._failures > RESETS:  # let the failure show
                    self.host.emit(self.round)
                    self.host.absorb()
                return self._play([], data)
            except Exception:
                if self._failures > RESETS:
                    raise
