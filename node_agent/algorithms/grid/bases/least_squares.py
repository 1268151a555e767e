"""What `tree-wls` and `central-wls` share: their parameters, their memory and their report."""

from typing import Annotated, ClassVar, NamedTuple, TypeVar

import msgspec

from node_agent.algorithm import NodeAlgorithm, Report
from node_agent.algorithms.grid.bases.stored import area_data
from node_agent.algorithms.grid.bases.traits import GridTraits
from node_agent.algorithms.grid.wls.area import Area
from node_agent.algorithms.grid.wls.control import GaussNewtonControl
from node_agent.algorithms.grid.wls.memory import AreaMemory
from node_agent.algorithms.grid.wls.messages import Do
from node_agent.algorithms.grid.wls.progress import WlsProgress
from node_agent.arrays import NO_VALUES, Plain
from node_agent.network.topology import View
from node_agent.status import Status


class WlsLocal(NamedTuple):
    area: Area
    control: GaussNewtonControl
    view: View


class WlsMemory(msgspec.Struct):
    area: AreaMemory
    progress: WlsProgress = msgspec.field(default_factory=WlsProgress)  # used only at the root


StateT = TypeVar("StateT")


class WeightedLeastSquares(NodeAlgorithm[WlsLocal, StateT], frozen=True, kw_only=True):
    problem: ClassVar[str] = "grid"
    traits: ClassVar[GridTraits] = GridTraits(exact=True)

    #: Stop when the distance left, in per unit and radians, is below this.
    tolerance: Annotated[float, msgspec.Meta(gt=0, le=1)] = 3e-8
    #: The chance that a snapshot with no bad measurement loses a good one.
    false_alarms: Annotated[float, msgspec.Meta(ge=1e-12, le=0.5)] = 0.01

    def control(self, reject: bool) -> GaussNewtonControl:
        return GaussNewtonControl(reject, self.false_alarms, self.tolerance)

    def prepare(self, data: Plain, view: View) -> WlsLocal:
        area = Area(area_data(data))
        return WlsLocal(area, self.control(area.data.reject), view)


def report_of(area: Area, memory: AreaMemory) -> Report:
    """Magnitudes and angles of the area's buses. A finished result stands until the next replaces it.

    `details["snapshots"]` lists the results once the work has ended; a live area's lists them always.
    """
    buses, results = len(area.data.bus), memory.results
    if not results:
        return Report(NO_VALUES if area.data.live else area.voltages(memory.state), iterations=memory.steps)
    newest = results[memory.newest]
    report = Report(newest.voltage[:buses].ravel(), Do.REST in memory.obeying, memory.steps)
    if report.settled or area.data.live:
        report.details = {"snapshots": [results[scan] for scan in sorted(results)]}
        worst = Status.worst({result.status for result in ([newest] if area.data.live else results.values())})
        report.status = None if worst.sound else worst
    return report
