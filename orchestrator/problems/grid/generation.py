"""Measurements made up from a solved case."""

from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from node_agent.algorithms.grid.maths.data import IA, IM, PF, QF, VA, VM, P, Q
from node_agent.algorithms.grid.maths.model import MeterModel, voltages
from node_agent.algorithms.grid.maths.pattern import Pattern
from node_agent.algorithms.grid.scans.meters import MAX_READINGS, Measurements, default_units
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from orchestrator.problems.grid.case import GEN_P, LOAD_P, LOAD_Q, GridCase
from orchestrator.problems.grid.division import Division
from orchestrator.problems.grid.power_flow import solve, state_of

Sensors = Literal["scada", "pmu", "hybrid"]


def true_states(case: GridCase, snapshots: int, load_change: float, optimal: bool, seed: int) -> list[Floats]:
    """Each snapshot's state. After the first, each load strays from the case's by its own random share."""
    if snapshots * 5 * len(case.bus) > MAX_READINGS:
        raise InputError(f"problem.snapshots: so many would pass the limit of {MAX_READINGS:,} readings")
    first, random = solve(case, optimal=optimal), np.random.default_rng(seed)
    states = [state_of(first)]
    for _ in range(1, snapshots):
        bus, gen = first.bus.copy(), first.gen.copy()
        bus[:, [LOAD_P, LOAD_Q]] *= 1 + load_change * random.standard_normal((len(bus), 1))
        gen[:, GEN_P] *= 1 + (bus - first.bus)[:, LOAD_P].sum() / (abs(gen[:, GEN_P]).sum() or 1)
        name = f"{case.name}, with the loads of snapshot {len(states) + 1} (see problem.load_change)"
        states.append(state_of(solve(replace(first, name=name, bus=bus, gen=gen), optimal=optimal)))
    return states


def usual_sigma(case: GridCase) -> float:
    """The thesis's 0.001, unless that noise would drown all that the weakest branch can carry."""
    return float(0.1 * abs(case.admittances[case.closed & ~case.is_switch, 0, 1]).min(initial=0.01))


def exact_measurements(case: GridCase, states: list[Floats], sensors: Sensors, sigma: float) -> Measurements:
    """What perfect meters would read.

    SCADA: `vm`, `p` and `q` at every bus, `pf` and `qf` at the from end of every branch. A phasor unit: `vm`
    and `va` at its bus, and `im` and `ia` on its branches, unless the current is lost in the noise. `pmu` has
    a unit at every bus, and `hybrid` adds one at every fourth bus to SCADA.
    """
    buses, terminal_bus = np.flatnonzero(case.connected), case.ends.ravel()
    meters: list[tuple[int, Ints]] = []
    if sensors != "pmu":
        from_ends = 2 * np.flatnonzero(case.closed & ~case.is_switch)
        meters += [(P, buses), (Q, buses), (PF, from_ends), (QF, from_ends), (VM, buses)]
    if sensors != "scada":
        units = buses if sensors == "pmu" else buses[::4]
        currents = abs(np.einsum("bij,bj->bi", case.admittances, voltages(states[0])[case.ends]))
        watched = np.flatnonzero(
            np.isin(terminal_bus, units)
            & (currents * (case.closed & ~case.is_switch)[:, None] > 10 * sigma).ravel()
        )
        meters += [(VM, units), (VA, units), (IM, watched), (IA, watched)]
    kind = np.concatenate([np.full(len(places), kind) for kind, places in meters])
    places, on_branch = np.concatenate([places for _, places in meters]), np.isin(kind, (PF, QF, IM, IA))
    shape, bus = (len(states), len(kind)), places.copy()
    bus[on_branch] = terminal_bus[places[on_branch]]
    found = Measurements(
        kind=kind,
        bus=bus,
        terminal=np.where(on_branch, places, -1),
        pseudo=np.zeros(len(kind), bool),
        zero_sigma=np.full(len(kind), np.inf),
        tag=[""] * len(kind),
        unit=default_units(kind).tolist(),
        scale=np.where(np.isin(kind, (VA, IA)), np.pi / 180, 1),
        is_total=kind <= Q,
        value=np.zeros(shape),
        sigma=np.full(shape, sigma),
        row=1 + np.arange(shape[0] * shape[1]).reshape(shape),
    )
    data = Division.whole(case, found).pooled()
    model, points = (
        MeterModel(Pattern(data), data.reported(0)[0]),
        np.append(data.bus, len(case.bus) + np.arange(len(data.switches))),
    )
    found.value = np.array([model.predict(model.pattern.phasors(state[points])[0])[0] for state in states])
    return found


def with_errors(
    exact: Measurements, seed: int, gross: int, size: float, normal: bool
) -> tuple[Measurements, Ints]:
    """Add noise, and in each snapshot `gross` errors of `size` sigmas. Also returns those errors' rows."""
    random = np.random.default_rng(seed)
    errors, spoilt = random.standard_normal(exact.value.shape), np.zeros(exact.value.shape, bool)
    for snapshot in spoilt:
        snapshot[random.choice(len(snapshot), gross, replace=False)] = True
    drawn = random.standard_normal(spoilt.sum())
    errors[spoilt] += size * (drawn if normal else np.sign(drawn))
    return msgspec.structs.replace(exact, value=exact.value + errors * exact.sigma), exact.row[spoilt]
