"""What a node of the self-healing tree remembers."""

from enum import IntEnum
from typing import Generic

import msgspec

from node_agent.algorithm import Message
from node_agent.cooperation.generics import MemoryT
from node_agent.cooperation.links import Links
from node_agent.cooperation.tree.messages import NOBODY, Request
from node_agent.cooperation.tree.payload import NOTHING, Coverage, Payload


class Phase(IntEnum):
    STARTING = 0  # in no tree yet
    GROWING = 1  # finding out which neighbours are its children
    COLLECTING = 2  # waiting for their answers
    ANSWERED = 3
    SETTLED = 4  # holds a final broadcast
    RETIRED = 5  # an initialiser that has its result


class Offer(msgspec.Struct, array_like=True, gc=False):
    """A neighbour's place in a better tree than this node's."""

    epoch: int
    root: int
    depth: int
    open: bool  # the tree still takes members
    since: int  # the round in which it was first heard
    sent: int  # the neighbour's own round


class Place(msgspec.Struct):
    """A node's place in one tree."""

    epoch: int = -1
    root: int = 0
    depth: int = 0
    parent: int = NOBODY
    entered_at: int = 0
    adopted: bool = True  # the parent has shown that it hears this node
    doubting: bool = False  # a message has been lost here, so the parent must show that before it is answered
    #: Each child, with its subtree's latest coverage.
    children: dict[int, Coverage] = {}
    heard_at: dict[int, int] = {}  # for the parent and the children
    sent_at: dict[int, int] = {}  # by neighbour, its own round of the newest message heard in this tree
    unheard: set[int] = set()  # neighbours that have not been heard in this tree
    absent: set[int] = set()  # neighbours that the tree may have missed
    spare_parents: dict[int, int] = {}  # with their depths
    former_parents: set[int] = set()  # until they have heard of the change
    unverified: set[int] = set()  # after a restart, until they have shown that the state is not out of date
    reported: Coverage = NOTHING  # in the last answer that the parent used
    announced: Coverage = NOTHING  # in the last broadcast
    request: Request = Request.NONE
    request_heard: Request = Request.NONE  # by the parent
    broken: bool = False  # a new tree must grow

    @property
    def calls_parent(self) -> bool:
        return (self.doubting and not self.adopted) or (
            self.parent != NOBODY and self.request > self.request_heard
        )


class Copies(msgspec.Struct, array_like=True, gc=False):
    """A payload's journey to one peer that has not yet acknowledged it."""

    count: int = 0
    sent_at: int = 0
    owed: int = 1  # copies to send before the peer is asked whether it has one


class Wave(msgspec.Struct):
    number: int = 0
    broadcast: Payload | None = None
    forward: dict[int, Payload] = {}  # by child, or under NOBODY for all
    coverage: Coverage | None = None  # the broadcast's, compressed
    used: dict[int, int] = {}  # by child, the revision of its answer to the wave before
    answers: dict[int, Payload] = {}
    revisions: dict[int, int] = {}  # of those answers
    absent: dict[int, int] = {}  # likewise; see `Convergecast.absent`
    answer: Payload | None = None
    revision: int = 0
    unacknowledged: dict[int, Copies] = {}  # the broadcast at children, and the answer at the parent
    hoped: int = 0  # rounds for which the root has waited for more members


class TreeState(msgspec.Struct, Generic[MemoryT]):
    memory: MemoryT
    commissioned: int  # a checksum of the node's number and neighbours, and the network's size
    checksum: int  # the node's own `keyed.membership`
    links: Links
    place: Place = msgspec.field(default_factory=Place)
    wave: Wave = msgspec.field(default_factory=Wave)
    phase: Phase = Phase.STARTING
    offers: dict[int, Offer] = {}
    wary: bool = False  # has restarted, and may already be counted in a tree that it does not remember
    interruptions: int = 0  # trees that closed, and were replaced before they settled here

    own: Coverage = NOTHING  # of the node's last answer, without its children
    held: Coverage = NOTHING  # of the estimate
    new_data: bool = False  # since the last first wave
    broadcasts: int = 0  # taken in, over all trees

    replies: set[int] = set()  # owed
    echoes: dict[int, int] = {}  # how many more times
    relays: dict[int, int] = {}  # for peers that have just been heard by a detour
    to_pass_on: list[Message] = []
    beacon_at: int = 0
    wake_at: int = 0
