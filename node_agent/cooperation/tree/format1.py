"""Takes up a node's state from a checkpoint of format 1, whose tree cannot go on."""

import msgspec

from node_agent.arrays import NO_VALUES, Floats, Plain, convert
from node_agent.cooperation.generics import MemoryT
from node_agent.cooperation.tree.messages import NOBODY
from node_agent.cooperation.tree.payload import Payload
from node_agent.cooperation.tree.state import Phase, TreeState, Wave


class _Payload(msgspec.Struct):
    values: Floats = NO_VALUES
    tags: tuple[int, ...] = ()


class _State(msgspec.Struct):
    waves: int
    epoch: int
    retired: bool
    forward: dict[int, _Payload]


def migrate(saved: Plain, fresh: TreeState[MemoryT]) -> TreeState[MemoryT]:
    """`fresh` holds the saved memory. The node founds a tree of the next epoch, unless it has retired."""
    old = convert(saved, _State)
    fresh.broadcasts, fresh.place.epoch, fresh.place.broken = old.waves, old.epoch, old.epoch >= 0
    if old.retired:
        result = Payload(old.forward[NOBODY].values, old.forward[NOBODY].tags, final=True)
        fresh.phase, fresh.wave = Phase.RETIRED, Wave(1, result, {NOBODY: result})
    return fresh
