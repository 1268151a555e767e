"""The algorithm interface.

An algorithm is a frozen set of parameters with five steps. Each round the engine calls `emit`, moves
the messages, and calls `absorb`. The rules:

- A step touches no socket, file, clock or global random state. `runtime.keyed` gives randomness.
- `local` holds the node's data and caches. It is rebuilt by `prepare` and never saved.
- `state` holds all that must survive a restart: plain data, or a msgspec Struct of it.
- Any message may be lost, late or repeated. What to do then is the algorithm's decision.
- Received arrays are shared with other receivers: never change them in place.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import msgspec

from node_agent.arrays import NO_VALUES, Floats, Ints, Mask, Plain, shaped_like
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View
from node_agent.status import Status

if TYPE_CHECKING:  # a plug-in that names no types may use any
    import typing_extensions

    LocalT = typing_extensions.TypeVar("LocalT", default=Any)
    StateT = typing_extensions.TypeVar("StateT", default=Any)
else:
    LocalT, StateT = TypeVar("LocalT"), TypeVar("StateT")

EVERYONE = -1
NEVER = 2**60  # as a round
METRICS = "metrics"  # the key under which a snapshot's details hold a report's


class Message(msgspec.Struct, array_like=True, gc=False):
    """What one node sends. Noise and quantisation touch `values`, never `tags` or `packed`."""

    values: Floats = NO_VALUES
    tags: tuple[int, ...] = ()
    to: int = EVERYONE
    sender: int = -1  # the engine fills in these three
    sent: int = -1  # the sender's round
    initialiser: bool = False
    packed: bytes = b""  # the algorithm's own encoding, such as single-precision floats


class Broadcast(NamedTuple):
    """What a batch sends: a row of `values` (nodes, width) from each node where `sending` is true."""

    values: Floats
    sending: Mask | None = None


class Tick(msgspec.Struct, frozen=True, gc=False):
    """One node's view of the round. Rounds count from 1."""

    round: int
    idle: bool = False  # exchange, but make no local update
    resumed: bool = False  # first round after a restart; the state may be an old checkpoint
    new_data: bool = False  # `local` was rebuilt from new readings


class BatchTick(NamedTuple):
    """A batch's view of the round. The engine discards any change to a node that is not awake."""

    round: int
    awake: Mask
    working: Mask  # awake and not idle


class Report(msgspec.Struct):
    """One node's estimate, as a flat vector in its problem's layout; empty until it has one."""

    estimate: Floats
    settled: bool = False
    iterations: int | None = None  # left out: one a round
    status: Status | None = None  # a failure, which ends the run once all are settled
    covers: int = 0  # sum of `membership` over the nodes whose data the estimate holds, where it is known
    details: Plain = {}
    contributors: int = 0  # how many nodes' data it holds; 0 where that is not known
    rows: int = 0  # how many readings
    newest: float = 0.0  # the time of the newest of them; 0 where they have no times
    metrics: dict[str, float] = {}  # a plug-in's own; results hold their means over the live nodes


class BatchReport(NamedTuple):
    """A batch's estimates (nodes, width)."""

    estimates: Floats
    settled: Mask | None = None
    iterations: Ints | int | None = None
    metrics: Mapping[str, Floats] = {}  # as a report's, with a value for each node


class Local(NamedTuple):
    """What `prepare` returns unless an algorithm has caches of its own."""

    data: Plain | Sequence[Plain]  # one node's, or a batch's
    view: View


class Algorithm(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Fields are the parameters that a scenario may set. Subclass one of the two shapes below."""

    name: ClassVar[str]
    problem: ClassVar[str]
    #: Runs as one node that holds the pooled data, free of faults. A round is an iteration.
    central: ClassVar[bool] = False
    #: Needs `view.walk`, and so cannot finish while a node is dead or cut off.
    needs_walk: ClassVar[bool] = False
    #: Whether its answer is wrong while any node is dead, or any link does not work both ways.
    needs_every_link: ClassVar[bool] = False
    #: Fault name (see `FaultPlan.kinds`) to the reason why the algorithm cannot work under it.
    refuses: ClassVar[Mapping[str, str]] = {}

    def default_rounds(self, nodes: int) -> int:
        """The budget when a scenario gives none. It counts from the initialiser and the last event."""
        return 2000

    def initialiser(self, data: Plain) -> "NodeAlgorithm | None":
        """An algorithm to run first. When it settles at a node, its report goes to `start`.

        `data` is some node's data: decide only by the settings that all nodes share.
        """
        return None


class NodeAlgorithm(Algorithm, Generic[LocalT, StateT], frozen=True, kw_only=True):
    """Written for one node. Steps may change `state` in place and return it."""

    def prepare(self, data: Plain, view: View) -> LocalT:
        return cast(LocalT, Local(data, view))

    def prepare_each(self, data: Sequence[Plain], views: Sequence[View]) -> list[LocalT]:
        """For a host's nodes. They may batch their arithmetic, if each still gets what it would alone."""
        return [self.prepare(*own) for own in zip(data, views, strict=True)]

    def init(self, local: LocalT) -> StateT:
        raise NotImplementedError

    def start(self, local: LocalT, state: StateT, initialiser: Report) -> StateT:
        raise NotImplementedError

    def emit(self, local: LocalT, state: StateT, tick: Tick) -> tuple[StateT, Sequence[Message]]:
        return state, ()

    def absorb(self, local: LocalT, state: StateT, inbox: Sequence[Message], tick: Tick) -> StateT:
        """`inbox` is in order of the round sent, then of sender."""
        raise NotImplementedError

    def report(self, local: LocalT, state: StateT) -> Report:
        raise NotImplementedError

    def wake_at(self, local: LocalT, state: StateT, tick: Tick) -> int:
        """The next round with something to do. Until then the node rests, unless a message arrives."""
        return tick.round + 1

    def load(self, local: LocalT, saved: Any, format: int) -> StateT:
        """The state, from the plain data that a checkpoint of this `format` holds for it."""
        return shaped_like(self.init(local), saved)


#: The state of a batched plug-in that declares no Struct.
BatchState = dict[str, Any]


class BatchAlgorithm(Algorithm, Generic[LocalT, StateT], frozen=True, kw_only=True):
    """Written with a leading node axis; a device runs the batch of one.

    The state is a Struct or a dict of arrays. Those named `edge_…` have a leading in-edge axis instead.
    Steps may replace its arrays, but never change one in place: nodes that sleep keep the old.
    """

    #: Its steps change nothing at a node that sleeps, and so hears nothing. The engine need not undo them.
    spares_sleepers: ClassVar[bool] = False

    def prepare(self, data: Sequence[Plain], view: View) -> LocalT:
        return cast(LocalT, Local(data, view))

    def init(self, local: LocalT) -> StateT:
        raise NotImplementedError

    def start(self, local: LocalT, state: StateT, initialisers: Mapping[int, Report]) -> StateT:
        """Start the rows that are the keys of `initialisers`."""
        raise NotImplementedError

    def emit(self, local: LocalT, state: StateT, tick: BatchTick) -> tuple[StateT, Broadcast]:
        """The width may change with the round, but is the same at every node."""
        raise NotImplementedError

    def absorb(self, local: LocalT, state: StateT, inbox: Inbox, tick: BatchTick) -> StateT:
        raise NotImplementedError

    def report(self, local: LocalT, state: StateT) -> BatchReport:
        raise NotImplementedError

    def load(self, local: LocalT, saved: BatchState, format: int) -> StateT:
        """The state, from the arrays that a checkpoint of this `format` holds for it."""
        return shaped_like(self.init(local), saved)
