"""The files that the wide benchmark reads. Each function writes into the working folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

MEANS = np.array([[0.0, 0.0], [4.0, 1.0], [1.0, 5.0]])
PLUG_IN = """
import numpy as np
from consensor import SumOfCosts


class RobustMean(SumOfCosts, frozen=True, kw_only=True):
    name = "robust-mean"

    def loss(self, x, data):
        return np.hypot(1, x - data["rows"]).sum()

    def gradient(self, x, data):
        errors = x - data["rows"]
        return (errors / np.hypot(1, errors)).sum(axis=0)
"""


def readings(nodes: int, rows: int) -> pd.DataFrame:
    """Three clusters in x and y, a linear target z and a label, at one reading a minute."""
    random, count = np.random.default_rng(nodes), nodes * rows
    x, y = (MEANS[random.integers(len(MEANS), size=count)] + random.standard_normal((count, 2))).T
    z = x - 2 * y + random.standard_normal(count)
    times = pd.date_range("2024-01-01", periods=rows, freq="min").astype(str).repeat(nodes)
    columns = {"node": np.arange(count) % nodes, "time": times, "x": x, "y": y, "z": z, "label": 1 * (z > -2)}
    frame = pd.DataFrame(columns).round(4)
    frame.to_csv("rows.csv", index=False)
    frame.to_json("rows.jsonl", orient="records", lines=True)
    frame.to_parquet("rows.parquet")
    frame.melt(["node", "time"], ["x", "y", "z"], "parameter").to_csv("long.csv", index=False)
    Path("robust.py").write_text(PLUG_IN)
    return frame


def mesh(side: int) -> None:
    """One square grid of equal 100 kV lines and loads, fed at its first bus, in each format."""
    import networkx
    import pandapower
    import pypowsybl
    from pandapower.converter.matpower import to_mpc

    buses, load_mw = range(1, side**2 + 1), 100 / side**2
    lines = list(networkx.convert_node_labels_to_integers(networkx.grid_2d_graph(side, side), 1).edges)

    net = pandapower.create_empty_network(sn_mva=100)
    pandapower.create_buses(net, len(buses), 100, index=buses)
    pandapower.create_loads(net, buses, load_mw)
    pandapower.create_ext_grid(net, 1)
    pandapower.create_lines_from_parameters(net, *zip(*lines, strict=True), 1, 0.5, 2, 0, 1)
    pandapower.to_json(net, "pandapower.json")
    to_mpc(net, "grid.mat", init="flat")

    line = {"from_status": 1, "to_status": 1, "r1": 0.5, "x1": 2, "c1": 0, "tan1": 0}
    load = {"status": 1, "type": 0, "p_specified": 1e6 * load_mw, "q_specified": 0}
    parts = {
        "node": [{"id": bus, "u_rated": 1e5} for bus in buses],
        "line": [{"id": 10**5 + at, "from_node": a, "to_node": b, **line} for at, (a, b) in enumerate(lines)],
        "sym_load": [{"id": 10**6 + bus, "node": bus, **load} for bus in buses],
        "source": [{"id": 0, "node": 1, "status": 1, "u_ref": 1}],
    }
    header = {"version": "1.0", "type": "input", "is_batch": False, "attributes": {}}
    Path("pgm.json").write_text(json.dumps(header | {"data": parts}))

    sections = [
        [f"{bus},'B{bus}',100,{3 if bus == 1 else 1},1,1,1,1,0,1.1,0.9,1.1,0.9" for bus in buses],
        [f"{bus},'1',1,1,1,{load_mw},0,0,0,0,0,1,1,0" for bus in buses],
        [],
        ["1,'1',100,0,99,-99,1,0,100,0,1,0,0,1,1,100,200,0,1,1"],
        [f"{a},{b},'1',0.005,0.02,0,200,200,200,0,0,0,0,1,1,0,1,1" for a, b in lines],
    ]
    records = [record for section in [*sections, *[[]] * 13] for record in [*section, "0"]]
    Path("grid.raw").write_text("\n".join(["0,100,33,0,1,50", "a mesh", "", *records, "Q\n"]))
    Path("grid.zip").write_bytes(pypowsybl.network.load("grid.raw").save_to_binary_buffer("CGMES").getvalue())
