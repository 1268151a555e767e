"""Exact sums over whoever is alive, on a self-healing tree. `tree_protocol` moves the messages.

A wave goes down the tree with a question and comes up with an answer. Each tree's first wave is the
*census*, which has no question. Within one tree the members never change, so every answer to the root
covers the same nodes, each once. After a crash, a partition, a heal or new data, a new census comes to
nodes that keep their `memory`, so whichever is now the root can go on from the latest estimate.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, cast

import msgspec

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import convert, shaped_like
from node_agent.cooperation.generics import LocalT, MemoryT
from node_agent.cooperation.payload import Coverage, Payload
from node_agent.cooperation.tree_protocol import TreeNode
from node_agent.cooperation.tree_state import TreeState

__all__ = ["Coverage", "Payload", "TreeAlgorithm"]

_EXACT = "its sums must arrive exactly as they were sent"


class TreeAlgorithm(NodeAlgorithm, Generic[LocalT, MemoryT], frozen=True, kw_only=True):
    """Write `remember`, `convergecast`, `decide`, `descend` and `estimate`. `local` must have a `view`.

    `memory` is the node's own plain data; change it in place. `question` is None in a census.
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
        question: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        """This subtree's answer, from the node's own data and its children's `answers`, in order of child."""
        raise NotImplementedError

    def decide(self, local: LocalT, memory: MemoryT, question: Payload | None, total: Payload) -> Payload:
        """At the root: the next question, from the whole tree's answer. A `final` one gets no answer."""
        raise NotImplementedError

    def descend(
        self, local: LocalT, memory: MemoryT, question: Payload, children: Sequence[int]
    ) -> Payload | Mapping[int, Payload]:
        """Take in a question, at the root too. Return one payload to broadcast, or one for each child."""
        raise NotImplementedError

    def estimate(self, local: LocalT, memory: MemoryT) -> Report:
        """The tree fills in `settled` and `covers`, and `iterations` (the waves seen) if it is left out."""
        raise NotImplementedError

    def row_count(self, local: LocalT, memory: MemoryT) -> int | None:
        """How many readings this node has put into the wave; None where the algorithm has no rows."""
        return None

    def newest(self, local: LocalT, memory: MemoryT) -> float:
        """The time of the newest of them; 0 where they have no times."""
        return 0.0

    def wants_wave(self, local: LocalT, memory: MemoryT, tick: Tick) -> bool:
        """Whether the node's new data are worth a wave."""
        return True

    def is_stale(self, local: LocalT, memory: MemoryT, tick: Tick) -> bool:
        """Whether a node that has just settled already has more to tell, as with an endless stream."""
        return False

    def default_rounds(self, nodes: int) -> int:
        return 100_000

    def init(self, local: LocalT) -> TreeState:
        return TreeState(self.remember(local))

    def load(self, local: LocalT, saved: Any, format: int) -> TreeState:
        return convert(saved | {"memory": self.load_memory(local, saved["memory"], format)}, TreeState)

    def emit(self, local: LocalT, state: TreeState, tick: Tick) -> tuple[TreeState, Sequence[Message]]:
        return state, TreeNode(self, local, state, tick).speak()

    def absorb(self, local: LocalT, state: TreeState, inbox: Sequence[Message], tick: Tick) -> TreeState:
        if inbox:
            TreeNode(self, local, state, tick).listen(inbox)
        return state

    def wake_at(self, local: LocalT, state: TreeState, tick: Tick) -> int:
        return state.wake_at

    def report(self, local: LocalT, state: TreeState) -> Report:
        report = self.estimate(local, state.memory)
        return msgspec.structs.replace(
            report,
            settled=state.retired or (state.settled and not (state.stale or state.new_data)),
            iterations=state.waves if report.iterations is None else report.iterations,
            covers=state.held.checksum,
            contributors=state.held.contributors,
            rows=state.held.rows,
            newest=state.held.newest,
        )
