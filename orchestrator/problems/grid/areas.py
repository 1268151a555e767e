"""Which area owns each bus: from the case, a table, a list, or a balanced partition with few ties."""

from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from node_agent.algorithms.grid.maths.elimination import factorise
from node_agent.algorithms.grid.scans.rows import Categories, bus_places
from node_agent.arrays import Floats, Ints, Mask
from node_agent.errors import InputError
from orchestrator.data.tables import read_table
from orchestrator.problems.grid.case import AREA, GridCase, some

SLACK = 0.08  # how far a cut may stray from the even share, to cross fewer branches


def assign(case: GridCase, areas: int | str | list[list[int]], folder: Path) -> tuple[list[str], Ints]:
    """The areas' ids, and each bus's area by its place among them; -1 for a bus that is not modelled."""
    live = np.flatnonzero(case.connected)
    if isinstance(areas, int):
        if not 1 <= areas <= len(live):
            raise InputError(f"problem.areas: must be from 1 to {len(live)}, the number of buses in service")
        names = [str(part) for part in partition(case.graph[live][:, live], areas)]
    elif isinstance(areas, list):
        numbers = np.array([bus for area in areas for bus in area], float)
        listed = [str(index) for index, area in enumerate(areas) for _ in area]
        names = _listed(case, numbers, listed, "problem.areas")
    elif areas == "case":
        names = [f"{area:.15g}" for area in case.bus[live, AREA]]
    else:
        table = read_table(folder / areas, ["bus", "area"], positional=True)
        rows = bus_places(Categories.of(table.texts("bus")), case.assets)  # by number or by name
        buses = case.numbers[rows].astype(float) if (rows >= 0).all() else table.numbers("bus")
        names = _listed(case, buses, table.ids("area"), table.file)
    return owners(case, names)


def owners(case: GridCase, names: list[str]) -> tuple[list[str], Ints]:
    """As `assign`, from the area of each bus in service."""
    ids = sorted(set(names), key=lambda name: (len(name) if name.isdigit() else np.inf, name))
    place = {name: index for index, name in enumerate(ids)}
    owner = np.full(len(case.bus), -1)
    owner[case.connected] = [place[name] for name in names]
    ends = case.ends[case.usable]
    while (reaching := (owner[ends] < 0) & (owner[ends[:, ::-1]] >= 0)).any():  # behind open branches
        owner[ends[reaching]] = owner[ends[:, ::-1][reaching]]
    owner[case.modelled & (owner < 0)] = 0
    return ids, owner


def tie_links(case: GridCase, owner: Ints) -> Ints:
    """(links, 2): the pairs of areas that a branch joins, open or closed."""
    pairs = np.sort(owner[case.ends[case.usable]], axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)


def _listed(case: GridCase, numbers: Floats, names: list[str], where: str) -> list[str]:
    """The area of each bus in service."""
    rows = case.rows_of(numbers)
    area_of = {row: name for row, name in zip(rows.tolist(), names, strict=True) if name}
    clashing = [
        row >= 0 and area_of.get(row, name) != name for row, name in zip(rows.tolist(), names, strict=True)
    ]
    faults = {
        f"is not in {case.name}": numbers[rows < 0],
        "is given two areas": numbers[np.array(clashing, bool)],
        "has no area": case.numbers[case.connected & ~np.isin(np.arange(len(case.bus)), list(area_of))],
    }
    problems = [
        f"{where}: bus {some([f'{bus:.15g}' for bus in buses])} {cause}"
        for cause, buses in faults.items()
        if len(buses)
    ]
    if problems:
        raise InputError(*problems)
    return [area_of[row] for row in np.flatnonzero(case.connected).tolist()]


def partition(graph: sparse.csr_array, count: int) -> Ints:
    """Recursive spectral bisection: parts from 0, of nearly equal size, and whole where that is easy."""
    parts = np.zeros(graph.shape[0], np.int64)
    if count > 1:
        first = _bisect(graph, count // 2, count)
        parts[first] = partition(graph[first][:, first], count // 2)
        parts[~first] = count // 2 + partition(graph[~first][:, ~first], count - count // 2)
    return parts


def _bisect(graph: sparse.csr_array, share: int, count: int) -> Mask:
    """The buses of the side that is to hold `share` of `count` areas."""
    size = graph.shape[0]
    rank = np.argsort(np.argsort(_fiedler(graph).round(9), kind="stable"))
    edges = sparse.triu(graph, format="coo")
    low, high = np.sort([rank[edges.row], rank[edges.col]], axis=0)
    crossing = np.cumsum(
        np.bincount(low + 1, edges.data, size + 1) - np.bincount(high + 1, edges.data, size + 1)
    )
    even = size * share / count
    least = max(share, min(round(even * (1 - SLACK)), size - count + share))
    most = max(least, min(round(even * (1 + SLACK)), size - count + share))
    sizes = np.arange(least, most + 1)
    first = rank < sizes[np.argmin(crossing[sizes] + abs(sizes - even) / size)]
    for side in (True, False):  # hand over the scraps that the cut left stranded
        members = np.flatnonzero(first == side)
        _, piece = connected_components(graph[members][:, members], directed=False)
        scraps = members[np.bincount(piece)[piece] < SLACK * len(members)]
        if len(scraps) <= 2 * SLACK * len(members) and len(members) - len(scraps) >= count:
            first[scraps] = not side
    return first


def _fiedler(graph: sparse.csr_array) -> Floats:
    """The smoothest vector on the graph that is not constant, by inverse iteration."""
    laplacian = sparse.diags_array(graph.sum(axis=1) + 1e-7) - graph
    solver = factorise(laplacian, "MMD_AT_PLUS_A")
    vector = np.random.default_rng(0).standard_normal(graph.shape[0])
    for _ in range(40):
        vector = solver.solve(vector - vector.mean())
        vector /= abs(vector).max()
    return vector
