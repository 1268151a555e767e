"""Scans from PYPOWER's power flow of a changed grid, as the rows of a measurement table."""

import numpy as np
from pypower.api import ppoption, runpf

from tests.node_agent.algorithms.grid.oracle import pypower_case


def solved(name, opened=(), taps=None, load=1.0):
    """With the branches in these rows open, and other taps by row."""
    case = pypower_case(name)
    case["branch"][list(opened), 10] = 0
    for row, ratio in (taps or {}).items():
        case["branch"][row, 8] = ratio
    case["bus"][:, 2:4] *= load
    found, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0, PF_TOL=1e-11))
    return found if converged else None


def scan_of(case, seed=None, sigma=0.01, vm_sigma=0.004, **more):
    """`vm`, `p` and `q` at every bus, and `pf` and `qf` at every from end. A seed adds noise."""
    rows, seen = [], {}
    for bus in case["bus"]:
        injected = case["gen"][case["gen"][:, 0] == bus[0], 1:3].sum(axis=0) - bus[2:4]
        readings = ("vm", bus[7], vm_sigma), ("p", injected[0] / 100, sigma), ("q", injected[1] / 100, sigma)
        rows += [
            {"kind": kind, "bus": int(bus[0]), "value": value, "sigma": each}
            for kind, value, each in readings
        ]
    for branch in case["branch"]:
        circuit = seen[frozenset(branch[:2])] = seen.get(frozenset(branch[:2]), 0) + 1
        place = {"bus": int(branch[0]), "to_bus": int(branch[1]), "circuit": circuit, "sigma": sigma}
        rows += [
            {"kind": kind, **place, "value": value / 100}
            for kind, value in (("pf", branch[13]), ("qf", branch[14]))
        ]
    noise = np.zeros(len(rows)) if seed is None else np.random.default_rng(seed).standard_normal(len(rows))
    return [
        row | {"value": row["value"] + each * row["sigma"]} | more
        for row, each in zip(rows, noise, strict=True)
    ]


def write_case(path, case):
    rows = {
        name: "; ".join(" ".join(map(repr, row)) for row in case[name].tolist())
        for name in ("bus", "gen", "branch")
    }
    path.write_text(
        "mpc.baseMVA = 100;\n" + "".join(f"mpc.{name} = [{text}];\n" for name, text in rows.items())
    )
    return path
