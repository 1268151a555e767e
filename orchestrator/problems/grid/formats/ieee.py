"""The IEEE test grids. PYPOWER has all but IEEE 30: its `case30` is another network on the same buses."""

import importlib

import numpy as np

from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase

IEEE_CASES = ("ieee14", "ieee30", "ieee57", "ieee118", "ieee300")

# The figures of the IEEE 30-bus test case, a part of American Electric Power's system in December 1961.
# fmt: off
_LOADS = {  # MW and MVAr
    2: (21.7, 12.7), 3: (2.4, 1.2), 4: (7.6, 1.6), 5: (94.2, 19), 7: (22.8, 10.9), 8: (30, 30), 10: (5.8, 2),
    12: (11.2, 7.5), 14: (6.2, 1.6), 15: (8.2, 2.5), 16: (3.5, 1.8), 17: (9, 5.8), 18: (3.2, 0.9),
    19: (9.5, 3.4), 20: (2.2, 0.7), 21: (17.5, 11.2), 23: (3.2, 1.6), 24: (8.7, 6.7), 26: (3.5, 2.3),
    29: (2.4, 0.9), 30: (10.6, 1.9),
}
_CAPACITORS = {10: 19, 24: 4.3}  # MVAr
_KILOVOLTS = dict.fromkeys((1, 2, 3, 4, 5, 6, 7, 8, 28), 132) | {9: 1, 11: 11, 13: 11}  # the others have 33
_GENERATORS = {  # MW, the most and least MVAr, the voltage, the most MW, and the cost of MW² and of MW
    1: (260.2, 10, 0, 1.06, 360.2, 0.0384319754, 20), 2: (40, 50, -40, 1.045, 140, 0.25, 20),
    5: (0, 40, -40, 1.01, 100, 0.01, 40), 8: (0, 40, -10, 1.01, 100, 0.01, 40),
    11: (0, 24, -6, 1.082, 100, 0.01, 40), 13: (0, 24, -6, 1.071, 100, 0.01, 40),
}
_BRANCHES = {  # resistance, reactance and charging, in ten-thousandths of a unit
    (1, 2): (192, 575, 528), (1, 3): (452, 1652, 408), (2, 4): (570, 1737, 368), (3, 4): (132, 379, 84),
    (2, 5): (472, 1983, 418), (2, 6): (581, 1763, 374), (4, 6): (119, 414, 90), (5, 7): (460, 1160, 204),
    (6, 7): (267, 820, 170), (6, 8): (120, 420, 90), (6, 9): (0, 2080, 0), (6, 10): (0, 5560, 0),
    (9, 11): (0, 2080, 0), (9, 10): (0, 1100, 0), (4, 12): (0, 2560, 0), (12, 13): (0, 1400, 0),
    (12, 14): (1231, 2559, 0), (12, 15): (662, 1304, 0), (12, 16): (945, 1987, 0), (14, 15): (2210, 1997, 0),
    (16, 17): (524, 1923, 0), (15, 18): (1073, 2185, 0), (18, 19): (639, 1292, 0), (19, 20): (340, 680, 0),
    (10, 20): (936, 2090, 0), (10, 17): (324, 845, 0), (10, 21): (348, 749, 0), (10, 22): (727, 1499, 0),
    (21, 22): (116, 236, 0), (15, 23): (1000, 2020, 0), (22, 24): (1150, 1790, 0), (23, 24): (1320, 2700, 0),
    (24, 25): (1885, 3292, 0), (25, 26): (2544, 3800, 0), (25, 27): (1093, 2087, 0), (28, 27): (0, 3960, 0),
    (27, 29): (2198, 4153, 0), (27, 30): (3202, 6027, 0), (29, 30): (2399, 4533, 0),
    (8, 28): (636, 2000, 428), (6, 28): (169, 599, 130),
}
_TAPS = {(6, 9): 0.978, (6, 10): 0.969, (4, 12): 0.932, (28, 27): 0.968}
# fmt: on


def ieee_case(name: str) -> GridCase:
    module = name.replace("ieee", "case")
    found = getattr(importlib.import_module(f"pypower.{module}"), module)()
    bus, gen, branch, gencost = (np.asarray(found[key], float) for key in ("bus", "gen", "branch", "gencost"))
    if name == "ieee30":
        return _ieee30(bus[:, columns.AREA])
    if name == "ieee14":  # the thesis's figure 5.1
        bus[:, columns.AREA] = (1, 1, 2, 2, 1, 3, 2, 2, 4, 4, 3, 3, 3, 4)
    branch[:, columns.RATING] = 0  # PYPOWER's 9,900 MVA stands for none
    return GridCase(name, float(found["baseMVA"]), bus, gen, branch, gencost)


def _ieee30(areas: np.ndarray) -> GridCase:
    """In the three areas of PYPOWER's `case30`, since the original has only one."""
    types = dict.fromkeys(_GENERATORS, columns.GENERATOR) | {1: columns.SLACK}
    bus = [
        (
            at,
            types.get(at, 1),
            *_LOADS.get(at, (0, 0)),
            0,
            _CAPACITORS.get(at, 0),
            area,
            1,
            0,
            _KILOVOLTS.get(at, 33),
            1,
            1.06,
            0.94,
        )
        for at, area in enumerate(areas, 1)
    ]
    gen = [
        (at, mw, 0, most, least, vm, 100, 1, top, 0)
        for at, (mw, most, least, vm, top, _, _) in _GENERATORS.items()
    ]
    branch = [
        (*ends, *np.divide(rxb, 1e4), 0, 0, 0, _TAPS.get(ends, 0), 0, 1, -360, 360)
        for ends, rxb in _BRANCHES.items()
    ]
    costs = [(2, 0, 0, 3, *generator[-2:], 0) for generator in _GENERATORS.values()]
    return GridCase(
        "ieee30", 100.0, np.array(bus, float), np.array(gen, float), np.array(branch), np.array(costs)
    )
