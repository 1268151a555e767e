"""An area's model from its operator's own case, joined to the ties that its kit holds.

The kit decides all that areas share: the ties, the ids of their ends, and their angles at a flat start. The
rest gets ids that no other area has. Each area may keep its own base power, since rows enter in sigmas.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import NO_INDICES, AreaData, Assets, Conventions
from node_agent.algorithms.grid.maths.model import wrapped
from node_agent.algorithms.grid.scans.meters import no_measurements
from node_agent.algorithms.grid.scans.rows import Categories, bus_places
from node_agent.algorithms.grid.wls.islands import components
from node_agent.arrays import Floats, Ints, Mask
from node_agent.errors import InputError
from orchestrator.problems.grid.case import ISOLATED, TYPE, GridCase, some
from orchestrator.problems.grid.division import Division

IDS_OF_AN_AREA = 2**24
MOST_TURN_DEG = 10.0  # between the angles at no load that the ties and the case give


def own_network(kit: AreaData, case: GridCase, conventions: Conventions) -> AreaData:
    """The case may hold the ties and what lies beyond them, or not. Raises `InputError`."""
    ties = np.flatnonzero((kit.assets.ends >= kit.owned).any(axis=1))
    border = np.unique(kit.assets.ends[ties])
    labels = [kit.assets.bus_name[at] if kit.assets.bus_name else str(kit.assets.number[at]) for at in border]
    row = np.full(len(kit.bus), -1)  # each of the kit's buses in the case
    row[border] = bus_places(Categories.of(labels), case.assets)
    near, far = border[border < kit.owned], border[border >= kit.owned]
    if absent := [label for label, at in zip(labels, near, strict=False) if row[at] < 0]:
        raise InputError(f"{case.name}: it has no bus {some(absent)}, where a tie of area {kit.name} ends")
    mine = _own_buses(case, row[kit.assets.ends[ties]], row[near], row[far])
    bus = case.bus.copy()
    bus[~mine, TYPE] = ISOLATED
    cut = dataclasses.replace(case, bus=bus)
    own = Division(cut, no_measurements(), np.where(mine, 0, -1), conventions=conventions).area(0)

    local = np.full(len(kit.bus), -1)  # and in the area
    local[near], local[far] = own.bus.searchsorted(row[near]), own.owned + np.arange(len(far))
    first, scale = IDS_OF_AN_AREA * (int(kit.owner[0]) + 1), kit.assets.base_mva / case.base_mva
    ids, counts = first + own.bus, np.zeros(own.owned, np.int64)
    ids[local[near]], counts[local[near]] = kit.bus[near], kit.ties[near]
    start = own.start + _turn(case, kit.start[near] - case.no_load_angles[row[near]])
    start[local[near]] = kit.start[near]
    place = np.full(len(kit.branch), -1)
    place[ties] = len(own.branch) + np.arange(len(ties))
    half_open = kit.half_open[place[kit.half_open // 2] >= 0]
    return replace(
        own,
        name=kit.name,
        assets=_with_ties(own.assets, kit.assets, ties, local, _far_buses(kit.assets, far, row[far], case)),
        bus=np.append(ids, kit.bus[far]),
        owner=np.append(np.full(own.owned, kit.owner[0]), kit.owner[far]),
        ties=np.append(counts, kit.ties[far]),
        reference=NO_INDICES,
        start=np.append(start, kit.start[far]),
        branch=np.append(first + own.branch, kit.branch[ties]),
        admittance=np.concatenate([own.admittance, scale * kit.admittance[ties]]),
        switches=np.append(own.switches, place[np.intersect1d(kit.switches, ties)]),
        half_open=np.append(own.half_open, 2 * place[half_open // 2] + half_open % 2),
        tapped_at_to=np.append(own.tapped_at_to, place[np.intersect1d(kit.tapped_at_to, ties)]),
        grid_buses=own.owned + kit.grid_buses,
    )


def _own_buses(case: GridCase, tie_ends: Ints, near: Ints, far: Ints) -> Mask:
    """All but the far ends of ties, and whatever is reached only through those."""
    ends, far = case.ends[case.usable], far[far >= 0]
    drawn = {frozenset(pair) for pair in ends.tolist()} & {frozenset(pair) for pair in tie_ends.tolist()}
    if len(clashing := np.setdiff1d(far, [bus for pair in drawn for bus in pair])):
        raise InputError(
            f"{case.name}: bus {some(case.numbers[clashing])} is another area's in the table of ties, but "
            "this case has no tie to it; give one of the two buses another number"
        )
    beyond = np.isin(ends, far)
    part = components(len(case.bus), ends[~beyond.any(axis=1)])
    mine = case.modelled & ~np.isin(part, np.setdiff1d(part[ends[beyond.any(axis=1)]], part[near]))
    mine[near] = True
    return mine


def _turn(case: GridCase, differences: Floats) -> float:
    """What takes the case's angles to those that the areas share."""
    if np.degrees(abs(wrapped(differences - differences[:1]))).max(initial=0) > MOST_TURN_DEG:
        raise InputError(
            f"{case.name}: its transformers turn the angles between the ends of its ties; give each tie's "
            "angle at no load in the column `angle` of the table of ties"
        )
    return float(differences[0]) if len(differences) else 0.0


def _far_buses(kit: Assets, far: Ints, rows: Ints, case: GridCase) -> Assets:
    """As the case has them, where it does. Those that the kit only names get the next free numbers."""
    number = case.numbers.max() + 1 + np.arange(len(far)) if kit.bus_name else kit.number[far]
    return replace(
        kit,
        number=np.where(rows < 0, number, case.numbers[rows]),
        bus_name=[kit.bus_name[at] if kit.bus_name else "" for at in far],
        base_kv=np.where(rows < 0, kit.base_kv[far], case.assets.base_kv[rows]),
        vm_limits=kit.vm_limits[far],
    )


def _with_ties(own: Assets, kit: Assets, ties: Ints, local: Ints, far: Assets) -> Assets:
    parts = {name: getattr(far, name) for name in ("number", "base_kv", "vm_limits")}
    parts |= {
        name: getattr(kit, name)[ties] for name in ("circuit", "closed", "ratio", "max_loading", "tap_steps")
    }
    parts |= {"ends": local[kit.ends[ties]], "rating": kit.rating[ties] * kit.base_mva / own.base_mva}
    return replace(
        own,
        **{name: np.concatenate([getattr(own, name), part]) for name, part in parts.items()},
        bus_name=(own.bus_name or [""] * len(own.number)) + far.bus_name,
        branch_name=own.branch_name and own.branch_name + [""] * len(ties),
    )
