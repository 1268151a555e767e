"""Which estimates are worth a picture."""

import math
from typing import NamedTuple

from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts

#: A converged run with a gap no larger than this has the centralised answer.
SAME_ANSWER = 1e-6


class Shown(NamedTuple):
    result: AlgorithmResult
    picture: Plain
    colour: str


def is_central(one: AlgorithmResult) -> bool:
    return bool(one.details and one.details.central)


def estimates(run: RunResult) -> list[Shown]:
    """The network's best first, and central ones last.

    A diverged one would stretch every axis, so it is left out.
    """
    shown = [
        Shown(one, one.details.picture, charts.colour(at))
        for at, one in enumerate(run)
        if one.details and one.estimate and one.status != Status.DIVERGED
    ]
    return sorted(shown, key=lambda one: (is_central(one.result), _gap(one.result)))


def _gap(one: AlgorithmResult) -> float:
    return max(one.metrics.get("reference_gap", math.inf), SAME_ANSWER)
