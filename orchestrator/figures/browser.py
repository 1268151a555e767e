"""A chart as the data and layout that plotly.js takes. The shared look is in static/charts.js."""

import html

import numpy as np

from node_agent.arrays import Floats, Plain
from orchestrator.common.formatting import printable
from orchestrator.figures import charts
from orchestrator.figures.charts import Axis, Band, Bars, Chart, Line, Points, Series, Spans, Squares, Values

_SYMBOLS = {
    "dot": "circle",
    "ring": "circle-open",
    "square": "square-open",
    "cross": "x",
    "plus": "cross-thin-open",
    "triangle": "triangle-down",
    "stroke": "line-ew-open",
}


def plotly(chart: Chart) -> Plain:
    xs = [*(one.x for one in chart.series), [x for x, _ in chart.marks]]
    layout: Plain = {
        "xaxis": _axis(chart.x, xs),
        "yaxis": _axis(chart.y, [one.y for one in chart.series]),
        "height": chart.height,
        "showlegend": any(one.legend for one in chart.series),
        "barmode": "overlay",
        "shapes": [_mark(x, word, chart.is_at_left(x)) for x, word in chart.marks],
        "meta": {"title": _text(chart.title), "switchable": chart.switchable},
    }
    if chart.same_scale or chart.x is None:
        layout["yaxis"]["scaleanchor"] = "x"
    if chart.x is None:
        layout["margin"] = dict.fromkeys("lrtb", 4)
    if chart.powers:
        low, high = chart.powers
        ticks = {"tickvals": list(range(low, high + 1)), "ticktext": charts.power_labels(low, high)}
        bar: Plain = {"orientation": "h", "y": 0, "yanchor": "top", "lenmode": "pixels", "len": 260}
        bar |= ticks | {"thickness": 8, "outlinewidth": 0}
        layout["coloraxis"] = {"cmin": low, "cmax": high, "colorscale": charts.SCALE, "colorbar": bar}
    traces = [_trace(one) for one in chart.series]
    for at, one in enumerate(chart.series):
        if isinstance(one, Points) and one.labels and not one.labels_inside:
            traces[at]["uid"] = f"named{at}"  # by which charts.js finds names to arrange
    if chart.x and chart.x.dates:
        traces = [trace | {"x": _dates(trace["x"])} for trace in traces]
    return {"data": traces, "layout": layout}


def _text(words: str) -> str:
    """Plotly reads tags and templates in any text."""
    return html.escape(printable(words), quote=False).replace("%{", "%&#123;")


def _floats(values: Values) -> Floats:
    return np.asarray(values, float)


def _dates(seconds: Values) -> list[str]:
    """As text, since plotly would shift a number into the reader's time zone."""
    return (1000 * _floats(seconds)).astype("datetime64[ms]").astype(str).tolist()


def _axis(axis: Axis | None, values: list[Values]) -> Plain:
    if axis is None:
        return {"visible": False}
    kind = "date" if axis.dates else "log" if axis.log else "linear"
    drawn: Plain = {"title": {"text": _text(axis.title)}, "type": kind}
    if axis.range:
        drawn["range"] = (_dates if axis.dates else np.log10 if axis.log else list)(axis.range)
    if axis.from_zero:
        drawn["rangemode"] = "tozero"
    sizes = np.abs(np.concatenate([[], *map(_floats, [axis.range] if axis.range else values)]))
    largest, least = np.fmax.reduce(sizes, initial=0), np.fmin.reduce(sizes[sizes > 0], initial=np.inf)
    if axis.ticks:
        places, labels = zip(*axis.ticks, strict=True)
        drawn |= {"tickvals": places, "ticktext": list(map(_text, labels)), "ticklabeloverflow": "allow"}
    elif axis.unit is not None and largest >= 5000:
        drawn |= {"exponentformat": "SI", "minexponent": 2}
    elif (least if axis.log else largest) >= 1e-3 and largest < 1e9:
        drawn |= {"exponentformat": "none", "separatethousands": True}
    if axis.log and not axis.ticks and largest < 100 * least:
        drawn |= {"minorloglabels": "complete", "dtick": "D2" if largest > 5 * least else None}
    return drawn | {"ticksuffix": axis.unit or ""}


def _mark(x: float, word: str, at_left: bool) -> Plain:
    font, anchor = {"size": 11, "color": charts.GREY}, "top" if at_left else "bottom"
    return {
        **{"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1},
        "line": {"color": charts.GREY, "width": 1, "dash": "2px,2px"},
        "label": {
            "text": _text(word),
            "font": font,
            "textposition": "end",
            "xanchor": "right",
            "yanchor": anchor,
        },
    }


def _trace(series: Series) -> Plain:
    name = _text(series.name)
    trace: Plain = {"name": name, "legendgroup": name, "showlegend": series.legend, "opacity": series.opacity}
    trace |= {"x": series.x, "y": series.y, "hoverinfo": "x+y+name" if series.legend else "skip"}
    if series.hover:
        trace |= {"hovertext": list(map(_text, series.hover)), "hoverinfo": "text"}
    for key, errors in (("error_x", series.x_errors), ("error_y", series.y_errors)):
        if errors is not None:
            trace[key] = {"array": errors, "color": series.colour, "thickness": 1.2, "width": 0}
    return trace | _look(series)


def _look(series: Series) -> Plain:
    match series:
        case Line():
            line = {"color": series.colour, "dash": series.dash, "width": float(series.width)}
            shape = {"shape": "hv" if series.steps else "linear"}
            return {"mode": "lines+markers" if series.dots else "lines", "line": line | shape}
        case Points():
            return _points(series)
        case Band():
            x, low, high = map(_floats, (series.x, series.y, series.top))
            known = np.isfinite(x + low + high)
            outline = {"x": np.r_[x[known], x[known][::-1]], "y": np.r_[high[known], low[known][::-1]]}
            shading = {"fill": "toself", "fillcolor": series.colour, "line": {"width": 0}}
            return outline | shading | {"mode": "lines"}
        case Bars():
            return {"type": "bar", "width": series.width, "marker": {"color": series.colour}}
        case Spans():
            bars = {"type": "bar", "orientation": "h", "width": 0.55, "marker": {"color": series.colours}}
            return bars | {"base": series.x, "x": _floats(series.end) - series.x}
        case Squares():
            grid = {"x0": series.x[0], "y0": series.y[0], "dx": series.side, "dy": series.side}
            return grid | {
                "type": "heatmap",
                "x": None,
                "y": None,
                "z": series.powers,
                "coloraxis": "coloraxis",
            }


def _points(series: Points) -> Plain:
    marker: Plain = {"symbol": _SYMBOLS[series.symbol], "size": float(series.size)}
    marker["color"] = series.colours or series.colour
    if series.powers is not None:
        marker |= {"color": series.powers, "coloraxis": "coloraxis"}
    if series.symbol in ("ring", "square"):
        marker["line"] = {"width": 1.6}
    if not series.labels:
        return {"mode": "markers", "marker": marker}
    return {
        "mode": "markers+text",
        "marker": marker,
        "text": list(map(_text, series.labels)),
        "textposition": "middle center" if series.labels_inside else "top center",
        "textfont": {"size": 10, "color": "#fff" if series.labels_inside else charts.INK},
        "cliponaxis": False,
    }
