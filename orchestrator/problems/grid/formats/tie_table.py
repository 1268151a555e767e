"""A table of ties: all that areas which keep their own networks must agree on."""

from pathlib import Path

import numpy as np

from node_agent.algorithms.grid.scans.rows import Categories, number_of, text_of
from node_agent.errors import InputError
from orchestrator.data.tables import Table, read_table
from orchestrator.problems.grid import case as columns
from orchestrator.problems.grid.case import GridCase, some
from orchestrator.problems.grid.case_checks import checked

BASE_MVA = 100.0
_REQUIRED = ("bus", "area", "to_bus", "to_area", "r", "x")
_OF_BRANCH = {
    "r": columns.RESISTANCE,
    "x": columns.REACTANCE,
    "b": columns.CHARGING,
    "ratio": columns.TAP,
    "shift": columns.SHIFT,
    "rating": columns.RATING,
    "status": columns.STATUS,
}


def read_ties(path: Path) -> tuple[GridCase, list[str]]:
    """The ties and the buses at their ends, and each bus's area. Raises `InputError`."""
    table = read_table(path, _REQUIRED, [name for name in (*_OF_BRANCH, "angle") if name not in _REQUIRED])
    cells, areas = (
        np.column_stack([_ids(table, name), _ids(table, f"to_{name}")]) for name in ("bus", "area")
    )
    if not len(table):
        raise InputError(f"{table.file}: it lists no tie")
    ends, buses = Categories.of(cells.ravel().tolist())
    area_of, ends = dict(zip(ends.tolist(), areas.ravel().tolist(), strict=True)), ends.reshape(-1, 2)
    area = np.array([area_of[bus] for bus in range(len(buses))])
    faults = {
        "a bus, an area, `r` or `x` is missing": ((cells == "") | (areas == "")).any(axis=1)
        | ~np.isfinite(table.numbers("r") + table.numbers("x")),
        "a bus is in another area on another line": (area[ends] != areas).any(axis=1),
        "both ends are in one area": areas[:, 0] == areas[:, 1],
    }
    for cause, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.file}, line {some(np.array(table.lines)[rows])}: {cause}")

    numbers, bus, branch = (
        np.array([*map(number_of, buses)]),
        np.zeros((len(buses), 13)),
        np.zeros((len(ends), 13)),
    )
    named = bool(np.isnan(numbers).any())
    bus[:, columns.NUMBER] = 1 + np.arange(len(buses)) if named else numbers
    bus[:, [columns.TYPE, columns.VM]], branch[:, [columns.FROM, columns.TO]] = 1, bus[ends, columns.NUMBER]
    for name, column in _OF_BRANCH.items():
        branch[:, column] = np.nan_to_num(table.numbers(name), nan=name == "status")
    bus[ends, columns.VA] = np.nan_to_num(table.numbers("angle"))[:, None]
    bus[np.unique(ends[branch[:, columns.STATUS] == 0]), columns.TYPE] = (
        columns.SLACK
    )  # to count as in service
    case = GridCase(table.file, BASE_MVA, bus, np.empty((0, 10)), branch, bus_names=buses if named else [])
    return checked(case), area.tolist()


def _ids(table: Table, column: str) -> list[str]:
    """A number has one spelling."""
    return [text_of(number_of(cell)) or cell for cell in table.ids(column)]
