"""Catches a table whose values are plainly in the wrong unit or have the wrong sign.

Nothing is guessed from a case's loads, which real readings need not resemble. A slip is named only if the
first snapshot fits the network badly as it is, and well once the slip is undone.
"""

import numpy as np

from node_agent.algorithms.grid.maths.model import IA, IM, PF, QF, VA, VM, Model, P, Q
from node_agent.arrays import Floats, Plain
from node_agent.errors import InputError
from orchestrator.problems.grid.case import Case
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.measurements import Measurements, base_of
from orchestrator.problems.grid.reference import central_results, one_snapshot

_INJECTION = "an injection is positive for generation, and negative for a load"
_FLOW = "a flow is positive when it leaves `bus` towards `to_bus`"
_UNIT = "without a `unit` column, values and sigmas are read as per unit and degrees"
_POWERS = (P, Q, PF, QF)
#: The kinds of a slip, what they should be multiplied by ("base" divides by the base too), and the message.
_SLIPS: tuple[tuple[tuple[int, ...], float, bool, str], ...] = (
    (_POWERS, 1, True, f"the powers seem to be in MW and MVAr; {_UNIT}"),
    ((P, Q), -1, False, f"p and q seem to have the wrong sign: {_INJECTION}"),
    ((VA, IA), 180 / np.pi, False, f"the angles seem to be in radians; {_UNIT}"),
    ((PF, QF), -1, False, f"pf and qf seem to have the wrong sign: {_FLOW}"),
    ((P,), -1, False, f"p seems to have the wrong sign: {_INJECTION}"),
    ((Q,), -1, False, f"q seems to have the wrong sign: {_INJECTION}"),
    ((Q, QF), -1, False, f"q and qf seem to have the wrong sign: {_INJECTION}"),
    (_POWERS, -1, False, f"the powers seem to have the wrong sign: {_INJECTION}, and {_FLOW}"),
    (_POWERS, 1e-3, True, f"the powers seem to be in kW and kVAr; {_UNIT}"),
    ((IM,), 1e-3, True, f"the currents seem to be in amperes; {_UNIT}"),
    ((IM,), 1, True, f"the currents seem to be in kA; {_UNIT}"),
)


def check_conventions(case: Case, measurements: Measurements, file: str) -> None:
    """Raises `InputError`."""
    magnitudes = measurements.value[(measurements.kind == VM) & np.isfinite(measurements.sigma)]
    if len(magnitudes) and not 0.65 < (typical := np.median(magnitudes)) < 1.5:
        raise InputError(
            f"{file}, column 'value': vm is typically {typical:.4g} per unit, so its unit seems wrong; "
            f"{_UNIT}, and kV are between lines"
        )
    data = one_snapshot(
        Division(case, measurements, np.where(case.energised, 0, -1)).pooled(), 0, reject=False
    )
    misfit = _misfit(data)
    if np.mean(misfit > 3) < 0.1:
        return
    base = np.nan_to_num(base_of(case, data["kind"], data["bus"][data["at"]]), nan=1)
    for kinds, factor, by_base, message in _SLIPS:
        scale = np.where(np.isin(data["kind"], kinds) & (data["channel"] >= 0), factor / base**by_base, 1)
        mended = {**data, "value": data["value"] * scale, "sigma": data["sigma"] * abs(scale)}
        if (abs(mended["value"] - data["value"]) > 3 * mended["sigma"]).sum() < 2:
            continue  # one reading is for the test of bad data
        after = _misfit(mended)
        if np.mean(after > 3) < 0.03 and np.minimum(after, 10).sum() < np.minimum(misfit, 10).sum() / 2:
            raise InputError(f"{file}, column 'value': {message}")


def _misfit(data: Plain) -> Floats:
    """The size of each measurement's residual, in sigmas, after plain least squares."""
    with np.errstate(all="ignore"):
        result = central_results(data)[0]
        residual = Model(data).misfit(result["voltage"], 0)
    residual[result["dropped"]] = 0
    return abs(np.nan_to_num(residual, nan=np.inf))[(data["channel"] >= 0) & (data["sigma"][0] < np.inf)]
