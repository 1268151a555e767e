"""What a node does and says in a round. All that it needs of a neighbour, it repeats until it has it."""

from node_agent.algorithm import EVERYONE, NEVER, Message
from node_agent.cooperation.links import ROUND_TRIP, scattered
from node_agent.cooperation.tree import detours, growth, waves
from node_agent.cooperation.tree.messages import (
    MOST_ECHOES,
    NOBODY,
    NOT_A_CHILD,
    Beacon,
    Convergecast,
    WaveBroadcast,
    WaveKind,
    compressed,
    encode,
)
from node_agent.cooperation.tree.payload import Payload
from node_agent.cooperation.tree.state import Copies, Phase
from node_agent.cooperation.tree.turn import Turn
from node_agent.network.topology import BEACON_INTERVAL

#: A payload of more bytes is repeated only to a peer that has shown that it lacks it.
LARGE = 150


def speak(turn: Turn) -> list[Message]:
    state = turn.state
    if state.phase is not Phase.RETIRED:
        _act(turn)
    if state.phase is Phase.RETIRED:
        return _hand_out_result(turn)
    if state.phase is Phase.STARTING:
        return _wait_to_start(turn)
    if state.echoes:
        state.replies.update(state.echoes)
        state.echoes = {neighbour: left - 1 for neighbour, left in state.echoes.items() if left > 1}
    deadlines = _deadlines(turn)
    needed = _needed(turn, deadlines)
    due = {neighbour for neighbour in needed if state.links.call(neighbour, turn.now)}
    messages = _payloads(turn, due) if state.wave.unacknowledged else []
    if due or state.replies or turn.now >= state.beacon_at:
        messages.append(_beacon(turn, due))
    if state.relays or (due and any(detours.is_wanted(turn, neighbour) for neighbour in due)):
        messages += list(detours.wrap(turn, messages))
    messages += state.to_pass_on
    state.relays, state.to_pass_on, state.wake_at = {}, [], _next_duty(turn, needed, deadlines)
    return messages


def rest(turn: Turn) -> None:
    """After mail that only acknowledged: spare a node in mid-wave a round with nothing to say."""
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    if not wave.number or state.phase > Phase.ANSWERED or wave.unacknowledged or state.replies:
        return
    if not (place.broken or place.calls_parent or place.unverified or place.former_parents):
        busy = state.relays or state.to_pass_on
        state.wake_at = turn.now + 1 if busy else _next_duty(turn, set(), _deadlines(turn))


def _act(turn: Turn) -> None:
    state, tick = turn.state, turn.tick
    if tick.resumed:
        growth.resume(turn)
    if tick.new_data or (tick.resumed and state.own.members and waves.own_coverage(turn) != state.own):
        state.new_data = True
        waves.weigh_new_data(turn)
    growth.maintain(turn)
    if not tick.idle and waves.has_work(turn):
        waves.work(turn)


def _wait_to_start(turn: Turn) -> list[Message]:
    state = turn.state
    state.replies, state.to_pass_on = set(), []
    state.wake_at = turn.now + 1 if state.offers else growth.start_at(turn)
    return []


def _needed(turn: Turn, deadlines: dict[int, int]) -> set[int]:
    """The neighbours to call."""
    state, place = turn.state, turn.state.place
    needed = {peer for peer, deadline in deadlines.items() if deadline <= turn.now}
    needed.update(state.wave.unacknowledged, place.former_parents, place.unverified)
    if place.calls_parent:
        needed.add(place.parent)
    if state.phase is Phase.GROWING and turn.now >= place.entered_at + ROUND_TRIP:
        needed.update(growth.awaited(turn))
    if state.offers:
        needed.update(growth.knocks(turn))
    return needed


def _deadlines(turn: Turn) -> dict[int, int]:
    """When each peer must have been heard. During a wave only those count that the node is waiting for."""
    state, place = turn.state, turn.state.place
    silence = state.links.interval + state.links.interval // 8  # its clock may be a little slow
    if state.phase is Phase.SETTLED:
        return {peer: heard_at + silence for peer, heard_at in place.heard_at.items()}
    peers = [place.parent] if state.phase is Phase.ANSWERED else place.children.keys() - state.wave.revisions
    return {peer: place.heard_at[peer] + silence + BEACON_INTERVAL for peer in peers}


def _payloads(turn: Turn, due: set[int]) -> list[Message]:
    """Takes the peers that they serve out of `due`, and out of the replies owed."""
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    messages = []
    children = sorted(child for child in due if child != place.parent and _may_send(turn, child))
    if children and NOBODY in wave.forward:
        children = sorted(child for child in wave.unacknowledged if child != place.parent)
        alone = len(children) == 1 and place.parent not in state.replies
        messages.append(_broadcast(turn, wave.forward[NOBODY], children, children[0] if alone else EVERYONE))
        state.replies.discard(place.parent)  # it overhears
    else:
        messages += [_broadcast(turn, wave.forward[child], [child], child) for child in children]
    served = children
    if place.parent in due and wave.answer and _may_send(turn, place.parent):
        messages.append(_convergecast(turn, wave.answer))
        state.replies.discard(place.parent)
        served = [*children, place.parent]
    for peer in served:
        copies = wave.unacknowledged[peer]
        wave.unacknowledged[peer] = Copies(copies.count + 1, turn.now, max(copies.owed - 1, 0))
        if not (copies.count and (_echoes(turn, peer) or detours.is_wanted(turn, peer))):
            due.discard(peer)
    if place.parent in served and place.request > place.request_heard:
        due.add(place.parent)
    return messages


def _echoes(turn: Turn, neighbour: int) -> int:
    """A reply may always be lost, as when two duty cycles share one round. So some calls ask for several."""
    links = turn.state.links
    waited = links.of[neighbour].waited
    return min(waited // 4, MOST_ECHOES) if waited >= links.floor and scattered(3, waited) == 3 else 0


def _may_send(turn: Turn, peer: int) -> bool:
    wave = turn.state.wave
    copies = wave.unacknowledged.get(peer)
    if copies is None or copies.owed:
        return copies is not None
    payload = (
        wave.answer if peer == turn.state.place.parent else wave.forward.get(peer, wave.forward.get(NOBODY))
    )
    return payload is not None and 8 * len(payload.values) + len(payload.tags) + len(payload.packed) <= LARGE


def _broadcast(turn: Turn, payload: Payload, children: list[int], to: int) -> Message:
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    if wave.broadcast is None:
        kind = WaveKind.FIRST
    else:
        kind = WaveKind.FINAL if wave.broadcast.final else WaveKind.MIDDLE
    used = {child: wave.used.get(child, 0) for child in children}
    content = WaveBroadcast(
        place.epoch, place.root, wave.number, used, kind, wave.coverage, tuple(payload.tags), payload.packed
    )
    if to == EVERYONE:
        state.beacon_at = _next_beacon(turn)
    return Message(payload.values, to=to, packed=encode(content))


def _convergecast(turn: Turn, answer: Payload) -> Message:
    place, wave = turn.state.place, turn.state.wave
    coverage, absent = compressed(answer.coverage, place.reported), 0 if wave.number else waves.absent(turn)
    content = Convergecast(
        place.epoch,
        place.root,
        wave.number,
        coverage,
        tuple(answer.tags),
        answer.packed,
        wave.revision,
        absent,
    )
    return Message(answer.values, to=place.parent, packed=encode(content))


def _beacon(turn: Turn, calls: set[int]) -> Message:
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    heard = state.replies.union(one for one in calls if one in place.children or one in state.offers)
    replies = {
        one: wave.revisions.get(one, 0) if one in place.children else NOT_A_CHILD for one in sorted(heard)
    }
    beacon = Beacon(
        place.epoch,
        place.root,
        wave.number,
        replies,
        tuple(sorted(calls)),
        place.request,
        state.links.news(turn.now),
    )
    addressees, state.replies = heard | calls, set()
    to = addressees.pop() if len(addressees) == 1 and turn.now < state.beacon_at else EVERYONE
    if not wave.number and to not in place.children:
        beacon.parent, beacon.depth = place.parent, place.depth
    if calls:
        beacon.echoes = max(_echoes(turn, neighbour) for neighbour in calls)
    if to == EVERYONE:
        state.beacon_at = _next_beacon(turn)
    return Message(to=to, packed=encode(beacon))


def _next_beacon(turn: Turn) -> int:
    """Next to a neighbour that may be missing from the tree, beacons start often and back off (Trickle)."""
    state, place, interval = turn.state, turn.state.place, turn.state.links.interval
    if place.unheard and state.phase is not Phase.GROWING and place.announced.members < turn.view.size:
        interval = scattered(
            min(2 * interval // 3, ROUND_TRIP + (turn.now - place.entered_at) // 8), turn.now
        )
    return turn.now + interval


def _next_duty(turn: Turn, needed: set[int], deadlines: dict[int, int]) -> int:
    state, place, now = turn.state, turn.state.place, turn.now
    if state.offers or state.echoes or waves.has_work(turn):
        return now + 1
    if state.phase is Phase.GROWING and now < place.entered_at + ROUND_TRIP:
        return place.entered_at + ROUND_TRIP if place.unheard else now + 1
    duty = state.beacon_at
    for neighbour in needed:
        duty = min(duty, state.links.of[neighbour].call_at)
    for peer, deadline in deadlines.items():
        if peer not in needed:
            duty = min(duty, deadline)
    return duty


def _hand_out_result(turn: Turn) -> list[Message]:
    state, links, wave = turn.state, turn.state.links, turn.state.wave
    wave.unacknowledged = {
        child: copies for child, copies in wave.unacknowledged.items() if not links.timed_out(child, turn.now)
    }
    due = [child for child in wave.unacknowledged if links.call(child, turn.now)]
    state.wake_at = min((links.of[child].call_at for child in wave.unacknowledged), default=NEVER)
    if not (due or state.replies):
        return []
    state.replies = set()
    return [_broadcast(turn, wave.forward[NOBODY], sorted(wave.unacknowledged), EVERYONE)]
