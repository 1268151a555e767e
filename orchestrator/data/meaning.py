"""Checks on a table that parses, but may mean something other than it seems to."""

import numpy as np

from node_agent.arrays import Floats, Mask
from node_agent.data.tables.cells import is_among
from node_agent.data.tables.files import MAX_PROBLEMS, refuse
from node_agent.data.tables.header import Header, is_pattern, listing
from node_agent.errors import InputError
from orchestrator.data import quantities, sentinels
from orchestrator.data.ids import lookalikes
from orchestrator.data.parts import Reader
from orchestrator.data.pile import Pile


def check_where(reader: Reader) -> None:
    """A value that no row has is a slip, even in a list."""
    refuse(
        [
            f"problem.where: no row has {value!r} as its {name!r}, only {listing(list(reader.seen[name]))}"
            for name, wanted in reader.spec.where.items()
            for value in (wanted if isinstance(wanted, tuple | list) else [wanted])
            if not any(is_among(text, value) for text, is_kept in reader.seen[name].items() if is_kept)
        ]
    )


def check_ids(reader: Reader) -> None:
    decided = set(reader.spec.rename.values())
    refuse(
        [
            f"{reader.spec.data}: ids {first!r} and {other!r} may be one node or two; join them with "
            f'rename = {{ "{other}" = "{first}" }}, or rename one to keep them apart'
            for first, other in (() if reader.spec.wide else lookalikes(reader.nodes))
            if not {first, other} <= decided
        ]
    )


def check_quantities(pile: Pile) -> None:
    spec, column = pile.spec, pile.columns[0]
    generic, described = quantities.is_generic(pile.columns), pile.labels()
    instants = pile.instants() if described else None
    for name, labels in described.items():
        if found := quantities.mixed_labels(name, labels, pile.values[0], pile.owners, instants, generic):
            raise InputError(
                f"{spec.data}: column {column!r} mixes quantities or units, since {name!r} holds "
                f'{listing(found)}; keep one with where = {{ "{name}" = "{found[0]}" }}, or give each a '
                f'column with pivot = {{ names = "{name}", values = "{column}" }}'
            )
    is_decided = spec.node_column in spec.where and not is_pattern(str(spec.where[spec.node_column]))
    if generic and not is_decided and (pair := quantities.two_named_in(pile.reader.nodes)):
        fix = f'where = {{ "{spec.node_column}" = [...] }}' if spec.node_column else "a narrower `data`"
        raise InputError(
            f"{spec.data}: column {column!r} mixes quantities, since the nodes include {listing(pair)}; "
            f"choose those of one quantity with {fix}"
        )


def mark_invalid(pile: Pile) -> list[str]:
    """Mark what lies outside `valid` and, where that is silent, missing-value codes. Describe the codes."""
    ends, problems = pile.ends(), []
    for index, (low, high) in enumerate(_bounds(pile)):
        values, is_open = pile.values[index], np.isnan(low)
        if not is_open.all():
            each = pile.owners if pile.spec.wide else 0
            pile.invalid[index] |= (values < low[each]) | (values > high[each])
            if not is_open.any():
                continue
            values = np.where(is_open[each], values, np.nan)
        is_code = sentinels.coded(values, ends)
        pile.invalid[index] |= is_code
        for code in np.unique(values[is_code])[: MAX_PROBLEMS + 1].tolist():
            problems.append(_code_problem(pile, index, code, values, is_code))
    return problems


def _bounds(pile: Pile) -> Floats:
    """(columns, low or high, nodes), NaN where `valid` is silent. A wide table's keys may be sensors."""
    columns, nodes = Header.of(pile.columns), Header.of(pile.reader.nodes)
    bounds = np.full((len(pile.columns), 2, len(nodes.names) if pile.spec.wide else 1), np.nan)
    for name, limits in pile.spec.valid.items():
        if places := columns.find(name):
            bounds[places] = np.reshape(limits, (2, 1))
        elif pile.spec.wide and (places := nodes.find(name)):
            bounds[:, :, places] = np.reshape(limits, (2, 1))
        else:
            raise InputError(f"problem.valid: {name!r} is not among the columns, {listing(pile.columns)}")
    return bounds


def _code_problem(pile: Pile, index: int, code: float, values: Floats, is_code: Mask) -> str:
    rest, rows = values[~is_code & np.isfinite(values)], np.flatnonzero(is_code & (values == code))
    name, owner = pile.columns[index], pile.owners[rows[0]]
    as_read = [(p.values[0 if pile.spec.pivot else index] == code) & (p.owners == owner) for p in pile.parts]
    place = pile.place(int(np.argmax(np.concatenate(as_read))))
    text = str(np.float32(code)) if code % 1 and float(np.float32(code)) == code else f"{code:.16g}"
    beside = f", beside readings from {rest.min():g} to {rest.max():g}" if len(rest) else ""
    return (
        f"{place}, column {pile.reader.nodes[owner] if pile.spec.wide else name!r}: {text} looks like a "
        f"missing-value code ({len(rows):,} of {len(values):,} rows{beside}); skip it with "
        f'missing = [{text}], or give the possible range with valid = {{ "{name}" = [low, high] }}'
    )
