"""Local repair of a tree link that is out for a while: a neighbour of both ends passes their messages on."""

from collections.abc import Iterator, Sequence

from node_agent.algorithm import EVERYONE, Message
from node_agent.cooperation.tree.messages import Beacon, Detour, WaveBroadcast, decode, encode
from node_agent.cooperation.tree.turn import Turn

#: The wait after which every so many calls also ask all neighbours to pass them on.
DETOUR_AFTER, DETOUR_EVERY = 12, 4
#: A link that needs this many detours in a row is left to time out.
MOST_DETOURS = 16


def is_wanted(turn: Turn, peer: int) -> bool:
    """Whether the call just made should also take a detour. A parent is only ever chosen on a real link."""
    place, link = turn.state.place, turn.state.links.of[peer]
    if link.waited < DETOUR_AFTER or peer not in place.heard_at or link.detours >= MOST_DETOURS:
        return False
    return link.calls % DETOUR_EVERY == 0 and (place.adopted or peer != place.parent)


def wrap(turn: Turn, messages: Sequence[Message]) -> Iterator[Message]:
    """Copies of this round's messages, for the peers that were last heard by a detour or need one."""
    for message in messages:
        content = decode(message.packed)
        calls = content.calls if isinstance(content, Beacon) else ()
        if isinstance(content, Beacon):
            addressees = sorted({*content.replies, *calls})
        else:
            addressees = list(content.children) if isinstance(content, WaveBroadcast) else [message.to]
        for peer in addressees:
            if peer in turn.state.relays or (peer in calls and is_wanted(turn, peer)):
                detour = Detour(turn.view.node, peer, turn.now, message.packed)
                yield Message(message.values, to=turn.state.relays.get(peer, EVERYONE), packed=encode(detour))


def pass_on(turn: Turn, message: Message, detour: Detour) -> None:
    link = turn.state.links.of.get(detour.target)
    if link and message.sender == detour.origin and not turn.state.links.is_gone(detour.target, turn.now):
        turn.state.to_pass_on.append(Message(message.values, to=detour.target, packed=message.packed))
        turn.hurry()
