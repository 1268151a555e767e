"""AC state estimation, with one node for each control area.

An estimate begins with the magnitude and angle of each bus that the area knows: its own, then the far ends of
its ties. Where every node holds the whole grid, the state of all buses follows, less the flat start.
"""

import numpy as np

from node_agent.algorithm import Report
from node_agent.algorithms.grid.bases.stored import area_data
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.feed import ScanFeed
from node_agent.algorithms.grid.scans.publishing import named, snapshot_message
from node_agent.algorithms.grid.wls.memory import results_in
from node_agent.arrays import Plain
from node_agent.status import Status


def intake(data: Plain, model: bytes | None = None) -> ScanFeed:
    """What an agent hands its area's own records to. `model` is the network that its operator added."""
    return ScanFeed(data, model)


def describe(data: Plain, report: Report) -> Plain:
    """The area's newest snapshot. What the measurements do not determine is None."""
    area = area_data(data)
    if results := results_in(report.details, last=1):
        message = snapshot_message(Pattern(area), results[-1])
        if results[-1].status == Status.CONVERGED:
            del message["status"]  # the agent's own says more: whether it is current
        return message
    voltage = np.reshape(report.estimate[: 2 * area.owned], (-1, 2))
    return {"bus": area.assets.number[: area.owned].tolist(), **named(voltage, None)}
