"""A chart as a matplotlib figure. It needs no display, and leaves pyplot's own figures alone."""

import io
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from node_agent.arrays import Floats
from orchestrator.common.formatting import printable
from orchestrator.figures import charts
from orchestrator.figures.charts import Axis, Band, Bars, Chart, Line, Points, Series, Spans, Squares, Values

POINTS_A_PIXEL = 0.75
_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-.", "longdash": (0, (8, 3))}
_SYMBOLS = {"dot": "o", "ring": "o", "square": "s", "cross": "X", "plus": "+", "triangle": "v", "stroke": "_"}
_SIDES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (0.9, 0.8), (-0.9, 0.8), (0.9, -0.8), (-0.9, -0.8)])
_GAPS = range(0, 72, 9)  # in points, between a name and its node
_SCALE = LinearSegmentedColormap.from_list("error", charts.SCALE)


class NotebookFigure(Figure):
    """Shows itself in Jupyter, which otherwise needs pyplot for that."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=110)
        return picture.getvalue()


def draw(chart: Chart) -> Figure:
    figure = NotebookFigure((9.0 if chart.wide else 6.4, chart.height / 96 + 0.5), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(textwrap.fill(_text(chart.title), 70), loc="left", fontsize=11, weight="bold")
    norm = Normalize(*chart.powers or (0, 1))
    artists = [(one, _series(axes, one, _places(one.x, chart.x), norm)) for one in chart.series]
    for x, word in chart.marks:
        axes.axvline(x, color=charts.GREY, linewidth=0.8, linestyle=":", zorder=0)
        side = "left" if chart.is_at_left(x) else "right"
        mark = axes.annotate(_text(word), (x, 1), xycoords=("data", "axes fraction"))
        mark.set(rotation=90, ha=side, va="top", color=charts.GREY, fontsize=8)
    _frame(axes, chart)
    if named := {_text(one.name): artist for one, artist in artists if one.legend}:
        columns = max(1, min(4, 64 // (6 + max(map(len, named)))))
        figure.legend(
            named.values(), named, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
    if chart.powers:
        bar = figure.colorbar(ScalarMappable(norm, _SCALE), ax=axes, shrink=0.7, label="error")
        bar.set_ticks(range(chart.powers[0], chart.powers[1] + 1), labels=charts.power_labels(*chart.powers))
    _arrange_names(axes, [one for one in chart.series if isinstance(one, Points) and one.labels])
    return figure


def save(figure: Figure, path: Path) -> None:
    """Text stays text, so that it can be searched and edited."""
    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(path, dpi=150)


def _arrange_names(axes: Axes, named: list[Points]) -> None:
    """Each goes to the nearest place where it covers the least. A line leads to one that had to move away."""
    if not named:
        return
    figure = axes.get_figure(root=True)
    assert figure
    figure.draw_without_rendering()
    scale, names, taken = figure.dpi / 72, [], []
    for one in named:
        colour, radius = "#fff" if one.labels_inside else charts.INK, POINTS_A_PIXEL * one.size / 2
        for label, place in zip(one.labels, zip(one.x, one.y, strict=True), strict=True):
            name = axes.annotate(_text(label), place, (0, 0), textcoords="offset points")
            name.set(ha="center", va="center", fontsize=7.5, color=colour, zorder=4, in_layout=False)
            taken.append([centre := axes.transData.transform(place) / scale, np.full(2, radius)])
            if not one.labels_inside:
                names.append((name, centre, radius))
    for name, centre, radius in names:
        half = np.divide(name.get_window_extent().size, 2 * scale)
        centres, halves = np.swapaxes(taken, 0, 1)
        offsets = np.concatenate([_SIDES * (half + radius + 1 + gap) for gap in _GAPS])
        covered = (half + halves - abs(centre + offsets[:, None] - centres)).clip(0).prod(axis=2).sum(axis=1)
        name.set_position(offset := offsets[best := covered.argmin()])
        taken.append([centre + offset, half])
        if best >= len(_SIDES):
            line = {"arrowstyle": "-", "color": charts.GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
            end = offset * (1 - 1 / max(abs(offset) / half))  # at the name's edge
            axes.annotate("", name.xy, end, textcoords="offset points", arrowprops=line, in_layout=False)


def _text(words: str) -> str:
    """Matplotlib reads mathematics between dollar signs."""
    return printable(words).replace("$", r"\$")


def _places(values: Values, axis: Axis | None) -> Floats:
    """Matplotlib counts dates in days."""
    return np.asarray(values, float) / (86_400 if axis and axis.dates else 1)


def _frame(axes: Axes, chart: Chart) -> None:
    if chart.same_scale or chart.x is None:
        axes.set_aspect("equal", "datalim")
    if chart.x is None or chart.y is None:
        axes.set_axis_off()
        axes.margins(0.1)  # room for names
        return
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e9edf2")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)
    for side, axis in (("x", chart.x), ("y", chart.y)):
        _axis(axes, side, axis)


def _axis(axes: Axes, side: str, axis: Axis) -> None:
    axes.set(**{f"{side}label": _text(axis.title), f"{side}scale": "log" if axis.log else "linear"})
    drawn = axes.xaxis if side == "x" else axes.yaxis
    low, high = axis.range or drawn.get_view_interval()
    if axis.ticks:
        drawn.set_ticks([at for at, _ in axis.ticks], [_text(label) for _, label in axis.ticks])
        drawn.set_minor_locator(ticker.NullLocator())
    elif axis.dates:
        drawn.set_major_locator(locator := dates.AutoDateLocator())  # type: ignore[no-untyped-call]
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif axis.unit is not None:
        drawn.set_major_formatter(ticker.EngFormatter(axis.unit))
    elif not axis.log and 1e-3 <= max(abs(low), abs(high)) < 1e9:
        drawn.set_major_formatter(lambda value, _: f"{round(value, 12) + 0:,.10g}".replace("-", "−"))
    if axis.range or (axis.from_zero and not axis.log):
        axes.set(**{f"{side}lim": tuple(_places(axis.range, axis)) if axis.range else (min(low, 0), high)})


def _series(axes: Axes, series: Series, x: Floats, norm: Normalize) -> Artist:
    y = np.asarray(series.y, float)
    look: dict[str, Any] = {"color": series.colour, "alpha": series.opacity, "label": _text(series.name)}
    xerr, yerr = (own if own is None else np.array(own, float) for own in (series.x_errors, series.y_errors))
    if xerr is not None or yerr is not None:
        axes.errorbar(x, y, yerr, xerr, "none", ecolor=series.colour, elinewidth=1)
    match series:
        case Line():
            look |= {"linestyle": _DASHES[series.dash], "linewidth": POINTS_A_PIXEL * series.width}
            look |= {"drawstyle": "steps-post" if series.steps else "default", "markersize": 4}
            return axes.plot(x, y, marker="o" if series.dots else "", **look)[0]
        case Points():
            return _points(axes, series, x, y, look, norm)
        case Band():
            return axes.fill_between(x, y, np.asarray(series.top, float), linewidth=0, **look)
        case Bars():
            return axes.bar(x, y, series.width, **look)[0]
        case Spans():
            return axes.barh(y, series.end - x, 0.55, x, color=series.colours)[0]
        case Squares():
            half = series.side / 2
            extent = x[0] - half, x[-1] + half, y[0] - half, y[-1] + half
            return axes.imshow(series.powers, _SCALE, norm, origin="lower", extent=extent)


def _points(
    axes: Axes, series: Points, x: Floats, y: Floats, look: dict[str, Any], norm: Normalize
) -> Artist:
    fill = _SCALE(norm(series.powers)) if series.powers is not None else series.colours or series.colour
    if series.symbol in ("ring", "square"):
        look |= {"color": "none", "edgecolors": fill, "linewidths": 1.2}
    else:
        look |= {"color": fill, "linewidths": 1 if series.symbol in ("plus", "stroke") else 0}
    return axes.scatter(
        x, y, (POINTS_A_PIXEL * series.size) ** 2, marker=_SYMBOLS[series.symbol], zorder=2, **look
    )
