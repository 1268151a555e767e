"""Areas that know only their own pandapower networks, on other base powers, tied by a transformer."""

from types import SimpleNamespace

import numpy as np
import pytest

from node_agent.algorithms.grid.bases.stored import area_data
from node_agent.algorithms.grid.central_wls import CentralWls
from node_agent.algorithms.grid.scans.feed import ScanFeed
from node_agent.algorithms.grid.scans.own_model import model_file
from node_agent.algorithms.grid.wls.in_process import Waves
from node_agent.errors import InputError
from orchestrator.core.experiment import Experiment
from orchestrator.problems.grid.formats.tie_table import read_ties
from orchestrator.problems.grid.own_network import own_network
from orchestrator.problems.grid.spec import GridSpec
from orchestrator.scenario import loading

HEADER = "bus,area,to_bus,to_area,r,x,ratio,shift\n"


def network(*areas, base=1):
    """A 110 kV line above a 20 kV feeder, with a closed switch and a transformer of its own."""
    import pandapower as pp

    net = pp.create_empty_network(sn_mva=base)
    if "tso" in areas:
        plant, high = (pp.create_bus(net, 110, name) for name in ("Plant", "High"))
        pp.create_ext_grid(net, plant, 1.02)
        pp.create_line(net, plant, high, 30, "149-AL1/24-ST1A 110.0")
    if "dso" in areas:
        low, bar, town = (pp.create_bus(net, 20, name) for name in ("Low", "Bar", "Town"))
        street = pp.create_bus(net, 0.4, "Street")
        pp.create_switch(net, low, bar, "b")
        pp.create_line(net, bar, town, 4, "NA2XS2Y 1x240 RM/25 12/20 kV")
        pp.create_transformer(net, town, street, "0.63 MVA 20/0.4 kV")
        pp.create_loads(net, [town, street], [6, 0.4], [2, 0.1])
    if len(areas) == 2:
        pp.create_transformer_from_parameters(net, high, low, 100, 110, 20, 1, np.hypot(1, 30), 0, 0, 150)
        pp.runpp(net, numba=False, calculate_voltage_angles=True, tolerance_mva=1e-10)
    return net


@pytest.mark.slow
def test_the_areas_agree_with_the_power_flow_of_the_whole(tmp_path):
    from orchestrator.problems.grid.formats.pandapower_nets import PandapowerGrid

    (tmp_path / "ties.csv").write_text(HEADER + "High,tso,Low,dso,0.01,0.3,1,150\n")
    scenario = {"problem": {"kind": "grid", "ties": str(tmp_path / "ties.csv")}}
    instance, whole = Experiment(loading.load(scenario)).first.instance, network("tso", "dso")
    truth, areas = whole.res_bus.set_index(whole.bus.name), []
    for node, (name, base) in enumerate((("dso", 1), ("tso", 250))):
        kit, case = instance.sensor_data(node), PandapowerGrid(network(name, base=base)).case
        own = own_network(area_data(kit), case, GridSpec(zero_injections=True).conventions(case, tmp_path))
        rows = [{"kind": "vm", "bus": "Plant", "value": 1.02}] + [
            {"kind": column[0], "bus": bus, "value": -truth[column][bus], "unit": column[2:]}
            for bus in ("Plant", "Town", "Street")
            for column in ("p_mw", "q_mvar")
        ]
        records = [SimpleNamespace(time=60, fields=row | {"sigma": 0.001}) for row in rows]
        feed = ScanFeed(kit, model_file(area_data(kit), own))
        feed.update(records, 60)
        feed.results(SimpleNamespace(settled=True, details={}))
        areas.append(area_data(feed.update([], 70)))
    waves = Waves(areas, [[1], []], CentralWls().control(reject=True))
    waves.run()
    for data, memory in zip(areas, waves.memories, strict=True):
        expected, result = (
            truth.loc[data.assets.bus_name, ["vm_pu", "va_degree"]].to_numpy(),
            memory.results[1],
        )
        found = result.voltage[: len(expected)]
        assert result.status == "converged"
        assert found[:, 0] * np.exp(1j * found[:, 1]) == pytest.approx(
            expected[:, 0] * np.exp(1j * np.radians(expected[:, 1])), abs=1e-6
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "it lists no tie"),
        ("1,a,2,a,0,0.1,,\n", "line 2: both ends are in one area"),
        ("1,a,2,b,0,,,\n", "line 2: .* is missing"),
        ("1,a,2,b,0,0.1,,\n1.0,c,3,b,0,0.1,,\n", "line 2: a bus is in another area on another line"),
    ],
)
def test_a_faulty_table_of_ties_is_refused(tmp_path, rows, message):
    (tmp_path / "ties.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        read_ties(tmp_path / "ties.csv")
