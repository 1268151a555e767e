"""Exact sums over whoever is alive, on a tree that learns its links and heals itself.

A wave goes down the tree as a broadcast and comes up as a convergecast. A *first wave* has no broadcast.
From one first wave to the next, each node's parent and children are fixed, so every total at the root covers
the same nodes, each once. After a crash, a partition, a heal or new data, a first wave comes to nodes that
keep their `memory`, so whichever is now the root can go on from the latest estimate.

`growth`, `waves` and `detours` hold the rules, and `listening` and `speaking` apply them to `messages`.
The failure time-outs are in `cooperation.links`.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, cast

import msgspec

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import Plain, convert, shaped_like
from node_agent.cooperation.generics import LocalT, MemoryT
from node_agent.cooperation.links import Links
from node_agent.cooperation.tree import format1
from node_agent.cooperation.tree.listening import listen
from node_agent.cooperation.tree.messages import Request
from node_agent.cooperation.tree.payload import Coverage, Payload
from node_agent.cooperation.tree.speaking import rest, speak
from node_agent.cooperation.tree.state import Phase, TreeState
from node_agent.cooperation.tree.turn import TypedTurn
from node_agent.network.topology import View
from node_agent.runtime import keyed

__all__ = ["Coverage", "Payload", "TreeAlgorithm"]

_EXACT = "its sums must arrive exactly as they were sent"


class TreeAlgorithm(
    NodeAlgorithm[LocalT, TreeState[MemoryT]], Generic[LocalT, MemoryT], frozen=True, kw_only=True
):
    """Write `remember`, `convergecast`, `decide`, `descend` and `estimate`. `local` must have a `view`.

    `memory` is the node's own; change it in place. `broadcast` is None in a first wave. Any wave may be
    abandoned half-way, and in a first wave a node may be asked again, when only its last answer counts.
    """

    refuses: ClassVar[Mapping[str, str]] = {"noise": _EXACT, "bits": _EXACT}
    #: For initialisers: the first final payload stands for good. A node that holds it goes quiet, and hands
    #: it to any neighbour that still asks, so `descend` must pass a final payload on unchanged.
    once: ClassVar[bool] = False

    def remember(self, local: LocalT) -> MemoryT:
        """The node's first memory: a Struct, or plain data."""
        return cast(MemoryT, {})

    def load_memory(self, local: LocalT, saved: Any, format: int) -> MemoryT:
        """The memory, from the plain data that a checkpoint of this `format` holds for it."""
        return shaped_like(self.remember(local), saved)

    def convergecast(
        self,
        local: LocalT,
        memory: MemoryT,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        """This subtree's answer, from the node's own data and its children's `answers`, in order of child."""
        raise NotImplementedError

    def decide(self, local: LocalT, memory: MemoryT, broadcast: Payload | None, total: Payload) -> Payload:
        """At the root: the next broadcast, from the whole tree's answer. A `final` one gets no answer."""
        raise NotImplementedError

    def descend(
        self, local: LocalT, memory: MemoryT, broadcast: Payload, children: Sequence[int]
    ) -> Payload | Mapping[int, Payload]:
        """Take in a broadcast, at the root too. Return one payload for all children, or one for each."""
        raise NotImplementedError

    def estimate(self, local: LocalT, memory: MemoryT) -> Report:
        """The tree fills in `settled`, the coverage, and `iterations` (the broadcasts) if it is left out."""
        raise NotImplementedError

    def row_count(self, local: LocalT, memory: MemoryT) -> int | None:
        """How many readings this node has put into the wave; None where the algorithm has no rows."""
        return None

    def newest(self, local: LocalT, memory: MemoryT) -> float:
        """The time of the newest of them; 0 where they have no times."""
        return 0.0

    def wants_wave(self, local: LocalT, memory: MemoryT, tick: Tick) -> bool:
        """Whether a settled node's new data are worth a wave."""
        return True

    def is_stale(self, local: LocalT, memory: MemoryT, tick: Tick) -> bool:
        """Whether a node that has just settled already has more to tell, as with an endless stream."""
        return False

    def default_rounds(self, nodes: int) -> int:
        return max(100_000, 20 * nodes)

    def init(self, local: LocalT) -> TreeState[MemoryT]:
        return _first_state(local.view, self.remember(local))

    def load(self, local: LocalT, saved: Plain, format: int) -> TreeState[MemoryT]:
        fresh = _first_state(local.view, self.load_memory(local, saved["memory"], format))
        if format == 1:
            return format1.migrate(saved, fresh)
        state: TreeState[MemoryT] = convert(saved, TreeState)
        if state.commissioned == fresh.commissioned:
            state.memory = fresh.memory
            return state
        if state.phase is Phase.RETIRED:
            fresh.phase, fresh.wave = state.phase, msgspec.structs.replace(state.wave, unacknowledged={})
        fresh.held, fresh.broadcasts = state.held, state.broadcasts
        fresh.place.epoch, fresh.place.broken = state.place.epoch, True
        return fresh

    def emit(
        self, local: LocalT, state: TreeState[MemoryT], tick: Tick
    ) -> tuple[TreeState[MemoryT], Sequence[Message]]:
        return state, speak(TypedTurn(self, local, state, tick, local.view, tick.round))

    def absorb(
        self, local: LocalT, state: TreeState[MemoryT], inbox: Sequence[Message], tick: Tick
    ) -> TreeState[MemoryT]:
        if inbox:
            turn = TypedTurn(self, local, state, tick, local.view, tick.round)
            listen(turn, inbox)
            if state.wake_at <= tick.round + 1:
                rest(turn)
        return state

    def wake_at(self, local: LocalT, state: TreeState[MemoryT], tick: Tick) -> int:
        return state.wake_at

    def report(self, local: LocalT, state: TreeState[MemoryT]) -> Report:
        report, held, place = self.estimate(local, state.memory), state.held, state.place
        current = place.request is Request.NONE and not (place.unverified or place.broken)
        return msgspec.structs.replace(
            report,
            settled=state.phase is Phase.RETIRED or (state.phase is Phase.SETTLED and current),
            iterations=state.broadcasts if report.iterations is None else report.iterations,
            covers=held.checksum,
            contributors=held.contributors,
            rows=held.rows,
            newest=held.newest,
        )


def _first_state(view: View, memory: MemoryT) -> TreeState[MemoryT]:
    neighbours = view.senders.tolist()
    commissioned = zlib.crc32(
        msgspec.msgpack.encode((view.node, view.size, view.beacon_interval, neighbours))
    )
    links = Links.new(neighbours, view.size, view.beacon_interval)
    return TreeState(memory, commissioned, keyed.membership(view.nodes), links)
