"""One snapshot of the whole grid, put together from the areas that own its parts."""

from functools import cached_property

import numpy as np

from node_agent.algorithms.grid.maths.bridges import presumed_live
from node_agent.algorithms.grid.maths.data import NO_INDICES, AreaData, GridTopology
from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.quantities import branch_flows, injections
from node_agent.algorithms.grid.wls.memory import SnapshotResult
from node_agent.algorithms.grid.wls.messages import Fault
from node_agent.arrays import Floats, Ints, Mask
from node_agent.status import Status
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.reference import CentralEstimate


class AreaModels:
    """One area's model under any topology. The last is kept, since the next snapshot mostly has the same."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self._last: tuple[bytes, MeterModel] | None = None

    @property
    def data(self) -> AreaData:
        return self.pattern.data

    def under(self, topology: GridTopology | None = None) -> MeterModel:
        """Left out: as reported for the last scan."""
        topology = topology or self.data.reported(int(self.data.scan[-1]))[0]
        key = topology.switched() + topology.dead.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, MeterModel(self.pattern, topology)
        return self._last[1]

    def at_points(self, voltage: Floats) -> Floats:
        """A bare estimate of the buses, with no current in any switch."""
        return np.concatenate([voltage, np.zeros((len(self.data.switches), 2))])


class Solution:
    """NaN stands for whatever no live area determines. Powers are per unit."""

    def __init__(self, division: Division, snapshot: int) -> None:
        self.division, self.snapshot, self.status = division, snapshot, Status.CONVERGED
        case, buses, channels = division.case, len(division.owner), len(division.measurements.kind)
        self.reported: Mask = np.zeros(buses, bool)
        self.dead: Mask = ~case.connected
        self._live: Mask | None = None  # a source, or a reading shows life there
        self.voltage, self.errors = np.full((2, buses, 2), np.nan)
        self.injected = np.full(buses, complex(np.nan, np.nan))
        self.references: Ints = NO_INDICES
        self.closed, self.ratio = case.closed.copy(), case.assets.ratio.copy()
        self.flows = np.full((len(case.branch), 2), complex(np.nan, np.nan))  # into each end
        self.faults: dict[int, Fault] = {}  # by branch
        self.rival_branches: set[int] = set()  # that fit about as well
        self.possible_breaks: list[int] = []  # branches, the likeliest first
        self.residual, self.redundancy = np.full((2, channels), np.nan)
        self.rejected, self.suspect = np.zeros((2, channels), bool)

    @property
    def blind(self) -> Mask:
        """The live areas' buses whose magnitude or angle is not determined."""
        return self.reported & np.isnan(self.voltage).any(axis=1)

    @cached_property
    def presumed_live(self) -> Mask:
        """The buses that one unreported trip could have cut off, with no reading to show life behind it."""
        if self._live is None:
            return np.zeros(len(self.dead), bool)
        case = self.division.case
        ends = case.ends[self.closed & case.usable & ~self.dead[case.ends].any(axis=1)]
        return presumed_live(ends, self._live) & (self.voltage[:, 0] > 0)

    def add_result(self, models: AreaModels, result: SnapshotResult) -> None:
        """What an area of `tree-wls` or `central-wls` published."""
        data, found = models.data, result.diagnostics
        model, own = models.under(found.topology), data.bus[: data.owned]
        self._add(
            model, result.voltage, result.known(), found.unknown_flows, result.voltage, found.topology.dead
        )
        self.errors[own], self.redundancy[data.channel] = result.errors()[: len(own)], found.redundancy
        self.dead[own] = result.dead()[: len(own)]
        if self._live is None:
            self._live = np.zeros(len(self.dead), bool)
        self._live[data.bus[found.live]] = True
        self.residual[data.channel[found.dropped]] = np.nan
        self.rejected[found.rejected], self.suspect[found.suspect] = True, True
        self.references = np.append(self.references, data.bus[found.topology.references])
        self.faults |= {int(data.branch[each.branch]): each.fault for each in found.corrections}
        self.rival_branches.update(found.rival_branches)
        self.possible_breaks = result.summary.doubts.branches if result.summary.doubts else []
        self.status = Status.worst([self.status, result.status])

    def add_estimate(self, models: AreaModels, voltage: Floats, central: CentralEstimate) -> None:
        """A bare estimate of an area's buses. It is kept where the centralised estimate has a value."""
        data, model = models.data, models.under()
        known, dead = voltage + 0 * central.voltage[data.bus], np.isin(data.bus, central.dead)
        unknown = np.isnan(known[data.assets.ends]).any(axis=(1, 2)) & model.conducting
        unknown |= (model.topology.half_open & (np.isnan(known[:, 0]) & ~dead)[data.assets.ends]).any(axis=1)
        unknown[data.switches] = True
        known[dead] = 0
        self._add(
            model, models.at_points(voltage), known, np.flatnonzero(unknown), models.at_points(known), dead
        )
        self.references = np.union1d(self.references, central.references)

    def _add(
        self,
        model: MeterModel,
        voltage: Floats,
        known: Floats,
        unknown_flows: Ints,
        fitted: Floats,
        dead: Mask,
    ) -> None:
        data, topology = model.data, model.topology
        own, flows = data.bus[: data.owned], branch_flows(model, voltage, unknown_flows)
        self.reported[own], self.voltage[own], self.dead[own] = True, known[: len(own)], dead[: len(own)]
        self.injected[own] = injections(model, known[:, 0], flows)
        self.closed[data.branch], self.ratio[data.branch] = topology.closed, topology.ratio
        self.flows[np.delete(data.branch, unknown_flows)] = np.delete(flows, unknown_flows, axis=0)
        misfit = model.misfit(fitted, self.division.first_scan + self.snapshot)
        self.residual[data.channel] = np.where(dead[data.at], np.nan, misfit)
