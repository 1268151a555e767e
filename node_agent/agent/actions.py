"""What sessions are told of the world, and what they ask the loop to do in it. They do no I/O themselves."""

from typing import NamedTuple, Protocol

from node_agent.agent.checkpoints import Checkpoint
from node_agent.transport.base import Publication
from node_agent.transport.protocol import Assign, Estimate


class TimeSource(Protocol):
    """The module `time` is one."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Conditions(NamedTuple):
    now: float  # seconds on a clock that never jumps
    time: float  # Unix time
    connection: str  # the MQTT session's id; empty while there is none
    ready: bool  # every subscription is confirmed
    congested: bool


class Save(NamedTuple):
    slot: str
    checkpoint: Checkpoint


class Show(NamedTuple):
    """Keep this as the device's local estimate."""

    estimate: Estimate


class StoreJob(NamedTuple):
    assign: Assign


class Leave(NamedTuple):
    """The node is retired."""

    revision: int


Action = Publication | Save | Show | StoreJob | Leave
