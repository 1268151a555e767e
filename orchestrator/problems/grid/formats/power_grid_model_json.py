"""power-grid-model's JSON input. The library itself gives each branch's admittances."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import power_grid_model as pgm
from power_grid_model.errors import PowerGridError  # type: ignore[attr-defined]
from power_grid_model.utils import json_deserialize  # type: ignore[attr-defined]

from node_agent.algorithms.grid.maths.data import Complexes
from node_agent.algorithms.grid.maths.taps import TapChangers
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from orchestrator.data.tables import read_text
from orchestrator.problems.grid.case import GridCase
from orchestrator.problems.grid.formats.building import Branches, CaseBuilder, MeterReading

_TWO_ENDS, _THREE_ENDS = ("from", "to"), ("1", "2", "3")
_BRANCHES = ("line", "asym_line", "transformer", "generic_branch")
_INJECTING = {"source": 1, "sym_gen": 1, "asym_gen": 1, "sym_load": -1, "asym_load": -1}
_Terminal = pgm.MeasuredTerminalType
_END_OF = {
    _Terminal.branch_from: 0,
    _Terminal.branch_to: 1,
    _Terminal.branch3_1: 0,
    _Terminal.branch3_2: 2,
    _Terminal.branch3_3: 4,
}


def read_power_grid_model(path: Path) -> GridCase:
    try:
        data = {
            str(getattr(name, "value", name)): rows
            for name, rows in json_deserialize(read_text(path)).items()
        }
        pgm.PowerGridModel(data)  # so that it names any id that is wrong
        return _InputReader(str(path), data).case()
    except PowerGridError as error:
        raise InputError(f"{path}: power-grid-model refuses it: {str(error).splitlines()[0]}") from None


class _InputReader:
    def __init__(self, name: str, data: Mapping[str, np.ndarray]) -> None:
        self._data, self._builder = data, CaseBuilder(name, 1.0)
        self._volts: Floats = self._table("node")["u_rated"]
        ids = self._table("node")["id"]
        self._row = dict(
            zip(
                ids.tolist(),
                self._builder.add_buses(ids, [""] * len(ids), self._volts / 1e3).tolist(),
                strict=True,
            )
        )
        self._terminal: dict[int, int] = {}  # each branch's first, by id
        self._element: dict[int, tuple[int, int]] = {}  # each appliance's bus and sign, by id

    def case(self) -> GridCase:
        builder, links = self._builder, self._table("link")
        for component in _BRANCHES:
            self._add_branches(component)
        self._add_stars()
        closed = (links["from_status"] == 1) & (links["to_status"] == 1)
        self._note(links, builder.add_switches(self._ends(links, _TWO_ENDS), closed, links["id"].tolist()))
        self._add_appliances()
        builder.internal = np.flatnonzero(~builder.occupied)  # the library takes these as zero injections
        readings, elements = (
            list(self._readings()),
            [(bus, str(id)) for id, (bus, _) in self._element.items()],
        )
        return builder.case(builder.rows_of(readings, elements) if readings else None)

    def _table(self, component: str) -> np.ndarray:
        return self._data.get(component, pgm.initialize_array("input", component, 0))

    def _rows(self, nodes: Ints) -> Ints:
        return np.array([self._row[node] for node in nodes.tolist()], np.int64)

    def _ends(self, table: np.ndarray, sides: tuple[str, ...]) -> Ints:
        return np.column_stack([self._rows(table[_field(side, "node")]) for side in sides])

    def _note(self, table: np.ndarray, branches: Ints) -> None:
        self._terminal |= dict(zip(table["id"].tolist(), (2 * branches).tolist(), strict=True))

    def _add_branches(self, component: str) -> None:
        if not len(table := self._table(component)):
            return
        ends = self._ends(table, _TWO_ENDS)
        ports, volts = _admittances(component, table, _TWO_ENDS, self._volts[ends]), self._volts[ends]
        connected = np.column_stack([table["from_status"], table["to_status"]]) == 1
        branches = Branches(ends, ports, connected, table["id"].tolist())
        if component == "transformer":
            branches = branches._replace(shift_deg=30.0 * table["clock"], **_taps(table, volts))
        elif component == "generic_branch":
            branches = branches._replace(
                ratio=np.nan_to_num(table["k"], nan=1), shift_deg=np.degrees(np.nan_to_num(table["theta"]))
            )
        amperes = (
            table["i_n"][:, None] if "line" in component else table["sn"][:, None] / (np.sqrt(3) * volts)
        )
        self._note(table, self._builder.add_branches(branches._replace(rated_ka=amperes / 1e3)))

    def _add_stars(self) -> None:
        """Each three-winding transformer becomes three branches in a row, from its sides to a star point."""
        if not len(table := self._table("three_winding_transformer")):
            return
        ends, builder = self._ends(table, _THREE_ENDS), self._builder
        volts = self._volts[ends]
        star = builder.add_buses(None, [""] * len(table), volts[:, 0] / 1e3)
        statuses, rated = (
            np.column_stack([table[f"{name}_{side}"] for side in _THREE_ENDS]) for name in ("status", "sn")
        )
        legs = Branches(
            np.column_stack([ends.ravel(), star.repeat(3)]),
            _star_legs(_admittances("three_winding_transformer", table, _THREE_ENDS, volts)),
            np.column_stack([statuses.ravel() == 1, np.ones(ends.size, bool)]),
            table["id"].repeat(3).tolist(),
            shift_deg=-30.0 * np.column_stack([0 * star, table["clock_12"], table["clock_13"]]).ravel(),
            rated_ka=np.column_stack([(rated / volts).ravel() / np.sqrt(3e6), np.full(ends.size, np.nan)]),
            **_star_taps(table, volts),
        )
        self._note(table, builder.add_branches(legs)[::3])

    def _add_appliances(self) -> None:
        builder = self._builder
        for component, sign in _INJECTING.items():
            table = self._table(component)[self._table(component)["status"] == 1]
            rows = self._rows(table["node"])
            self._element |= {
                id: (row, sign) for id, row in zip(table["id"].tolist(), rows.tolist(), strict=True)
            }
            if component == "source":
                builder.add_generators(rows, 0.0, np.nan_to_num(table["u_ref"], nan=1))
                builder.set_slacks(rows, np.degrees(np.nan_to_num(table["u_ref_angle"])))
            elif len(table):
                p, q = (
                    table[name].reshape(len(table), -1).sum(axis=1) for name in ("p_specified", "q_specified")
                )
                builder.add_loads(rows, -sign * p / 1e6, -sign * q / 1e6)
        shunts = self._table("shunt")[self._table("shunt")["status"] == 1]
        builder.add_shunts(self._rows(shunts["node"]), shunts["g1"] + 1j * shunts["b1"])

    def _readings(self) -> Iterator[MeterReading]:
        if unbalanced := [
            name
            for name in self._data
            if name.startswith("asym") and name.endswith("sensor") and len(self._data[name])
        ]:
            raise InputError(
                f"{self._builder.name}: {unbalanced[0]} cannot be used, since the model is balanced"
            )
        for row in self._table("sym_voltage_sensor"):
            bus, tag, volts, sigma = (
                self._row[row["measured_object"]],
                str(row["id"]),
                row["u_measured"],
                row["u_sigma"],
            )
            yield MeterReading("vm", bus, volts, sigma, "V", tag)
            if not np.isnan(row["u_angle_measured"]):
                yield MeterReading("va", bus, row["u_angle_measured"], sigma / self._volts[bus], "rad", tag)
        for row in self._table("sym_power_sensor"):
            for kind, unit in (("p", "W"), ("q", "var")):
                yield from self._power(row, kind, unit)
        for row in self._table("sym_current_sensor"):
            terminal = self._terminal[row["measured_object"]] + _END_OF[row["measured_terminal_type"]]
            yield MeterReading("im", -1, row["i_measured"], row["i_sigma"], "A", str(row["id"]), terminal)
            if row["angle_measurement_type"] == pgm.AngleMeasurementType.global_angle:
                yield MeterReading(
                    "ia", -1, row["i_angle_measured"], row["i_angle_sigma"], "rad", str(row["id"]), terminal
                )

    def _power(self, row: np.void, kind: str, unit: str) -> Iterator[MeterReading]:
        """A shunt's sensor is passed over: its power follows from the voltage."""
        target, where, tag = int(row["measured_object"]), row["measured_terminal_type"], str(row["id"])
        value, sigma = row[f"{kind}_measured"], row[f"{kind}_sigma"]
        sigma = row["power_sigma"] / np.sqrt(2) if np.isnan(sigma) else sigma
        if where in _END_OF:
            yield MeterReading(
                f"{kind}f", -1, value, sigma, unit, tag, self._terminal[target] + _END_OF[where]
            )
        elif where == _Terminal.node:
            yield MeterReading(kind, self._row[target], value, sigma, unit, tag)
        elif target in self._element:
            bus, sign = self._element[target]
            yield MeterReading(kind, bus, sign * value, sigma, unit, tag, element=str(target))


def _field(side: str, name: str) -> str:
    return f"{name}_{side}" if side.isdigit() else f"{side}_{name}"


def _admittances(component: str, table: np.ndarray, sides: tuple[str, ...], volts: Floats) -> Complexes:
    """(branches, sides, sides): each is put between stiff sources of its own, and driven once from each."""
    count, width, alone = len(table), len(sides), table.copy()
    nodes, sources = (pgm.initialize_array("input", name, count * width) for name in ("node", "source"))
    nodes["id"], nodes["u_rated"] = np.arange(len(nodes)), volts.ravel()
    sources["id"], sources["node"], sources["status"], sources["sk"] = (
        len(nodes) + nodes["id"],
        nodes["id"],
        1,
        1e18,
    )
    alone["id"] = 2 * len(nodes) + np.arange(count)
    for at, side in enumerate(sides):
        alone[_field(side, "node")], alone[_field(side, "status")] = nodes["id"][at::width], 1
    voltages, powers = [], []
    for driven in np.eye(width):
        sources["u_ref"] = np.tile(0.5 + driven, count)
        model = pgm.PowerGridModel({"node": nodes, "source": sources, component: alone})
        found = model.calculate_power_flow(calculation_method="linear")
        voltages.append((found["node"]["u_pu"] * np.exp(1j * found["node"]["u_angle"])).reshape(count, width))
        flows = found[component]
        powers.append(np.column_stack([flows[f"p_{side}"] + 1j * flows[f"q_{side}"] for side in sides]) / 1e6)
    voltage = np.stack(voltages, axis=2)
    return (np.stack(powers, axis=2) / voltage).conj() @ np.linalg.inv(voltage)


def _star_legs(ports: Complexes) -> Complexes:
    """(3 × transformers, 2, 2): legs that give these three-ports. The first has no ratio."""
    through = -ports[:, 0, 1] * ports[:, 2, 0] / ports[:, 2, 1]  # what eliminating the star took from Y₁₁
    first = ports[:, 0, 0] + through
    at_star = first**2 / through
    to_star, from_star = (
        np.column_stack([-first, each * (at_star / first)[:, None]])
        for each in (ports[:, 1:, 0], ports[:, 0, 1:])
    )
    own = ports.diagonal(axis1=1, axis2=2) + to_star * from_star / at_star[:, None]
    shares = to_star * from_star / own
    shares[:, 0] = at_star - shares[:, 1:].sum(axis=1)
    return np.stack([own, to_star, from_star, shares], axis=2).reshape(-1, 2, 2)


def _taps(table: np.ndarray, volts: Floats) -> dict[str, Any]:
    sign, nominal = (
        np.where(table["tap_side"] == 0, 1, -1),
        table["u1"] / table["u2"] * volts[:, 1] / volts[:, 0],
    )
    return _stepped(table, nominal, np.where(sign > 0, table["u1"], table["u2"]), sign)


def _star_taps(table: np.ndarray, volts: Floats) -> dict[str, Any]:
    """Of three legs, only the one on `tap_side` has a ratio."""
    rated = np.column_stack([table[f"u{side}"] for side in _THREE_ENDS]).ravel()
    legs = _stepped(table.repeat(3), rated / volts.ravel(), rated, np.ones(volts.size))
    tapped = (table["tap_side"][:, None] == np.arange(3)).ravel()
    return {
        "ratio": legs["ratio"] * tapped,
        "tap_steps": np.where(tapped[:, None], legs["tap_steps"], np.nan),
    }


def _stepped(table: np.ndarray, nominal: Floats, rated: Floats, sign: Floats | Ints) -> dict[str, Any]:
    """`rated` is the tapped winding's voltage."""
    neutral = np.where(table["tap_nom"] == -128, 0, table["tap_nom"]).astype(float)  # -128 is "not given"
    position = np.where(table["tap_pos"] == -128, neutral, table["tap_pos"])
    step = table["tap_size"] / rated * np.where(table["tap_max"] > table["tap_min"], 1, -1)
    lowest, highest = np.sort([table["tap_min"], table["tap_max"]], axis=0).astype(float)
    changers = TapChangers(
        position, neutral, lowest, highest, sign.astype(float), step, *np.zeros((3, len(step)))
    )
    return {
        "ratio": nominal * (1 + (position - neutral) * step) ** sign,
        "tap_steps": np.column_stack(changers),
    }
