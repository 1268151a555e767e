"""What the answer cost in joules, and which nodes paid."""

import numpy as np

from node_agent.arrays import Plain
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, page
from orchestrator.figures.curves import outline
from orchestrator.report import progress

_MOST_NAMED = 40


def section(run: RunResult) -> str:
    errors = [progress.figure(run, name, "joules") for name in progress.error_names(run)]
    return page.section(
        "Energy", page.gallery([*errors, _by_node(run, wide=sum(map(bool, errors)) % 2 == 0)])
    )


def _by_node(run: RunResult, wide: bool) -> str:
    spent = {
        at: np.array(one.details.nodes["joules"])
        for at, one in enumerate(run)
        if one.details and "joules" in one.details.nodes
    }
    if not (spent and run.network):
        return ""
    ids, named, traces = run.network.ids, run.nodes <= _MOST_NAMED, []
    for at, joules in spent.items():
        order = np.arange(len(ids)) if named else np.argsort(-joules)
        places = outline(joules[order])
        labels = [f"node {charts.text(ids[node])}: {joules[node]:.4g} J" for node in order[places]]
        more: Plain = {"hovertext": labels, "hoverinfo": "text+name", "mode": "markers" if named else "lines"}
        line = charts.line(run[at].label, places + 1, joules[order[places]], charts.colour(at), **more)
        traces.append(line | {"marker": {"color": charts.colour(at), "size": 8}})
    x = charts.named_axis("node", ids, first=1) if named else charts.axis("nodes, from the hungriest down")
    totals = [joules.max() for joules in spent.values()]
    y = charts.axis("energy (J)", log=bool(max(totals) > 30 * min(totals)), rangemode="tozero")
    return page.figure("Energy of each node", charts.chart(traces, x, y, showlegend=True), wide=wide)
