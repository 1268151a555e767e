"""Which estimates are worth a picture."""

from typing import NamedTuple

from node_agent.arrays import Plain
from orchestrator.report import charts
from orchestrator.report.progress import is_central
from orchestrator.results import AlgorithmResult, RunResult


class Shown(NamedTuple):
    result: AlgorithmResult
    picture: Plain
    colour: str


def estimates(run: RunResult) -> list[Shown]:
    """The network's own first. A diverged one would stretch every axis, so it is left out."""
    shown = [
        Shown(one, one.details.picture, charts.colour(at))
        for at, one in enumerate(run)
        if one.details and one.estimate and one.status != "diverged"
    ]
    return sorted(shown, key=lambda one: is_central(one.result))
