"""The network, coloured by each node's last error."""

import math
from collections import Counter

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.runtime.plan import Event
from node_agent.runtime.timeline import Timeline
from node_agent.status import Status
from orchestrator.core.results import AlgorithmResult, NetworkPicture, RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.charts import Chart, Line, Points, Series, Squares
from orchestrator.figures.placement import place
from orchestrator.network.graph import parts_of

#: Beyond these a browser is slow to draw each node and link, and a reader cannot tell them apart.
MOST_NODES, MOST_LINKS, MOST_LABELS = 1500, 25_000, 60
#: The most orders of magnitude on the colour scale, and the least error that it tells from none.
DECADES, LEAST = 4, 1e-12
#: The scale reaches at least this power of ten, so that a negligible error never looks alarming.
_LOWEST_TOP = -4
_MOST_RINGED, _MOST_MAPS = 12, 6
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
CUT_OFF = "#8a1fb8"


def section(run: RunResult) -> page.Block:
    nodes = {one.label: one.details.nodes for one in run if one.details and one.details.nodes}
    if not (run.network and nodes):
        return None
    ids, needs_links = run.network.ids, run.nodes <= MOST_NODES or not run.network.positions
    links = np.array(run.network.links if needs_links else [], np.int64).reshape(-1, 2)
    positions = drawn_at(np.array(run.network.positions) if run.network.positions else None, len(ids), links)
    errors = {label: np.array(table["error"], float) for label, table in nodes.items()}
    sound = [own for label, own in errors.items() if run[label].status != Status.DIVERGED]
    powers = _scale(np.concatenate([[], *sound]))
    wires = wiring(positions, links) if run.nodes <= MOST_NODES else []
    drawn = {
        label: Chart(
            f"Each node's error under {label}",
            [
                *wires,
                *_split(run[label], run.network, positions),
                *_nodes(ids, positions, errors[label], np.array(table["alive"], bool)),
            ],
            powers=powers,
            height=360 if len(nodes) > 1 else 480,
        )
        for label, table in nodes.items()
    }
    best_first = sorted(drawn, key=lambda label: np.nan_to_num(np.fmax.reduce(errors[label]), nan=np.inf))
    shown = [drawn[label] for label in (best_first if len(drawn) > _MOST_MAPS else drawn)]
    album = page.album(shown, _MOST_MAPS, roomy=run.nodes <= MOST_LABELS)
    return page.section("The network", page.Note(_explanation(run)), *album)


def wiring(
    positions: Floats, links: Ints, colour: str = charts.FAINT, name: str = "", width: float = 1.0
) -> list[Series]:
    """The links as one line, which only a `name` puts in the legend."""
    if not 0 < len(links) <= MOST_LINKS:
        return []
    ends = np.full((len(links), 3, 2), np.nan)
    ends[:, :2] = brief(positions)[links]
    return [Line(name, ends[..., 0].ravel(), ends[..., 1].ravel(), colour, bool(name), width=width)]


def drawn_at(positions: Floats | None, size: int, links: Ints) -> Floats:
    """Nodes that share a place are fanned out round it, or one would hide the rest."""
    if positions is None:
        return brief(place(size, links))
    step, seen = 0.02 * (np.ptp(positions, axis=0).max() or 1.0), Counter[tuple[float, ...]]()
    positions = np.array(positions, float)
    for row in positions if size <= MOST_NODES else ():
        earlier = seen[key := tuple(row)]
        seen[key] += 1
        turn = GOLDEN_ANGLE * earlier
        row += step * math.sqrt(earlier) * np.array([math.cos(turn), math.sin(turn)])
    return brief(positions)


def brief(positions: Floats) -> Floats:
    """Rounded to what a screen can show, which makes the page a third of the size."""
    return positions.round(5 - math.floor(math.log10(np.ptp(positions, axis=0).max() or 1.0)))


def marker_size(nodes: int) -> float:
    return float(np.clip(130 / math.sqrt(nodes), 3.5, 16))


def _explanation(run: RunResult) -> str:
    assert run.network
    links, when = len(run.network.links), "first trial" if run.trials > 1 else "run"
    sentences = [
        f"{names.counted(run.nodes, 'node')} and {names.counted(links, 'link')} at the end of the {when}.",
        "Colour gives each node's error, on one scale for all the algorithms.",
    ]
    if run.nodes > MOST_NODES:
        sentences.append("Each square shows the worst of its nodes, and rings mark the worst of all.")
    elif links > MOST_LINKS:
        sentences.append("The links are too many to draw.")
    if not run.network.positions:
        sentences.append("The network has no positions, so distances follow hops.")
    elif run.scenario.get("network", {}).get("kind", "geometric") == "geometric":
        sentences.append("The positions were drawn at random.")
    return " ".join(sentences)


def parts_among(links: Ints, alive: Mask) -> Ints:
    """For each node, the number of its part, when only live nodes relay."""
    one, two = links[alive[links].all(axis=1)].T
    return parts_of(one, two, len(alive))


def cut_off(part_of: Ints, alive: Mask) -> Mask:
    """The live nodes outside the largest part."""
    return alive & (part_of != np.bincount(part_of[alive], minlength=1).argmax())


def _split(result: AlgorithmResult, network: NetworkPicture, positions: Floats) -> list[Series]:
    """The links that were severed at the end, and the nodes that were cut off."""
    if not (result.details and (result.details.events or result.parts > 1)):
        return []
    timeline = Timeline(msgspec.convert(result.details.events, list[Event]), len(positions))
    timeline.advance(max(result.history.get("round", [0])))
    links, alive = (
        np.array(network.links, np.int64).reshape(-1, 2),
        np.array(result.details.nodes["alive"], bool),
    )
    joined = timeline.joined(links[:, 0], links[:, 1])
    apart = spread(cut_off(parts_among(links[joined], alive), alive), MOST_NODES)
    size = marker_size(len(alive)) * 1.3 + 2
    marks = Points("cut off", positions[apart, 0], positions[apart, 1], CUT_OFF, symbol="square", size=size)
    return [*wiring(positions, links[~joined], charts.RED, "cut link", 2), *([marks] if len(apart) else [])]


def _scale(errors: Floats) -> tuple[int, int]:
    """One for every algorithm, so that their colours compare. A diverged one is off its top."""
    powers = np.log10(np.maximum(errors[np.isfinite(errors)], LEAST))
    high = math.ceil(powers.max(initial=_LOWEST_TOP))
    return min(math.floor(max(powers.min(initial=high), high - DECADES)), high - 1), high


def _nodes(ids: list[str], positions: Floats, errors: Floats, alive: Mask) -> list[Series]:
    powers, scored = np.log10(np.maximum(errors, LEAST / 10)).round(2), alive & np.isfinite(errors)
    size, labels = marker_size(len(ids)), names.shortened(ids) if len(ids) <= MOST_LABELS else []

    def marks(name: str, rows: Ints, symbol: charts.Symbol, size: float, colour: str = charts.INK) -> Points:
        states = [f"error {errors[row]:.3g}" if scored[row] else name for row in rows]
        hover = [f"node {ids[row]}: {state}" for row, state in zip(rows, states, strict=True)]
        x, y = positions[rows].T
        own = [labels[row] for row in rows] if labels else []
        return Points(name, x, y, colour, bool(name), hover=hover, symbol=symbol, size=size, labels=own)

    rows = scored.nonzero()[0]
    if len(ids) <= MOST_NODES:
        squares, dots = [], marks("", rows, "dot", size)
        dots.powers = powers[rows]
    else:
        worst = rows[np.argsort(-errors[rows])[:_MOST_RINGED]]
        squares = _squares(positions[rows], powers[rows])
        dots = marks("worst", worst[errors[worst] > LEAST], "ring", 11)
    waiting = marks("no estimate", spread(alive & ~scored, MOST_NODES), "ring", size, charts.GREY)
    dead = marks("dead", spread(~alive, MOST_NODES), "cross", max(0.8 * size, 8))
    return [*squares, *(one for one in (dots, waiting, dead) if len(one.x))]


def spread(chosen: Mask, most: int) -> Ints:
    """The places of those chosen or, if they are too many, of a sample that is the same on every call."""
    rows = chosen.nonzero()[0]
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _squares(positions: Floats, powers: Floats) -> list[Series]:
    if not len(positions):
        return []
    corner = positions.min(0)
    side = np.ptp(positions, axis=0).max() / np.clip(math.sqrt(len(positions) / 8), 20, 90) or 1.0
    columns, rows = ((positions - corner) // side).astype(int).T
    worst = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(worst, (rows, columns), powers)
    x, y = (
        start + side * (0.5 + np.arange(count))
        for start, count in zip(corner, worst.shape[::-1], strict=True)
    )
    return [Squares("", x, y, powers=worst, side=side)]
