"""Charts as the plain dicts that plotly.js takes. The shared look is in static/charts.js.

Plotly reads tags in any text, so names from users' files go through `text` first.
"""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Plain
from orchestrator.common.formatting import printable

INK, GREY, FAINT, RED = "#1c2430", "#7a8594", "#cfd6df", "#c62f3e"
_PALETTE = (
    *("#0b6fb8", "#e07b00", "#0f9470", "#c2478f", "#6a4fc2"),
    *("#8c5a2b", "#3fb0d9", "#9a9a12", "#d1453b", "#40566e"),
)
COLOURS = len(_PALETTE)
_DASHES = ("solid", "dashdot", "longdash")


def colour(index: int) -> str:
    return _PALETTE[index % COLOURS]


def dash(index: int) -> str:
    """Tells series apart once the colours have run out."""
    return _DASHES[index // COLOURS % len(_DASHES)]


def text(name: object) -> str:
    return html.escape(printable(str(name)), quote=False).replace("%{", "%&#123;")


def axis(title: str, log: bool = False, **more: Any) -> Plain:
    return {"title": {"text": text(title)}, **({"type": "log"} if log else {}), **more}


def named_axis(title: str, labels: Sequence[object], first: int = 0) -> Plain:
    """Ticks at whole numbers from `first`, each with its label."""
    ticks = list(range(first, first + len(labels)))
    return axis(
        title,
        tickvals=ticks,
        ticktext=[text(label) for label in labels],
        range=[first - 0.5, ticks[-1] + 0.5],
    )


def chart(traces: Sequence[Plain], x: Plain, y: Plain, height: int = 360, **layout: Any) -> Plain:
    """`x` and `y` come from `axis`. Values may be arrays, in which NaN leaves a gap."""
    return {"data": list(traces), "layout": {"xaxis": x, "yaxis": y, "height": height, **layout}}


def line(name: str, x: ArrayLike, y: ArrayLike, colour: str, dash: str = "solid", **more: Any) -> Plain:
    style = {"color": colour, "dash": dash, "width": 2 if dash == "solid" else 1.5}
    return _trace(name, x, y) | {"mode": "lines", "line": style} | more


def points(name: str, x: ArrayLike, y: ArrayLike, marker: Plain, **more: Any) -> Plain:
    return _trace(name, x, y) | {"mode": "markers", "marker": marker} | more


def band(name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str) -> Plain:
    """A shaded range that shows and hides with the line of the same name."""
    x, low, high = (np.asarray(values, float) for values in (x, low, high))
    known = np.isfinite(x + low + high)
    outline = np.concatenate([x[known], x[known][::-1]]), np.concatenate([high[known], low[known][::-1]])
    shading = {"fill": "toself", "fillcolor": colour, "opacity": 0.16, "line": {"width": 0}}
    return _trace(name, *outline) | shading | {"mode": "lines", "hoverinfo": "skip", "showlegend": False}


def xy(places: Floats) -> tuple[Floats, Floats]:
    """(n, 2) as the `x` and `y` of a trace."""
    return places[:, 0], places[:, 1]


def _trace(name: str, x: ArrayLike, y: ArrayLike) -> Plain:
    return {"type": "scatter", "name": text(name), "legendgroup": text(name), "x": x, "y": y}
