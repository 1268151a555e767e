"""Builds the graph that `[network]` describes."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from node_agent.runtime import keyed
from orchestrator.common import limits
from orchestrator.network.graph import Network, matrix_of, parts_of
from orchestrator.network.names import Names, listing
from orchestrator.problem import Problem
from orchestrator.scenario.schema import NetworkSpec

RANGE_MARGIN = 1.1
#: Nodes exactly a range apart, as at 0.3 and 0.4 with a range of 0.1, are within it.
ROUNDING = 1 + 1e-9
#: Like the thesis, a small random network is drawn again until its range connects it.
REDRAWS, REDRAW_UP_TO = 2000, 2000
#: Measuring every pair of this many nodes is quicker than importing a k-d tree.
ALL_PAIRS_UP_TO = 150
KEY_KINDS = {
    "positions": "edges",
    "link_probability": "erdos-renyi",
    "neighbours": "small-world",
    "rewiring": "small-world",
}
SMALL_WORLD_NEIGHBOURS, SMALL_WORLD_REWIRING = 4, 0.1


def build(spec: NetworkSpec, problem: Problem, folder: Path, seed: int, wander: float = 0.0) -> Network:
    """Moving nodes stray up to `wander` from home, so pairs that can come within range get a link."""
    kind = spec.kind or ("geometric" if problem.links is None or spec.radio_range is not None else None)
    if (spec.file is None) == (kind in ("positions", "edges")):
        raise InputError('network.file: give it with kind = "positions" or "edges", and only then')
    if misplaced := [key for key, own in KEY_KINDS.items() if getattr(spec, key) is not None and kind != own]:
        raise InputError(*(f'network.{key}: needs kind = "{KEY_KINDS[key]}"' for key in misplaced))
    if kind == "positions":
        network = _from_positions(spec, problem, folder, wander)
    elif kind == "edges":
        network = _from_edges(spec, problem, folder)
    elif kind == "geometric":
        network = _geometric(spec, _ids(spec, problem), seed, wander)
    elif kind in ("erdos-renyi", "small-world"):
        network = _random(spec, _ids(spec, problem), seed)
    elif kind is None:
        assert problem.links is not None
        network = Network.of(_ids(spec, problem), problem.links)
    else:
        network = _regular(kind, _ids(spec, problem))
    if spec.nodes not in (None, network.size):
        raise InputError(f"network.nodes: is {spec.nodes}, but the files name {network.size}; leave it out")
    # A problem's own links fall apart only where its parts are independent, as with a grid's islands.
    if len(network.parts) > 1 and kind is not None:
        if not spec.allow_disconnected:
            advice = "raise radio_range or leave it out" if network.radio_range is not None else "add links"
            raise InputError(
                f"network: {_parts(network)}; {advice}, or set network.allow_disconnected = true"
            )
        network.notes.append(f"The network {_parts(network)}. Each solves its own data.")
    return network


def _ids(spec: NetworkSpec, problem: Problem) -> list[str]:
    if problem.node_ids is None:
        if not spec.nodes and problem.default_nodes > limits.MAX_NODES:
            raise InputError(
                f"problem: {problem.default_nodes:,} nodes, past the limit of {limits.MAX_NODES:,}"
            )
        return [str(node) for node in range(spec.nodes or problem.default_nodes)]
    if spec.nodes not in (None, len(problem.node_ids)):
        raise InputError(
            f"network.nodes: is {spec.nodes}, but the problem has {len(problem.node_ids)}; leave it out"
        )
    return list(problem.node_ids)


def _parts(network: Network) -> str:
    parts = sorted(network.parts, key=len, reverse=True)
    shown = ["{" + listing([network.ids[node] for node in part], 6) + "}" for part in parts[:8]]
    return f"is disconnected, in {len(parts)} parts: {', '.join(shown)}{', …' if len(parts) > 8 else ''}"


def _check_links(links: float) -> None:
    if links > limits.MAX_LINKS:
        raise InputError(f"network: about {links:,.0f} links, past the limit of {limits.MAX_LINKS:,}")


def _regular(kind: str, ids: list[str]) -> Network:
    size, nodes = len(ids), np.arange(len(ids))
    if kind == "lattice":
        width = math.ceil(math.sqrt(size))
        across = np.column_stack([nodes, nodes + 1])[(nodes + 1) % width > 0]
        links = np.concatenate([across, np.column_stack([nodes, nodes + width])])
        return Network.of(
            ids, links[links[:, 1] < size], np.column_stack(np.divmod(nodes, width)[::-1]) * 1.0
        )
    if kind == "star":
        return Network.of(ids, np.column_stack([nodes * 0, nodes]), np.vstack([[0, 0], _circle(size - 1)]))
    _check_links(size if kind == "ring" else size * (size - 1) / 2)
    ends = (nodes, (nodes + 1) % size) if kind == "ring" else np.triu_indices(size, 1)
    return Network.of(ids, np.column_stack(ends), _circle(size))


def _circle(size: int) -> Floats:
    angles = np.linspace(0, 2 * np.pi, size, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _random(spec: NetworkSpec, ids: list[str], seed: int) -> Network:
    """Drawn again until it is connected. By default Erdős–Rényi has twice the links that this takes."""
    import networkx

    size = len(ids)
    if spec.kind == "erdos-renyi":
        chance = 2 * math.log(size) / size if spec.link_probability is None else spec.link_probability
        links, draw = chance * size * (size - 1) / 2, partial(networkx.fast_gnp_random_graph, size, chance)
    else:
        neighbours = min(spec.neighbours or SMALL_WORLD_NEIGHBOURS, size)
        rewiring = SMALL_WORLD_REWIRING if spec.rewiring is None else spec.rewiring
        links, draw = (
            size * neighbours / 2,
            partial(networkx.watts_strogatz_graph, size, neighbours, rewiring),
        )
    _check_links(links)
    for attempt in range(max(min(REDRAWS, int(200_000 / (size + links))), 1)):
        edges = np.array(draw(seed=keyed.key(seed, "links", attempt)).edges, np.int64).reshape(-1, 2)
        network = Network.of(ids, edges, _circle(size) if spec.kind == "small-world" else None)
        if spec.allow_disconnected or len(network.parts) == 1:
            break
    return network


def _geometric(spec: NetworkSpec, ids: list[str], seed: int, wander: float) -> Network:
    random = keyed.generator(seed, "positions")
    redraw = spec.radio_range and len(ids) <= REDRAW_UP_TO and not spec.allow_disconnected
    for _ in range(min(REDRAWS, 200_000 // len(ids)) if redraw else 1):
        positions = random.uniform(0, spec.side, (len(ids), 2))
        if not redraw or _connects(positions, spec.radio_range or 0.0):
            break
    return _within_range(ids, positions, spec.radio_range, wander)


def _within_range(ids: list[str], positions: Floats, radio_range: float | None, wander: float) -> Network:
    if radio_range is None:
        radio_range = RANGE_MARGIN * _connecting_range(positions)
    network = Network.of(ids, _pairs(positions, radio_range + 2 * wander), positions)
    network.radio_range = radio_range
    return network


def _pairs(positions: Floats, reach: float) -> Ints:
    if len(positions) <= ALL_PAIRS_UP_TO:
        near = np.hypot(*(positions[:, None] - positions).T) <= reach * ROUNDING
        return np.argwhere(np.triu(near, 1))
    from scipy.spatial import KDTree

    tree = KDTree(positions)
    if len(positions) ** 2 / 2 > limits.MAX_LINKS:
        sample = positions[:: len(positions) // 500]
        _check_links(tree.query_ball_point(sample, reach, return_length=True).mean() * len(positions) / 2)
    return tree.query_pairs(reach * ROUNDING, output_type="ndarray")


def _connects(positions: Floats, reach: float) -> bool:
    one, two = _pairs(positions, reach).T
    return not parts_of(one, two, len(positions)).any()


def _connecting_range(positions: Floats) -> float:
    """The longest link of the minimum spanning tree."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    reach = 1.4 * float(np.ptp(positions, axis=0).max()) / math.sqrt(len(positions))
    while True:
        one, two = _pairs(positions, reach).T
        lengths = np.hypot(*(positions[one] - positions[two]).T) + 1e-300  # a zero would be no link
        forest = minimum_spanning_tree(matrix_of(one, two, len(positions), lengths), overwrite=True)
        if forest.nnz == len(positions) - 1:
            return float(forest.data.max(initial=0.0))
        reach *= 1.4


def _with_relays(problem: Problem, named: Sequence[str]) -> list[str]:
    """The data's nodes, then those that only the network's file names."""
    names = Names(problem.node_ids or ())
    ids = [*(problem.node_ids or ()), *dict.fromkeys(name for name in named if names.find(name) is None)]
    if len(ids) > limits.MAX_NODES:
        raise InputError(f"network.file: {len(ids):,} nodes, past the limit of {limits.MAX_NODES:,}")
    return ids


def _from_positions(spec: NetworkSpec, problem: Problem, folder: Path, wander: float) -> Network:
    from orchestrator.data.layouts import read_positions

    named, places = read_positions(folder / str(spec.file), spec.columns)
    ids = _with_relays(problem, named)
    in_file = Names(named)
    rows = [in_file.find(name) for name in ids]
    placed = np.array([row is not None for row in rows])
    unplaced = listing([name for name, row in zip(ids, rows, strict=True) if row is None])
    if problem.node_ids and placed[: len(problem.node_ids)].mean() < 0.5:
        raise InputError(f"{spec.file}: has no position for most of the data's nodes: {unplaced}")
    positions = np.where(placed[:, None], places[[row or 0 for row in rows]], np.median(places, axis=0))
    network = _within_range(ids, positions, spec.radio_range, wander)
    if unplaced:
        network.notes.append(f"{spec.file} has no position for {unplaced}; they stand in the middle.")
    return network


def _from_edges(spec: NetworkSpec, problem: Problem, folder: Path) -> Network:
    from orchestrator.data.layouts import read_edges, read_positions

    rows = read_edges(folder / str(spec.file))
    _check_links(len(rows) / 2)
    ids = _with_relays(problem, [end for row in rows for end in row[:2]])
    names = Names(ids)
    network = Network.of(ids, np.array([[names.find(end) for end in row[:2]] for row in rows]).reshape(-1, 2))
    network.measured = rows
    if spec.positions:
        named, places = read_positions(folder / spec.positions, ())
        if None in (found := list(map(Names(named).find, ids))):
            raise InputError(f"{spec.positions}: has no position for node {ids[found.index(None)]}")
        network.positions = places[np.array(found)]
    return network
