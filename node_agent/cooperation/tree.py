"""Exact sums over whoever is alive, on a self-healing tree. `tree_protocol` moves the messages.

A wave goes down the tree with a question and comes up with an answer. Each tree's first wave is the
*census*, which has no question. Within one tree the members never change, so every answer to the root
covers the same nodes, each once. After a crash, a partition, a heal or new data, a new census comes to
nodes that keep their `memory`, so whichever is now the root can go on from the latest estimate.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import Plain
from node_agent.cooperation.tree_protocol import TreeNode
from node_agent.cooperation.tree_state import Parcel, TreeState

__all__ = ["Parcel", "TreeAlgorithm"]

_EXACT = "its sums must arrive exactly as they were sent"


class TreeAlgorithm(NodeAlgorithm, frozen=True, kw_only=True):
    """Write `remember`, `answer`, `decide`, `descend` and `estimate`. `local` must have a `view`.

    `memory` is the node's own plain data; change it in place. `question` is None in a census.
    """

    refuses: ClassVar[Mapping[str, str]] = {"noise": _EXACT, "bits": _EXACT}
    #: For openings: the first final parcel stands for good. A node that holds it goes quiet, and hands
    #: it to any neighbour that still asks, so `descend` must pass a final parcel on unchanged.
    once: ClassVar[bool] = False

    def remember(self, local: Any) -> Plain:
        return {}

    def answer(
        self, local: Any, memory: Plain, question: Parcel | None, answers: Mapping[int, Parcel], tick: Tick
    ) -> Parcel:
        """This subtree's answer, from the node's own data and its children's `answers`, in order of child."""
        raise NotImplementedError

    def decide(self, local: Any, memory: Plain, question: Parcel | None, total: Parcel) -> Parcel:
        """At the root: the next question, from the whole tree's answer. A `final` one gets no answer."""
        raise NotImplementedError

    def descend(
        self, local: Any, memory: Plain, question: Parcel, children: Sequence[int]
    ) -> Parcel | Mapping[int, Parcel]:
        """Take in a question, at the root too. Return one parcel to broadcast, or one for each child."""
        raise NotImplementedError

    def estimate(self, local: Any, memory: Plain) -> Report:
        """The tree fills in `settled` and `covers`, and `iterations` (the waves seen) if it is left out."""
        raise NotImplementedError

    def is_stale(self, local: Any, memory: Plain, tick: Tick) -> bool:
        """Whether a node that has just settled already has more to tell, as with an endless stream."""
        return False

    def default_rounds(self, nodes: int) -> int:
        return 100_000

    def init(self, local: Any) -> TreeState:
        return TreeState(self.remember(local))

    def emit(self, local: Any, state: TreeState, tick: Tick) -> tuple[TreeState, Sequence[Message]]:
        return state, TreeNode(self, local, state, tick).speak()

    def absorb(self, local: Any, state: TreeState, inbox: Sequence[Message], tick: Tick) -> TreeState:
        if inbox:
            TreeNode(self, local, state, tick).listen(inbox)
        return state

    def wake_at(self, local: Any, state: TreeState, tick: Tick) -> int:
        return state.wake_at

    def report(self, local: Any, state: TreeState) -> Report:
        report = self.estimate(local, state.memory)
        return msgspec.structs.replace(
            report,
            settled=state.retired or (state.settled and not (state.stale or state.new_data)),
            iterations=state.waves if report.iterations is None else report.iterations,
            covers=state.covers,
        )
