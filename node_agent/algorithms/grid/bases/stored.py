"""What stored jobs and checkpoints hold, from any format."""

import msgspec
import numpy as np

from node_agent.algorithms.grid.maths.data import NO_INDICES, OTHER_BUS, SLACK_BUS, AreaData, Assets
from node_agent.algorithms.grid.maths.taps import TAP_COLUMNS
from node_agent.arrays import Floats, Plain, convert


def area_data(data: Plain) -> AreaData:
    return convert(data if "assets" in data else _from_format_1(data), AreaData)


def plain_data(struct: msgspec.Struct) -> Plain:
    parts = msgspec.structs.asdict(struct)
    return {
        name: plain_data(part) if isinstance(part, msgspec.Struct) else part for name, part in parts.items()
    }


def reordered_gossip(gossip: Floats, states: int) -> Floats:
    """In format 1, `ggn` packed the lower triangle of its gain matrix, and now it packs the upper."""
    if not len(gossip):
        return gossip
    row, column = np.triu_indices(states)
    return np.concatenate([gossip[:states], gossip[states + column * (column + 1) // 2 + row]])


def _from_format_1(data: Plain) -> Plain:
    """It held only closed branches, nothing of units, and a row of channel -1 for each reference angle."""
    meters, buses, branches = data["channel"] >= 0, len(data["bus"]), len(data["ends"])
    reference, rank = data["at"][~meters], np.full(data["owned"], OTHER_BUS)
    rank[reference] = SLACK_BUS
    assets = Assets(
        case="the case",
        base_mva=np.nan,
        number=data["number"],
        base_kv=np.full(buses, np.nan),
        vm_limits=np.full((buses, 2), np.nan),
        ends=data["ends"],
        circuit=np.ones(branches, np.int64),
        closed=np.ones(branches, bool),
        ratio=np.zeros(branches),
        rating=np.full((branches, 2), np.nan),
        max_loading=np.full(branches, 100.0),
        tap_steps=np.full((branches, TAP_COLUMNS), np.nan),
    )
    rows = {name: data[name][..., meters] for name in ("kind", "at", "terminal", "channel", "value", "sigma")}
    return (
        data
        | rows
        | {
            "assets": assets,
            "rank": rank,
            "reference": reference,
            "switches": NO_INDICES,
            "pseudo": np.zeros(meters.sum(), bool),
            "zero_sigma": np.full(meters.sum(), np.inf),
            "scan": np.arange(len(data["value"])),
        }
    )
