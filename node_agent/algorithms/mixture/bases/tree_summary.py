"""The two waves with which every fit on the tree begins: the column summary, and then the cells."""

from collections.abc import Iterable
from math import inf

from node_agent.algorithms.mixture.maths.cells import Cells, least_rows
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import LocalData
from node_agent.algorithms.mixture.maths.solver import most_cells
from node_agent.arrays import Floats
from node_agent.cooperation.tree import Payload


def summed_columns(local: LocalData, answers: Iterable[Payload]) -> Floats:
    return ColumnSummary.merged([local.columns, *(ColumnSummary(child.values) for child in answers)]).values


def summed_cells(
    local: LocalData, columns: ColumnSummary, answers: Iterable[Payload], at_root: bool
) -> Payload:
    """Empty for a subtree with no rows. The root sends nothing on, so it keeps more cells."""
    rows = columns.standard_rows(local.tables[0])
    theirs = [child.packed for child in answers if child.packed]
    if not len(rows) and len(theirs) < 2:
        return Payload(packed=b"".join(theirs))
    parts, most = [Cells.decoded(raw, local.dimension) for raw in theirs], most_cells(local, inf)
    if len(rows):
        alone = at_root and not theirs
        parts.append(Cells.of(rows, most if alone else most_cells(local, len(rows))))
    cells = Cells.joined(parts, local.local_weights)
    merged = cells.merged(most if at_root else most_cells(local, cells.rows), least_rows(len(rows)))
    return Payload(packed=merged.encoded(columns.floor))
