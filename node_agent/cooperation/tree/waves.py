"""Waves: a broadcast goes down the tree, and a convergecast comes up. A node takes every wave, in order."""

import msgspec

from node_agent.algorithm import Message
from node_agent.cooperation.tree import growth
from node_agent.cooperation.tree.messages import (
    NOBODY,
    Convergecast,
    Request,
    WaveBroadcast,
    WaveKind,
    compressed,
    restored,
)
from node_agent.cooperation.tree.payload import NOTHING, Coverage, Payload
from node_agent.cooperation.tree.state import Copies, Phase, Wave
from node_agent.cooperation.tree.turn import Turn

#: A node that was left out waits for at most 2 to this power waves of a tree that is often interrupted.
MOST_DEFERRAL = 6
#: An initialiser's result stands for good, so its root hopes for missing members longer, by this many least
#: time-outs.
MAJORITY_HOPE, MINORITY_HOPE = 3, 8

_NO_PAYLOAD = Payload()


def hear_broadcast(turn: Turn, message: Message, broadcast: WaveBroadcast) -> None:
    """From the parent, and meant for this node."""
    state, wave = turn.state, turn.state.wave
    state.replies.add(message.sender)
    turn.hurry()
    if broadcast.wave <= wave.number or (state.phase is Phase.SETTLED and wave.unacknowledged):
        return  # a result goes all the way down before the next first wave
    in_step = state.phase is Phase.SETTLED or (
        state.phase is Phase.ANSWERED and broadcast.children[turn.view.node] == wave.revision
    )
    if in_step and broadcast.wave == wave.number + 1:
        begin(turn, payload_of(message, broadcast, state.place.announced))
    else:  # the root went on without this node's latest answer
        state.place.broken = True


def payload_of(message: Message, broadcast: WaveBroadcast, before: Coverage) -> Payload | None:
    if broadcast.kind is WaveKind.FIRST:
        return None
    final, coverage = broadcast.kind is WaveKind.FINAL, restored(broadcast.coverage, before)
    return Payload(message.values, broadcast.tags, final, broadcast.packed, coverage)


def hear_answer(turn: Turn, message: Message, answer: Convergecast) -> None:
    """From a child, in this node's present wave."""
    place, wave, child = turn.state.place, turn.state.wave, message.sender
    turn.state.replies.add(child)
    turn.hurry()
    if answer.revision <= wave.revisions.get(child, 0) or turn.state.phase is Phase.SETTLED:
        return
    coverage = place.children[child] = restored(answer.coverage, place.children[child])
    wave.answers[child] = Payload(message.values, answer.tags, False, answer.packed, coverage)
    wave.revisions[child] = answer.revision
    if not wave.number:
        wave.absent[child] = answer.absent
        growth.reopen(turn)


def begin(turn: Turn, broadcast: Payload | None) -> None:
    """Enter the next wave."""
    state, place, before = turn.state, turn.state.place, turn.state.wave
    children = sorted(place.children)
    wave = state.wave = Wave(before.number + 1, broadcast, {NOBODY: _NO_PAYLOAD}, used=before.revisions)
    wave.unacknowledged = {child: Copies() for child in children}
    state.phase, place.adopted = Phase.COLLECTING, True
    state.replies.difference_update(children)  # the broadcast acknowledges their answers
    if before.answer:
        place.reported = before.answer.coverage
    if place.request is Request.REFRESH:
        place.request = place.request_heard = Request.NONE
    if broadcast is None:
        return
    forward = turn.algorithm.descend(turn.local, state.memory, broadcast, children)
    wave.forward = {NOBODY: forward} if isinstance(forward, Payload) else dict(forward)
    wave.coverage = compressed(broadcast.coverage, NOTHING if turn.algorithm.once else place.announced)
    place.announced = broadcast.coverage
    state.broadcasts += 1
    # Straight after a first wave, an algorithm may still be going on from the estimate of fewer nodes.
    if broadcast.final or before.broadcast or not 0 < state.held.members < broadcast.coverage.members:
        state.held = broadcast.coverage
    if broadcast.final:
        _settle(turn)


def _settle(turn: Turn) -> None:
    state = turn.state
    state.phase, state.interruptions = Phase.RETIRED if turn.algorithm.once else Phase.SETTLED, 0
    if state.phase is Phase.SETTLED:
        if turn.algorithm.is_stale(turn.local, state.memory, turn.tick):
            state.place.request = max(state.place.request, Request.REFRESH)
        weigh_new_data(turn)


def weigh_new_data(turn: Turn) -> None:
    state = turn.state
    if state.new_data and state.phase is Phase.SETTLED:
        state.new_data = False
        if turn.algorithm.wants_wave(turn.local, state.memory, turn.tick):
            state.place.request = max(state.place.request, Request.REFRESH)


def own_coverage(turn: Turn) -> Coverage:
    rows = turn.algorithm.row_count(turn.local, turn.state.memory)
    newest = turn.algorithm.newest(turn.local, turn.state.memory)
    return Coverage(int(rows or 0), float(newest), int(rows != 0), 1, turn.state.checksum)


def has_work(turn: Turn) -> bool:
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    if place.unverified:
        return False
    if state.phase is Phase.COLLECTING:
        return (place.adopted or not place.doubting) and len(wave.revisions) == len(place.children)
    return (
        state.phase is Phase.SETTLED
        and place.parent == NOBODY
        and place.request is not Request.NONE
        and not wave.unacknowledged
    )


def work(turn: Turn) -> None:
    """Call only if `has_work`."""
    state, place = turn.state, turn.state.place
    if place.parent == NOBODY and place.request is Request.REGROW and _may_regrow(turn):
        growth.found(turn, place.epoch + 1)
        return
    if state.phase is Phase.SETTLED:
        begin(turn, None)
        if place.children:
            return
    if place.parent != NOBODY:
        state.wave.answer = _convergecast(turn)
        state.wave.revision += 1
        state.wave.unacknowledged[place.parent] = Copies()
        state.phase, state.links.of[place.parent].call_at = Phase.ANSWERED, 0
    elif state.wave.number or not _hopes_for_more(turn):
        total = _convergecast(turn)
        decided = turn.algorithm.decide(turn.local, state.memory, state.wave.broadcast, total)
        begin(turn, msgspec.structs.replace(decided, coverage=total.coverage))


def absent(turn: Turn) -> int:
    return sum(turn.state.wave.absent.values(), len(turn.state.place.absent))


def _may_regrow(turn: Turn) -> bool:
    """The more often work has been interrupted, the more of it is done before a newcomer is let in."""
    state = turn.state
    if state.phase is Phase.SETTLED or turn.algorithm.once:
        return True
    return state.wave.number >= 1 << min(state.interruptions, MOST_DEFERRAL)


def _hopes_for_more(turn: Turn) -> bool:
    """Whether the root keeps the tree open for another round, as some nodes are missing."""
    state, size = turn.state, turn.view.size
    members = sum((coverage.members for coverage in state.place.children.values()), 1)
    if members >= size or not absent(turn):
        return False
    hope = state.links.shared_timeout(turn.now)
    if turn.algorithm.once:
        hope += state.links.floor * (MAJORITY_HOPE if 2 * members > size else MINORITY_HOPE)
    elif not state.held.members:  # long enough for a node to give up a parent that cannot hear it
        hope *= 2
    elif members == state.held.members - 1:  # one failure explains it
        hope = state.links.floor // 4
    state.wave.hoped += 1
    return state.wave.hoped <= hope


def _convergecast(turn: Turn) -> Payload:
    state, wave = turn.state, turn.state.wave
    answers = dict(sorted(wave.answers.items()))
    total = turn.algorithm.convergecast(turn.local, state.memory, wave.broadcast, answers, turn.tick)
    if wave.number:  # in wave 0 they may be needed for a revision
        wave.answers = {}
    if wave.broadcast is None:
        state.new_data = False
    coverage = state.own = own_coverage(turn)
    for answer in answers.values():
        coverage += answer.coverage
    return Payload(total.values, total.tags, False, total.packed, coverage)
