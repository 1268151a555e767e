"""The centralised estimate, outside any run: for scoring, and for checking a user's units and signs."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.maths.data import AreaData
from node_agent.algorithms.grid.wls.in_process import Waves
from node_agent.algorithms.grid.wls.memory import SnapshotResult
from node_agent.arrays import Floats, Ints
from orchestrator.problems.grid.division import Division

DEFAULT_FALSE_ALARMS = CentralWls().false_alarms


def central_results(data: AreaData, false_alarms: float = DEFAULT_FALSE_ALARMS) -> list[SnapshotResult]:
    waves = Waves([data], [[]], CentralWls(false_alarms=false_alarms).control(data.reject))
    waves.run()
    return [waves.memories[0].results[scan] for scan in data.scan.tolist()]


def one_snapshot(data: AreaData, index: int, reject: bool) -> AreaData:
    return replace(
        data, scan=data.scan[[index]], value=data.value[[index]], sigma=data.sigma[[index]], reject=reject
    )


class CentralEstimate(NamedTuple):
    voltage: Floats  # (buses, 2) magnitudes and angles; NaN where the group has none, or the bus is dead
    converged: bool
    references: Ints  # rows of the case
    dead: Ints


class CentralEstimates:
    """The last snapshot's estimate from the measurements of any group of areas. Each is worked out once."""

    def __init__(self, division: Division) -> None:
        self.division = division
        self._known: dict[tuple[bytes, bool, float], CentralEstimate] = {}

    def of(self, group: Ints, reject: bool, false_alarms: float) -> CentralEstimate:
        key = group.tobytes(), reject, false_alarms
        if key not in self._known:
            data = one_snapshot(self.division.pooled(group), -1, reject)
            result, own = central_results(data, false_alarms)[0], data.bus[: data.owned]
            topology, voltage = result.diagnostics.topology, np.full((data.grid_buses, 2), np.nan)
            voltage[own], dead = result.known()[: data.owned], data.bus[topology.dead]
            voltage[dead] = np.nan
            self._known[key] = CentralEstimate(
                voltage, result.summary.status.sound, data.bus[topology.references], dead
            )
        return self._known[key]
