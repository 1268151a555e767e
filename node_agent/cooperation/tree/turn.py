"""One node in one round, and what the tree asks of its algorithm."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import msgspec

from node_agent.algorithm import Tick
from node_agent.cooperation.generics import LocalT, MemoryT
from node_agent.cooperation.tree.payload import Payload
from node_agent.cooperation.tree.state import TreeState
from node_agent.network.topology import View

_Local = TypeVar("_Local", contravariant=True)
_Memory = TypeVar("_Memory", contravariant=True)


class Hooks(Protocol[_Local, _Memory]):
    """See `TreeAlgorithm`."""

    once: ClassVar[bool]

    def convergecast(
        self,
        local: _Local,
        memory: _Memory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
        /,
    ) -> Payload: ...

    def decide(
        self, local: _Local, memory: _Memory, broadcast: Payload | None, total: Payload, /
    ) -> Payload: ...

    def descend(
        self, local: _Local, memory: _Memory, broadcast: Payload, children: Sequence[int], /
    ) -> Payload | Mapping[int, Payload]: ...

    def row_count(self, local: _Local, memory: _Memory, /) -> int | None: ...

    def newest(self, local: _Local, memory: _Memory, /) -> float: ...

    def wants_wave(self, local: _Local, memory: _Memory, tick: Tick, /) -> bool: ...

    def is_stale(self, local: _Local, memory: _Memory, tick: Tick, /) -> bool: ...


class TypedTurn(msgspec.Struct, Generic[LocalT, MemoryT], gc=False):
    algorithm: Hooks[LocalT, MemoryT]
    local: LocalT
    state: TreeState[MemoryT]
    tick: Tick
    view: View
    now: int

    @property
    def root_key(self) -> int:
        """The name of a tree that this node roots: its rank, and then its number."""
        return self.view.rank << 20 | self.view.node

    def hurry(self) -> None:
        """There is something to do in the next round."""
        self.state.wake_at = self.now + 1


#: The rules of the tree only hand the local data and the memory back to the algorithm.
Turn = TypedTurn[Any, Any]
