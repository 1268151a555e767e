"""What follows from the voltages, in the operator's units. NaN is what is not determined or not given."""

import numpy as np

from node_agent.algorithms.grid.maths.data import Assets, Complexes
from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.maths.pattern import as_complex
from node_agent.algorithms.grid.scans.units import base_ka
from node_agent.arrays import Floats, Ints

Quantities = dict[str, np.ndarray]


def branch_flows(model: MeterModel, voltage: Floats, unknown: Ints) -> Complexes:
    """(branches, 2): the power into each end, per unit."""
    phasor = voltage[:, 0] * np.exp(1j * voltage[:, 1])
    currents = np.einsum("bij,bj->bi", model.branches, phasor[model.pattern.across])
    flows = phasor[model.pattern.ends] * currents.conj()
    flows[unknown] = complex(np.nan, np.nan)
    return flows


def injections(model: MeterModel, magnitude: Floats, flows: Complexes) -> Complexes:
    """Generation less load at the area's own buses, per unit."""
    owned, total = model.data.owned, np.zeros(model.pattern.buses, complex)
    np.add.at(total, model.pattern.ends, flows)
    return total[:owned] + magnitude[:owned] ** 2 * as_complex(model.data.shunt)[:, 0].conj()


def bus_quantities(assets: Assets, magnitude: Floats, injected: Complexes) -> Quantities:
    """For the first so many buses. A dead one violates nothing."""
    low, high = assets.vm_limits[: len(magnitude)].T
    beyond = [(magnitude < low - 1e-9) & (magnitude > 0), magnitude > high + 1e-9]
    return {
        "vm_kv": magnitude * assets.base_kv[: len(magnitude)],
        "p_mw": injected.real * assets.base_mva,
        "q_mvar": injected.imag * assets.base_mva,
        "violation": np.select(beyond, ["low", "high"], ""),
    }


def branch_quantities(assets: Assets, magnitude: Floats, flows: Complexes, switches: Ints) -> Quantities:
    with np.errstate(invalid="ignore", divide="ignore"):
        current = np.where(flows == 0, 0, abs(flows) / magnitude[assets.ends])
    shares = (current if assets.rated_by_current else abs(flows)) / assets.rating
    loading, power = 100 * np.fmax(shares[:, 0], shares[:, 1]), flows * assets.base_mva
    in_ka, found = current * base_ka(assets)[assets.ends], Quantities()
    loss, solved = power.sum(axis=1), ~np.isnan(magnitude[assets.ends[switches]]).any(axis=1)
    loss[switches[solved]] = 0  # even in a loop of them, where their flows are not determined
    for at, end in enumerate(("from", "to")):
        found |= {f"p_{end}_mw": power[:, at].real, f"q_{end}_mvar": power[:, at].imag}
    return found | {
        "i_from_ka": in_ka[:, 0],
        "i_to_ka": in_ka[:, 1],
        "loading_percent": loading,
        "p_loss_mw": loss.real,
        "q_loss_mvar": loss.imag,
        "overloaded": loading > assets.max_loading,
    }


def chi_square_limit(freedom: float, false_alarms: float) -> float:
    """The cost that a snapshot with no bad data exceeds with this probability."""
    from scipy.special import chdtri

    return float(chdtri(round(freedom), false_alarms)) if round(freedom) > 0 else np.nan
