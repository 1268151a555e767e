"""The type variables of algorithms that are generic in their local data and their memory."""

from typing import Protocol, TypeVar

from node_agent.network.topology import View


class HasView(Protocol):
    @property
    def view(self) -> View: ...


LocalT = TypeVar("LocalT", bound=HasView)
MemoryT = TypeVar("MemoryT")
