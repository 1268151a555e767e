"""What the answer cost in joules, and which nodes paid."""

import numpy as np

from orchestrator.common.formatting import number
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, maps, names, page
from orchestrator.figures.charts import Axis, Chart, Line, Points, Series
from orchestrator.figures.curves import outline
from orchestrator.report import progress


def section(run: RunResult) -> page.Block:
    errors = [progress.chart(run, name, "joules") for name in progress.error_names(run)]
    return page.section("Energy", page.gallery([*errors, _by_node(run)]))


def _by_node(run: RunResult) -> Chart | None:
    spent = {
        at: np.array(one.details.nodes["joules"])
        for at, one in enumerate(run)
        if one.details and "joules" in one.details.nodes
    }
    if not (spent and run.network):
        return None
    ids, named = run.network.ids, run.nodes <= maps.MOST_LABELS
    series: list[Series] = []
    for at, joules in spent.items():
        order = np.arange(len(ids)) if named else np.argsort(-joules)
        places, label, colour = outline(joules[order]), run[at].label, charts.colour(at)
        hover = [f"{label}, node {ids[node]}: {number(joules[node], 4)} J" for node in order[places]]
        if named:
            series.append(Points(label, joules, places, colour, hover=hover, size=8))
        else:
            series.append(Line(label, places + 1, joules[order[places]], colour, hover=hover))
    peaks, title = [joules.max() for joules in spent.values()], "Energy of each node"
    energy = Axis("energy (J)", log=bool(max(peaks) > 30 * min(peaks) > 0), from_zero=True)
    if not named:
        return Chart(title, series, Axis("nodes, from the hungriest down"), energy)
    height = max(360, charts.lanes_height(len(ids)))
    return Chart(title, series, energy, charts.lanes(names.shortened(ids, 24)), height=height)
