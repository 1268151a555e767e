"""A token that goes round a closed walk.

The holder of hop h passes the token, tagged h + 1, to the next node of the walk, and repeats it until
that node acknowledges. A node takes a hop only once, so repeats are harmless. A node works on its first
place in the walk and only relays at any other. When a visit calls the token final, it goes round once
more so that every node holds it.

The walk is laid out with no knowledge of which links work. If one stays silent, the token and its
acknowledgement are flooded round it. A dead node stops the token: its sender reports `stalled`, and goes on
trying in case the node comes back.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, Generic, cast

import msgspec

from node_agent.algorithm import NEVER, Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import NO_VALUES, Floats, Ints, Plain, convert, shaped_like
from node_agent.cooperation.generics import LocalT, MemoryT
from node_agent.cooperation.links import ROUND_TRIP, gap_after
from node_agent.network.topology import View
from node_agent.status import Status

#: Rounds of calling the next node, after which the token is flooded, and after which it counts as stalled.
FLOOD_AFTER, STALL_AFTER = 64, 1024


class TokenKind(IntEnum):
    """A message's first tag, and those that follow it."""

    TOKEN = 0  # hop
    FINAL = 1  # hop, the hop at which it became final
    ACK = 2  # hop
    FLOOD = 3  # attempt, and then the tags of one of the others


class RingState(msgspec.Struct, Generic[MemoryT]):
    memory: MemoryT
    hop: int = -1  # the last one taken
    token: Floats = NO_VALUES
    final_hop: int = -1  # the hop at which the token became final
    holding: bool = False  # taken, but not yet worked on
    passing: bool = False  # sent, but not yet acknowledged
    waited: int = 0  # for that, in this node's waking rounds
    send_at: int = 0
    flood_after: int = FLOOD_AFTER  # of waiting
    acks: dict[int, int] = {}  # owed: sender to hop
    #: The newest flood heard: its hop, its attempt, and whether it is the acknowledgement.
    flood: tuple[int, int, bool] = (-1, 0, False)
    to_flood: Message | None = None


class TokenAlgorithm(
    NodeAlgorithm[LocalT, RingState[MemoryT]], Generic[LocalT, MemoryT], frozen=True, kw_only=True
):
    """Write `remember`, `visit`, `finish` and `estimate`. `local` must have a `view`.

    `memory` is the node's own plain data; change it in place.
    """

    needs_walk: ClassVar[bool] = True
    refuses: ClassVar[Mapping[str, str]] = {
        "battery": "the token stops at the first drained node",
    }

    def remember(self, local: LocalT) -> MemoryT:
        """The node's first memory: a Struct, or plain data."""
        return cast(MemoryT, {})

    def load_memory(self, local: LocalT, saved: Any, format: int) -> MemoryT:
        """The memory, from the plain data that a checkpoint of this `format` holds for it."""
        return shaped_like(self.remember(local), saved)

    def begin(self, local: LocalT, memory: MemoryT, initialiser: Report) -> None:
        """Take in the result of the initialiser, if the algorithm has one."""
        raise NotImplementedError

    def visit(
        self, local: LocalT, memory: MemoryT, token: Floats, lap: int, tick: Tick
    ) -> tuple[Floats, bool]:
        """Return the token to pass on, and whether it is final. The very first token is empty."""
        raise NotImplementedError

    def finish(self, local: LocalT, memory: MemoryT, token: Floats) -> None:
        """Take in the final token."""

    def estimate(self, local: LocalT, memory: MemoryT) -> Report:
        raise NotImplementedError

    def default_rounds(self, nodes: int) -> int:
        return 2000 * nodes

    def init(self, local: LocalT) -> RingState[MemoryT]:
        first = local.view.node == local.view.walk[0]
        return RingState(self.remember(local), hop=0 if first else -1, holding=bool(first))

    def start(self, local: LocalT, state: RingState[MemoryT], initialiser: Report) -> RingState[MemoryT]:
        self.begin(local, state.memory, initialiser)
        return state

    def load(self, local: LocalT, saved: Plain, format: int) -> RingState[MemoryT]:
        state: RingState[MemoryT] = convert(saved, RingState)
        state.memory = self.load_memory(local, saved["memory"], format)
        return state

    def emit(
        self, local: LocalT, state: RingState[MemoryT], tick: Tick
    ) -> tuple[RingState[MemoryT], Sequence[Message]]:
        messages = [Message(tags=(TokenKind.ACK, hop), to=sender) for sender, hop in state.acks.items()]
        state.acks = {}
        if state.holding and not tick.idle:
            self._work(local, state, tick)
        if state.passing and tick.round >= state.send_at:
            messages.append(_pass_on(state, local.view.walk, tick.round))
        if state.to_flood:
            messages.append(state.to_flood)
            state.to_flood = None
        return state, messages

    def absorb(
        self, local: LocalT, state: RingState[MemoryT], inbox: Sequence[Message], tick: Tick
    ) -> RingState[MemoryT]:
        for message in inbox:
            kind, hop, *final_hop = message.tags
            if kind == TokenKind.FLOOD:
                _hear_flood(state, message, local.view)
            elif kind != TokenKind.ACK:
                state.acks[message.sender] = hop
                _take(state, hop, message.values, final_hop)
            elif hop > state.hop:
                state.passing, state.flood_after = False, FLOOD_AFTER
        return state

    def wake_at(self, local: LocalT, state: RingState[MemoryT], tick: Tick) -> int:
        if state.holding or state.acks or state.to_flood:
            return tick.round + 1
        return state.send_at if state.passing else NEVER

    def report(self, local: LocalT, state: RingState[MemoryT]) -> Report:
        return msgspec.structs.replace(
            self.estimate(local, state.memory),
            settled=state.final_hop >= 0 and not state.holding,
            iterations=max(state.hop, 0) // len(local.view.walk),
            status=Status.STALLED if state.passing and state.waited > STALL_AFTER else None,
        )

    def _work(self, local: LocalT, state: RingState[MemoryT], tick: Tick) -> None:
        walk = local.view.walk
        lap, place = divmod(state.hop, len(walk))
        if state.final_hop < 0 and place == (walk == local.view.node).argmax():
            state.token, final = self.visit(local, state.memory, state.token, lap, tick)
            state.final_hop = state.hop if final else -1
        if state.final_hop >= 0:
            self.finish(local, state.memory, state.token)
        done = state.final_hop >= 0 and state.hop + 1 >= state.final_hop + len(walk)
        state.holding = len(walk) == 1 and not done  # a lone node passes the token to itself
        state.hop += state.holding
        state.passing = len(walk) > 1 and not done
        state.waited, state.send_at = 0, tick.round
        state.flood_after = min(state.flood_after, FLOOD_AFTER)


def _pass_on(state: RingState[MemoryT], walk: Ints, now: int) -> Message:
    hop = state.hop + 1
    tags = (TokenKind.TOKEN, hop) if state.final_hop < 0 else (TokenKind.FINAL, hop, state.final_hop)
    if state.waited >= state.flood_after:
        state.flood, state.flood_after = (hop, state.waited, False), state.waited + 16 + state.waited // 4
        state.to_flood = Message(state.token, (TokenKind.FLOOD, state.waited, *tags))
    gap = gap_after(state.waited)
    state.waited, state.send_at = state.waited + gap, now + gap
    return Message(state.token, tags, int(walk[hop % len(walk)]))


def _take(state: RingState[MemoryT], hop: int, token: Floats, final_hop: list[int]) -> None:
    if hop > state.hop:
        state.hop, state.token, state.final_hop = hop, token, max(final_hop, default=-1)
        state.holding, state.passing = True, False


def _hear_flood(state: RingState[MemoryT], message: Message, view: View) -> None:
    """Each node repeats a flood once, unless it is meant for that node."""
    _, attempt, kind, hop, *final_hop = message.tags
    if kind == TokenKind.ACK and hop == state.hop + 1 and state.passing:
        state.passing, state.flood_after = False, 4 * ROUND_TRIP  # sooner next time
    elif (hop, attempt, kind == TokenKind.ACK) <= state.flood:
        return
    elif kind != TokenKind.ACK and view.walk[hop % len(view.walk)] == view.node:
        _take(state, hop, message.values, final_hop)
        state.flood = hop, attempt, True
        state.to_flood = Message(tags=(TokenKind.FLOOD, attempt, TokenKind.ACK, hop))
    else:
        state.flood = hop, attempt, kind == TokenKind.ACK
        state.to_flood = Message(message.values, message.tags)
