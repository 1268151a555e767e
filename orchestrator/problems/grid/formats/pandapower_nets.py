"""pandapower's networks. Its own converter works out the branches; buses and switches stay as given."""

import copy
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandapower
import pandas as pd
from pandapower.auxiliary import pandapowerNet
from pandapower.converter.pypower import to_ppc
from pandapower.pypower import idx_brch
from pandapower.pypower.makeYbus import branch_vectors

from node_agent.algorithms.grid.maths.taps import TapChangers
from node_agent.algorithms.grid.scans.rows import RawRows, text_of
from node_agent.arrays import Floats, Ints, Mask
from node_agent.errors import InputError
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase, some, two_ports
from orchestrator.problems.grid.formats.building import Branches, CaseBuilder, MeterReading

#: What injects at a bus, and the sign that makes its own measurement an injection.
_INJECTING = {"load": -1, "motor": -1, "storage": -1, "ward": -1, "xward": -1, "asymmetric_load": -1}
_INJECTING |= dict.fromkeys(("gen", "sgen", "ext_grid", "asymmetric_sgen"), 1) | dict.fromkeys(
    ("svc", "ssc", "vsc"), -1
)
_SIDES = {
    "line": ("from", "to"),
    "impedance": ("from", "to"),
    "trafo": ("hv", "lv"),
    "trafo3w": ("hv", "mv", "lv"),
}
_KINDS = {  # at a bus, on a branch, and the unit
    "v": ("vm", "vm", "pu"), "va": ("va", "va", "deg"), "p": ("p", "pf", "MW"), "q": ("q", "qf", "MVAr"),
    "i": ("im", "im", "kA"), "ia": ("ia", "ia", "deg"),
}  # fmt: skip
_SHUNTS = ("shunt", "ward", "xward")  # part of their power is the network's, so their meters are skipped
_MEASUREMENT = ("measurement_type", "element_type", "element", "value", "std_dev")
SWITCH_R_OVER_X = 2  # pandapower's default


def read_pandapower(path: Path) -> GridCase:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return PandapowerGrid(pandapower.from_json(str(path)), str(path)).case


class PandapowerGrid:
    def __init__(self, net: pandapowerNet, name: str = "the network") -> None:
        if "tcsc" in net and net.tcsc.in_service.any():
            raise InputError(f"{name}: a tcsc cannot be modelled; replace it with an impedance")
        self._net = net = copy.deepcopy(net)  # the caller may go on changing its own
        self._builder = CaseBuilder(name, float(net.sn_mva))
        net.xward = net.xward[net.xward.in_service]
        self._apply_star_taps()
        self._ppc, self._lookups = _converted(net)
        self._row_of_ppc = self._add_buses()
        self._first = {
            element: self._add_branches(element) for element in (*_SIDES, "xward") if len(net[element])
        }
        self._add_switches()
        self.case = self._builder.case(
            self.readings(net.measurement) if net.measurement.value.notna().any() else None
        )

    def readings(self, table: pd.DataFrame) -> RawRows:
        """From a table shaped as `net.measurement`."""
        if absent := [name for name in _MEASUREMENT if name not in table]:
            raise InputError(f"the scan has no column {absent[0]!r}, as `net.measurement` has")
        rows = self._builder.rows_of([self._reading(row) for row in table.itertuples()], self._elements())
        labels = table.index if table.index.dtype.kind in "iu" else table.index.map(str)
        return rows._replace(
            on_shunts=np.flatnonzero(table.element_type.isin(_SHUNTS)), labels=labels.tolist()
        )

    def _apply_star_taps(self) -> None:
        """The converter would leave a star point's changer at neutral if it had no `tap_step_degree`."""
        table = self._net.trafo3w
        unapplied = table.tap_at_star_point.astype(bool) & table.tap_step_degree.isna()
        table.loc[unapplied, "tap_step_degree"] = 0.0
        if len(moved := table.index[unapplied & ((table.tap_pos - table.tap_neutral).abs() > 0)]):
            self._builder.notes.append(
                f"The tap at the star point of trafo3w {some(moved.tolist())} is applied. "
                "pandapower's power flow ignores it until `tap_step_degree` is set, if only to 0."
            )

    def _rows(self, buses: pd.Series) -> Ints:
        return self._net.bus.index.get_indexer(buses)

    def _elements(self) -> list[tuple[int, str]]:
        tables = {
            name: self._net[name][self._net[name].in_service] for name in _INJECTING if name in self._net
        }
        found = [
            (row, f"{name} {index}")
            for name, table in tables.items()
            for index, row in zip(table.index, self._rows(table.bus), strict=True)
        ]
        lines = self._net.dcline[self._net.dcline.in_service]
        return found + [(row, "dcline") for row in self._rows([*lines.from_bus, *lines.to_bus])]

    def _add_buses(self) -> Ints:
        """Returns the row of each of the converter's buses, which include internal ones."""
        net, builder, bus, gen = self._net, self._builder, self._ppc["bus"].real, self._ppc["gen"].real
        rows = np.full(len(bus), -1)
        own = builder.add_buses(net.bus.index.to_numpy(), net.bus.name, net.bus.vn_kv.to_numpy())
        places = self._lookups["bus"][net.bus.index]
        rows[places[places < len(bus)]] = own[places < len(bus)]  # it drops a bus that has no branch
        internal = rows < 0
        rows[internal] = builder.add_buses(None, [""] * internal.sum(), bus[internal, columns.BASE_KV])
        copied = [columns.LOAD_P, columns.LOAD_Q, columns.SHUNT_G, columns.SHUNT_B]
        builder.bus[rows[:, None], copied] = bus[:, copied]
        for column, limit in ((columns.VM_MIN, "min_vm_pu"), (columns.VM_MAX, "max_vm_pu")):
            builder.bus[: len(net.bus), column] = net.bus.get(limit, 0)
        builder.occupied[[row for row, _ in self._elements()]] = True
        self._live = np.append(net.bus.in_service.to_numpy(bool), np.ones(internal.sum(), bool))
        gen = gen[(gen[:, columns.GEN_STATUS] > 0) & self._live[rows[gen[:, columns.GEN_BUS].astype(int)]]]
        builder.add_generators(
            rows[gen[:, columns.GEN_BUS].astype(int)], gen[:, columns.GEN_P], gen[:, columns.GEN_VM]
        )
        slacks = (bus[:, columns.TYPE] == columns.SLACK) & self._live[rows]
        builder.set_slacks(rows[slacks], bus[slacks, columns.VA])
        return rows

    def _add_branches(self, element: str) -> int:
        """Returns the first one's row. A three-winding transformer has three, in blocks by side."""
        table, branch = (
            self._net[element],
            self._ppc["branch"][slice(*self._lookups["branch"][element])].copy(),
        )
        branch[:, columns.STATUS], legs = 1, len(branch) // len(table)
        to_to, from_from, from_to, to_from = branch_vectors(branch, len(branch))
        ends = self._row_of_ppc[branch[:, [columns.FROM, columns.TO]].real.astype(int)]
        connected = (
            np.tile(table.in_service.to_numpy(bool), legs)[:, None]
            & self._live[ends]
            & ~self._opened(element, ends, legs)
        )
        ratio = branch[:, columns.TAP].real * element.startswith("trafo")
        added = Branches(
            ends,
            np.column_stack([from_from, from_to, to_from, to_to]).reshape(-1, 2, 2),
            connected,
            [*table.name] * legs,
            ratio,
            branch[:, columns.SHIFT].real,
            _rated_ka(element, table),
            *_tap_changers(element, table),
            np.tile(
                table.reindex(columns=["max_loading_percent"]).to_numpy(float, na_value=np.nan)[:, 0], legs
            ),
        )
        return int(self._builder.add_branches(added)[0])

    def _opened(self, element: str, ends: Ints, legs: int) -> Mask:
        """The ends that have an open switch."""
        switch, kind = self._net.switch, {"line": "l", "trafo": "t", "trafo3w": "t3"}.get(element)
        switch, size = switch[(switch.et == kind) & ~switch.closed.astype(bool)], len(self._builder.bus)
        keys = np.tile(self._net[element].index.to_numpy(np.int64), legs)[:, None] * size + ends
        return np.isin(keys, switch.element.to_numpy(np.int64) * size + self._rows(switch.bus))

    def _add_switches(self) -> None:
        switch, builder = self._net.switch[self._net.switch.et == "b"], self._builder
        ends = np.column_stack([self._rows(switch.bus), self._rows(switch.element)])
        closed = switch.closed.to_numpy(bool) & self._live[ends].all(axis=1)
        ohms = switch.z_ohm.fillna(0).to_numpy(float) * (SWITCH_R_OVER_X + 1j) / np.hypot(SWITCH_R_OVER_X, 1)
        impedance, real = ohms * builder.base_mva / builder.bus[ends[:, 0], columns.BASE_KV] ** 2, ohms != 0
        ports, nothing = np.zeros((len(ends), 2, 2), complex), np.zeros(real.sum(), complex)
        ports[real] = two_ports(impedance[real], nothing, nothing, 1 + nothing)
        builder.add_branches(Branches(ends, ports, np.column_stack([closed] * 2), [*switch.name]))

    def _reading(self, row: Any) -> MeterReading:
        net, element, where = self._net, row.element_type, f"{self._builder.name}, measurement {row.Index}"
        if element in _SHUNTS:
            return MeterReading("p", 0, np.nan, np.nan, "")
        if row.measurement_type not in _KINDS or element not in ("bus", *_SIDES, *_INJECTING):
            raise InputError(f"{where}: {row.measurement_type!r} on a {element} cannot be used")
        if row.element not in net[element].index:
            raise InputError(f"{where}: there is no {element} {row.element}")
        (at_bus, on_branch, unit), tag = _KINDS[row.measurement_type], text_of(getattr(row, "name", ""))
        place, rows = net[element].index.get_loc(row.element), net.bus.index
        if element in _SIDES:
            terminal = self._terminal(element, place, getattr(row, "side", None), where)
            return MeterReading(on_branch, -1, row.value, row.std_dev, unit, tag, terminal)
        sign = _INJECTING.get(element, -1) if at_bus in ("p", "q") else 1  # a bus's power is its consumption
        if element == "bus":
            return MeterReading(at_bus, place, sign * row.value, row.std_dev, unit, tag)
        bus = rows.get_loc(net[element].bus.iat[place])
        return MeterReading(
            at_bus, bus, sign * row.value, row.std_dev, unit, tag, element=f"{element} {row.element}"
        )

    def _terminal(self, element: str, place: int, side: object, where: str) -> int:
        table, sides = self._net[element], _SIDES[element]
        named = [
            at
            for at, name in enumerate(sides)
            if text_of(side) in (name, str(table[f"{name}_bus"].iat[place]))
        ]
        if not named:
            raise InputError(f"{where}: its side must be one of {', '.join(sides)}")
        leg = named[0] if element == "trafo3w" else 0
        return 2 * (self._first[element] + leg * len(table) + place) + min(named[0], 1)


def _converted(net: pandapowerNet) -> tuple[Any, Any]:
    """pandapower's matrices with every bus and branch in service and no buses merged, and where each went."""
    net = copy.deepcopy(net)
    for element in ("bus", *_SIDES):
        net[element]["in_service"] = True
    net.switch["closed"], net.switch["z_ohm"] = True, 1.0  # with an impedance, a switch merges nothing
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sourceless = not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any())
        if sourceless:  # as one area's part of a grid may be, but the converter insists on a slack
            pandapower.create_ext_grid(net, net.bus.index[np.argmin(net.bus.index.isin(net.gen.bus))])
        ppc = to_ppc(net, check_connectivity=False, init="flat", mode="pf")
    if sourceless:
        slack = ppc["bus"][:, columns.TYPE] == columns.SLACK
        ppc["bus"][slack, columns.TYPE] = columns.LOAD
        ppc["gen"] = ppc["gen"][~slack[ppc["gen"][:, columns.GEN_BUS].real.astype(int)]]
    branch = np.zeros((len(ppc["branch"]), idx_brch.branch_cols))
    branch[:, : columns.STATUS + 1] = ppc["branch"][:, : columns.STATUS + 1].real
    for name in ("r_asym", "x_asym", "g", "g_asym", "b_asym"):  # it hands these over apart
        branch[:, getattr(idx_brch, f"BR_{name.upper()}")] = np.real(ppc.get(f"branch_{name}", 0))
    return ppc | {"branch": branch}, net._pd2ppc_lookups


def _rated_ka(element: str, table: pd.DataFrame) -> Floats | float:
    if element == "line":
        return (table.max_i_ka * table.df * table.parallel).to_numpy(float)[:, None]
    if element == "trafo":
        rated = (table.sn_mva * table.df * table.parallel).to_numpy(float)[:, None]
        return rated / (np.sqrt(3) * table[["vn_hv_kv", "vn_lv_kv"]].to_numpy(float))
    if element != "trafo3w":
        return np.nan
    rated = np.full((3, len(table), 2), np.nan)
    for leg, side in enumerate(_SIDES[element]):
        rated[leg, :, min(leg, 1)] = table[f"sn_{side}_mva"] / (np.sqrt(3) * table[f"vn_{side}_kv"])
    return rated.reshape(-1, 2)


def _tap_changers(element: str, table: pd.DataFrame) -> tuple[Floats | float, Mask | bool]:
    """The steps, and which are at a star point. Of three windings, only the one on `tap_side` has any."""
    if element != "trafo3w":
        return _tap_steps(
            table, table.tap_side.isin(_SIDES[element])
        ) if element == "trafo" else np.nan, False
    legs = pd.concat([table] * 3, ignore_index=True)
    steps = _tap_steps(legs, legs.tap_side.astype(str) == np.repeat(_SIDES[element], len(table)))
    return steps, ~np.isnan(steps[:, 0]) & legs.tap_at_star_point.to_numpy(bool)


def _tap_steps(table: pd.DataFrame, tapped: pd.Series) -> Floats:
    """For the changers with even steps, which leaves out those that follow a characteristic table."""
    names = ("pos", "neutral", "min", "max", "step_percent", "step_degree")
    position, neutral, lowest, highest, percent, degrees = (
        table[f"tap_{name}"].to_numpy(float, na_value=np.nan) for name in names
    )
    cells = table.reindex(columns=["tap_changer_type", "tap_dependency_table"])
    ideal = cells.tap_changer_type.isin(["Ideal"]).to_numpy()
    known = cells.tap_changer_type.isin(["Ratio", "Symmetrical", "Ideal"]) | ("tap_changer_type" not in table)
    step, angle = np.nan_to_num(percent) / 100, np.radians(np.nan_to_num(degrees))
    changers = TapChangers(
        position=np.where(np.isnan(position), neutral, position),
        neutral=neutral,
        lowest=np.minimum(lowest, highest),
        highest=np.maximum(lowest, highest),
        sign=np.where(table.tap_side.isin(["mv", "lv"]), -1.0, 1.0),
        step=step * ~ideal,
        angle=angle * ~ideal,
        turn=angle * ideal,
        chord=step * ideal,
    )
    even = (tapped & known & ~cells.tap_dependency_table.isin([True])).to_numpy(bool) & ~np.isnan(neutral)
    return np.where((even & (changers.shifts | (step != 0)))[:, None], np.column_stack(changers), np.nan)
