"""What `tree-wls` and `central-wls` share: their parameters, their start and their report."""

from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from node_agent.algorithm import NodeAlgorithm, Report
from node_agent.algorithms.grid.maths.area import Area
from node_agent.algorithms.grid.maths.gauss_newton import COLD, Steering
from node_agent.algorithms.grid.maths.model import polar
from node_agent.algorithms.grid.maths.waves import OUTCOMES, Do, Question
from node_agent.arrays import Plain
from node_agent.network.topology import View
from node_agent.status import Status


class Local(NamedTuple):
    area: Area
    steering: Steering
    view: View


class LeastSquares(NodeAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "grid"

    #: Stop when the distance left, in per unit and radians, is below this.
    tolerance: Annotated[float, msgspec.Meta(gt=0, le=1)] = 3e-8
    #: The chance that a snapshot with no bad measurement loses a good one.
    false_alarms: Annotated[float, msgspec.Meta(ge=1e-12, le=0.5)] = 0.01

    def prepare(self, data: Plain, view: View) -> Any:
        steering = Steering(len(data["value"]), data["reject"], self.false_alarms, self.tolerance)
        return Local(Area(data), steering, view)


def first_question(local: Local, work: Plain) -> Question:
    """Start flat on the first snapshot with no result yet; if there is none, do the last again."""
    return Question(COLD, min(len(work["results"]), local.steering.snapshots - 1))


def report_of(local: Local, work: Plain, asked: int) -> Report:
    """Magnitudes and angles of the area's buses. A finished result stands until the next replaces it."""
    results = work["results"]
    if not results:
        return Report(polar(work["state"]).ravel(), iterations=work["steps"])
    resting = bool(asked & Do.REST)
    worst = max(result["outcome"] for result in results) if resting else 0
    blind = resting and any(
        np.isnan(result["errors"][: local.area.data["owned"]]).any() for result in results
    )
    return Report(
        results[-1]["voltage"].ravel(),
        settled=resting,
        iterations=work["steps"],
        status=Status(OUTCOMES[worst]) if worst else Status.UNOBSERVABLE if blind else None,
        details={"snapshots": results} if resting else {},
    )
