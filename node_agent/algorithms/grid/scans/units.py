"""The units in which measurements come."""

import numpy as np

from node_agent.algorithms.grid.maths.data import IM, VM, Assets, is_angle
from node_agent.arrays import Floats, Ints

ALLOWED_UNITS = "pu, MW, kW or W; MVAr, kVAr or var; kV or V; kA or A; deg or rad"

_PER_UNIT = {"": 0.0, "pu": 0.0}
_ACTIVE = {"mw": 1.0, "kw": 1e-3, "w": 1e-6} | _PER_UNIT
_REACTIVE = {"mvar": 1.0, "kvar": 1e-3, "var": 1e-6} | _PER_UNIT
_VOLTAGE = {"kv": 1.0, "v": 1e-3} | _PER_UNIT
_CURRENT = {"ka": 1.0, "a": 1e-3} | _PER_UNIT
_ANGLE = dict.fromkeys(("", "deg", "degree", "degrees", "°"), 1.0) | dict.fromkeys(
    ("rad", "radians"), 180 / np.pi
)
_BY_KIND = _ACTIVE, _REACTIVE, _ACTIVE, _REACTIVE, _VOLTAGE, _ANGLE, _CURRENT, _ANGLE


def unit_key(unit: str) -> str:
    return unit.lower().replace(".", "").replace(" ", "")


def unit_sizes(units: list[str]) -> Floats:
    """(kinds, units): each in MW, MVAr, kV, kA or degrees; 0 for per unit, and NaN where it does not suit."""
    keys = list(map(unit_key, units))
    return np.array([[known.get(key, np.nan) for key in keys] for known in _BY_KIND])


def base_ka(assets: Assets) -> Floats:
    return assets.base_mva / (np.sqrt(3) * assets.base_kv)


def base_of(assets: Assets, kind: Ints, bus: Ints) -> Floats:
    """One per unit, or one radian, in MW, MVAr, kV between lines, kA or degrees. NaN with no base voltage."""
    choices = [np.full(len(kind), 180 / np.pi), assets.base_kv[bus], base_ka(assets)[bus]]
    return np.select([is_angle(kind), kind == VM, kind == IM], choices, assets.base_mva)
