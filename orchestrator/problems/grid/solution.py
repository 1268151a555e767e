"""One snapshot of the whole grid, put together from the areas that own its parts."""

import numpy as np

from node_agent.algorithms.grid.model import as_complex
from node_agent.arrays import Floats, Mask, Plain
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
        self.redundancy = np.full(channels, np.nan)
        self.rejected: Mask = np.zeros(channels, bool)
        self.outcome = 0

    @property
    def blind(self) -> Mask:
        """The live areas' buses whose magnitude or angle is not determined."""
        return self.reported & np.isnan(self.voltage).any(axis=1)

    def add_result(self, data: Plain, result: Plain) -> None:
        """What an area of `tree-wls` or `central-wls` published."""
        own, channel = data["bus"][: data["owned"]], data["channel"]
        self._add(
            data,
            result["voltage"],
            result["errors"],
            np.isin(np.arange(len(data["ends"])), result["unknown_flows"]),
        )
        self.errors[own] = result["errors"][: len(own)]
        self.redundancy[channel[channel >= 0]] = result["redundancy"][channel >= 0]
        self.rejected[channel[result["rejected"]]] = True
        self.outcome = max(self.outcome, result["outcome"])

    def add_estimate(self, data: Plain, voltage: Floats, reference: Floats) -> None:
        """A bare estimate of an area's buses. It is kept where the centralised estimate has a value."""
        known = reference[data["bus"]]
        self._add(data, voltage, known, np.isnan(known[data["ends"]]).any(axis=(1, 2)))

    def _add(self, data: Plain, voltage: Floats, known: Floats, unknown_flows: Mask) -> None:
        own = data["bus"][: data["owned"]]
        self.reported[own], self.voltage[own] = True, (voltage + 0 * known)[: len(own)]
        at_ends = (voltage[:, 0] * np.exp(1j * voltage[:, 1]))[data["ends"]]
        flows = at_ends * np.einsum("bij,bj->bi", as_complex(data["admittance"]), at_ends).conj()
        self.flows[data["branch"][~unknown_flows]] = flows[~unknown_flows]
