"""Each format from a file that its own library wrote, against that library's own answer."""

import importlib.util

import numpy as np
import pandas as pd
import pytest

from node_agent.errors import InputError
from orchestrator.problems.grid.loading import read_case

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_mat_file_is_the_case_that_was_saved(estimate, tmp_path):
    from pypower.case57 import case57
    from scipy.io import savemat

    savemat(
        tmp_path / "case.mat",
        {"mpc": case57() | {"bus_name": np.array([f"b{at}" for at in range(57)], object)}},
    )
    result = estimate(case=tmp_path / "case.mat", areas=3)
    assert result.estimate == estimate(case="ieee57", areas=3).estimate
    assert result.tables["buses"]["name"][:2] == ["b0", "b1"]


@pytest.mark.slow
def test_pandapowers_mat_file_keeps_its_iron_losses(estimate, tmp_path):
    import pandapower
    import pandapower.networks
    from pandapower.converter.matpower import to_mpc

    net = pandapower.networks.simple_four_bus_system()
    pandapower.runpp(net, tolerance_mva=1e-10, numba=False)
    to_mpc(net, str(tmp_path / "net.mat"))
    result = estimate(case=tmp_path / "net.mat", sigma=1e-8)
    assert result.estimate["vm"] == pytest.approx(net.res_bus.vm_pu.tolist(), abs=1e-6)
    assert result.tables["branches"]["p_loss_mw"][-1] == pytest.approx(net.res_trafo.pl_mw[0], rel=1e-3)


def power_grid_model_input():
    import power_grid_model as pgm

    def table(component, **fields):
        rows = pgm.initialize_array("input", component, len(fields["id"]))
        for name, values in fields.items():
            rows[name] = values
        return {component: rows}

    ends, taps = {"from_status": 1, "to_status": 1}, {"tap_min": -5, "tap_max": 5, "tap_nom": 0, "tap_pos": 2}
    return (
        table("node", id=[1, 2, 3, 4, 5, 6, 7], u_rated=[110e3, 20e3, 20e3, 20e3, 400, 10e3, 20e3])
        | table(
            "line",
            id=[11, 12, 13],
            from_node=[2, 3, 2],
            to_node=[3, 4, 4],
            from_status=1,
            to_status=[1, 1, 0],
            r1=0.5,
            x1=0.8,
            c1=2e-6,
            tan1=0.01,
            i_n=300,
        )
        | table("link", id=[14], from_node=4, to_node=7, **ends)
        | table(
            "transformer",
            id=[15],
            from_node=7,
            to_node=5,
            **ends,
            u1=20e3,
            u2=410,
            sn=1e6,
            uk=0.06,
            pk=9e3,
            i0=0.01,
            p0=1200,
            winding_from=2,
            winding_to=1,
            clock=5,
            tap_side=1,
            tap_size=5,
            **taps,
        )
        | table(
            "three_winding_transformer",
            id=[16],
            node_1=1,
            node_2=2,
            node_3=6,
            status_1=1,
            status_2=1,
            status_3=1,
            u1=110e3,
            u2=20.5e3,
            u3=10e3,
            sn_1=40e6,
            sn_2=40e6,
            sn_3=10e6,
            uk_12=0.12,
            uk_13=0.06,
            uk_23=0.04,
            pk_12=1e5,
            pk_13=3e4,
            pk_23=2e4,
            i0=0.002,
            p0=2e4,
            winding_1=1,
            winding_2=1,
            winding_3=2,
            clock_12=0,
            clock_13=11,
            tap_side=0,
            tap_size=1e3,
            **taps,
        )
        | table("source", id=[21], node=1, status=1, u_ref=1.02, sk=1e20)
        | table(
            "sym_load",
            id=[22, 23, 24, 25],
            node=[3, 3, 5, 6],
            status=1,
            type=0,
            p_specified=[2e6, 1e6, 5e5, 3e6],
            q_specified=2e5,
        )
        | table("shunt", id=[26], node=3, status=1, g1=0, b1=1e-3, g0=0, b0=0)
    ), table


def test_power_grid_models_json_brings_its_sensors(estimate, tmp_path):
    import power_grid_model as pgm
    from power_grid_model.utils import json_serialize_to_file

    data, table = power_grid_model_input()
    flow = pgm.PowerGridModel(data).calculate_power_flow(error_tolerance=1e-8)
    p, q = (
        np.concatenate(
            [
                flow["sym_load"][name],
                flow["line"][f"{name}_from"],
                flow["three_winding_transformer"][f"{name}_2"],
            ]
        )
        for name in "pq"
    )
    data |= table(
        "sym_voltage_sensor",
        id=[31, 32],
        measured_object=[1, 5],
        u_measured=flow["node"]["u"][[0, 4]],
        u_sigma=[200, 1],
    )
    data |= table(
        "sym_power_sensor", id=range(41, 49), measured_object=[22, 23, 24, 25, 11, 12, 13, 16],
        measured_terminal_type=[4] * 4 + [0] * 3 + [7], p_measured=p, q_measured=q, power_sigma=1e4,
    )  # fmt: skip
    json_serialize_to_file(tmp_path / "input.json", data, "input")
    result = estimate(case=tmp_path / "input.json", areas=2)
    assert (result.status, result.estimate["rejected"], result.estimate["bus"][:7]) == (
        "converged",
        [],
        [1, 2, 3, 4, 5, 6, 7],
    )
    assert result.estimate["vm"][:7] == pytest.approx(flow["node"]["u_pu"], abs=1e-6)
    turned = np.exp(1j * (np.radians(result.estimate["va_deg"][:7]) - flow["node"]["u_angle"]))
    assert turned == pytest.approx(1, abs=1e-6)
    assert "41 + 42" in result.tables["measurements"]["tag"]


@pytest.mark.parametrize("side", [0, 1, 2])
def test_power_grid_models_three_winding_transformer_takes_steps(estimate, save, tmp_path, side):
    import power_grid_model as pgm
    from power_grid_model.utils import json_serialize_to_file

    data = power_grid_model_input()[0]
    transformer = data["three_winding_transformer"]
    transformer["tap_side"], transformer["tap_size"] = side, 200
    json_serialize_to_file(tmp_path / "input.json", data, "input")
    transformer["tap_pos"] -= 3
    nodes = pgm.PowerGridModel(data).calculate_power_flow(error_tolerance=1e-8)["node"]
    rows = [
        {"kind": kind, "bus": node["id"], "value": node[field], "sigma": sigma, "unit": unit}
        for node in nodes
        for kind, field, sigma, unit in (
            ("vm", "u_pu", 0.002, "pu"),
            ("p", "p", 1e4, "W"),
            ("q", "q", 1e4, "var"),
        )
        if kind == "vm" or node["id"] != 1
    ]
    tap = {"kind": "tap", "bus": (1, 2, 6)[side], "to_bus": 8, "value": transformer["tap_pos"][0]}
    result = estimate(case=tmp_path / "input.json", measurements=save([*rows, tap | {"unit": "step"}]))
    assert (result.estimate["rejected"], result.estimate["suspect_branches"]) == ([], [])
    assert result.estimate["vm"][:7] == pytest.approx(nodes["u_pu"], abs=1e-6)


RAW = (
    """0, 100.0, 33, 0, 1, 50.0 / a grid of our own
title
subtitle
1,'NORTH',220.0,3,1,1,1,1.02,0.0,1.1,0.9,1.1,0.9
2,'MID',220.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
7,'TOWN',66.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
9,'WORKS',21.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
8,'VILLAGE',66.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
0 / END OF BUS DATA
7,'1',1,1,1,40.0,10.0,0,0,0,0,1,1,0
8,'1',1,1,1,20.0,5.0,0,0,0,0,1,1,0
9,'1',1,1,1,8.0,3.0,0,0,0,0,1,1,0
0 / END OF LOAD DATA
2,'1',1,0.0,5.0
0 / END OF FIXED SHUNT DATA
1,'1',40.0,0.0,99.0,-99.0,1.02,0,100.0,0,1,0,0,1,1,100.0,200.0,0.0,1,1.0
0 / END OF GENERATOR DATA
1,2,'1',0.01,0.08,0.05,200,200,200,0,0,0,0,1,1,0,1,1.0
0 / END OF BRANCH DATA
2,7,0,'1',1,1,1,0.001,-0.004,2,'T1',1,1,1.0
0.004,0.12,100.0
0.975,0.0,3.0,80,80,80,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0
1.0,0.0
2,8,9,'1',1,1,1,0.001,-0.003,2,'T3',1,1,1.0
0.003,0.10,100.0,0.004,0.07,100.0,0.005,0.15,100.0,1.0,0.0
1.025,0.0,0.0,60,60,60,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0
0.99,0.0,0.0,40,40,40,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0
1.0,0.0,30.0,20,20,20,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0
0 / END OF TRANSFORMER DATA
"""
    + "0\n" * 12
    + "Q\n"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "raw",
        "create_ieee57",
        "create_eurostag_tutorial_example1_network",
        "create_four_substations_node_breaker_network",
        "create_micro_grid_be_network.xiidm",  # three windings, and boundary lines
        "create_eurostag_tutorial_example1_with_tie_lines_and_areas.xiidm",
    ],
)
def test_powsybls_files_agree_with_its_load_flow(estimate, tmp_path, source):
    """PowSyBl writes PSS/E only for a network that came from it."""
    import pypowsybl

    if source == "raw":
        (tmp_path / "seed.raw").write_text(RAW)
        path = tmp_path / "grid.raw"
        pypowsybl.network.load(str(tmp_path / "seed.raw")).save(str(path), "PSS/E")
    elif source.endswith(".xiidm"):  # its CGMES export of these does not load again, or joins the ties
        path = tmp_path / source
        getattr(pypowsybl.network, path.stem)().save(str(path), "XIIDM")
    else:
        path = tmp_path / "grid.zip"
        path.write_bytes(getattr(pypowsybl.network, source)().save_to_binary_buffer("CGMES").getvalue())
    network = pypowsybl.network.load(str(path))
    pypowsybl.loadflow.run_ac(
        network,
        pypowsybl.loadflow.Parameters(
            voltage_init_mode=pypowsybl.loadflow.VoltageInitMode.DC_VALUES,
            provider_parameters={"newtonRaphsonConvEpsPerEq": "1e-9"},
        ),
    )
    case, buses = read_case(path), network.get_bus_breaker_view_buses()
    voltage = (
        buses.v_mag / case.assets.base_kv[: len(buses)] * np.exp(1j * np.radians(buses.v_angle))
    ).to_numpy()
    rows = [
        {"kind": "vm", "bus": bus, "value": abs(each)}
        for bus, each in zip(case.numbers, voltage, strict=False)
    ]
    row_of = {id: row for row, id in enumerate(buses.index)}
    for name, sides in (
        ("lines", "12"),
        ("2_windings_transformers", "12"),
        ("3_windings_transformers", "123"),
        ("boundary_lines", [""]),
    ):
        for id, element in getattr(network, f"get_{name}")(all_attributes=True).iterrows():
            for side in sides:
                bus = row_of[element[f"bus_breaker_bus{side}_id"]]
                named = np.array(case.branch_names) == (element["name"].strip() or id)
                (branch,), (end,) = np.nonzero(named[:, None] & (case.ends == bus))
                place = {
                    "bus": case.numbers[bus],
                    "to_bus": case.numbers[case.ends[branch, 1 - end]],
                    "circuit": case.assets.circuit[branch],
                }
                rows += [
                    {"kind": f"{kind}f", **place, "value": element[f"{kind}{side}"] / 100} for kind in "pq"
                ]
    pd.DataFrame(rows).assign(sigma=1e-4).to_csv(tmp_path / "scan.csv", index=False)
    result = estimate(case=path, measurements=tmp_path / "scan.csv", areas=2)
    assert (result.status, result.estimate["rejected"], result.metrics["cost"] < 1e-3) == (
        "converged",
        [],
        True,
    )
    assert result.estimate["vm"][: len(buses)] == pytest.approx(abs(voltage), abs=1e-6)
    if source == "raw":
        assert (result.estimate["bus"], result.tables["buses"]["name"]) == (
            [1, 2, 7, 8, 9, 10],
            ["NORTH", "MID", "TOWN", "VILLAGE", "WORKS", "T3"],
        )
        assert estimate(case=path).tables["buses"]["true_vm"][:5] == pytest.approx(abs(voltage), abs=1e-6)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "grid.raw").write_text(RAW)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"grid\.raw: .*pip install 'consensor\[powsybl\]'"):
        read_case(tmp_path / "grid.raw")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.mat", "text"),
        ("a.json", "{"),
        ("a.json", '{"buses": []}'),
        ("a.json", '{"version": "1.0", "type": "input"}'),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        read_case(tmp_path / name)
