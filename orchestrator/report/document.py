"""A run's report, section by section."""

from orchestrator.formatting import figure
from orchestrator.report import charts, page
from orchestrator.results import RunResult


def render(result: RunResult) -> str:
    """One HTML file that needs nothing else."""
    names = list(dict.fromkeys(name for one in result for name in one.metrics))
    rows = [[one.label, one.status, *(figure(n, one.metrics.get(n)) for n in names)] for one in result]
    lines = [
        charts.line(one.label, one.history["round"], one.history["msd_db"], charts.colour(at))
        for at, one in enumerate(result)
        if "msd_db" in one.history
    ]
    chart = charts.chart(lines, charts.axis("round"), charts.axis("MSD (dB)"))
    parts = [page.table(["algorithm", "status", *names], rows, 2), page.figure("Error", chart)]
    return page.document(result.name, f"{result.nodes:,} nodes on {result.on}", parts)
