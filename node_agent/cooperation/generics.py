"""The type variables of algorithms that are generic in their local data and their memory."""

from typing import TYPE_CHECKING, Any, Protocol

from node_agent.network.topology import View


class HasView(Protocol):
    @property
    def view(self) -> View: ...


if TYPE_CHECKING:  # defaults came to `typing` in Python 3.13
    from typing_extensions import TypeVar

    LocalT = TypeVar("LocalT", bound=HasView, default=Any)
    MemoryT = TypeVar("MemoryT", default=Any)
else:
    from typing import TypeVar

    LocalT, MemoryT = TypeVar("LocalT"), TypeVar("MemoryT")
