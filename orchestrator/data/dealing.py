"""From the rows as they were read to each node's readings: checked, in order, and complete."""

import numpy as np

from node_agent.arrays import Ints
from node_agent.data.tables.files import refuse
from node_agent.errors import InputError
from orchestrator.data import meaning
from orchestrator.data.ids import natural
from orchestrator.data.parts import Reader
from orchestrator.data.pile import Pile
from orchestrator.data.pivot import pivot
from orchestrator.data.spec import Readings


def readings_of(reader: Reader) -> Readings:
    meaning.check_where(reader)
    meaning.check_ids(reader)
    pile = Pile(reader)
    if reader.spec.pivot:
        pivot(pile, reader.spec.pivot.names)
    elif not reader.spec.wide:
        meaning.check_quantities(pile)
    pile.keep(_usable(pile))
    codes = meaning.mark_invalid(pile)
    is_invalid = np.logical_or.reduce(pile.invalid)
    if not reader.keep_invalid and is_invalid.any():
        refuse(codes)
        pile.keep(pile.without(np.arange(len(is_invalid)), is_invalid, "outside `valid`"))
    if is_invalid.all():
        why = ", ".join(f"{count:,} skipped ({reason})" for reason, count in (+reader.skipped).items())
        raise InputError(f"{reader.spec.data}: no usable rows{': ' if why else ''}{why}")
    return _dealt(pile, rows_used=len(is_invalid) - int(np.count_nonzero(is_invalid)))


def _usable(pile: Pile) -> Ints:
    """The rows to use, node by node and then in time order."""
    owners = pile.owners.astype(np.int16) if len(pile.reader.nodes) < 2**15 else pile.owners
    if pile.times is None:
        order = np.argsort(owners, kind="stable")  # in linear time, for 16 bits
    else:
        order = pile.without(np.argsort(pile.times, kind="stable"), np.isnan(pile.times), "no time")
        order = order[np.argsort(owners[order], kind="stable")]
    order = pile.without(order, owners < 0, "no node id")
    if pile.spec.every > 1:
        place = np.zeros(len(owners), np.int64)
        place[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        order = pile.without(order, place % min(pile.spec.every, len(order) + 1) > 0, "left out by `every`")
    return pile.without(order, np.logical_or.reduce(np.isnan(pile.values) & ~pile.invalid), "missing value")


def _dealt(pile: Pile, rows_used: int) -> Readings:
    reader, ends = pile.reader, pile.ends().tolist()
    listed = sorted(range(len(reader.nodes)), key=lambda number: natural(reader.nodes[number]))

    def by_node(array: np.ndarray) -> list[np.ndarray]:
        return [array[ends[number - 1] if number else 0 : ends[number]] for number in listed]

    valid = [
        values[~bad] if bad.any() else values for values, bad in zip(pile.values, pile.invalid, strict=True)
    ]
    return Readings(
        [reader.nodes[number] for number in listed],
        by_node(pile.values.T.copy()),
        pile.columns[: len(pile.columns) - len(reader.extra)],
        rows_used,
        dict(+reader.skipped),
        ranges={name: (float(v.min()), float(v.max())) for name, v in zip(pile.columns, valid, strict=True)},
        times=None if pile.times is None else by_node(pile.times),
        is_counter=pile.is_counter,
        invalid=by_node(pile.invalid.T.copy()) if reader.keep_invalid else None,
        unused_columns=list(reader.unused),
        spellings=pile.spellings,
        spelling_of=() if pile.spelling_of is None else by_node(pile.spelling_of),
    )
