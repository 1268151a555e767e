"""AC state estimation, with one node for each control area.

An estimate begins with the magnitude and angle of each bus that the area knows: its own, then the far ends of
its ties. Where every node holds the whole grid, the state of all buses follows, less the flat start.
"""

import numpy as np

from node_agent.algorithm import Report
from node_agent.arrays import Floats, Plain


def describe(data: Plain, report: Report) -> Plain:
    """The area's own buses. What the measurements do not determine is None."""
    own = data["owned"]
    voltage, errors = np.reshape(report.estimate[: 2 * own], (-1, 2)), None
    if report.details.get("snapshots"):
        errors = report.details["snapshots"][-1]["errors"][:own]
    return {"bus": data["number"][:own].tolist(), **named(voltage, errors)}


def named(voltage: Floats, errors: Floats | None) -> Plain:
    """Magnitudes and angles (buses, 2), with any standard errors, as lists in per unit and degrees."""
    parts = {"": voltage} if errors is None else {"": voltage + 0 * errors, "_error": errors}
    return {
        name + suffix: np.where(np.isnan(column), None, column).tolist()  # type: ignore[call-overload]
        for suffix, part in parts.items()
        for name, column in (("vm", part[:, 0]), ("va_deg", np.degrees(part[:, 1])))
    }
