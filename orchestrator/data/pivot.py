"""Turning a table with one quantity a row into one with a column for each quantity."""

import numpy as np

from node_agent.arrays import Ints
from node_agent.data.tables.header import Header, listing
from node_agent.errors import InputError
from orchestrator.data import parts, quantities, shapes
from orchestrator.data.columns import Labels
from orchestrator.data.ids import natural
from orchestrator.data.pile import Pile


def pivot(pile: Pile, names_column: str) -> None:
    """Make one row of each node's rows at one time."""
    import pandas as pd

    described, instants = pile.labels(), pile.instants()
    if instants is None:
        raise InputError("problem.pivot: rows join on node and time, so set `time_column`")
    names = described.pop(names_column)
    columns = _choose_columns(pile, names, names_column)
    _check_units(pile, described, columns)
    used = pile.without(np.arange(len(columns)), columns < 0, "another quantity")
    used = pile.without(used, instants < 0, "no time")
    rows = pd.factorize((pile.owners[used] + 1).astype(np.int64) * len(columns) + instants[used])[0]
    firsts = used[np.unique(rows, return_index=True)[1]]
    if len(firsts) * len(pile.columns) > parts.MAX_VALUES:
        raise InputError(f"problem.pivot: gives over {parts.MAX_VALUES:,} values, the limit; name `columns`")
    values = np.full((len(pile.columns), len(firsts)), np.nan)
    invalid, given = np.zeros(values.shape, bool), pile.values[0]
    invalid[columns[used], rows] = pile.invalid[0][used]
    rows, used = rows[~np.isnan(given[used])], used[~np.isnan(given[used])]
    values[columns[used], rows] = given[used]
    if len(overwritten := used[values[columns[used], rows] != given[used]]):
        name = names.texts[names.codes[overwritten[0]]]
        raise InputError(
            f"{pile.place(overwritten[0])}: another row gives this node another {name!r} at the same time; "
            "set `time_column`, or choose rows with `where`"
        )
    if len(firsts) and np.isnan(values).any(axis=0).all():
        raise InputError(f"{pile.spec.data}: no node has all of {listing(pile.columns)} at one time")
    pile.keep(firsts)
    pile.values, pile.invalid = values, invalid


def _choose_columns(pile: Pile, names: Labels, names_column: str) -> Ints:
    """Name the pile's new columns, and give the one that each row goes to, or -1."""
    header, extra = Header.of(names.texts), pile.reader.extra
    if pile.spec.columns:
        pile.columns = shapes.matching(header, [*pile.spec.columns, *extra])
    else:
        taken = {at for name in extra for at in header.find(name)}
        others = [name for at, name in enumerate(names.texts) if name and at not in taken]
        pile.columns = [*sorted(others, key=natural), *extra]
    if not pile.columns:
        raise InputError(f"{pile.spec.data}: no row names a quantity in {names_column!r}")
    column_of = np.full(len(names.texts), -1)
    for index, name in enumerate(pile.columns):
        if len(found := header.find(name)) != 1:
            have = listing([names.texts[at] for at in found] or names.texts)
            raise InputError(
                f"{pile.spec.data}: {name!r} is not one of the names in {names_column!r}: {have}"
            )
        column_of[found] = index
    return names.each(column_of)


def _check_units(pile: Pile, described: dict[str, Labels], columns: Ints) -> None:
    for name in filter(quantities.says_unit, described):
        for index, column in enumerate(pile.columns):
            values = np.where(columns == index, pile.values[0], np.nan)
            if units := quantities.mixed_labels(name, described[name], values, columns, None, False):
                raise InputError(
                    f"{pile.spec.data}: {column!r} comes in {listing(units)}; choose with `where`"
                )
