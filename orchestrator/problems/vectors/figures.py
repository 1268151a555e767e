"""A linear fit's coefficients, or the mean's entries, and how far the nodes stray from them."""

import msgspec
import numpy as np

from orchestrator.common.formatting import number
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page, rounding
from orchestrator.figures.charts import Axis, Chart, Points, Series
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.tables import Cell, TextTable

_MOST_DRAWN, _MOST_LISTED = 24, 8
#: Nodes whose estimates differ by less than this share of their size agree in every digit shown.
_AGREED = 1e-7


class VectorPicture(msgspec.Struct):
    """What the scorer leaves: a list in the order of `columns` under each name."""

    columns: list[str]
    lowest: list[float]
    highest: list[float]
    central: list[float] | None = None
    mean: list[float] | None = None
    truth: list[float] | None = None

    def guides(self) -> dict[str, list[float]]:
        known = {"centralised": self.central or self.mean, "truth": self.truth}
        return {name: values for name, values in known.items() if values}


def section(run: RunResult) -> page.Block:
    shown = [
        (one, msgspec.convert(one.picture, VectorPicture))
        for one in estimates(run)
        if "lowest" in one.picture
    ]
    if not shown:
        return None
    note = "Where the live nodes differ, a cell gives the middle of their range, ± half that range."
    count = len(shown[0][1].columns)
    if count > _MOST_LISTED:
        note += f" The table has the first {_MOST_LISTED} of {count:,}, and summary.json all."
    if shown[0][0].result.parts > 1:
        note += " The network is split, so the range spans its parts, and “centralised” is for one of them."
    heading = f"The {next(iter(shown[0][0].result.estimate))}"
    return page.section(heading, page.Note(note), _table(shown), page.gallery([_deviations(shown)]))


def _table(shown: list[tuple[Shown, VectorPicture]]) -> TextTable:
    first = shown[0][1]
    rows: list[list[str | Cell]] = [
        [Cell(one.result.label, swatch=one.colour), *map(_range, own.lowest[:_MOST_LISTED], own.highest)]
        for one, own in shown
    ]
    rows += [[name, *map(_range, values[:_MOST_LISTED], values)] for name, values in first.guides().items()]
    return TextTable(["", *first.columns[:_MOST_LISTED]], rows)


def _range(low: float, high: float) -> str:
    """The middle has no more digits than the nodes agree on, and two beyond."""
    middle, half = (low + high) / 2, (high - low) / 2
    if not half > _AGREED * abs(high):
        return number(middle, 6)
    digits = np.floor(np.log10(max(abs(middle), half))) - np.floor(np.log10(half)) + 2
    return f"{number(middle, min(int(digits), 6))} ± {number(half, 2)}"


def _deviations(shown: list[tuple[Shown, VectorPicture]]) -> Chart | None:
    """None if every node is exact, since the chart would only magnify rounding."""
    if not (guides := list(shown[0][1].guides())):
        return None
    series: list[Series] = []
    strays = False
    for at, (one, own) in enumerate(shown):
        low, high, target = (
            np.array(values[:_MOST_DRAWN]) for values in (own.lowest, own.highest, own.guides()[guides[-1]])
        )
        strays |= bool(
            np.abs([low - target, high - target]).max() > 10 * rounding.EXACT * np.abs(target).max()
        )
        lanes = np.arange(len(low)) + 0.7 * ((at + 0.5) / len(shown) - 0.5)
        middle, half = (low + high) / 2 - target, (high - low) / 2
        series.append(Points(one.result.label, middle, lanes, one.colour, x_errors=half, size=7))
    if not strays:
        return None
    columns = shown[0][1].columns[:_MOST_DRAWN]
    x, y = Axis(f"estimate − {guides[-1]}"), charts.lanes(names.shortened(columns, 24))
    caption = "A bar runs from the lowest live node to the highest."
    height = 110 + len(columns) * max(20, 9 * len(shown))
    return Chart("How far the nodes stray", series, x, y, caption, height, wide=True, marks=[(0, "")])
