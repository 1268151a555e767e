"""What the orchestrator and an agent say to each other. Orders and reports travel in pieces."""

import secrets
from typing import Annotated, Literal

import msgspec

from node_agent.arrays import Plain
from node_agent.runtime import wire
from node_agent.runtime.plan import Event, Job
from node_agent.runtime.snapshot import Snapshot

FORMAT = 1
HEARTBEAT_S = 1.0
#: Mosquitto's default limit on a packet is 2,000,000 bytes, topic included.
MAX_MESSAGE_BYTES = 1_900_000
PIECE_BYTES, MAX_PIECES = 2**18, 2**10

Round = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Text = Annotated[str, msgspec.Meta(max_length=1000)]


class Assign(msgspec.Struct, tag="assign", kw_only=True):
    """An agent's part in a run. `data` follows `nodes`; `ids` covers them and their neighbours."""

    run: Text
    job: Job
    nodes: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(min_length=1)]
    ids: dict[int, str]
    data: list[Plain]
    round_s: Annotated[float, msgspec.Meta(gt=0, le=86_400)]  # when running free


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


Order = Assign | Go | Stop


class Status(msgspec.Struct, kw_only=True, omit_defaults=True):
    """An agent's heartbeat, as JSON.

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
    body: Annotated[bytes, msgspec.Meta(max_length=PIECE_BYTES)]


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
