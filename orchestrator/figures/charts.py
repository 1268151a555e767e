"""What a chart shows, said once. `browser` draws it with plotly.js, and `paper` with matplotlib.

All text here is plain text, and each of the two escapes it for its library.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np

INK, GREY, FAINT, RED, AMBER = "#1c2430", "#7a8594", "#cfd6df", "#c62f3e", "#e07b00"
_PALETTE = (
    *("#0b6fb8", "#e07b00", "#0f9470", "#c2478f", "#6a4fc2"),
    *("#8c5a2b", "#3fb0d9", "#9a9a12", "#d1453b", "#40566e"),
)
COLOURS = len(_PALETTE)
#: The colours of errors, from the lowest to the highest.
SCALE = ((0.0, "#2b83ba"), (0.35, "#8fd0b5"), (0.65, "#f6d45b"), (1.0, "#c9302c"))

#: A list or an array of numbers, in which NaN or None leaves a gap.
Values = Any
Dash = Literal["solid", "dash", "dot", "dashdot", "longdash"]
Symbol = Literal["dot", "ring", "square", "cross", "plus", "triangle", "stroke"]
_DASHES: tuple[Dash, ...] = ("solid", "dashdot", "longdash")


def colour(index: int) -> str:
    return _PALETTE[index % COLOURS]


def dash(index: int) -> Dash:
    """Tells series apart once the colours have run out."""
    return _DASHES[index // COLOURS % len(_DASHES)]


class Axis(msgspec.Struct, omit_defaults=True):
    title: str = ""
    log: bool = False
    range: tuple[float, float] | None = None  # in the data's units; the first is at the left or the foot
    ticks: list[tuple[float, str]] = []  # in place of the usual ones
    from_zero: bool = False
    unit: str | None = None  # ticks take an SI prefix, and then this
    dates: bool = False  # the values are Unix seconds


def lanes(labels: Sequence[str]) -> Axis:
    """An upright axis with a named row at each whole number, from 0 at the top."""
    return Axis(ticks=list(enumerate(labels)), range=(len(labels) - 0.4, -0.6))


def lanes_height(count: int) -> int:
    return 136 + 20 * count


class _Series(msgspec.Struct, omit_defaults=True, tag=True):
    """Series of one name show and hide together."""

    name: str
    x: Values
    y: Values
    colour: str = INK
    legend: bool = True
    opacity: float = 1.0
    hover: list[str] = []  # words for each point, in a browser
    x_errors: Values = None  # half of each bar
    y_errors: Values = None


class Line(_Series, kw_only=True):
    dash: Dash = "solid"
    width: float = 1.8
    dots: bool = False
    steps: bool = False


class Points(_Series, kw_only=True):
    symbol: Symbol = "dot"
    size: float = 6  # pixels across
    colours: list[str] = []  # for each point, in place of `colour`
    powers: Values = None  # for each point, its place on the chart's colour scale
    labels: list[str] = []  # written beside the points, where there is room
    labels_inside: bool = False


class Band(_Series, kw_only=True):
    """Shades from `y` up to `top`."""

    top: Values
    legend: bool = False
    opacity: float = 0.16


class Bars(_Series, kw_only=True):
    width: float


class Spans(_Series, kw_only=True):
    """Level bars, each from `x` to `end`."""

    end: Values
    colours: list[str]
    legend: bool = False


class Squares(_Series, kw_only=True):
    """A grid of squares centred on `x` and `y`. `powers` has a row for each of `y`."""

    powers: Values
    side: float
    legend: bool = False


Series = Line | Points | Band | Bars | Spans | Squares


class Chart(msgspec.Struct, omit_defaults=True):
    title: str
    series: list[Series]
    x: Axis | None = None  # a map has no axes
    y: Axis | None = None
    caption: str = ""
    height: int = 360  # pixels
    wide: bool = False  # takes a whole row of a page
    same_scale: bool = False  # both ways, as a map always has
    marks: list[tuple[float, str]] = []  # upright lines, each at an x and with a word
    powers: tuple[int, int] | None = None  # the powers of ten at the ends of the colour scale
    switchable: bool = False  # a reader may switch x between linear and logarithmic

    def is_at_left(self, x: float) -> bool:
        """Whether a word to the left of this x would fall off the chart."""
        xs = np.concatenate([[x], *(np.asarray(one.x, float) for one in self.series)])
        return bool(x <= np.nanmin(xs) if self.x and self.x.log else x < 0.08 * np.nanmax(xs))


def power_of_ten(power: int) -> str:
    return "10" + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")) if power else "1"


def power_labels(low: int, high: int) -> list[str]:
    """For a colour scale, such as "≤ 10⁻⁴"."""
    first, *middle, last = map(power_of_ten, range(low, high + 1))
    return [f"≤ {first}", *middle, f"≥ {last}"]
