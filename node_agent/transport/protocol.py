"""What the orchestrator and an agent say to each other. Orders and reports travel in pieces."""

import secrets
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from node_agent.arrays import Plain
from node_agent.runtime import wire
from node_agent.runtime.plan import Event, Job
from node_agent.runtime.snapshot import Snapshot

FORMAT = 1
HEARTBEAT_S = 1.0
#: How long after an order a device on its stored job goes on sending its status and reports.
WATCH_S = 10.0
#: Mosquitto's default limit on a packet is 2,000,000 bytes, topic included.
MAX_MESSAGE_BYTES = 1_900_000
#: Pieces are cut to pass brokers that allow a packet 128 KB.
PIECE_BYTES, MAX_PIECE_BYTES, MAX_PIECES = 120_000, 2**18, 2**12

Round = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Text = Annotated[str, msgspec.Meta(max_length=1000)]


class FleetTerms(msgspec.Struct, kw_only=True):
    """What a stored job says of the fleet that runs it."""

    revision: int = 0  # a device takes a job only in place of one with a lower revision
    columns: list[str] = []
    expected: int = 0  # how many nodes should have readings; 0 for all
    generated: bool = False  # its data come from a scenario's generator
    valid: dict[str, tuple[float, float]] = {}  # by column, the lowest and highest possible reading


class Assign(msgspec.Struct, tag="assign", kw_only=True):
    """An agent's part in a run. `data` follows `nodes`; `ids` covers them and their neighbours."""

    run: Text
    job: Job
    nodes: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(min_length=1)]
    ids: dict[int, str]
    data: list[Plain]
    round_s: Annotated[float, msgspec.Meta(gt=0, le=86_400)]  # when running free
    standing: FleetTerms = msgspec.field(default_factory=FleetTerms)


class Go(msgspec.Struct, tag="go", kw_only=True):
    """Play rounds `first` to `last`, from the state that was saved after round `base`."""

    run: Text
    attempt: int  # rises with every Go of a run
    base: Round
    first: Round
    last: Round
    events: list[Event] = []  # all that have been added to the job's
    absent: list[int] = []  # nodes whose frames will not come


class Stop(msgspec.Struct, tag="stop"):
    run: Text


class Watch(msgspec.Struct, tag="watch"):
    """Somebody is listening."""


class Install(msgspec.Struct, tag="install"):
    """Make this the stored job."""

    assign: Assign


class Retire(msgspec.Struct, tag="retire"):
    """Leave the fleet."""

    revision: int


Order = Assign | Go | Stop | Watch | Install | Retire


class Estimate(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What a node publishes, as JSON."""

    node: str
    algorithm: str
    round: int
    time: float
    settled: bool
    status: str  # a `Currency`, or the algorithm's failure
    columns: list[str]
    contributors: int  # 0 where the algorithm cannot tell
    expected: int
    rows: int
    newest: float | None
    estimate: Plain
    generated: bool = False


class Currency(StrEnum):
    """How far an estimate can be relied on."""

    CURRENT = "current"
    PARTIAL = "partial"
    STALE = "stale"
    STARTING = "starting"


class NodeAlert(msgspec.Struct, kw_only=True):
    """An alert as a node publishes it, in JSON."""

    node: str
    time: float
    kind: str
    column: str
    score: float | None  # None where it is not finite


class SensorHealth(msgspec.Struct, kw_only=True):
    source: str
    problem: str  # empty while all is well
    readings: int  # since the agent started
    skipped: dict[str, int]  # by reason
    last_skipped: str  # why the newest bad line was
    quiet_s: float | None  # since the last reading


class Health(msgspec.Struct, kw_only=True):
    """What a device with a stored job tells whoever watches. Neighbours go by id."""

    revision: int
    broker: str
    estimate: Estimate | None = None
    sensor: SensorHealth | None = None
    hears: list[str] = []
    deaf_to: list[str] = []
    other_job: list[str] = []  # heard, but running another job
    alerts: list[NodeAlert] = []  # the latest
    problem: str = ""  # why it did not take the last job that it was sent


class Heartbeat(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What an agent publishes on its status topic, as JSON.

    It has `stumbled` when a step raised, and `refused` a job that it cannot run. `gone` is its will.
    """

    format: int
    session: Text  # changes with each connection
    state: Literal["idle", "ready", "running", "stumbled", "refused", "gone"]
    run: Text = ""
    attempt: int = 0
    round: Round = 0
    saved: list[int] = []  # rounds that it can start from
    waiting_for: list[str] = []
    problem: Text = ""
    stored: bool = False  # the run is its stored job
    own_data: bool = False
    health: Health | None = None


class Progress(msgspec.Struct, kw_only=True):
    """What an agent publishes on its report topic."""

    run: Text
    attempt: int
    snapshots: list[Snapshot]
    counts: dict[Text, int]  # since its last report


class Piece(msgspec.Struct, array_like=True):
    format: Literal[1]
    whole: Text  # the same in all pieces of one order or report
    index: Annotated[int, msgspec.Meta(ge=0)]
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_PIECES)]
    body: Annotated[bytes, msgspec.Meta(max_length=MAX_PIECE_BYTES)]


def pieces_of(value: Order | Progress) -> list[bytes]:
    raw, whole = wire.encode(value), secrets.token_hex(4)
    starts = range(0, len(raw), PIECE_BYTES)
    if len(starts) > MAX_PIECES:
        raise wire.WireError(f"{len(raw) >> 20} MB is over the limit of {MAX_PIECES * PIECE_BYTES >> 20} MB")
    return [
        wire.encode(Piece(1, whole, index, len(starts), raw[start : start + PIECE_BYTES]))
        for index, start in enumerate(starts)
    ]


class Joiner:
    """Puts one topic's pieces together. They come in order or not at all."""

    def __init__(self) -> None:
        self._whole = ""
        self._bodies: list[bytes] = []

    def add(self, raw: bytes) -> bytes | None:
        """The whole, if this piece completes it. Raises `WireError`."""
        piece = wire.decode(raw, Piece)
        if piece.index == 0:
            self._whole, self._bodies = piece.whole, []
        if piece.whole != self._whole or not len(self._bodies) == piece.index < piece.count:
            raise wire.WireError("a piece is out of place")
        self._bodies.append(piece.body)
        if len(self._bodies) < piece.count:
            return None
        bodies, self._bodies = self._bodies, []
        return b"".join(bodies)
