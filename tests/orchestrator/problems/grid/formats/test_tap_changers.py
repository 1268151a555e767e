"""Each kind of pandapower's tap changers, reported and not, against its own power flow."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from node_agent.errors import InputError
from orchestrator.estimators.grid import GridEstimator
from tests.orchestrator.problems.grid.formats.test_pandapower_nets import check_against_power_flow, meters

pytestmark = pytest.mark.filterwarnings("ignore")

CHANGERS = {  # the type, and a step's per cent and degrees
    "ratio": ("Ratio", 1.5, 0.0),
    "oblique": ("Ratio", 1.5, 30.0),
    "symmetrical": ("Symmetrical", 1.5, 90.0),
    "degrees": ("Ideal", np.nan, 2.0),
    "per cent": ("Ideal", 2.0, np.nan),
}


def loop(changer, position, element="trafo", **cells):
    """Two transformers in a loop. Bus 5 is the star point of the one with three windings."""
    net = pp.create_empty_network()
    pp.create_buses(net, 5, [110, 110, 20, 20, 10], name=list("abcde"))
    pp.create_ext_grid(net, 0)
    pp.create_loads(net, [2, 3, 4], [12, 9, 5], [4, 3, 1])
    pp.create_line(net, 0, 1, 20, "149-AL1/24-ST1A 110.0")
    pp.create_line(net, 2, 3, 6, "NA2XS2Y 1x240 RM/25 12/20 kV")
    pp.create_transformer(net, 1, 2, "25 MVA 110/20 kV")
    pp.create_transformer3w(net, 0, 3, 4, "63/25/38 MVA 110/20/10 kV")
    net.trafo["shift_degree"] = 0.0
    names = "tap_changer_type", "tap_step_percent", "tap_step_degree"
    cells = dict(zip(names, CHANGERS[changer], strict=True)) | cells
    net[element] = net[element].assign(tap_pos=position, tap_neutral=1, **cells)
    pp.runpp(net, tolerance_mva=1e-9, calculate_voltage_angles=True, numba=False)
    return net


def tap(value, bus=1, to_bus=2, unit="step"):
    return pd.DataFrame([{"kind": "tap", "bus": bus, "to_bus": to_bus, "value": value, "unit": unit}]).assign(
        sigma=np.nan
    )


@pytest.mark.parametrize(("side", "areas"), [("hv", 1), ("lv", [[0, 1, 5], [2, 3, 4]])])
@pytest.mark.parametrize("changer", CHANGERS)
def test_a_position_is_applied_as_pandapower_does(changer, side, areas):
    estimator, moved = GridEstimator(loop(changer, 3, tap_side=side), areas), loop(changer, -4, tap_side=side)
    estimator.update(tap(-4))
    state = estimator.update(meters(moved))
    check_against_power_flow(moved, state)
    assert state.branches.tap[2] == pytest.approx(GridEstimator(moved).update(meters(moved)).branches.tap[2])


@pytest.mark.parametrize("at_star", [False, True])
@pytest.mark.parametrize(("side", "bus"), [("hv", 0), ("mv", 3)])
def test_a_step_angle_is_applied_on_three_windings(side, bus, at_star):
    before, moved = (
        loop("oblique", position, "trafo3w", tap_side=side, tap_at_star_point=at_star) for position in (3, -4)
    )
    estimator = GridEstimator(before, 2)
    estimator.update(tap(-4, bus, 5))
    check_against_power_flow(moved, estimator.update(meters(moved)))


@pytest.mark.parametrize("areas", [1, [[0, 1, 5], [2, 3, 4]]])
@pytest.mark.parametrize(
    ("changer", "side", "position"),
    [("degrees", "hv", 3), ("degrees", "lv", -9), ("oblique", "lv", -2), ("symmetrical", "hv", 6)],
)
def test_an_unreported_move_of_a_phase_shifter_is_found(changer, side, position, areas):
    moved = loop(changer, position, tap_side=side)
    scan = meters(moved).query("element_type != 'trafo3w'").assign(std_dev=0.02)
    state = GridEstimator(loop(changer, 1, tap_side=side), areas).update(scan)
    assert (state.status, state.suspect_branches, len(state.rejected)) == ("converged", [[1, 2]], 0)
    assert state.buses.va_deg[:5].to_numpy() == pytest.approx(moved.res_bus.va_degree, abs=1e-3)
    assert f"position {position:.1f}" in state.notes[0]


@pytest.mark.parametrize(
    ("changer", "cells", "reading", "message"),
    [
        ("ratio", {}, tap(17), "'17' is not one of this tap's positions, from -9 to 9"),
        ("ratio", {}, tap(40), "'40' is not one of this tap's positions, from -9 to 9"),
        ("degrees", {}, tap(-10), "from -9 to 9"),
        ("ratio", {"tap_max": np.nan}, tap(40), "too many steps from this tap's neutral position"),
        ("degrees", {}, tap(1.02, unit="pu"), "must be `step`"),
        ("ratio", {"tap_side": None}, tap(2), "needs a tap changer with even steps"),
    ],
)
def test_a_tap_that_cannot_be_is_refused(changer, cells, reading, message):
    with pytest.raises(InputError, match=message):
        GridEstimator(loop(changer, 1, **cells)).update(reading)


@pytest.mark.parametrize("told", [False, True])
def test_a_star_point_tap_without_a_step_angle_is_applied_whether_or_not_it_is_reported(told):
    case, truth = (
        loop("ratio", 4, "trafo3w", tap_at_star_point=True, tap_step_degree=angle) for angle in (np.nan, 0.0)
    )
    estimator = GridEstimator(case)
    if told:
        estimator.update(tap(4, 0, 5))
    state = estimator.update(meters(truth))
    check_against_power_flow(truth, state)
    assert "pandapower's power flow ignores it" in state.notes[-1]
