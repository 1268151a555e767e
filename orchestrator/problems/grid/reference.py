"""The centralised estimate, outside any run: for scoring, and for checking a user's units and signs."""

import numpy as np

from node_agent.algorithm import Tick
from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.maths.waves import OUTCOMES
from node_agent.arrays import Floats, Ints, Plain
from orchestrator.problems.grid.division import Division


def central_results(data: Plain, algorithm: CentralWls | None = None) -> list[Plain]:
    """Each snapshot's result, as `Area` publishes it."""
    algorithm = algorithm or CentralWls()
    local = algorithm.prepare(data, None)  # type: ignore[arg-type]  # it has no neighbours to view
    state = algorithm.init(local)
    while not (report := algorithm.report(local, state)).settled:
        state = algorithm.absorb(local, state, (), Tick(0))
    return report.details["snapshots"]


def one_snapshot(data: Plain, index: int, reject: bool) -> Plain:
    return {**data, "value": data["value"][[index]], "sigma": data["sigma"][[index]], "reject": reject}


class References:
    """The last snapshot's estimate from the measurements of any group of areas. Each is worked out once."""

    def __init__(self, division: Division) -> None:
        self.division = division
        self._known: dict[tuple[bytes, bool, float], tuple[Floats, bool]] = {}

    def of(self, group: Ints, reject: bool, false_alarms: float) -> tuple[Floats, bool]:
        """Magnitudes and angles (buses, 2), NaN where the group has none; and whether it converged."""
        key = group.tobytes(), reject, false_alarms
        if key not in self._known:
            data = one_snapshot(self.division.pooled(group), -1, reject)
            result, own = central_results(data, CentralWls(false_alarms=false_alarms))[0], data["owned"]
            voltage = np.full((data["grid_buses"], 2), np.nan)
            voltage[data["bus"][:own]] = (result["voltage"] + 0 * result["errors"])[:own]
            self._known[key] = voltage, OUTCOMES[result["outcome"]] == "converged"
        return self._known[key]
