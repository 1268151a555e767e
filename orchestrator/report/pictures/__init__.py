"""Each problem's own picture of the estimate, from what its scorer left in `picture` and `tables`."""

from orchestrator.report.pictures import grid, mixture, vectors
from orchestrator.results import RunResult

_SECTIONS = {
    "average": vectors.section,
    "linear": vectors.section,
    "mixture": mixture.section,
    "grid": grid.section,
}


def section(run: RunResult) -> str:
    """Nothing, for a run in which no algorithm has an estimate."""
    draw = _SECTIONS.get(run[0].problem) if run.results else None
    return draw(run) if draw else ""
