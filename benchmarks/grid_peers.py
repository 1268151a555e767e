"""A case and its SCADA measurements, handed to pandapower and to power-grid-model.

Each function builds the peer's own model and returns a function that estimates with it. Estimates are
(snapshots, buses, 2): magnitudes, and angles from the slack's.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from node_agent.algorithms.grid.maths.data import KINDS, PF, QF, VM, P, Q
from node_agent.algorithms.grid.scans.meters import Measurements
from node_agent.arrays import Floats
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase

VOLTS = 1e5  # every bus's rating: in per unit it makes no difference


def for_pandapower(case: GridCase) -> GridCase:
    """The case without line charging on its transformers, which pandapower's cannot hold."""
    branch = case.branch.copy()
    branch[~np.isin(branch[:, columns.TAP], (0, 1)) | (branch[:, columns.SHIFT] != 0), columns.CHARGING] = 0
    return replace(case, branch=branch)


def pandapower_estimator(case: GridCase, given: Measurements) -> Callable[[], Floats]:
    """For the first snapshot."""
    import pandas
    from pandapower.converter.pypower import from_ppc
    from pandapower.estimation import estimate

    logging.getLogger("pandapower").setLevel(logging.CRITICAL)
    bus, branch = case.bus.copy(), case.branch.copy()
    bus[:, columns.BASE_KV] = VOLTS / 1e3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net = from_ppc(
            {"version": "2", "baseMVA": case.base_mva, "bus": bus, "gen": case.gen, "branch": branch}
        )
    flow, made = given.terminal >= 0, net._from_ppc_lookups["branch"].iloc[given.terminal // 2]
    scale = np.select([given.kind == VM, flow], [1, case.base_mva], -case.base_mva)
    net.measurement = pandas.DataFrame(
        {
            "name": None,
            "measurement_type": [KINDS[kind][0] for kind in given.kind],
            "element_type": np.where(flow, made.element_type, "bus"),
            "element": np.where(flow, made.element, case.numbers[given.bus]).astype(np.uint32),
            "value": given.value[0] * scale,
            "std_dev": given.sigma[0] * abs(scale),
            "side": np.where(flow, np.where(made.element_type == "trafo", "hv", "from"), None),
        }
    )

    def run() -> Floats:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert estimate(net, init="flat", tolerance=1e-8)["success"]
        found = net.res_bus_est.loc[case.numbers]
        return from_slack(case, np.stack([found.vm_pu, np.radians(found.va_degree)], axis=-1)[None])

    return run


def power_grid_model_estimator(case: GridCase, given: Measurements) -> Callable[..., Floats]:
    """For so many snapshots, in one batch, which is its fastest way."""
    import power_grid_model as pgm

    watts, count = case.base_mva * 1e6, 0

    def table(component: str, size: int, **fields: object) -> np.ndarray:
        nonlocal count
        rows = pgm.initialize_array("input", component, size)
        for name, values in {"id": count + np.arange(size), **fields}.items():
            rows[name] = values
        count += size
        return rows

    ohms, branch, buses = VOLTS**2 / watts, case.branch, np.arange(len(case.bus))
    shunts, tap = case.shunts / ohms, branch[:, columns.TAP]
    active, reactive = np.isin(given.kind, (P, PF)), np.isin(given.kind, (Q, QF))
    is_flow, magnitude = given.terminal[active] >= 0, given.kind == VM
    data = {
        "node": table("node", len(buses), u_rated=VOLTS),
        "generic_branch": table(
            "generic_branch", len(branch), from_node=case.ends[:, 0], to_node=case.ends[:, 1],
            from_status=case.closed, to_status=case.closed, r1=branch[:, columns.RESISTANCE] * ohms,
            x1=branch[:, columns.REACTANCE] * ohms, g1=0, b1=branch[:, columns.CHARGING] / ohms,
            k=np.where(tap == 0, 1, tap), theta=np.radians(branch[:, columns.SHIFT]), sn=watts,
        ),
        "shunt": table("shunt", len(buses), node=buses, status=1, g1=shunts.real, b1=shunts.imag, g0=0, b0=0),
        "sym_load": table("sym_load", len(buses), node=buses, status=1, type=0),
        "source": table("source", 1, node=case.reference[0], status=1, u_ref=1),
        "sym_voltage_sensor": table(
            "sym_voltage_sensor", magnitude.sum(), measured_object=given.bus[magnitude],
            u_sigma=given.sigma[0, magnitude] * VOLTS,
        ),
        "sym_power_sensor": table(
            "sym_power_sensor", active.sum(),
            measured_object=np.where(is_flow, len(buses) + given.terminal[active] // 2, given.bus[active]),
            measured_terminal_type=np.where(is_flow, 0, pgm.MeasuredTerminalType.node),
            p_sigma=given.sigma[0, active] * watts, q_sigma=given.sigma[0, reactive] * watts,
        ),
    }  # fmt: skip
    readings = {
        "sym_voltage_sensor": {"u_measured": given.value[:, magnitude] * VOLTS},
        "sym_power_sensor": {
            "p_measured": given.value[:, active] * watts,
            "q_measured": given.value[:, reactive] * watts,
        },
    }
    model = pgm.PowerGridModel(data)

    def run(snapshots: int, method: str = "newton_raphson", first: int = 0) -> Floats:
        update = {
            sensor: {
                name: np.ascontiguousarray(values[first : first + snapshots])
                for name, values in fields.items()
            }
            for sensor, fields in readings.items()
        }
        found = model.calculate_state_estimation(
            calculation_method=method, error_tolerance=1e-8, max_iterations=50, update_data=update,
            output_component_types=["node"],
        )["node"]  # fmt: skip
        return from_slack(case, np.stack([found["u_pu"], found["u_angle"]], axis=-1))

    return run


def from_slack(case: GridCase, voltage: Floats) -> Floats:
    return voltage - voltage[:, case.reference[:1]] * (0, 1)
