"""A power grid's charts: its areas, the voltage profile and the residuals."""

import math

import numpy as np
from numpy.typing import NDArray

from node_agent.arrays import Floats, Ints, Mask
from orchestrator.common.formatting import number
from orchestrator.core.results import Table
from orchestrator.figures import charts, maps, names
from orchestrator.figures.charts import Axis, Band, Chart, Line, Points, Series
from orchestrator.figures.choosing import Shown
from orchestrator.figures.curves import outline
from orchestrator.figures.placement import place

_MOST_LABELLED, _MOST_BARS, _MOST_RESIDUALS = 40, 320, 1200


class _Latest:
    """The last snapshot's rows of a table. Indexing gives a column of numbers, with NaN for a gap."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._start = table["snapshot"].index(table["snapshot"][-1]) if table.get("snapshot") else 0

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def __getitem__(self, name: str) -> Floats:
        return np.array(self._table[name][self._start :], float)

    def text(self, name: str) -> NDArray[np.str_]:
        return np.array(self._table[name][self._start :], str)

    def flags(self, name: str, otherwise: bool) -> Mask:
        """Results of format 1 lack some columns."""
        rows = len(next(iter(self._table.values()))) - self._start
        return np.array(self._table[name][self._start :], bool) if name in self else np.full(rows, otherwise)


def estimate(one: Shown, named: bool = False) -> list[Chart]:
    buses, rows = (_Latest(one.result.tables[name]) for name in ("buses", "measurements"))
    found = (
        _residuals(rows, one),
        _profile(buses, "vm", "Voltage magnitude", "per unit", one.colour),
        _profile(buses, "va_deg", "Voltage angle", "degrees", one.colour),
    )
    drawn = [chart for chart in found if chart]
    for chart in drawn if named else ():
        chart.title += f" under {one.result.label}"
    return drawn


def areas(one: Shown) -> Chart:
    buses, branches, rows = (
        _Latest(one.result.tables[name]) for name in ("buses", "branches", "measurements")
    )
    numbers, order = buses["bus"], np.argsort(buses["bus"])
    ends = np.column_stack([branches["from_bus"], branches["to_bus"]])
    listed = np.isin(ends, numbers).all(axis=1)
    links = order[np.searchsorted(numbers[order], ends[listed])]
    ties, closed, suspect = (
        branches.flags(name, usual)[listed]
        for name, usual in (("tie", False), ("in_service", True), ("suspect", False))
    )
    positions = maps.brief(place(len(numbers), links))
    number_of = {area: at for at, area in enumerate(one.picture["areas"])}
    owners = np.array([number_of.get(area, 0) for area in buses.text("area").tolist()])
    series = maps.wiring(
        positions, links[ties & closed], charts.INK if len(numbers) < 500 else charts.FAINT, "tie line"
    )
    if len(numbers) <= maps.MOST_NODES:
        series[:0] = maps.wiring(positions, links[~ties & closed])
    else:
        shades = owners[links[:, 0]] % charts.COLOURS
        for shade in range(charts.COLOURS):
            series += maps.wiring(positions, links[~ties & closed & (shades == shade)], charts.colour(shade))
    series += maps.wiring(positions, links[suspect], charts.RED, "suspect branch", width=3)
    if len(numbers) <= maps.MOST_NODES:
        series.append(_buses(buses, positions, owners))
    live, size = buses.flags("energised", True), maps.marker_size(len(numbers)) + 12
    marks: list[tuple[str, Mask, charts.Symbol, str]] = [
        ("rejected measurement", np.isin(numbers, rows["bus"][rows["rejected"] > 0]), "ring", charts.RED),
        ("missed error", np.isin(numbers, rows["bus"][_missed(rows, one)]), "ring", charts.AMBER),
        ("not fully determined", live & (buses["observable"] == 0), "square", charts.INK),
        ("perhaps dead", _perhaps_dead(buses), "square", charts.AMBER),
        ("de-energised", ~live, "square", charts.GREY),
    ]
    for name, marked, symbol, colour in marks:
        if len(at := maps.spread(marked, maps.MOST_NODES)):
            series.append(Points(name, positions[at, 0], positions[at, 1], colour, symbol=symbol, size=size))
    if 1 < len(number_of) <= charts.COLOURS:  # beyond that the colours repeat
        series += [
            Points(f"area {area}", [None], [None], charts.colour(at), size=9)
            for area, at in number_of.items()
        ]
    caption = f"{len(numbers):,} buses in {names.counted(len(number_of), 'area')}. Distances follow hops."
    return Chart("The grid by area", series, caption=caption, height=420)


def _perhaps_dead(buses: _Latest) -> Mask:
    """The standard error of their magnitude reaches down to 0 volts."""
    return buses["vm_error"] > buses["vm"] / 2


def _missed(rows: _Latest, one: Shown) -> Mask:
    return np.isin(rows["row"], one.result.estimate.get("gross_errors", [])) & (rows["rejected"] == 0)


def _buses(buses: _Latest, positions: Floats, owners: Ints) -> Points:
    hover = [
        f"bus {bus:.0f}, area {area}"
        + (f": {vm:.4f} per unit at {angle:.2f}°" if np.isfinite(vm + angle) else "")
        for bus, area, vm, angle in zip(
            buses["bus"], buses.text("area"), buses["vm"], buses["va_deg"], strict=True
        )
    ]
    points = Points("", positions[:, 0], positions[:, 1], legend=False, hover=hover, labels_inside=True)
    points.colours = [charts.colour(area) for area in owners]
    points.size = 0.8 * maps.marker_size(len(owners))
    if len(owners) <= _MOST_LABELLED:
        points.labels, points.size = [f"{bus:.0f}" for bus in buses["bus"]], 19
    return points


def _profile(buses: _Latest, name: str, title: str, unit: str, colour: str) -> Chart | None:
    doubtful = _perhaps_dead(buses)
    if not len(known := (np.isfinite(buses[name]) & buses.flags("energised", True) & ~doubtful).nonzero()[0]):
        return None
    few = len(known) <= _MOST_BARS
    order = known[np.argsort(buses["bus" if few else name][known])]  # thousands by bus would be a solid block
    x = outline(buses[name][order])
    numbers, values = buses["bus"][order[x]], buses[name][order[x]]
    errors = 2 * np.fmax.reduceat(buses[f"{name}_error"][order], x)
    hover = [f"bus {bus:.0f}: {value:.5g}" for bus, value in zip(numbers, values, strict=True)]
    series: list[Series]
    if few:
        series = [Points("estimate", x, values, colour, hover=hover, y_errors=errors, size=5)]
        if f"true_{name}" in buses:
            truth = buses[f"true_{name}"][order]
            series.append(Points("truth", x, truth, symbol="stroke", size=10 if len(x) < 60 else 5))
        ticks = x[:: 1 if len(x) <= 20 else math.ceil(len(x) / 10)].tolist()
        axis = Axis("bus", ticks=[(at, f"{numbers[at]:.0f}") for at in ticks])
    else:
        band = Band("estimate", x + 1, values - errors, colour, top=values + errors)
        series = [band, Line("estimate", x + 1, values, colour, hover=hover)]
        axis = Axis("buses, from the lowest up")
    widest = np.fmax.reduce(errors) / 2
    caption = f"{'Bars span' if few else 'The band spans'} two standard errors each way. "
    caption += f"The largest standard error is {number(widest, 2)} {unit}."
    caption += " Buses that may be dead are left out." if doubtful.any() else ""
    return Chart(title, series, axis, Axis(unit), caption if np.isfinite(widest) else "")


def _residuals(rows: _Latest, one: Shown) -> Chart | None:
    normalised, rejected = bool(np.isfinite(rows["normalised_residual"]).any()), rows["rejected"] > 0
    values = rows["normalised_residual"] if normalised else rows["residual"]
    values = np.where(rejected & np.isnan(values), rows["residual"], values).round(4)
    if not len(known := np.isfinite(values).nonzero()[0]):
        return None
    # The largest matter most, and an even sample shows the bulk.
    missed, largest = _missed(rows, one), known[np.argsort(-abs(values[known]))[: _MOST_RESIDUALS // 4]]
    drawn = np.unique([*largest, *known[missed[known]], *known[:: math.ceil(len(known) / _MOST_RESIDUALS)]])
    numbers, kinds, buses = rows["row"], rows.text("kind"), rows["bus"]
    looks: list[tuple[str, Mask, str, charts.Symbol]] = [
        ("kept", ~rejected, one.colour, "dot"),
        ("rejected", rejected, charts.RED, "cross"),
        ("missed error", missed, charts.AMBER, "ring"),
    ]
    series: list[Series] = []
    for name, chosen, colour, symbol in looks:
        if len(at := drawn[chosen[drawn]]):
            hover = [
                f"row {numbers[row]:.0f}: {kinds[row]} at bus {buses[row]:.0f}, {values[row]:.2f}"
                for row in at
            ]
            size, opacity = (4, 0.6) if symbol == "dot" else (10, 1.0)
            series.append(
                Points(name, numbers[at], values[at], colour, True, opacity, hover, symbol=symbol, size=size)
            )
    if limit := one.picture["threshold"]:
        x = [numbers.min(), numbers.max(), np.nan] * 2
        series.append(Line("threshold", x, np.repeat([limit, -limit], 3), charts.RED, dash="dash", width=1.4))
    captions = []
    if len(drawn) < len(known):
        captions.append(f"The largest of {len(known):,}, and an even sample of the rest.")
    if critical := int(rows["critical"].sum()):
        captions.append(f"{names.counted(critical, 'critical measurement')} cannot be checked.")
    y = Axis("normalised residual" if normalised else "residual, in sigmas")
    return Chart("Residuals", series, Axis("row"), y, " ".join(captions), 420)
