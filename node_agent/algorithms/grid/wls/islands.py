"""Islands across areas: which are dead, and which bus holds each one's angles.

An area reports its connected *pieces* and the branch ends that leave them. The root joins them up, and also
settles each tie's status and tap by the newer of its two ends' reports. Ends that differ in one scan leave it
open at one end.

An island is dead if its voltmeters mostly say so, or if it has no source and no meter shows life. Buses that
read dead behind a closed branch are cut off there, unless one failed voltmeter explains it as well.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from node_agent.algorithms.grid.maths.data import (
    IM,
    OTHER_BUS,
    PF,
    QF,
    SLACK_BUS,
    VM,
    AreaData,
    GridTopology,
    is_angle,
)
from node_agent.algorithms.grid.wls.memory import ScanSetup, assumed_topology, rejected_rows
from node_agent.algorithms.grid.wls.messages import (
    Assumptions,
    BranchEnd,
    IslandPiece,
    IslandPlan,
    TieSetting,
)
from node_agent.arrays import Floats, Ints, Mask

DEAD_VOLTAGE, LIVE_VOLTAGE = 0.1, 0.5  # per unit
LIVE_SIGMAS = 4.5  # a power or current above this shows life
SLACK_PREFERENCE = 3  # the reference leaves the slack only for an observable island this many times as large


def components(size: int, pairs: Ints) -> Ints:
    """Each vertex's component, given the edges (edges, 2)."""
    pairs = pairs.reshape(-1, 2).astype(np.int32)
    pairs = pairs[pairs[:, 0].argsort()]
    parts = (
        np.ones(len(pairs)),
        pairs[:, 1].copy(),
        pairs[:, 0].searchsorted(np.arange(size + 1)).astype(np.int32),
    )
    return connected_components(sparse.csr_array(parts, (size, size)), directed=False)[1].astype(np.int64)


def signs_of_life(data: AreaData, value: Floats, sigma: Floats) -> tuple[Mask, Mask, Mask]:
    """For one scan or several: voltmeters that read dead, meters that show life, and other idle meters."""
    present, voltmeter = (sigma < np.inf) & ~data.pseudo & (data.zero_sigma == np.inf), data.kind == VM
    of_flow = present & ((data.kind < VM) | (data.kind == IM))
    flowing = of_flow & (abs(value) > LIVE_SIGMAS * sigma)
    return (
        present & voltmeter & (value < DEAD_VOLTAGE),
        flowing | present & voltmeter & (value > LIVE_VOLTAGE),
        of_flow & ~flowing,
    )


def find_pieces(
    data: AreaData, setup: ScanSetup, determined: Mask
) -> tuple[Ints, list[IslandPiece], list[BranchEnd]]:
    """Each own bus's piece by its label, the pieces, and the branch ends. `determined` flows join buses."""
    value, sigma = data.readings(setup.scan)
    sigma, ends, owned = sigma.copy(), data.assets.ends, data.owned
    sigma[rejected_rows(data, setup)] = np.inf
    dead, live, idle = signs_of_life(data, value, sigma)
    flow = data.terminal >= 0
    through = data.terminal[flow & live & (data.kind != QF)]  # a half-open line still charges
    carrying = np.zeros(ends.size, np.int64)
    carrying[data.terminal[flow & idle]], carrying[through] = -1, 1
    dark = np.zeros(len(data.bus), bool)
    dark[data.at[dead]] = True
    dark[data.at[live]] = dark[ends[through // 2]] = False

    closed, inner = assumed_topology(data, setup).closed, (ends < owned).all(axis=1)
    joining = closed & inner & determined & (dark[ends[:, 0]] == dark[ends[:, 1]])
    part = components(owned, ends[joining])
    by_rank = np.lexsort((data.bus[:owned], data.rank))
    best = by_rank[np.unique(part[by_rank], return_index=True)[1]]
    present = sigma < np.inf
    dead_meters, live_meters, idle_meters, angles, voltmeters = (
        np.bincount(part[data.at[rows]], minlength=len(best))
        for rows in (dead, live, idle, is_angle(data.kind) & present, (data.kind == VM) & live)
    )
    metered = np.ones(ends.size, bool)
    for kind in (PF, QF):
        metered &= np.bincount(data.terminal[(data.kind == kind) & present], minlength=ends.size) > 0
    spanning = joining & (metered[0::2] | metered[1::2])
    spanned = not len(data.switches) and (
        (spanning == joining).all() or components(owned, ends[spanning]).max() == part.max()
    )
    columns = data.bus[best], data.rank[best], np.bincount(part), live_meters, dead_meters, idle_meters
    precedence = data.owner[best] if data.live and data.live.model else np.zeros(len(best), np.int64)
    pieces = [
        IslandPiece(*row)
        for row in zip(
            *(
                each.tolist()
                for each in (
                    *columns,
                    dark[best],
                    angles,
                    np.full(len(best), spanned),
                    voltmeters > 0,
                    precedence,
                )
            ),
            strict=True,
        )
    ]

    label = np.append(data.bus[best][part], np.full(len(data.bus) - owned, -1))
    leaving = ~inner | closed & (label[ends[:, 0]] != label[ends[:, 1]])
    branch, end = np.nonzero(leaving[:, None] & (ends < owned))
    reported, since = data.reported(setup.scan)
    parts = (
        data.branch[branch], label[ends[branch, end]], reported.closed[branch], metered[2 * branch + end],
        carrying[2 * branch + end], reported.ratio[branch], determined[branch], *since[branch].T, end,
    )  # fmt: skip
    rows = zip(
        *(each.tolist() for each in parts), map(tuple, reported.half_open[branch].tolist()), strict=True
    )
    return label[:owned], pieces, [BranchEnd(*row) for row in rows]


def failed_voltmeters(data: AreaData, setup: ScanSetup) -> Ints:
    """The rows that read no voltage at a bus that is taken as energised. They would only wreck the fit."""
    value, sigma = data.readings(setup.scan)
    rows = ((data.kind == VM) & (value < DEAD_VOLTAGE)).nonzero()[0]
    if not len(rows):
        return rows
    return rows[(sigma[rows] < np.inf) & ~setup.reported.dead[data.at[rows]] & data.reject]


def failed_meters(data: AreaData, setup: ScanSetup) -> Ints:
    """The failed voltmeters, and a bus's other meters if all read exactly 0, as from a dead RTU."""
    if not len(rows := failed_voltmeters(data, setup)):
        return rows
    value, sigma = data.readings(setup.scan)
    real = (sigma < np.inf) & ~data.pseudo & (data.zero_sigma == np.inf)
    with_flows = np.intersect1d(data.at[rows], data.at[real & (data.terminal >= 0)])
    silent = np.setdiff1d(with_flows, data.at[real & (value != 0)])
    return np.union1d(rows, np.flatnonzero(real & np.isin(data.at, silent)))


def live_buses(data: AreaData, value: Floats, sigma: Floats) -> Mask:
    """The sources, and the buses at which a reading shows life."""
    live, found = signs_of_life(data, value, sigma)[1], np.zeros(len(data.bus), bool)
    found[: data.owned] = data.rank < OTHER_BUS
    found[data.at[live]] = found[data.assets.ends[data.terminal[live & (data.terminal >= 0)] // 2]] = True
    return found


def adopt(data: AreaData, scan: int, plan: IslandPlan, piece: Ints) -> GridTopology:
    """The network as reported, with what the root has added."""
    topology = data.reported(scan)[0]
    topology.dead[: data.owned] = np.isin(piece, plan.dead) if plan.dead else False
    for tie in plan.ties:
        for branch in np.flatnonzero(data.branch == tie.branch):
            topology.closed[branch], topology.ratio[branch] = tie.closed, tie.ratio
            topology.half_open[branch] = tie.half_open
            near, far = np.sort(data.assets.ends[branch])
            if far >= data.owned:
                topology.dead[far] = any(label != piece[near] for label in tie.dead_pieces)
    references = np.flatnonzero(np.isin(data.bus[: data.owned], plan.references))
    return replace(topology, references=references)


class _Link:
    """A branch between pieces, from the reports of its ends. An absent area leaves only one."""

    def __init__(self, ends: list[BranchEnd], found: dict[int, bool]) -> None:
        self.ends, self.branch, self.pieces = ends, ends[0].branch, [end.piece for end in ends]
        newest = max(ends, key=lambda end: (end.closed_since, not end.closed, end.half_open))
        self.reported, self.half_open = newest.closed, newest.half_open
        for end in ends:
            if end.closed and not newest.closed and end.closed_since == newest.closed_since:
                self.half_open = end.end == 0, end.end == 1
        self.ratio = max(ends, key=lambda end: (end.ratio_since, end.ratio)).ratio
        self.closed = found.get(self.branch, self.reported)
        self.determined = all(end.determined for end in ends)
        self.metered = any(end.metered for end in ends)
        self.carrying = any(end.carrying > 0 for end in ends)
        self.idle = not self.carrying and any(end.carrying < 0 for end in ends)

    def setting(self, dead: set[int]) -> TieSetting | None:
        settled = self.reported, self.ratio, self.half_open
        agreed = all((end.closed, end.ratio, end.half_open) == settled for end in self.ends)
        dead_pieces = [label for label in self.pieces if label in dead]
        return (
            None
            if agreed and not dead_pieces
            else TieSetting(self.branch, self.reported, self.ratio, dead_pieces, self.half_open)
        )


def plan_islands(
    pieces: list[IslandPiece], branch_ends: list[BranchEnd], assumptions: Assumptions
) -> IslandPlan:
    by_branch: dict[int, list[BranchEnd]] = defaultdict(list)
    for end in branch_ends:
        by_branch[end.branch].append(end)
    found = {
        each.branch: each.fault == "closed"
        for each in assumptions.corrections
        if each.fault not in ("tap", "model")
    }
    links = [_Link(ends, found) for _, ends in sorted(by_branch.items())]
    closed = [link for link in links if link.closed]
    dead = set() if assumptions.doubt_blackouts else _blacked_out(pieces, closed)
    closed = [link for link in closed if dead.isdisjoint(link.pieces)]
    fed_from_outside = {link.pieces[0] for link in closed if len(link.pieces) == 1}
    references, islands = [], _groups([piece for piece in pieces if piece.label not in dead], closed)
    for island in islands:
        live = sum(piece.live_readings for piece in island)
        fed = any(piece.rank < OTHER_BUS or piece.label in fed_from_outside for piece in island)
        # With a source and signs of life, even many dead voltmeters only show a trip, which `breaks` places.
        supplied = fed and (live > 1 or any(piece.has_voltmeter for piece in island))
        outvoted = sum(piece.dead_voltmeters for piece in island) > live
        if (outvoted and not supplied) or not (live or fed):
            dead.update(piece.label for piece in island)
        elif not any(piece.measured_angles for piece in island):
            references.append(_reference(island, closed))
    ties = [setting for link in links if (setting := link.setting(dead))]
    observable = not dead and not fed_from_outside and all(piece.metered for piece in pieces)
    observable &= not any(piece.dead_voltmeters for piece in pieces)  # see `failed_meters`
    if observable:
        spanning = [link for link in closed if link.metered]
        groups = islands if len(spanning) == len(closed) else _groups(pieces, spanning)
        observable = len(groups) == len(islands) and all(
            any(piece.has_voltmeter for piece in island)
            and not any(piece.measured_angles for piece in island)
            for island in islands
        )
    return IslandPlan(sorted(references), observable, sorted(dead), ties)


def _groups(pieces: list[IslandPiece], links: Iterable[_Link]) -> list[list[IslandPiece]]:
    if len(pieces) < 2:
        return [pieces] if pieces else []
    place = {piece.label: at for at, piece in enumerate(pieces)}
    pairs = ([place[label] for label in link.pieces if label in place] for link in links)
    part = components(len(pieces), np.array([pair for pair in pairs if len(pair) == 2], np.int64))
    groups = defaultdict(list)
    for piece, group in zip(pieces, part.tolist(), strict=True):
        groups[group].append(piece)
    return list(groups.values())


def _blacked_out(pieces: list[IslandPiece], closed: list[_Link]) -> set[int]:
    """The pieces that read dead, where more than one voltmeter says so."""
    dead, live = set(), {piece.label for piece in pieces if piece.live_readings}
    for group in _groups([piece for piece in pieces if piece.dark], closed):
        labels = {piece.label for piece in group}
        border = [
            link
            for link in closed
            if not labels.isdisjoint(link.pieces) and not labels.issuperset(link.pieces)
        ]
        feeds = sum(not live.isdisjoint(link.pieces) for link in border)
        confirmed = (
            sum(piece.dead_voltmeters for piece in group) > 1
            or all(link.idle for link in border)
            or (feeds <= 1 and any(piece.idle_meters for piece in group))
        )
        if confirmed and not any(link.carrying for link in border):
            dead |= labels
    return dead


def _reference(island: list[IslandPiece], closed: list[_Link]) -> int:
    """The best bus of the largest part whose angles are determined among themselves."""

    def best(group: list[IslandPiece]) -> tuple[int, int, int]:
        return min((piece.rank, piece.precedence, piece.label) for piece in group)

    def merit(group: list[IslandPiece]) -> tuple[int, tuple[int, int, int]]:
        size = sum(piece.size for piece in group)
        return -size * (SLACK_PREFERENCE if best(group)[0] == SLACK_BUS and size > 1 else 1), best(group)

    determined = [link for link in closed if link.determined]
    return best(island if len(determined) == len(closed) else min(_groups(island, determined), key=merit))[2]
