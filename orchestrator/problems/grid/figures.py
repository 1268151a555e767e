"""A power grid's estimate: the areas, the voltage profile, the residuals and what was rejected."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from node_agent.arrays import Floats, Ints, Plain
from orchestrator.core.results import RunResult, Table
from orchestrator.figures import charts, maps, names, page
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.curves import outline
from orchestrator.figures.placement import place

Columns = dict[str, NDArray[Any]]

_MOST_LABELLED, _MOST_BARS, _MOST_RESIDUALS, _MOST_ROWS = 40, 320, 1200, 100


def section(run: RunResult) -> str:
    shown = [one for one in estimates(run) if "buses" in one.result.tables]
    if not shown:
        return ""
    first, *others = shown
    series = " in the last snapshot" * ("snapshot" in first.result.tables["buses"])
    return page.section(
        "The grid",
        page.note(f"As {first.result.label} estimates it{series}. Every bus and branch flow is in tables/."),
        page.gallery([_areas(first), *_figures(first)]),
        _rejected(first),
        *(page.folded(one.result.label, page.gallery(_figures(one)), _rejected(one)) for one in others),
    )


def _latest(table: Table) -> Columns:
    """The last snapshot's rows. Missing numbers are NaN."""
    start = table["snapshot"].index(table["snapshot"][-1]) if table.get("snapshot") else 0
    texts = ("snapshot", "area", "kind")
    return {name: np.array(column[start:], str if name in texts else float) for name, column in table.items()}


def _figures(one: Shown) -> list[str]:
    buses, rows = _latest(one.result.tables["buses"]), _latest(one.result.tables["measurements"])
    return [
        _residuals(rows, one),
        _profile(buses, "vm", "Voltage magnitude", "per unit", one.colour),
        _profile(buses, "va_deg", "Voltage angle", "degrees", one.colour),
    ]


def _areas(one: Shown) -> str:
    buses, branches, rows = (
        _latest(one.result.tables[name]) for name in ("buses", "branches", "measurements")
    )
    numbers, order = buses["bus"], np.argsort(buses["bus"])
    links = order[
        np.searchsorted(numbers[order], np.column_stack([branches["from_bus"], branches["to_bus"]]))
    ]
    positions, ties = maps.brief(place(len(numbers), links)), branches["tie"] > 0
    number_of = {area: at for at, area in enumerate(one.picture["areas"])}
    areas = np.array([number_of[area] for area in buses["area"].tolist()])
    traces = maps.wiring(
        positions, links[ties], charts.INK if len(numbers) < 500 else charts.FAINT, "tie line"
    )
    if len(numbers) <= maps.MOST_NODES:
        traces = [*maps.wiring(positions, links[~ties]), *traces, _buses(buses, positions, areas)]
    else:
        shades = areas[links[:, 0]] % charts.COLOURS
        for shade in range(charts.COLOURS):
            traces += maps.wiring(positions, links[~ties & (shades == shade)], charts.colour(shade))
    size = maps.marker_size(len(numbers)) + 12
    for name, marked, symbol, colour in (
        (
            "rejected measurement",
            np.isin(numbers, rows["bus"][rows["rejected"] > 0]),
            "circle-open",
            charts.RED,
        ),
        ("not fully determined", buses["observable"] == 0, "square-open", charts.INK),
    ):
        if len(at := marked.nonzero()[0][: maps.MOST_NODES]):
            marker = {"symbol": symbol, "color": colour, "size": size, "line": {"width": 2}}
            traces.append(charts.points(name, *charts.xy(positions[at]), marker, hoverinfo="skip"))
    caption = f"{len(numbers):,} buses in {names.counted(len(number_of), 'area')}. Distances follow hops."
    return page.figure("The grid by area", maps.plan(traces, 420, showlegend=True), caption)


def _buses(buses: Columns, positions: Floats, areas: Ints) -> Plain:
    labels = [
        f"bus {bus:.0f}, area {charts.text(area)}" + f": {vm:.4f} per unit at {angle:.2f}°" * bool(seen)
        for bus, area, vm, angle, seen in zip(
            *(buses[name] for name in ("bus", "area", "vm", "va_deg", "observable")), strict=True
        )
    ]
    marker = {"color": [charts.colour(area) for area in areas], "size": maps.marker_size(len(areas)) * 0.8}
    trace = charts.points(
        "", *charts.xy(positions), marker, hovertext=labels, hoverinfo="text", showlegend=False
    )
    if len(areas) > _MOST_LABELLED:
        return trace
    numbers = {"text": [f"{bus:.0f}" for bus in buses["bus"]], "textfont": {"color": "#fff", "size": 10}}
    return trace | numbers | {"mode": "markers+text", "marker": marker | {"size": 19}}


def _profile(buses: Columns, name: str, title: str, unit: str, colour: str) -> str:
    known = np.isfinite(buses[name]).nonzero()[0]
    if not len(known):
        return ""
    few = len(known) <= _MOST_BARS
    traces, x = (_by_bus if few else _by_size)({key: own[known] for key, own in buses.items()}, name, colour)
    widest = np.fmax.reduce(buses[f"{name}_error"])
    caption = f"{'Bars span' if few else 'The band spans'} two standard errors each way. "
    caption += f"The largest standard error is {widest:.2g} {unit}."
    chart = charts.chart(traces, x, charts.axis(unit), showlegend=True)
    return page.figure(title, chart, caption * bool(np.isfinite(widest)))


def _by_bus(buses: Columns, name: str, colour: str) -> tuple[list[Plain], Plain]:
    rows, x = np.argsort(buses["bus"]), np.arange(len(buses["bus"]))
    bars = {"array": 2 * buses[f"{name}_error"][rows], "color": colour, "thickness": 1, "width": 0}
    marker, hover = {"color": colour, "size": 5}, _hover(buses, name, rows)
    traces = [charts.points("estimate", x, buses[name][rows], marker, error_y=bars, **hover)]
    if f"true_{name}" in buses:
        stroke = {"symbol": "line-ew-open", "color": charts.INK, "size": 10 if len(x) < 60 else 5}
        traces.append(charts.points("truth", x, buses[f"true_{name}"][rows], stroke, hoverinfo="y"))
    ticks = x[:: 1 if len(x) <= 20 else math.ceil(len(x) / 10)]
    labels = [f"{bus:.0f}" for bus in buses["bus"][rows[ticks]]]
    return traces, charts.axis("bus", tickvals=ticks, ticktext=labels)


def _by_size(buses: Columns, name: str, colour: str) -> tuple[list[Plain], Plain]:
    """In order of bus, thousands of values would be a solid block."""
    order = np.argsort(buses[name])
    x = outline(buses[name][order])
    values = buses[name][order[x]]
    errors = 2 * np.fmax.reduceat(buses[f"{name}_error"][order], x)
    band = charts.band("estimate", x + 1, values - errors, values + errors, colour)
    line = charts.line("estimate", x + 1, values, colour, **_hover(buses, name, order[x]))
    return [band, line], charts.axis("buses, from the lowest up")


def _hover(buses: Columns, name: str, rows: Ints) -> Plain:
    labels = [f"bus {buses['bus'][row]:.0f}: {buses[name][row]:.5g}" for row in rows]
    return {"hovertext": labels, "hoverinfo": "text"}


def _residuals(rows: Columns, one: Shown) -> str:
    normalised, rejected = bool(np.isfinite(rows["normalised_residual"]).any()), rows["rejected"] > 0
    values = rows["normalised_residual"] if normalised else rows["residual"]
    values = np.where(rejected & np.isnan(values), rows["residual"], values)
    known = np.isfinite(values).nonzero()[0]
    if not len(known):
        return ""
    # The largest matter most, and an even sample shows the bulk.
    largest = known[np.argsort(-abs(values[known]))[: _MOST_RESIDUALS // 4]]
    drawn = np.union1d(largest, known[:: math.ceil(len(known) / _MOST_RESIDUALS)])
    traces = []
    for name, picked, marker in (
        ("kept", drawn[~rejected[drawn]], {"color": one.colour, "size": 4, "opacity": 0.6}),
        ("rejected", drawn[rejected[drawn]], {"color": charts.RED, "size": 9, "symbol": "x"}),
    ):
        labels = [
            f"row {rows['row'][at]:.0f}: {rows['kind'][at]} at bus {rows['bus'][at]:.0f}" for at in picked
        ]
        traces.append(charts.points(name, rows["row"][picked], values[picked], marker, hovertext=labels))
    if limit := one.picture["threshold"]:
        x = [rows["row"].min(), rows["row"].max(), np.nan] * 2
        traces.append(charts.line("threshold", x, np.repeat([limit, -limit], 3), charts.RED, "dash"))
    y = charts.axis("normalised residual" if normalised else "residual, in sigmas")
    caption = f"The largest of {len(known):,}, and an even sample of the rest. " * (len(drawn) < len(known))
    if critical := int(rows["critical"].sum()):
        caption += f"{names.counted(critical, 'critical measurement')} cannot be checked."
    return page.figure(
        "Residuals", charts.chart(traces, charts.axis("row"), y, 420, showlegend=True), caption
    )


def _rejected(one: Shown) -> str:
    table = one.result.tables.get("rejected")
    if not table:
        return ""
    labels = [name for name in ("snapshot", "row", "kind", "bus", "to_bus") if name in table]
    figures = ["value", "estimated", "sigma", "residual"]
    rows = [
        ["–" if table[name][at] is None else str(table[name][at]) for name in labels]
        + ["–" if table[name][at] is None else f"{table[name][at]:.4g}" for name in figures]
        for at in range(min(len(table["row"]), _MOST_ROWS))
    ]
    headings = [*map(names.title, labels + figures[:-1]), "residual, in sigmas"]
    heading = f"{names.counted(len(table['row']), 'rejected measurement')}, in per unit and degrees"
    heading += f" (the first {_MOST_ROWS})" * (len(table["row"]) > _MOST_ROWS)
    return page.join([page.tag("h3", heading), page.table(headings, rows, len(labels))])
