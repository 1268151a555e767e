"""The messages of the self-healing tree. Their tags begin `kind, epoch, root, wave`.

    HELLO     … depth, parent, stale, *wanted   to all: where I stand; those `wanted` reply with theirs
    QUESTION  … n, *wanted, *tags               to children, until the n `wanted` show that they have it
    CENSUS    … n, *wanted                      the same, for a wave without a question
    FINAL     … n, *wanted, covers, *tags       the same, for a wave without an answer
    ANSWER    … covers, *tags                   to the parent, until it says THANKS or asks again
    THANKS    …

The rules:

1. A node joins the best tree that it hears of, under the shallowest neighbour that told it. If its own
   rank is better than that root's, it founds a tree of the same epoch instead.
2. Its parent never changes within a tree, so no node is counted twice.
3. It seals its list of children when every neighbour has named a parent, or `patience` has run out.
4. Anything that would change a sealed tree, a lost parent or child or a late one, starts a new epoch.
5. A silent parent or child is called until `patience` runs out, which outlasts any planned sleep.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from node_agent.algorithm import EVERYONE, NEVER, Message, Tick
from node_agent.cooperation.payload import Coverage, Payload
from node_agent.cooperation.tree_state import NOBODY, TreeState
from node_agent.network.topology import View
from node_agent.runtime import keyed

HELLO, QUESTION, CENSUS, FINAL, ANSWER, THANKS = range(6)
#: A link may be quiet for this many times `patience` before its ends check on each other.
QUIET = 2


class TreeNode:
    """One node in one round."""

    __slots__ = ("algorithm", "local", "now", "state", "tick", "view")

    def __init__(self, algorithm: Any, local: Any, state: TreeState, tick: Tick) -> None:
        self.algorithm, self.local, self.state, self.tick = algorithm, local, state, tick
        self.view: View = local.view
        self.now = tick.round

    def listen(self, inbox: Sequence[Message]) -> None:
        state, steady = self.state, self.view.steady_neighbours
        inbox = [message for message in inbox if message.sender in steady]
        if state.retired or (self.algorithm.once and any(message.tags[0] == FINAL for message in inbox)):
            self._hear_result(inbox)
            return
        mine = (state.epoch, -state.root)
        better = [message for message in inbox if (message.tags[1], -message.tags[2]) > mine]
        if better:
            self._join(better)
        for message in inbox:
            if message.tags[1] == state.epoch and message.tags[2] == state.root:
                self._hear(message)
            else:
                state.owes_hello = True
        if state.owes_hello or state.owes_receipt or state.owes_thanks or self._has_work():
            state.wake_at = self.now + 1

    def speak(self) -> list[Message]:
        state = self.state
        state.new_data |= self.tick.new_data and self.algorithm.wants_wave(
            self.local, state.memory, self.tick
        )
        if state.retired:
            return self._hand_out_result()
        if self.tick.resumed:
            # The state may be older than what this node has told others, so it must not take its place
            # in any existing tree. It outbids its own now, and the first better one that it hears of.
            state.wary_until = self.now + self.view.patience
            self._found(max(state.epoch + 1, self.now))
        elif state.epoch < 0:
            # Let the centre go first. On a plane, the hops from it grow as the square root of rank.
            rank = int(self.view.ranks[0])
            state.wake_at = self.view.patience + self.view.round_trip * math.isqrt(rank)
            if rank and self.now < state.wake_at:
                return []
            self._found(0)
        silent = self._silent()
        if any(self.now - state.heard_at[peer] > (QUIET + 1) * self.view.patience for peer in silent):
            self._found(state.epoch + 1)
            silent = []
        if not self.tick.idle:
            self._work()
        if state.retired:
            return self._hand_out_result()
        messages = self._questions() + self._answer() + self._hello(silent)
        messages += [Message(tags=self._tags(THANKS), to=child) for child in sorted(state.owes_thanks)]
        state.owes_thanks = set()
        state.wake_at = self._next_duty()
        return messages

    # Growing the tree

    def _found(self, epoch: int) -> None:
        self._enter(epoch, int(self.view.ranks[0]), NOBODY, 0)

    def _join(self, offers: Sequence[Message]) -> None:
        def merit(offer: Message) -> tuple[int, int, int]:
            kind, epoch, root = offer.tags[:3]
            return -epoch, root, offer.tags[4] if kind == HELLO else NEVER

        offer = min(offers, key=merit)
        kind, epoch, root, wave = offer.tags[:4]
        rank = self.view.ranks[0]
        if self.now < self.state.wary_until or wave > 0 or rank == root:  # sealed, or from a past life
            self.state.wary_until = 0
            self._found(epoch + 1)
        elif rank < root:
            self._found(epoch)
        elif kind == HELLO:
            self._enter(epoch, root, offer.sender, offer.tags[4] + 1)

    def _enter(self, epoch: int, root: int, parent: int, depth: int) -> None:
        state = self.state
        state.epoch, state.root, state.parent, state.depth = epoch, root, parent, depth
        state.children, state.unheard, state.sealed = [], set(self.view.steady_neighbours), False
        state.heard_at = {} if parent == NOBODY else {parent: self.now}
        state.owes_hello, state.owes_thanks = True, set()
        self._begin_wave(0, None)

    def _hear_hello(self, sender: int, parent: int, stale: int, wanted: Sequence[int]) -> None:
        state = self.state
        state.unheard.discard(sender)
        state.owes_hello |= self.view.node in wanted
        if parent == self.view.node and sender not in state.heard_at:
            if state.sealed:
                self._found(state.epoch + 1)
                return
            state.children = sorted([*state.children, sender])
            state.heard_at[sender] = self.now
        if stale and parent == self.view.node and state.settled and not state.stale:
            state.stale = state.owes_hello = True

    def _silent(self) -> list[int]:
        since = self.now - QUIET * self.view.patience
        return [peer for peer, heard in self.state.heard_at.items() if heard <= since]

    # Waves

    def _hear(self, message: Message) -> None:
        state, sender = self.state, message.sender
        kind, _, _, wave, *rest = message.tags
        if sender in state.heard_at:
            state.heard_at[sender] = self.now
        if wave == state.wave:
            state.unasked.discard(sender)
        if wave and not state.sealed:  # only a node that lost its state can be this far behind
            self._found(state.epoch + 1)
        elif kind == HELLO:
            self._hear_hello(sender, rest[1], rest[2] and wave == state.wave, rest[3:])
        elif kind == ANSWER:
            self._hear_hello(sender, self.view.node, False, ())
            if wave == state.wave and sender in state.children:
                self._take_answer(sender, _payload(message, tuple(rest)))
        elif sender != state.parent or wave < state.wave:
            return
        elif kind == THANKS:
            state.unconfirmed = None
        elif wave == state.wave:
            state.owes_receipt |= self._wants_me(message)
        elif not (state.settled and state.unasked):  # a result goes all the way down before the next census
            self._take_question(message)

    def _wants_me(self, question: Message) -> bool:
        return self.view.node in question.tags[5 : 5 + question.tags[4]]

    def _take_answer(self, child: int, answer: Payload) -> None:
        state = self.state
        state.owes_thanks.add(child)
        if not (state.answered or state.settled or child in state.answers):
            state.answers[child] = answer

    def _take_question(self, message: Message) -> None:
        kind, _, _, wave, wanted = message.tags[:5]
        tags = message.tags[5 + wanted :]
        question = None if kind == CENSUS else _payload(message, tags, kind == FINAL)
        self._begin_wave(wave, question)
        self.state.owes_receipt = True

    def _begin_wave(self, wave: int, question: Payload | None) -> None:
        state = self.state
        state.wave, state.question, state.settled = wave, question, question is not None and question.final
        state.answers, state.answered, state.unconfirmed, state.stale = {}, False, None, False
        state.unasked, state.forward = set(state.children), {NOBODY: Payload()}
        state.owes_thanks, state.question_at, state.began_at = set(), 0, self.now
        if question is not None:
            state.waves += 1
            state.held = question.coverage
            forward = self.algorithm.descend(self.local, state.memory, question, state.children)
            state.forward = {NOBODY: forward} if isinstance(forward, Payload) else dict(forward)
        if state.settled and self.algorithm.once:
            state.retired = True
        elif state.settled:
            state.stale = self.algorithm.is_stale(self.local, state.memory, self.tick)

    def _has_work(self) -> bool:
        state = self.state
        if not state.sealed:
            return state.epoch >= 0 and not state.unheard
        if state.settled:
            return (state.stale and state.parent == NOBODY) or (state.new_data and not state.stale)
        return not state.answered and len(state.answers) == len(state.children)

    def _work(self) -> None:
        state, algorithm = self.state, self.algorithm
        if not state.sealed and (not state.unheard or self.now >= state.began_at + self.view.patience):
            state.sealed, state.unheard = True, set()
        if state.settled:
            state.stale |= state.new_data
            if state.stale and state.parent == NOBODY and not state.unasked:
                self._begin_wave(state.wave + 1, None)
        if not state.sealed or state.settled or state.answered or len(state.answers) < len(state.children):
            return
        answers = {child: state.answers[child] for child in state.children}
        total = algorithm.convergecast(self.local, state.memory, state.question, answers, self.tick)
        rows, newest = (
            algorithm.row_count(self.local, state.memory),
            algorithm.newest(self.local, state.memory),
        )
        own = Coverage(int(rows or 0), float(newest), int(rows != 0), 1, keyed.membership(self.view.nodes))
        total = msgspec.structs.replace(total, coverage=sum((one.coverage for one in answers.values()), own))
        state.new_data &= state.question is not None
        state.answered, state.answers = True, {}
        if state.parent == NOBODY:
            decided = algorithm.decide(self.local, state.memory, state.question, total)
            self._begin_wave(state.wave + 1, msgspec.structs.replace(decided, coverage=total.coverage))
        else:
            state.unconfirmed, state.answer_at = total, 0

    # Sending

    def _tags(self, kind: int, *rest: int) -> tuple[int, ...]:
        return kind, self.state.epoch, self.state.root, self.state.wave, *rest

    def _question(self, payload: Payload, to: int) -> Message:
        state = self.state
        wanted = sorted(state.unasked) if to == EVERYONE else [to]
        kind = FINAL if state.settled else CENSUS if state.question is None else QUESTION
        tags = (*_tags_of(state.held), *payload.tags) if state.question else ()
        return Message(
            payload.values, self._tags(kind, len(wanted), *wanted, *tags), to, packed=payload.packed
        )

    def _questions(self) -> list[Message]:
        state = self.state
        if not state.unasked or self.now < state.question_at:
            return []
        state.question_at = self.now + self.view.round_trip
        if NOBODY in state.forward:
            state.owes_receipt = False  # the parent overhears a broadcast
            return [self._question(state.forward[NOBODY], EVERYONE)]
        return [self._question(state.forward[child], child) for child in sorted(state.unasked)]

    def _answer(self) -> list[Message]:
        state = self.state
        if state.unconfirmed is None or self.now < state.answer_at:
            return []
        state.answer_at, state.owes_receipt = self.now + self.view.round_trip, False
        tags = self._tags(ANSWER, *_tags_of(state.unconfirmed.coverage), *state.unconfirmed.tags)
        return [Message(state.unconfirmed.values, tags, state.parent, packed=state.unconfirmed.packed)]

    def _hello(self, silent: Sequence[int]) -> list[Message]:
        state = self.state
        wanted = sorted({*state.unheard, *silent})
        if not (state.owes_hello or state.owes_receipt or self.now >= self._hello_due(bool(wanted))):
            return []
        state.owes_hello, state.owes_receipt, state.hello_sent = False, False, self.now
        return [Message(tags=self._tags(HELLO, state.depth, state.parent, int(state.stale), *wanted))]

    def _hello_due(self, calling: bool) -> int:
        """Even with nothing to say a node speaks now and then, so that healed parts find each other."""
        state, view = self.state, self.view
        if calling:
            return state.hello_sent + view.round_trip
        return state.hello_sent + (4 * view.round_trip if state.stale else QUIET * view.patience)

    def _next_duty(self) -> int:
        state = self.state
        if self._has_work():
            return self.now + 1
        check_at = min(state.heard_at.values(), default=NEVER) + QUIET * self.view.patience
        return min(
            self._hello_due(bool(state.unheard) or check_at <= self.now),
            check_at if check_at > self.now else NEVER,
            state.question_at if state.unasked else NEVER,
            state.answer_at if state.unconfirmed is not None else NEVER,
        )

    # An initialiser that has its result

    def _hear_result(self, inbox: Sequence[Message]) -> None:
        state = self.state
        for message in inbox:
            if message.tags[0] == FINAL and not state.retired:
                self._take_question(message)
            if message.tags[0] == FINAL:
                state.unasked.discard(message.sender)
            state.owes_receipt |= message.tags[0] != FINAL or self._wants_me(message)
        if state.owes_receipt:
            state.wake_at = self.now + 1

    def _hand_out_result(self) -> list[Message]:
        state = self.state
        if self.now > state.began_at + self.view.patience:
            state.unasked = set()
        messages = self._questions()
        if state.owes_receipt:
            messages, state.owes_receipt = [self._question(state.forward[NOBODY], EVERYONE)], False
        state.wake_at = state.question_at if state.unasked else NEVER
        return messages


def _tags_of(coverage: Coverage) -> tuple[int, ...]:
    return coverage.rows, int(coverage.newest), coverage.contributors, coverage.members, coverage.checksum


def _payload(message: Message, tags: tuple[int, ...], final: bool = False) -> Payload:
    return Payload(message.values, tags[5:], final, message.packed, Coverage(*tags[:5]))
