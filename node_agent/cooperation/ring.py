"""A token that goes round a closed walk.

The holder of hop h passes the token, tagged h + 1, to the next node of the walk, and repeats it until
that node acknowledges. A node takes a hop only once, so repeats are harmless. A node works on its first
place in the walk and only relays at any other. When a visit calls the token final, it goes round once
more so that every node holds it. A dead node stops the token: its sender reports `stalled`, and goes on
trying in case the node comes back.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, cast

import msgspec

from node_agent.algorithm import NEVER, Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import NO_VALUES, Floats, convert, shaped_like
from node_agent.cooperation.generics import LocalT, MemoryT
from node_agent.network.topology import View
from node_agent.status import Status

TOKEN, FINAL, ACK = range(3)
#: A neighbour may still be in its initialiser, or have lost its own place; wait this many times `patience`.
STALL_AFTER = 8


class RingState(msgspec.Struct):
    memory: Any
    hop: int = -1  # the last one taken
    token: Floats = NO_VALUES
    final_hop: int = -1  # the hop at which the token became final
    holding: bool = False  # taken, but not yet worked on
    passing: bool = False  # sent, but not yet acknowledged
    passing_since: int = 0
    send_at: int = 0
    stalled: bool = False
    acks: dict[int, int] = {}  # owed: sender to hop


class TokenAlgorithm(NodeAlgorithm, Generic[LocalT, MemoryT], frozen=True, kw_only=True):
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

    def init(self, local: LocalT) -> RingState:
        first = local.view.node == local.view.walk[0]
        return RingState(self.remember(local), hop=0 if first else -1, holding=bool(first))

    def start(self, local: LocalT, state: RingState, initialiser: Report) -> RingState:
        self.begin(local, state.memory, initialiser)
        return state

    def load(self, local: LocalT, saved: Any, format: int) -> RingState:
        return convert(saved | {"memory": self.load_memory(local, saved["memory"], format)}, RingState)

    def emit(self, local: LocalT, state: RingState, tick: Tick) -> tuple[RingState, Sequence[Message]]:
        view: View = local.view
        messages = [Message(tags=(ACK, hop), to=sender) for sender, hop in state.acks.items()]
        state.acks = {}
        if state.holding and not tick.idle:
            self._work(local, state, tick)
        if state.passing and tick.round >= state.send_at:
            state.send_at = tick.round + view.round_trip
            state.stalled = tick.round - state.passing_since > STALL_AFTER * view.patience
            tags = (TOKEN, state.hop + 1) if state.final_hop < 0 else (FINAL, state.hop + 1, state.final_hop)
            messages.append(Message(state.token, tags, int(view.walk[(state.hop + 1) % len(view.walk)])))
        return state, messages

    def absorb(self, local: LocalT, state: RingState, inbox: Sequence[Message], tick: Tick) -> RingState:
        for message in inbox:
            kind, hop, *final_hop = message.tags
            if kind == ACK:
                if hop > state.hop:
                    state.passing = state.stalled = False
                continue
            state.acks[message.sender] = hop
            if hop > state.hop:
                state.hop, state.token, state.final_hop = hop, message.values, max(final_hop, default=-1)
                state.holding, state.passing, state.stalled = True, False, False
        return state

    def wake_at(self, local: LocalT, state: RingState, tick: Tick) -> int:
        if state.holding or state.acks:
            return tick.round + 1
        return state.send_at if state.passing else NEVER

    def report(self, local: LocalT, state: RingState) -> Report:
        return msgspec.structs.replace(
            self.estimate(local, state.memory),
            settled=state.final_hop >= 0 and not state.holding,
            iterations=max(state.hop, 0) // len(local.view.walk),
            status=Status.STALLED if state.stalled else None,
        )

    def _work(self, local: LocalT, state: RingState, tick: Tick) -> None:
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
        state.passing_since = state.send_at = tick.round
