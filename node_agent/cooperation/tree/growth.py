"""How a tree grows, and how it is repaired. The rules:

1. A node joins the best open tree that it hears of, under the neighbour with the best link. Only the
   network's centre, or the root of the tree before, takes a new tree over.
2. Its parent must show that it hears it: before the node answers, if any message has been lost there. Until
   it answers it may turn to another parent, and afterwards never within this tree. So nobody counts twice.
3. While the tree is open, repair is local: a node that gains or loses a child revises its answer.
4. The root's first broadcast closes the tree. After that, a node that loses its parent or a child founds a
   tree of the next epoch. A node that was left out asks the root for one.
5. A node that restarts keeps its place if its parent and children show that its state is up to date.
"""

from node_agent.cooperation.links import ROUND_TRIP
from node_agent.cooperation.tree.messages import NOBODY, Beacon, Envelope, Request
from node_agent.cooperation.tree.payload import NOTHING
from node_agent.cooperation.tree.state import Offer, Phase, Place, Wave
from node_agent.cooperation.tree.turn import Turn

#: Rounds for each hop that a node allows the centre's tree to reach it, before it founds its own.
HEAD_START = 4


def start_at(turn: Turn) -> int:
    rank = turn.view.rank
    return HEAD_START * (rank + 2) if rank else 0


def found(turn: Turn, epoch: int) -> None:
    _enter(turn, epoch, turn.root_key, NOBODY, 0)


def resume(turn: Turn) -> None:
    state = turn.state
    state.wary, state.offers = True, {}
    state.place.unverified = set(state.place.heard_at)
    for link in state.links.of.values():
        link.waited = link.call_at = 0


def maintain(turn: Turn) -> None:
    """Act on what was heard, and on what was not."""
    state = turn.state
    if state.offers:
        _weigh_offers(turn)
    if state.phase is Phase.STARTING:
        if state.wary or state.place.broken or turn.now >= start_at(turn):
            found(turn, state.place.epoch + 1)
        return
    if not state.place.adopted:
        state.place.doubting |= bool(state.place.unheard) and turn.now >= state.place.entered_at + ROUND_TRIP
        _try_spare_parent(turn)
    _notice_failures(turn)
    if state.place.broken:
        found(turn, state.place.epoch + 1)
    if state.phase is Phase.GROWING and not awaited(turn):
        _stop_waiting(turn)


def _stop_waiting(turn: Turn) -> None:
    state, links = turn.state, turn.state.links
    for neighbour in state.place.unheard:
        links.give_up(neighbour)
        if turn.algorithm.once or not links.is_gone(neighbour, turn.now):
            state.place.absent.add(neighbour)
    state.phase = Phase.COLLECTING


def awaited(turn: Turn) -> list[int]:
    """The neighbours that may yet turn out to be children. The wait is short: a late one is still taken."""
    links, now = turn.state.links, turn.now
    wait = links.short_timeout(now)
    return [
        neighbour
        for neighbour in turn.state.place.unheard
        if links.of[neighbour].waited < wait
        or (links.of[neighbour].expected and not links.timed_out(neighbour, now))
    ]


def hear_better_tree(turn: Turn, sender: int, sent: int, message: Envelope) -> None:
    state = turn.state
    if message.wave:
        state.offers[sender] = Offer(message.epoch, message.root, 0, False, 0, sent)
    elif type(message) is Beacon and message.depth is not None:
        known = state.offers.get(sender)
        since = known.since if known and known.open else turn.now
        state.offers[sender] = Offer(message.epoch, message.root, message.depth, True, since, sent)
    turn.hurry()


def hear_worse_tree(turn: Turn, sender: int, hears_me: bool) -> None:
    state = turn.state
    state.offers.pop(sender, None)
    if not hears_me:
        state.replies.add(sender)
    elif sender in state.place.heard_at:  # it has lost its state
        state.place.broken = True
    elif state.wave.number:
        _leave_out(turn, sender)
    turn.hurry()


def hear_place(turn: Turn, sender: int, parent: int, depth: int) -> None:
    """A neighbour in this tree, and still in wave 0, has named its parent."""
    state, place, node = turn.state, turn.state.place, turn.view.node
    if parent == node:
        if sender not in place.children:
            _adopt(turn, sender)
    elif sender in place.children:
        place.broken |= bool(state.wave.number) or sender in state.wave.revisions  # counted here already
        _disown(turn, sender)
    elif not place.adopted and (depth, sender) < (place.depth, node):
        place.spare_parents[sender] = depth


def knocks(turn: Turn) -> list[int]:
    """Neighbours in a better tree that must first hear of this node."""
    links = turn.state.links
    return [one for one, offer in turn.state.offers.items() if not offer.open or links.of[one].unproven]


def _adopt(turn: Turn, child: int) -> None:
    state = turn.state
    if state.wave.number:
        _leave_out(turn, child)
        return
    state.place.children[child], state.place.heard_at[child] = NOTHING, turn.now
    if child in state.place.absent:  # it may believe that its answer is still here
        state.place.absent.remove(child)
        state.replies.add(child)
    reopen(turn)


def _disown(turn: Turn, child: int) -> None:
    place, wave = turn.state.place, turn.state.wave
    for record in (place.children, place.heard_at, wave.answers, wave.revisions, wave.absent):
        record.pop(child, None)
    place.unverified.discard(child)
    place.absent.add(child)
    reopen(turn)


def reopen(turn: Turn) -> None:
    """The subtree has changed, so any answer must be revised."""
    state = turn.state
    if state.phase is Phase.ANSWERED:
        state.phase, state.wave.answer, state.wave.unacknowledged = Phase.COLLECTING, None, {}
    state.wave.hoped = 0
    turn.hurry()


def _leave_out(turn: Turn, neighbour: int) -> None:
    turn.state.links.missed(neighbour, turn.now)
    turn.state.links.of[neighbour].expected = True
    turn.state.place.request = Request.REGROW
    turn.hurry()


def _weigh_offers(turn: Turn) -> None:
    state, links = turn.state, turn.state.links
    for neighbour in knocks(turn):
        if links.timed_out(neighbour, turn.now):
            links.give_up(neighbour)
            links.missed(neighbour, turn.now)
            links.answered(neighbour, turn.now, in_tree=False)
            del state.offers[neighbour]
    proven = {one: offer for one, offer in state.offers.items() if not links.of[one].unproven}
    if not proven:
        return
    reluctance = links.reluctance()
    waits = {one: max(offer.since + 1 + reluctance[one] - turn.now, 0) for one, offer in proven.items()}
    sender = min(proven, key=lambda one: _merit(proven[one], waits[one], links.of[one].cost))
    offer = proven[sender]
    if offer.root == turn.root_key or (state.wary and offer.open):  # it may have been counted there
        state.wary = False
        found(turn, offer.epoch + 1)
    elif not offer.open:
        state.wary = False
        state.place.broken |= state.phase is Phase.STARTING
    elif turn.root_key < offer.root and (turn.view.rank == 0 or _is_root(turn)):
        found(turn, offer.epoch)
    elif not waits[sender]:
        _enter(turn, offer.epoch, offer.root, sender, offer.depth + 1)


def _merit(offer: Offer, wait: int, cost: float) -> tuple[int, int, bool, int, int, float]:
    return -offer.epoch, offer.root, not offer.open, wait, offer.depth, cost


def _is_root(turn: Turn) -> bool:
    """Of a tree that came to do some work."""
    return turn.state.place.parent == NOBODY and turn.state.wave.number > 0


def _enter(turn: Turn, epoch: int, root: int, parent: int, depth: int) -> None:
    state, offers = turn.state, turn.state.offers
    members = {one: offer for one, offer in offers.items() if (offer.epoch, offer.root) == (epoch, root)}
    state.offers = {
        one: offer for one, offer in offers.items() if (offer.epoch, -offer.root) > (epoch, -root)
    }
    state.interruptions += state.wave.number > 0 and state.phase is not Phase.SETTLED
    state.place = place = Place(epoch, root, depth, parent, turn.now, adopted=parent == NOBODY)
    place.sent_at = {one: offer.sent for one, offer in members.items()}
    place.unheard = state.links.of.keys() - members.keys()
    if parent != NOBODY:
        place.heard_at[parent] = turn.now
        place.spare_parents = {
            one: offer.depth
            for one, offer in members.items()
            if offer.open and (offer.depth, one) < (depth, turn.view.node)
        }
    state.phase, state.wave, state.beacon_at = Phase.GROWING, Wave(), turn.now


def _try_spare_parent(turn: Turn) -> None:
    """A spare parent comes before this node in (depth, number), so no loop can form."""
    state, place, links = turn.state, turn.state.place, turn.state.links
    link = links.of[place.parent]
    if link.waited < links.short_timeout(turn.now):
        return
    if state.wave.revision or place.unverified:
        return
    spares = [one for one in place.spare_parents if one != place.parent and not links.of[one].unproven]
    if not spares:
        return
    link.unproven, reluctance = True, links.reluctance()
    place.former_parents.add(place.parent)
    del place.heard_at[place.parent]
    place.parent = min(spares, key=lambda one: (reluctance[one], place.spare_parents[one], one))
    place.former_parents.discard(place.parent)
    place.heard_at[place.parent] = state.beacon_at = turn.now


def _notice_failures(turn: Turn) -> None:
    state, place, links = turn.state, turn.state.place, turn.state.links
    called = [peer for peer in place.heard_at if links.of[peer].waited >= links.floor]
    if not (called or place.former_parents):
        return
    busy = state.phase is not Phase.SETTLED or state.wave.unacknowledged
    deaf_parent = not place.adopted and turn.now - links.of[place.parent].heard_at <= 2 * ROUND_TRIP
    times = 2 if busy and not deaf_parent else 1  # a false alarm would cost the work in hand
    for peer in [peer for peer in called if links.timed_out(peer, turn.now, times)]:
        links.lose(peer, turn.now)
        if peer == place.parent or state.wave.number:
            place.broken = True
        else:
            _disown(turn, peer)
    if place.former_parents:
        place.former_parents = {one for one in place.former_parents if not links.timed_out(one, turn.now)}
