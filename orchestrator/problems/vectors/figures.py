"""A linear fit's coefficients, or the mean's entries, and how far the nodes stray from them."""

import msgspec
import numpy as np

from orchestrator.common.formatting import number
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page, rounding
from orchestrator.figures.charts import Axis, Chart, Points, Series
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.tables import TextTable

_MOST_DRAWN, _MOST_LISTED = 24, 8
#: Nodes whose estimates differ by less than this share of their size agree.
_AGREED = 1e-9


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
    note = "Each algorithm's row gives the middle of its live nodes' range, ± half that range."
    count = len(shown[0][1].columns)
    if count > _MOST_LISTED:
        note += f" The table has the first {_MOST_LISTED} of {count:,}, and summary.json all."
    if shown[0][0].result.parts > 1:
        note += " The network is split, so the range spans its parts, and “centralised” is for one of them."
    heading = f"The {next(iter(shown[0][0].result.estimate))}"
    return page.section(heading, page.Note(note), _table(shown), page.gallery([_deviations(shown)]))


def _table(shown: list[tuple[Shown, VectorPicture]]) -> TextTable:
    def cell(low: float, high: float) -> str:
        middle = number((low + high) / 2, 6)
        return f"{middle} ± {number((high - low) / 2, 2)}" if high - low > _AGREED * abs(high) else middle

    first = shown[0][1]
    rows = [[one.result.label, *map(cell, own.lowest[:_MOST_LISTED], own.highest)] for one, own in shown]
    rows += [[name, *map(cell, values[:_MOST_LISTED], values)] for name, values in first.guides().items()]
    return TextTable(["", *first.columns[:_MOST_LISTED]], rows)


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
            np.abs([low - target, high - target]).max() > 100 * rounding.EXACT * np.abs(target).max()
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
