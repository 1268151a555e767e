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


def open_at(base, line, end):
    net = copy.deepcopy(base)
    pp.create_switch(net, net.line.at[line, end], line, "l", closed=False)
    return solved(net)


def statuses(net, line, **by_end):
    ends = {"from_bus": net.line.from_bus[line], "to_bus": net.line.to_bus[line]}
    rows = [(ends[end], sum(ends.values()) - ends[end], value) for end, value in by_end.items()]
    return pd.DataFrame(rows, columns=["bus", "to_bus", "value"]).assign(kind="status")


@pytest.mark.parametrize("areas", [1, 3])
def test_charging_decides_between_two_lines_in_series(case39, areas):
    """Without these meters, only the charging of 8-38 tells it from 7-8."""
    base = copy.deepcopy(case39)
    base.load.scaling = 1.08
    net = open_at(base, 14, "to_bus")
    scan = scan_of(net).replace({"sigma": {0.5: 3}})
    scan = scan.query("not (kind == 'p' and bus == 8 or kind == 'q' and bus in (7, 38))")
    state = GridEstimator(case39, areas).update(scan.query("not (kind == 'qf' and bus in (7, 8))"))
    assert_exact(state, net)
    assert (state.suspect_branches, state.branches.suspect[14]) == ([[8, 38]], "half-open")


@pytest.mark.parametrize("areas", [1, 2])
@pytest.mark.parametrize(
    ("end", "told", "suspect"),
    [
        ("from_bus", {}, "half-open"),
        ("from_bus", {"from_bus": 0}, "half-open"),
        ("from_bus", {"from_bus": 0, "to_bus": 1}, ""),
        ("to_bus", {"from_bus": 1, "to_bus": 0}, ""),
        ("to_bus", {"from_bus": 0, "to_bus": 1}, "half-open"),
    ],
)
def test_a_long_line_open_at_one_end_keeps_its_charging(areas, end, told, suspect):
    base = pandapower.networks.create_cigre_network_hv()
    net = open_at(base, 5, end)
    net.res_bus.q_mvar -= net.res_shunt.q_mvar.groupby(net.shunt.bus).sum().reindex(net.bus.index).fillna(0)
    scan = scan_of(net)
    scan = scan[~scan.duplicated(["kind", "bus", "to_bus"], keep=False)]  # the double circuits
    state = GridEstimator(base, areas).update(pd.concat([scan, statuses(net, 5, **told)]))
    assert_exact(state, net)
    assert state.branches.q_to_mvar[5] == pytest.approx(net.res_line.q_to_mvar[5], abs=1e-3)
    assert (state.branches.suspect[5], len(state.rejected)) == (suspect, 0)


def test_an_ammeter_that_reads_only_charging_does_not_show_a_line_closed(case39):
    net, (near, far) = open_at(case39, 26, "to_bus"), case39.line.loc[26, ["from_bus", "to_bus"]]
    ammeter = {"kind": "im", "bus": near, "to_bus": far, "sigma": 0.001, "unit": "kA"}
    scan = pd.concat([scan_of(net), pd.DataFrame([ammeter | {"value": net.res_line.i_from_ka[26]}])])
    state = GridEstimator(case39, 3).update(scan)
    assert_exact(state, net)
    assert (state.branches.suspect[26], len(state.rejected)) == ("half-open", 0)


@pytest.mark.parametrize("algorithm", ["central-wls", "tree-wls"])
def test_the_statuses_of_a_lines_two_ends_hold_through_a_series(case39, estimate, tmp_path, algorithm):
    at_to, out = open_at(case39, 26, "to_bus"), copy.deepcopy(case39)
    out.line.loc[26, "in_service"] = False
    steps = [
        (solved(out), {"from_bus": 0, "to_bus": 0}),
        (open_at(case39, 26, "from_bus"), {"from_bus": 0, "to_bus": 1}),
        (at_to, {"from_bus": 1, "to_bus": 0}),
        (at_to, {}),
        (case39, {"to_bus": 1}),
    ]
    scans = [
        pd.concat([scan_of(net), statuses(net, 26, **told)]).assign(snapshot=at)
        for at, (net, told) in enumerate(steps)
    ]
    pd.concat(scans).to_csv(tmp_path / "scans.csv", index=False)
    pp.to_json(at_to, str(tmp_path / "net.json"))
    result = estimate(algorithm, case=tmp_path / "net.json", measurements=tmp_path / "scans.csv", areas=3)
    assert (result.estimate["rejected"], result.estimate["suspect_branches"]) == ([], [])
    for column in ("q_from_mvar", "q_to_mvar"):
        expected = [net.res_line[column].fillna(0)[26] for net, _ in steps]
        assert result.tables["branches"][column][26::46] == pytest.approx(expected, abs=1e-3)


def test_a_line_that_is_reported_live_from_one_end_is_found_open_at_both(case39):
    net = copy.deepcopy(case39)
    net.line.loc[26, "in_service"] = False
    scan = pd.concat([scan_of(solved(net)), statuses(net, 26, from_bus=0, to_bus=1)])
    state = GridEstimator(case39, 3).update(scan)
    assert_exact(state, net)
    assert (state.branches.suspect[26], len(state.rejected)) == ("open", 0)
