"""A linear fit's coefficients, or the mean's entries, and how far the nodes stray from them."""

import numpy as np

from node_agent.arrays import Plain
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, page
from orchestrator.figures.choosing import Shown, estimates

_MOST_DRAWN, _MOST_LISTED = 24, 8
_GUIDES = {"central": "centralised", "mean": "centralised", "truth": "truth"}


def section(run: RunResult) -> str:
    shown = [one for one in estimates(run) if one.picture]
    if not shown:
        return ""
    picture = shown[0].picture
    guides = {name: picture[key] for key, name in _GUIDES.items() if key in picture}
    noun, count = "coefficients" if run[0].problem == "linear" else "means", len(picture["columns"])
    more = f" The table has the first {_MOST_LISTED} of {count:,}, and summary.json all." * (
        count > _MOST_LISTED
    )
    return page.section(
        f"The {noun}",
        page.note(
            "Each algorithm's row gives the middle of its live nodes' range, ± half that range." + more
        ),
        _table(shown, guides),
        page.gallery([_deviations(shown)]),
    )


def _table(shown: list[Shown], guides: Plain) -> str:
    rows = []
    for one in shown:
        ranges = zip(one.picture["lowest"][:_MOST_LISTED], one.picture["highest"], strict=False)
        cells = [
            f"{(low + high) / 2:.6g}" + f" ± {(high - low) / 2:.2g}" * (high - low > 1e-9 * abs(high))
            for low, high in ranges
        ]
        rows.append([one.result.label, *cells])
    rows += [[name, *(f"{value:.6g}" for value in values[:_MOST_LISTED])] for name, values in guides.items()]
    return page.table(["", *shown[0].picture["columns"][:_MOST_LISTED]], rows)


def _deviations(shown: list[Shown]) -> str:
    traces, key = [], [key for key in _GUIDES if key in shown[0].picture][-1]
    for at, one in enumerate(shown):
        low, high, target = (np.array(one.picture[name][:_MOST_DRAWN]) for name in ("lowest", "highest", key))
        places = np.arange(len(low)) + 0.6 * ((at + 0.5) / len(shown) - 0.5)
        bars = {"array": (high - low) / 2, "color": one.colour, "thickness": 2, "width": 3}
        marker = {"color": one.colour, "size": 7}
        middle = (low + high) / 2 - target
        traces.append(
            charts.points(one.result.label, places, middle, marker, error_y=bars, hoverinfo="y+name")
        )
    x = charts.named_axis("", shown[0].picture["columns"][:_MOST_DRAWN]) | {"showgrid": False}
    y = charts.axis(f"estimate − {_GUIDES[key]}", zeroline=True, zerolinecolor=charts.GREY)
    chart = charts.chart(traces, x, y, 300, showlegend=True)
    return page.figure(
        "How far the nodes stray", chart, "A bar runs from the lowest live node to the highest."
    )
