"""pandapower's networks, against its own power flow."""

import numpy as np
import pandas as pd
import pytest

from node_agent.errors import InputError
from orchestrator.estimators.grid import GridEstimator

pytestmark = pytest.mark.filterwarnings("ignore")


def network(name):
    import pandapower
    import pandapower.networks

    if name[0].isdigit():
        import simbench

        net = simbench.get_simbench_net(name)
    else:
        net = getattr(pandapower.networks, name)()
    pandapower.runpp(net, tolerance_mva=1e-9, calculate_voltage_angles=True, numba=False)
    return net


def meters(net):
    """Exact readings, as in `net.measurement`: every voltage, flow and element's power."""
    rows = [("v", "bus", bus, vm, None) for bus, vm in net.res_bus.vm_pu.items()]
    sides = {
        "line": ("from", "to"),
        "trafo": ("hv", "lv"),
        "trafo3w": ("hv", "mv", "lv"),
        "impedance": ("from", "to"),
    }
    for element, side in ((name, each) for name in sides for each in sides[name]):
        for kind, unit in (("p", "mw"), ("q", "mvar")):
            flows = net[f"res_{element}"][f"{kind}_{side}_{unit}"]
            rows += [(kind, element, index, value, side) for index, value in flows.items()]
    for element in ("load", "sgen", "gen", "ext_grid"):
        for kind, column in (("p", "p_mw"), ("q", "q_mvar")):
            rows += [
                (kind, element, index, value, None) for index, value in net[f"res_{element}"][column].items()
            ]
    table = pd.DataFrame(rows, columns=["measurement_type", "element_type", "element", "value", "side"])
    return table.assign(name=None, std_dev=0.002)


def check_against_power_flow(net, state):
    buses = state.buses.set_index("bus").loc[net.bus.index]
    assert (state.status, len(state.rejected), state.suspect_branches) == ("converged", 0, [])
    assert buses.vm.to_numpy() == pytest.approx(net.res_bus.vm_pu, abs=1e-6)
    assert (buses.va_deg - net.res_bus.va_degree + 180).to_numpy() % 360 == pytest.approx(180, abs=1e-4)
    assert buses.name.tolist() == net.bus.name.tolist()
    lines, transformers = state.branches[: len(net.line)], state.branches[len(net.line) :]
    transformers = transformers[transformers.tap.notna()]
    for ours, theirs in ((lines, net.res_line), (transformers[: len(net.trafo)], net.res_trafo)):
        assert ours.loading_percent.to_numpy() == pytest.approx(theirs.loading_percent, abs=0.01)
        assert ours.p_loss_mw.to_numpy() == pytest.approx(theirs.pl_mw, abs=1e-4)
    assert lines.i_from_ka.to_numpy() == pytest.approx(net.res_line.i_from_ka, abs=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "create_cigre_network_mv",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "example_multivoltage",
                "create_cigre_network_hv",
                "mv_oberrhein",
                "1-MV-rural--0-sw",
            )
        ),
    ],
)
def test_a_network_agrees_with_its_own_power_flow(estimate, tmp_path, name):
    import pandapower

    net = network(name)
    for areas in (1, 4):
        check_against_power_flow(net, GridEstimator(net, areas).update(meters(net)))
    pandapower.to_json(net, str(tmp_path / "net.json"))
    generated = estimate(case=tmp_path / "net.json", areas=3)
    buses = pd.DataFrame(generated.tables["buses"]).set_index("bus").loc[net.bus.index]
    assert (generated.status, generated.metrics["reference_gap"] < 1e-6) == ("converged", True)
    assert buses.true_vm.to_numpy() == pytest.approx(net.res_bus.vm_pu, abs=1e-7)


@pytest.mark.slow
def test_a_file_brings_its_measurements_and_agrees_with_pandapowers_estimator(estimate, tmp_path):
    import pandapower
    import pandapower.estimation

    net, random = network("create_cigre_network_mv"), np.random.default_rng(0)
    for bus, row in net.res_bus.iterrows():
        for kind, value in (("v", row.vm_pu), ("p", row.p_mw), ("q", row.q_mvar)):
            pandapower.create_measurement(
                net, kind, "bus", value + 0.003 * random.normal(), 0.003, bus, name=f"{kind}{bus}"
            )
    pandapower.to_json(net, str(tmp_path / "net.json"))
    result = estimate(case=tmp_path / "net.json", areas=2)
    assert pandapower.estimation.estimate(net, tolerance=1e-9)["success"]
    assert result.estimate["vm"] == pytest.approx(net.res_bus_est.vm_pu.tolist(), abs=1e-6)
    assert result.tables["measurements"]["tag"][:2] == ["v0", "p0"]


@pytest.mark.parametrize("side", ["lv", pytest.param("hv", marks=pytest.mark.slow)])
def test_a_tap_position_is_given_in_steps(side):
    import pandapower

    net = network("create_cigre_network_mv")
    changer = {
        "side": side,
        "neutral": 0,
        "pos": 1,
        "step_percent": 1.5,
        "min": -9,
        "max": 9,
        "changer_type": "Ratio",
    }
    for name, value in changer.items():
        net.trafo[f"tap_{name}"] = value
    estimator = GridEstimator(net)
    net.trafo.loc[0, "tap_pos"] = -3
    pandapower.runpp(net, tolerance_mva=1e-9, numba=False)
    tap = {"kind": "tap", "bus": 0, "to_bus": 1, "value": -3, "sigma": None}
    with pytest.raises(InputError, match="`step` for a position"):
        estimator.update(pd.DataFrame([tap]))
    estimator.update(pd.DataFrame([tap | {"unit": "step"}]))
    check_against_power_flow(net, estimator.update(meters(net)))


@pytest.mark.parametrize(("at_star", "degrees"), [(False, np.nan), (True, 0.0), (True, np.nan)])
@pytest.mark.parametrize("side", ["hv", "mv", "lv"])
def test_a_three_winding_transformer_takes_steps_on_its_tapped_winding(side, at_star, degrees):
    import pandapower

    net = pandapower.create_empty_network()
    pandapower.create_buses(net, 3, [110, 20, 10], name=["hv", "mv", "lv"])
    pandapower.create_ext_grid(net, 0)
    pandapower.create_loads(net, [1, 2], [15, 10], [4, 3])
    pandapower.create_transformer3w(net, 0, 1, 2, "63/25/38 MVA 110/20/10 kV", tap_pos=2)
    net.trafo3w = net.trafo3w.assign(tap_side=side, tap_at_star_point=at_star, tap_step_degree=degrees)
    estimator = GridEstimator(net)
    net.trafo3w = net.trafo3w.assign(tap_pos=-3, tap_step_degree=0.0)
    pandapower.runpp(net, tolerance_mva=1e-9, numba=False)
    tap = {"kind": "tap", "bus": side, "to_bus": 3, "value": -3, "sigma": None, "unit": "step"}
    with pytest.raises(InputError, match="does not give for this branch"):
        estimator.update(pd.DataFrame([tap | {"bus": "mv" if side == "hv" else "hv"}]))
    estimator.update(pd.DataFrame([tap]))
    check_against_power_flow(net, estimator.update(meters(net)))


@pytest.mark.slow
@pytest.mark.parametrize("areas", [1, 3])
def test_a_bad_voltmeter_among_forecasts_switches_and_extended_wards_is_rejected(areas):
    """In a table of our own form, which says nothing of the wards' inner sources."""
    net = network("example_multivoltage")
    rows = [
        {"kind": "vm", "bus": bus, "value": net.res_bus.vm_pu[bus] + 0.1 * (bus == 0), "sigma": 0.004}
        for bus in (0, 7, 18, 34, 40, 50)
    ]
    for kind, power, unit in (("p", "p_mw", "MW"), ("q", "q_mvar", "MVAr")):
        parts = [
            sign * net[f"res_{name}"][power].groupby(net[name].bus).sum()
            for name, sign in (("load", -1), ("sgen", 1), ("gen", 1))
        ]
        injected = pd.concat([*parts, -net.xward.set_index("bus")[power.replace("_", "s_")]])
        rows += [
            {"kind": kind, "bus": bus, "value": value, "sigma": 0.2 * abs(value) + 1e-3, "unit": unit}
            for bus, value in injected.groupby(level=0).sum().items()
        ]
    state = GridEstimator(net, areas, zero_injections=True).update(pd.DataFrame(rows))
    assert (state.status, state.rejected.row.tolist()) == ("converged", [1])
    assert state.buses.vm[: len(net.bus)].to_numpy() == pytest.approx(net.res_bus.vm_pu, abs=1e-6)


def test_a_loop_of_switches_has_no_losses():
    import pandapower

    net = network("create_cigre_network_mv")
    bar = pandapower.create_bus(net, 20, name="second bar")
    pandapower.create_switches(net, [5, 5], [bar, bar], "b")
    pandapower.runpp(net, tolerance_mva=1e-9, numba=False)
    losses = net.res_line.pl_mw.sum() + net.res_trafo.pl_mw.sum()
    assert GridEstimator(net).update(meters(net)).summary["losses_mw"] == pytest.approx(losses, abs=1e-5)


def test_measurements_are_known_by_their_index_labels():
    net = network("create_cigre_network_mv")
    scan, estimator = meters(net), GridEstimator(net)
    scan.index = 3 * scan.index[::-1]
    scan.loc[scan.index[4], "value"] += 0.1
    state = estimator.update(scan)
    assert state.rejected.measurement.tolist() == [scan.index[4]]
    assert f"Rejected as bad data: measurement {scan.index[4]}." in state.notes
    with pytest.raises(InputError, match="measurement 0, column 'sigma'"):
        estimator.update(scan.assign(std_dev=scan.std_dev.mask(scan.index == 0, 0)))


def test_only_the_measurements_that_there_are_count_as_skipped():
    net = network("create_cigre_network_mv")
    scan = meters(net).query("not (element_type == 'load' and element == 0)")  # bus 1 has another
    shunt = scan[:1].assign(measurement_type="q", element_type="shunt")
    assert GridEstimator(net).update(pd.concat([scan, shunt])).skipped == {
        "on a shunt or a ward": 1,
        "another element of its bus has no reading": 2,
    }


def test_a_branch_is_overloaded_above_its_own_limit():
    net = network("create_cigre_network_mv")
    net.line["max_loading_percent"], net.trafo["max_loading_percent"] = 60.0, [110.0, np.nan]
    overloads = GridEstimator(net, 2).update(meters(net)).violations.query("kind == 'overload'")
    assert net.res_trafo.loading_percent[0] > 100
    assert overloads.value.tolist() == pytest.approx(
        net.res_line.loading_percent[lambda loading: loading > 60].tolist(), abs=0.01
    )
    assert set(overloads.limit) == {60}


def test_what_is_no_scan_is_refused():
    net = network("create_cigre_network_mv")
    estimator = GridEstimator(net)
    for scan, message in ((net, "net.measurement"), (3, "DataFrame"), (meters(net).iloc[:, :4], "std_dev")):
        with pytest.raises(InputError, match=message):
            estimator.update(scan)


def test_a_half_open_line_has_no_flow_where_its_voltage_is_unknown():
    net = network("create_cigre_network_mv")
    state = GridEstimator(net).update(meters(net)[:1])
    half_open = state.branches.query("not in_service")
    assert len(half_open) == 3
    assert half_open[["q_from_mvar", "loading_percent"]].isna().all(axis=None)
