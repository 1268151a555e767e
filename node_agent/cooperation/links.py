"""What a node learns of its links, from nothing but what it hears on them.

A node that needs something of a neighbour *calls* it, less and less often, until it answers. Waiting is
counted over those calls, so a node's own sleep does not count. The failure time-out is the longest of:

- a floor, which grows with the network because any of its links can raise a false alarm;
- a multiple of the longest wait that ended well on a tree link nearby, which neighbours pass on;
- twice the wait after which this neighbour was last given up wrongly.

The last two fade. Since each false alarm lengthens the time-out, any link that works both ways is
waited for in the end.
"""

import math

import msgspec

#: Rounds from a message to its reply, when neither is lost or late.
ROUND_TRIP = 2
LONGEST_TIMEOUT = 2**16
#: A time-out is this many times the longest wait that ended well.
MARGIN = 1.5
#: Rounds in which a learnt time-out shrinks by one: that of the neighbourhood, and that of one link.
SHARED_FADE, LINK_FADE = 32, 1024
#: A neighbour that comes back after more than this many time-outs was really away.
REALLY_AWAY = 8


def scattered(mean: int, salt: int) -> int:
    """From half to three halves of `mean`. Regular repeats might always fall in a neighbour's sleep."""
    return (mean + 1) // 2 + (salt * 0x9E3779B1 >> 16) % (mean // 2 * 2 + 1)


def gap_after(waited: int) -> int:
    """Rounds to the next call. After four misses they come quickly, to tell a lossy link from a dead one."""
    if waited < 4 * ROUND_TRIP:
        return ROUND_TRIP
    return scattered(min(max(math.isqrt(waited) // 3, 1), 4 + waited // 1024), waited)


class Link(msgspec.Struct, array_like=True, gc=False):
    heard_at: int = 0
    #: The mean silence on the link, in beacon intervals: 1 on a sound one, and about the expected number
    #: of transmissions on a lossy one.
    cost: float = 1.0
    waited: int = 0  # over the calls since it last answered
    calls: int = 0  # how many those were
    call_at: int = 0
    detours: int = 0  # waits that a detour ended, since the link itself was last heard
    unproven: bool = False  # it must show that it hears this node before it may be the parent
    expected: bool = False  # a tree left it out, so the next waits its whole time-out for it
    gave_up: int = 0  # the wait after which this node last went on without it
    lost_at: int = 0  # the round in which it timed out as a parent or child, until it is heard again
    timeout_ends: int = 0  # the round by which its own time-out will have faded


class Links(msgspec.Struct):
    floor: int
    interval: int  # between an idle node's beacons
    of: dict[int, Link]
    shared_ends: int = 0  # the round by which the neighbourhood's time-out will have faded

    @classmethod
    def new(cls, neighbours: list[int], size: int, interval: int) -> "Links":
        return cls(10 + 2 * size.bit_length(), interval, {neighbour: Link() for neighbour in neighbours})

    def shared_timeout(self, now: int) -> int:
        return max(self.floor, (self.shared_ends - now) // SHARED_FADE)

    def short_timeout(self, now: int) -> int:
        """For where giving up too soon is mended locally."""
        return min((self.shared_timeout(now) + self.floor // 2) // 3, self.floor)

    def is_gone(self, neighbour: int, now: int) -> bool:
        """Whether it has been silent for as long as a parent would have allowed."""
        return now - self.of[neighbour].heard_at >= self.interval + self.shared_timeout(now)

    def own_timeout(self, neighbour: int, now: int) -> int:
        return (self.of[neighbour].timeout_ends - now) // LINK_FADE

    def timed_out(self, neighbour: int, now: int, times: int = 1) -> bool:
        link = self.of[neighbour]
        if link.waited < self.floor or now < link.call_at:
            return False
        return link.waited >= max(times * self.shared_timeout(now), self.own_timeout(neighbour, now))

    def news(self, now: int) -> int:
        """The time-out to pass on, or 0. One less than this node's, so that no echo keeps it from fading."""
        timeout = self.shared_timeout(now) - 1
        return timeout if timeout > self.floor else 0

    def share(self, timeout: float, now: int) -> None:
        self.shared_ends = max(self.shared_ends, now + SHARED_FADE * int(min(timeout, LONGEST_TIMEOUT)))

    def call(self, neighbour: int, now: int) -> bool:
        """Whether a call is due. If so it counts as made."""
        link = self.of[neighbour]
        if now < link.call_at:
            return False
        gap = gap_after(link.waited)
        link.waited += gap
        link.calls += 1
        link.call_at = now + gap
        return True

    def heard(self, neighbour: int, now: int) -> None:
        link = self.of[neighbour]
        silence, link.heard_at = (now - link.heard_at) / self.interval, now
        if silence > 1.0:
            link.cost += (min(silence, 16.0) - link.cost) * min(silence / 8, 0.5)
        else:
            link.cost += (1.0 - link.cost) * silence / 8
        link.detours = 0
        if link.lost_at:
            if now - link.lost_at <= REALLY_AWAY * link.gave_up + self.interval:
                self.share(MARGIN * link.gave_up, now)
            self.missed(neighbour, now)

    def answered(self, neighbour: int, now: int, in_tree: bool) -> None:
        link = self.of[neighbour]
        if in_tree and link.waited > 4 * ROUND_TRIP:
            self.share(MARGIN * link.waited + self.floor / 2, now)
        link.waited = link.calls = link.call_at = 0

    def give_up(self, neighbour: int) -> None:
        link = self.of[neighbour]
        link.gave_up, link.expected = link.waited, False

    def lose(self, neighbour: int, now: int) -> None:
        link = self.of[neighbour]
        link.gave_up, link.lost_at, link.unproven = link.waited, now, True

    def missed(self, neighbour: int, now: int) -> None:
        """It was given up too soon."""
        link = self.of[neighbour]
        ends = now + LINK_FADE * min(2 * link.gave_up, LONGEST_TIMEOUT)
        link.timeout_ends, link.gave_up, link.lost_at = max(link.timeout_ends, ends), 0, 0

    def reluctance(self) -> dict[int, int]:
        """Rounds to hope for a better parent than each neighbour. A weak link is a last resort, no more."""
        fair = 1.5 * min(link.cost for link in self.of.values())
        return {neighbour: max(int(4 * (link.cost - fair)), 0) for neighbour, link in self.of.items()}
