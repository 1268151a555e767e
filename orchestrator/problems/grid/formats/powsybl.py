"""PSS/E RAW and CGMES, through PowSyBl. Buses are those of its bus/breaker view."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pypowsybl
from pypowsybl.network.impl.network import Network

from node_agent.algorithms.grid.maths.data import Complexes
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase, two_ports
from orchestrator.problems.grid.formats.building import Branches, CaseBuilder

BASE_MVA = 100.0


def read_powsybl(path: Path) -> GridCase:
    try:
        return _PowsyblReader(str(path), pypowsybl.network.load(str(path))).case()  # type: ignore[attr-defined]
    except pypowsybl.PyPowsyblError as error:
        hint = " (it reads PSS/E revisions 32, 33 and 35)" if path.suffix.lower() == ".raw" else ""
        raise InputError(f"{path}: pypowsybl cannot read it{hint}: {error}") from None


class _PowsyblReader:
    def __init__(self, name: str, network: Network) -> None:
        self._network, self._builder = network, CaseBuilder(name, BASE_MVA)
        buses = self._table("bus_breaker_view_buses")
        levels, self._ids = self._table("voltage_levels").loc[buses.voltage_level_id], buses.index
        numbers, names = _numbers_and_names(buses)
        self._builder.add_buses(numbers, names, levels.nominal_v.to_numpy())
        limits = levels[["low_voltage_limit", "high_voltage_limit"]].div(levels.nominal_v, axis=0)
        self._builder.bus[:, [columns.VM_MIN, columns.VM_MAX]] = limits.fillna(0)
        limits = network.get_loading_limits().reset_index()
        lasting = limits[(limits["type"] == "CURRENT") & (limits.acceptable_duration == -1)]
        self._amperes = lasting.groupby(["element_id", "side"]).value.min()

    def case(self) -> GridCase:
        self._add_lines()
        self._add_transformers()
        self._add_boundaries()
        switches = self._table("switches")
        switches = switches[
            switches.bus_breaker_bus1_id.isin(self._ids) & switches.bus_breaker_bus2_id.isin(self._ids)
        ]
        ends = np.column_stack([self._rows(switches, "1"), self._rows(switches, "2")])
        self._builder.add_switches(ends, ~switches.open.to_numpy(bool), _names(switches))
        self._add_injections()
        self._add_generators()
        return self._builder.case()

    def _table(self, name: str) -> pd.DataFrame:
        return getattr(self._network, f"get_{name}")(all_attributes=True)

    def _connected(self, name: str) -> pd.DataFrame:
        table = self._table(name)
        return table[table.connected]

    def _rows(self, table: pd.DataFrame, side: str = "") -> Ints:
        return self._ids.get_indexer(table[f"bus_breaker_bus{side}_id"])

    def _rated_ka(self, table: pd.DataFrame, *sides: str) -> Floats:
        return (
            np.array(
                [[self._amperes.get((id, side), np.nan) for side in sides] for id in table.index]
            ).reshape(-1, 2)
            / 1e3
        )

    def _add(
        self,
        ends: Ints,
        ohms: Complexes,
        shunts: tuple[Complexes, Complexes],
        turns: Complexes | None,
        **rest: Any,
    ) -> None:
        """`turns` multiplies the from end's voltage; the impedance and shunts (siemens) lie behind it."""
        kv, real = self._builder.bus[ends, columns.BASE_KV], ohms != 0
        ratio = np.ones(len(ends), complex) if turns is None else 1 / turns
        ports = two_ports(np.where(real, ohms, 1), shunts[0], shunts[1], ratio) * real[:, None, None]
        if turns is not None:
            rest |= {"ratio": abs(ratio) * kv[:, 1] / kv[:, 0], "shift_deg": np.degrees(np.angle(ratio))}
        self._builder.add_branches(Branches(ends, ports * kv[:, :, None] * kv[:, None, :] / BASE_MVA, **rest))

    def _two_ends(self, table: pd.DataFrame) -> dict[str, Any]:
        return {
            "ends": np.column_stack([self._rows(table, "1"), self._rows(table, "2")]),
            "connected": table[["connected1", "connected2"]].to_numpy(bool),
            "names": _names(table),
            "rated_ka": self._rated_ka(table, "ONE", "TWO"),
        }

    def _add_lines(self) -> None:
        lines = self._table("lines")
        shunts = _complex(lines, "g1", "b1"), _complex(lines, "g2", "b2")
        self._add(ohms=_complex(lines, "r", "x"), shunts=shunts, turns=None, **self._two_ends(lines))

    def _add_transformers(self) -> None:
        table = self._table("2_windings_transformers")
        self._add(**_winding(table, ""), **self._two_ends(table))
        table = self._table("3_windings_transformers")
        star = self._builder.add_buses(None, _names(table), table.rated_u0.to_numpy())
        for leg, side in zip("123", ("ONE", "TWO", "THREE"), strict=True):
            connected = np.column_stack([table[f"connected{leg}"], np.ones(len(table))]) != 0
            rest = {
                "connected": connected,
                "names": _names(table),
                "rated_ka": self._rated_ka(table, side, ""),
            }
            self._add(np.column_stack([self._rows(table, leg), star]), **_winding(table, leg), **rest)

    def _add_boundaries(self) -> None:
        """A boundary line ends at a bus of its own, which the two halves of a tie line share."""
        lines, builder = self._table("boundary_lines"), self._builder
        point, keys = pd.factorize(lines.tie_line_id.where(lines.paired, lines.index.to_series()))
        near, kv = self._rows(lines), np.zeros(len(keys))
        kv[point] = builder.bus[near, columns.BASE_KV]
        far, alone = builder.add_buses(None, keys, kv)[point], ~lines.paired.to_numpy(bool)
        builder.add_loads(far[alone], lines.p0.to_numpy()[alone], lines.q0.to_numpy()[alone])
        connected = np.column_stack([lines.connected, np.ones(len(lines))]) != 0
        rest = {"connected": connected, "names": _names(lines), "rated_ka": self._rated_ka(lines, "NONE", "")}
        self._add(
            np.column_stack([near, far]),
            _complex(lines, "r", "x"),
            (_complex(lines, "g", "b"), np.zeros(len(lines), complex)),
            None,
            **rest,
        )

    def _add_injections(self) -> None:
        builder, loads, shunts = (
            self._builder,
            self._connected("loads"),
            self._connected("shunt_compensators"),
        )
        builder.add_loads(self._rows(loads), loads.p0.to_numpy(), loads.q0.to_numpy())
        builder.add_shunts(self._rows(shunts), _complex(shunts, "g", "b"))
        for name in (
            "batteries",
            "static_var_compensators",
            "vsc_converter_stations",
            "lcc_converter_stations",
        ):
            table = self._connected(name)
            builder.add_loads(self._rows(table), table.p.to_numpy(), table.q.to_numpy())

    def _add_generators(self) -> None:
        builder, table = self._builder, self._connected("generators")
        fixed, held = table[~table.voltage_regulator_on], table[table.voltage_regulator_on]
        builder.add_loads(self._rows(fixed), -fixed.target_p.to_numpy(), -fixed.target_q.to_numpy())
        rows, regulated = self._rows(held), self._ids.get_indexer(held.regulated_bus_breaker_bus_id)
        vm = held.target_v.to_numpy() / builder.bus[np.where(regulated < 0, rows, regulated), columns.BASE_KV]
        builder.add_generators(rows, held.target_p.to_numpy(), vm)
        marked = held.bus_id.isin(self._network.get_extensions("slackTerminal").bus_id).to_numpy()
        slacks = rows[marked] if marked.any() else rows[np.argsort(-held.max_p.to_numpy(), kind="stable")[:1]]
        builder.set_slacks(slacks, self._table("bus_breaker_view_buses").v_angle.fillna(0).to_numpy()[slacks])


def _numbers_and_names(buses: pd.DataFrame) -> tuple[Ints, list[str]]:
    """PSS/E's bus 7 has the id `B7`. Other buses are counted, and named by their ids unless names will do."""
    digits, names = buses.index.str.extract(r"^B(\d+)$")[0], buses.name.str.strip()
    if digits.notna().all():
        return digits.to_numpy(np.int64), names.tolist()
    return 1 + np.arange(len(buses)), (
        names if names.is_unique and names.str.len().all() else buses.index
    ).tolist()


def _names(table: pd.DataFrame) -> list[str]:
    return [name.strip() or id for id, name in table.name.items()]


def _complex(table: pd.DataFrame, real: str, imaginary: str) -> Complexes:
    return table[real].to_numpy(complex) + 1j * table[imaginary].to_numpy(complex)


def _winding(table: pd.DataFrame, leg: str) -> dict[str, Any]:
    r, x, g, b = (f"{name}{leg}_at_current_tap" for name in "rxgb")
    turns = table[f"rho{leg}"].to_numpy(float) * np.exp(1j * np.radians(table[f"alpha{leg}"].to_numpy(float)))
    return {
        "ohms": _complex(table, r, x),
        "shunts": (_complex(table, g, b), np.zeros(len(table), complex)),
        "turns": turns,
    }
