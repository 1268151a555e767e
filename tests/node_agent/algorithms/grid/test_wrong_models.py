"""Events that look like a cluster of bad meters. The truth is pandapower's power flow."""

import copy

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

from orchestrator.estimators.grid import GridEstimator


def solved(net):
    pp.runpp(net, numba=False, tolerance_mva=1e-9)
    return net


@pytest.fixture(scope="module")
def case39():
    return solved(pandapower.networks.case39())


def scan_of(net):
    """Every bus, and each line at its from end."""
    buses = net.res_bus.fillna(0)
    rows = [{"kind": "vm", "bus": bus, "value": vm, "sigma": 0.002} for bus, vm in buses.vm_pu.items()]
    for kind, power, unit in (("p", "mw", "MW"), ("q", "mvar", "MVAr")):
        meter = {"sigma": 0.5, "unit": unit}
        rows += [{"kind": kind, "bus": at, "value": -v} | meter for at, v in buses[f"{kind}_{power}"].items()]
        flows = net.res_line[f"{kind}_from_{power}"].fillna(0)
        rows += [
            {"kind": f"{kind}f", "bus": line.from_bus, "to_bus": line.to_bus, "value": flow} | meter
            for line, flow in zip(net.line.itertuples(), flows, strict=True)
        ]
    return pd.DataFrame(rows)


def assert_exact(state, net):
    assert state.status == "converged"
    assert state.buses.vm.to_numpy() == pytest.approx(net.res_bus.vm_pu.fillna(0), abs=1e-6)
    flows = state.branches.q_from_mvar[: len(net.line)].to_numpy()
    assert flows == pytest.approx(net.res_line.q_from_mvar.fillna(0), abs=1e-3)


@pytest.mark.parametrize(
    ("line", "end", "reported"),
    [(26, "to_bus", False), (31, "from_bus", False), (21, "to_bus", False), (26, "to_bus", True)],
)
def test_a_line_that_is_open_at_one_end_is_named(case39, line, end, reported):
    """Line 21 cuts four buses off."""
    net, ends = copy.deepcopy(case39), case39.line.loc[line, ["from_bus", "to_bus"]].tolist()
    pp.create_switch(net, net.line.at[line, end], line, "l", closed=False)
    status = [{"kind": "status", "bus": ends[0], "to_bus": ends[1], "value": 0}] if reported else []
    state = GridEstimator(case39, 3).update(pd.concat([scan_of(solved(net)), pd.DataFrame(status)]))
    assert_exact(state, net)
    assert (state.suspect_branches, state.branches.suspect[line]) == ([ends], "half-open")
    assert state.rejected.empty


@pytest.mark.parametrize("bus", [3, 15])
def test_a_substation_whose_meters_all_read_zero_loses_only_those(case39, bus):
    scan = scan_of(case39)
    scan.loc[scan.bus == bus, "value"] = 0.0
    state = GridEstimator(case39, 3).update(scan)
    assert_exact(state, case39)
    assert (set(state.rejected.bus), state.suspect_branches) == ({bus}, [])


@pytest.mark.parametrize("lines", [(2, 26), (7, 31), (10, 19), (4, 29)])
def test_two_outages_are_both_named_and_cost_no_meter(case39, lines):
    net = copy.deepcopy(case39)
    net.line.loc[list(lines), "in_service"] = False
    state = GridEstimator(case39, 3).update(scan_of(solved(net)))
    assert_exact(state, net)
    assert np.flatnonzero(state.branches.suspect).tolist() == list(lines)
    assert state.rejected.empty
