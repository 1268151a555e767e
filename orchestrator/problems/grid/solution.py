"""One snapshot of the whole grid, put together from the areas that own its parts."""

import numpy as np

from node_agent.algorithms.grid.maths.model import Model, as_complex
from node_agent.arrays import Floats, Ints, Mask, Plain
from orchestrator.problems.grid.division import Division


class Solution:
    """NaN stands for whatever no live area determines."""

    def __init__(self, division: Division, snapshot: int) -> None:
        self.division, self.snapshot = division, snapshot
        buses, channels = len(division.owner), len(division.measurements.kind)
        self.reported: Mask = np.zeros(buses, bool)
        self.voltage, self.errors = np.full((buses, 2), np.nan), np.full((buses, 2), np.nan)
        self.flows = np.full(
            (len(division.case.branch), 2), complex(np.nan, np.nan)
        )  # into each end, per unit
        self.residual, self.redundancy = np.full((2, channels), np.nan)
        self.rejected: Mask = np.zeros(channels, bool)
        self.outcome = 0

    @property
    def blind(self) -> Mask:
        """The live areas' buses whose magnitude or angle is not determined."""
        return self.reported & np.isnan(self.voltage).any(axis=1)

    def add_result(self, model: Model, result: Plain) -> None:
        """What an area of `tree-wls` or `central-wls` published."""
        data, voltage = model.data, result["voltage"]
        own, channel = data["bus"][: data["owned"]], data["channel"]
        self._add(model, voltage, result["errors"], result["unknown_flows"], voltage)
        self.errors[own] = result["errors"][: len(own)]
        self.redundancy[channel[channel >= 0]] = result["redundancy"][channel >= 0]
        self.residual[channel[result["dropped"]]] = np.nan
        self.rejected[channel[result["rejected"]]] = True
        self.outcome = max(self.outcome, result["outcome"])

    def add_estimate(self, model: Model, voltage: Floats, reference: Floats) -> None:
        """A bare estimate of an area's buses. It is kept where the centralised estimate has a value."""
        known = reference[model.data["bus"]]
        unknown_flows = np.flatnonzero(np.isnan(known[model.data["ends"]]).any(axis=(1, 2)))
        self._add(model, voltage, known, unknown_flows, voltage + 0 * known)

    def _add(self, model: Model, voltage: Floats, known: Floats, unknown_flows: Ints, fitted: Floats) -> None:
        data, channel = model.data, model.data["channel"]
        own = data["bus"][: data["owned"]]
        self.reported[own], self.voltage[own] = True, (voltage + 0 * known)[: len(own)]
        at_ends = (voltage[:, 0] * np.exp(1j * voltage[:, 1]))[data["ends"]]
        flows = at_ends * np.einsum("bij,bj->bi", as_complex(data["admittance"]), at_ends).conj()
        self.flows[np.delete(data["branch"], unknown_flows)] = np.delete(flows, unknown_flows, axis=0)
        self.residual[channel[channel >= 0]] = model.misfit(fitted, self.snapshot)[channel >= 0]
