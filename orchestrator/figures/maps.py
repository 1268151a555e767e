"""The network, coloured by each node's last error."""

import math
from collections.abc import Sequence

import numpy as np

from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.status import Status
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.placement import place

#: Beyond these a browser is slow to draw each node and link, and a reader cannot tell them apart.
MOST_NODES, MOST_LINKS = 1500, 25_000
#: The most orders of magnitude on the colour scale, and the error below which all is rounding.
DECADES, EXACT = 4, 1e-12
SCALE = [[0, "#2b83ba"], [0.35, "#8fd0b5"], [0.65, "#f6d45b"], [1, "#c9302c"]]
#: The scale reaches at least this power of ten, so that a negligible error never looks alarming.
_LOWEST_TOP = -4
_MOST_NAMED = 12


def section(run: RunResult) -> str:
    nodes = {one.label: one.details.nodes for one in run if one.details and one.details.nodes}
    if not (run.network and nodes):
        return ""
    ids, needs_links = run.network.ids, run.nodes <= MOST_NODES or not run.network.positions
    links = np.array(run.network.links if needs_links else [], np.int64).reshape(-1, 2)
    positions = np.array(run.network.positions) if run.network.positions else place(len(ids), links)
    errors = {label: np.array(table["error"], float) for label, table in nodes.items()}
    sound = [own for label, own in errors.items() if run[label].status != Status.DIVERGED]
    colours = _colour_axis(np.concatenate([[], *sound]))
    wires = wiring(positions, links) if run.nodes <= MOST_NODES else []
    figures = []
    for label, table in nodes.items():
        traces = _nodes(ids, positions, errors[label], np.array(table["alive"], bool))
        figures.append(page.figure(label, plan(wires + traces, coloraxis=colours)))
    return page.section(
        "The network, coloured by error",
        page.note(_explanation(run, len(run.network.links))),
        page.album(figures, 6),
    )


def plan(traces: Sequence[Plain], height: int = 360, **layout: object) -> Plain:
    """A chart with no axes, and the same scale both ways."""
    x, y = {"visible": False}, {"visible": False, "scaleanchor": "x"}
    return charts.chart(traces, x, y, height, margin={"l": 4, "r": 4, "t": 4, "b": 4}, **layout)


def wiring(positions: Floats, links: Ints, colour: str = charts.FAINT, name: str = "") -> list[Plain]:
    """The links as one trace, which only a `name` puts in the legend."""
    if not 0 < len(links) <= MOST_LINKS:
        return []
    ends = np.full((len(links), 3, 2), np.nan)
    ends[:, :2] = brief(positions)[links]
    x, y = ends.reshape(-1, 2).T
    style = {"color": colour, "width": 1}
    return [charts.line(name, x, y, colour, line=style, hoverinfo="skip", showlegend=bool(name))]


def brief(positions: Floats) -> Floats:
    """Rounded to what a screen can show, which makes the page a third of the size."""
    return positions.round(5 - math.floor(math.log10(np.ptp(positions, axis=0).max() or 1.0)))


def marker_size(nodes: int) -> float:
    return float(np.clip(130 / math.sqrt(nodes), 3.5, 16))


def _explanation(run: RunResult, links: int) -> str:
    assert run.network
    words = f"{names.counted(run.nodes, 'node')} and {names.counted(links, 'link')} at the end of the "
    words += "first trial." if run.trials > 1 else "run."
    words += " Colour gives each node's error, on one scale for all the algorithms."
    if run.nodes > MOST_NODES:
        words += " Each square shows the worst of its nodes, and rings mark the worst of all."
    elif links > MOST_LINKS:
        words += " The links are too many to draw."
    return words + " The network has no positions, so distances follow hops." * (not run.network.positions)


def _colour_axis(errors: Floats) -> Plain:
    """One scale for every algorithm, so that their colours compare. A diverged one is off its top."""
    powers = np.log10(np.maximum(errors[np.isfinite(errors)], EXACT))
    high = math.ceil(powers.max(initial=_LOWEST_TOP))
    low = math.floor(max(powers.min(initial=high), high - DECADES))
    ticks = list(range(min(low, high - 1), high + 1))
    labels = [f"10<sup>{power}</sup>".replace("-", "−") for power in ticks]
    labels[0], labels[-1] = "≤ " + labels[0], "≥ " + labels[-1]
    bar = {"tickvals": ticks, "ticktext": labels, "thickness": 10, "len": 0.7, "outlinewidth": 0}
    return {"cmin": ticks[0], "cmax": high, "colorscale": SCALE, "colorbar": bar}


def _nodes(ids: list[str], positions: Floats, errors: Floats, alive: Mask) -> list[Plain]:
    powers, scored = np.log10(np.maximum(errors, EXACT / 10)).round(2), alive & np.isfinite(errors)
    size = marker_size(len(ids))

    def marks(name: str, rows: Ints, marker: Plain, legend: bool = True) -> list[Plain]:
        states = [f"error {errors[row]:.3g}" if scored[row] else name for row in rows]
        labels = [f"node {charts.text(ids[row])}: {state}" for row, state in zip(rows, states, strict=True)]
        more = {"hovertext": labels, "hoverinfo": "text", "showlegend": legend}
        x, y = brief(positions)[rows].T
        return [charts.points(name, x, y, {"size": size} | marker, **more)] if len(rows) else []

    rows = scored.nonzero()[0]
    if len(ids) <= MOST_NODES:
        rim = {"color": "#fff", "width": 1 if size > 6 else 0}
        traces = marks("", rows, {"color": powers[rows], "coloraxis": "coloraxis", "line": rim}, legend=False)
    else:
        worst = rows[np.argsort(-errors[rows])[:_MOST_NAMED]]
        ring = {"symbol": "circle-open", "color": charts.INK, "size": 11}
        traces = _squares(positions[rows], powers[rows]) + marks("worst", worst[errors[worst] > EXACT], ring)
    for name, mask, marker in (
        ("no estimate", alive & ~scored, {"symbol": "circle-open", "color": charts.GREY}),
        ("dead", ~alive, {"symbol": "x", "color": charts.INK, "size": max(0.8 * size, 6)}),
    ):
        every = math.ceil(mask.sum() / MOST_NODES) or 1
        traces += marks(name + f" (1 in {every} shown)" * (every > 1), mask.nonzero()[0][::every], marker)
    return traces


def _squares(positions: Floats, powers: Floats) -> list[Plain]:
    if not len(positions):
        return []
    corner = positions.min(0)
    side = np.ptp(positions, axis=0).max() / np.clip(math.sqrt(len(positions) / 8), 20, 90) or 1.0
    columns, rows = ((positions - corner) // side).astype(int).T
    worst = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(worst, (rows, columns), powers)
    x0, y0 = corner + side / 2
    grid = {"x0": x0, "y0": y0, "dx": side, "dy": side}
    return [{"type": "heatmap", "z": worst, "coloraxis": "coloraxis", "hoverinfo": "skip"} | grid]
