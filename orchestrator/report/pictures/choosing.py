"""Which estimates are worth a picture."""

import math
from typing import NamedTuple

from node_agent.arrays import Plain
from orchestrator.report import charts
from orchestrator.report.progress import is_central
from orchestrator.report.verdict import SAME_ANSWER
from orchestrator.results import AlgorithmResult, RunResult


class Shown(NamedTuple):
    result: AlgorithmResult
    picture: Plain
    colour: str


def estimates(run: RunResult) -> list[Shown]:
    """The network's best first, and central ones last.

    A diverged one would stretch every axis, so it is left out.
    """
    shown = [
        Shown(one, one.details.picture, charts.colour(at))
        for at, one in enumerate(run)
        if one.details and one.estimate and one.status != "diverged"
    ]
    return sorted(shown, key=lambda one: (is_central(one.result), _gap(one.result)))


def _gap(one: AlgorithmResult) -> float:
    return max(one.metrics.get("reference_gap", math.inf), SAME_ANSWER)
