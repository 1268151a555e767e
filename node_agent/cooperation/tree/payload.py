"""What an algorithm puts into a wave, and whose data that holds."""

import msgspec

from node_agent.arrays import NO_VALUES, Floats


class Coverage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Whose data a payload holds. The coverages of disjoint sets of nodes add up."""

    rows: int = 0
    newest: float = 0.0  # the time of the newest row; 0 where rows have no times
    contributors: int = 0  # members that put in at least one row
    members: int = 0  # nodes, relays included
    checksum: int = 0  # the members' `keyed.membership`

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(
            self.rows + other.rows,
            max(self.newest, other.newest),
            self.contributors + other.contributors,
            self.members + other.members,
            self.checksum + other.checksum,
        )


NOTHING = Coverage()


class Payload(msgspec.Struct):
    """A broadcast, or an answer to one. Each value costs 8 bytes; a small tag costs one."""

    values: Floats = NO_VALUES
    tags: tuple[int, ...] = ()
    final: bool = False  # set by the root; the tree carries it down
    packed: bytes = b""  # the algorithm's own encoding; each byte costs one
    #: Set by the tree: an answer's subtree, or the total from which the root decided a broadcast.
    coverage: Coverage = NOTHING
