"""What a node makes of its mail. Any message may be late, repeated, or from a node with an old state."""

from collections.abc import Sequence

from node_agent.algorithm import Message
from node_agent.cooperation.tree import detours, growth, waves
from node_agent.cooperation.tree.messages import (
    NOT_A_CHILD,
    Beacon,
    Convergecast,
    Detour,
    Request,
    TreeMessage,
    WaveBroadcast,
    WaveKind,
    decode,
)
from node_agent.cooperation.tree.payload import NOTHING
from node_agent.cooperation.tree.state import Copies, Phase
from node_agent.cooperation.tree.turn import Turn


def listen(turn: Turn, inbox: Sequence[Message]) -> None:
    state, once = turn.state, turn.algorithm.once
    for message in inbox:
        content = decode(message.packed)
        if type(content) is Detour:
            _hear_detour(turn, message, content)
        elif once and (state.phase is Phase.RETIRED or _is_final(content)):
            _hear_result(turn, message, content)
        elif _concerns_me(turn, message.sender, content):
            state.links.heard(message.sender, turn.now)
            _hear(turn, message, content)
        else:
            state.links.heard(message.sender, turn.now)


def _hear_detour(turn: Turn, message: Message, detour: Detour) -> None:
    state, place = turn.state, turn.state.place
    if state.phase is Phase.RETIRED:
        _hear_result(turn, message, detour)
        return
    state.links.heard(message.sender, turn.now)
    if detour.target != turn.view.node:
        detours.pass_on(turn, message, detour)
    elif detour.origin in place.heard_at and message.sender != detour.origin:
        content = decode(detour.packed)
        if type(content) is not Detour and (content.epoch, content.root) == (place.epoch, place.root):
            link = state.links.of[detour.origin]
            link.detours += link.waited > 0
            state.relays[detour.origin] = message.sender
            relayed = Message(message.values, sender=detour.origin, sent=detour.sent)
            _hear(turn, relayed, content)
            turn.hurry()


def _concerns_me(turn: Turn, sender: int, content: TreeMessage) -> bool:
    """False for most of what a node overhears: the business of other members of its closed tree."""
    state, place = turn.state, turn.state.place
    if sender in place.heard_at or sender in place.unheard or state.links.of[sender].waited:
        return True
    if content.epoch != place.epoch or content.root != place.root or not (content.wave and state.wave.number):
        return True
    return type(content) is Beacon and bool(content.timeout or content.calls)


def _hear(turn: Turn, message: Message, content: TreeMessage) -> None:
    state, place, sender = turn.state, turn.state.place, message.sender
    link, hears_me = state.links.of[sender], _hears_me(turn, content)
    in_tree = sender in place.heard_at and (place.adopted or sender != place.parent)
    was_owing = link.waited > 0 and _owes_proof(turn, sender)
    fresh = message.sent >= place.sent_at.get(sender, 0)
    if type(content) is Beacon:
        if content.timeout:
            state.links.share(content.timeout, turn.now)
        if turn.view.node in content.calls:
            state.replies.add(sender)
            if content.echoes:
                state.echoes[sender] = content.echoes
            turn.hurry()
    if content.epoch == place.epoch and content.root == place.root and state.phase is not Phase.STARTING:
        if fresh:
            _hear_member(turn, message, content)
        if type(content) is not Beacon:
            _hear_payload(turn, message, content)
    elif (content.epoch, -content.root) > (place.epoch, -place.root):
        growth.hear_better_tree(turn, sender, message.sent, content)
    elif fresh:
        growth.hear_worse_tree(turn, sender, hears_me)
    if hears_me and fresh:
        link.unproven = False
    if link.waited and ((hears_me and fresh) or not (was_owing and _owes_proof(turn, sender))):
        state.links.answered(sender, turn.now, in_tree)
        turn.hurry()


def _hears_me(turn: Turn, content: TreeMessage) -> bool:
    """Whether the message shows that its sender has heard this node."""
    node = turn.view.node
    if type(content) is Beacon:
        return node in content.replies or content.parent == node
    return type(content) is Convergecast or node in content.children


def _owes_proof(turn: Turn, neighbour: int) -> bool:
    """Whether this node is calling to be heard, and not merely to hear."""
    state, place = turn.state, turn.state.place
    if neighbour == place.parent and (not place.adopted or place.request > place.request_heard):
        return True
    return (
        neighbour in state.wave.unacknowledged
        or neighbour in state.offers
        or neighbour in place.former_parents
        or neighbour in place.unverified
        or (state.phase is Phase.GROWING and neighbour in place.unheard)
    )


def _hear_member(turn: Turn, message: Message, content: TreeMessage) -> None:
    """The newest message so far from a neighbour in this tree."""
    state, place, sender = turn.state, turn.state.place, message.sender
    place.sent_at[sender] = message.sent
    if sender in place.unheard:
        place.unheard.remove(sender)
        state.links.of[sender].expected = False
        if not place.unheard:
            turn.hurry()
    if content.wave > state.wave.number and place.root == turn.root_key:
        _break(turn)
    elif type(content) is Beacon and content.depth is not None:
        growth.hear_place(turn, sender, content.parent, content.depth)
    elif type(content) is Convergecast and sender not in place.children:
        growth.hear_place(turn, sender, turn.view.node, 0)
    if sender == place.parent:
        _hear_parent(turn, content)
    elif sender in place.children:
        _hear_child(turn, sender, content)
    elif content.wave:
        place.spare_parents.pop(sender, None)
    if sender in place.heard_at:
        place.heard_at[sender] = turn.now
    if (place.former_parents or place.unverified) and type(content) is Beacon:
        _hear_reply(turn, sender, content.replies.get(turn.view.node))


def _hear_reply(turn: Turn, sender: int, revision: int | None) -> None:
    state, place = turn.state, turn.state.place
    if revision == NOT_A_CHILD:
        place.former_parents.discard(sender)
    if revision is not None and sender in place.unverified:
        place.unverified.remove(sender)
        state.wary = bool(place.unverified)
        turn.hurry()


def _hear_parent(turn: Turn, content: TreeMessage) -> None:
    place, wave = turn.state.place, turn.state.wave
    if content.wave < wave.number:
        _break(turn)
    if type(content) is not Beacon:
        return
    if content.wave == wave.number or content.request is Request.REGROW:
        place.request_heard = min(content.request, place.request)
    revision = content.replies.get(turn.view.node)
    if revision is None:
        place.doubting |= turn.view.node in content.calls
        return
    turn.hurry()
    place.adopted, place.doubting = revision != NOT_A_CHILD, True
    if not place.adopted:
        place.broken |= wave.number > 0
        wave.unacknowledged = {}
    elif content.wave > wave.number + 2 or (content.wave == wave.number and revision > wave.revision):
        _break(turn)
    elif content.wave > wave.number or revision == wave.revision:
        wave.unacknowledged.pop(place.parent, None)
    elif wave.answer:
        _note_lack(turn, wave.unacknowledged.setdefault(place.parent, Copies()))


def _hear_child(turn: Turn, child: int, content: TreeMessage) -> None:
    state, place, wave = turn.state, turn.state.place, turn.state.wave
    if content.wave == wave.number:
        if wave.unacknowledged.pop(child, None):
            turn.hurry()
    elif content.wave < wave.number and child in wave.unacknowledged:
        _note_lack(turn, wave.unacknowledged[child])
    else:
        _break(turn)
    if type(content) is not Beacon or content.request <= place.request:
        return
    if content.request is Request.REGROW or (content.wave == wave.number and state.phase is Phase.SETTLED):
        place.request = content.request
        turn.hurry()


def _note_lack(turn: Turn, copies: Copies) -> None:
    """The peer has spoken without the payload. The more copies there were, the likelier one is only late."""
    if turn.now >= copies.sent_at + copies.count:
        copies.owed = 1 + copies.count // 3
        turn.hurry()


def _break(turn: Turn) -> None:
    """This node or a peer has gone back to an old state."""
    turn.state.place.broken = True
    turn.hurry()


def _hear_payload(turn: Turn, message: Message, content: WaveBroadcast | Convergecast) -> None:
    place = turn.state.place
    if place.broken:
        return
    if type(content) is Convergecast:
        if message.sender in place.children and content.wave == turn.state.wave.number:
            waves.hear_answer(turn, message, content)
    elif message.sender == place.parent and turn.view.node in content.children:
        waves.hear_broadcast(turn, message, content)


def _is_final(content: TreeMessage) -> bool:
    return type(content) is WaveBroadcast and content.kind is WaveKind.FINAL


def _hear_result(turn: Turn, message: Message, content: TreeMessage | Detour) -> None:
    """An initialiser takes the first result that it hears, and gives it to anyone who speaks without one."""
    state = turn.state
    if type(content) is WaveBroadcast and content.kind is WaveKind.FINAL:
        if state.phase is not Phase.RETIRED:
            waves.begin(turn, waves.payload_of(message, content, NOTHING))
            state.replies = {message.sender}
        state.wave.unacknowledged.pop(message.sender, None)
        if turn.view.node in content.children:
            state.replies.add(message.sender)
    else:
        state.replies.add(message.sender)
    if state.replies:
        turn.hurry()
