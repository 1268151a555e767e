"""Names the nodes whose readings do not fit the others'.

A node is compared with the median node, so that a few faulty ones cannot hide each other. Its mean must
stand far out from the scatter of the nodes' means, and by enough to matter; or its readings must vary far
more than the others', or not at all. Where many nodes differ, that is the data and no fault.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from orchestrator.problem import Evaluation
from orchestrator.streams.model import RowModel

LEAST_NODES, LEAST_ROWS = 3, 16
#: In standard deviations of the nodes' means, which few nodes give only roughly.
FAR, FEW_NODES = 6.0, 6
#: In standard deviations of a node's readings.
MATTERS = 0.5
NOISIER = 5.0
#: In a mixture, this share of a suspect's readings must also lie outside the range of the others'.
OUTSIDE = 0.2
#: And more nodes than this, if they are over a tenth of all, have a component of their own.
MOST_ALIKE = 3
MOST_NAMED = 10


class SuspectNode(NamedTuple):
    node: int
    column: str
    score: float
    reason: str


def find(model: RowModel, tables: list[Floats]) -> list[SuspectNode]:
    """Each node's worst column, in order of node."""
    nodes = [node for node, rows in enumerate(tables) if len(rows)]
    if len(nodes) < LEAST_NODES:
        return []
    compared, columns = model.compared([tables[node] for node in nodes])
    counts, pooled = np.array([len(rows) for rows in compared]), np.concatenate(compared)
    found: dict[int, SuspectNode] = {}
    for column, values in zip(columns, pooled.T, strict=True):
        for row, score, reason in _misfits(values, counts, model.multimodal):
            if row not in found or score > found[row].score:
                found[row] = SuspectNode(nodes[row], column, score, reason)
    return sorted(found.values())


def report(
    evaluation: Evaluation,
    found: list[SuspectNode],
    ids: Sequence[str],
    left_out: Collection[int],
    asked: bool = False,
) -> None:
    """Adds the table and a note. `asked` says that nodes were to leave themselves out."""
    evaluation.tables["suspects"] = {
        "node": [ids[one.node] for one in found],
        "column": [one.column for one in found],
        "score": [one.score for one in found],
        "reason": [one.reason for one in found],
        "left_out": [one.node in left_out for one in found],
    }
    named = [f"node {ids[one.node]} ({one.column} {one.reason})" for one in found[:MOST_NAMED]]
    if len(found) > MOST_NAMED:
        named.append(f"{len(found) - MOST_NAMED:,} more")
    if any(one.node not in left_out for one in found):
        advice = "The estimate counts their readings; to leave them out, set suspects.leave_out."
        if asked:
            advice = (
                "Some could not tell so themselves, and are counted; list their ids in suspects.leave_out."
            )
        evaluation.notes.append(f"Suspect: {', '.join(named)}. {advice}")
    elif found:
        evaluation.notes.append(f"Suspect, and left out: {', '.join(named)}.")


def _misfits(values: Floats, counts: Ints, multimodal: bool) -> Iterator[tuple[int, float, str]]:
    """`values` are one column of all nodes' rows, of which each has `counts`."""
    starts = np.cumsum(counts) - counts
    means = np.add.reduceat(values, starts) / counts
    spreads = np.sqrt(np.add.reduceat((values - np.repeat(means, counts)) ** 2, starts) / counts)
    offsets, spread = means - _median(means), _median(spreads)
    rounding = 1e-9 * _median(np.abs(means)) + 1e-100
    scatter = np.maximum(1.4826 * _median(np.abs(offsets)), spread / np.sqrt(counts)).clip(rounding)
    scores = np.abs(offsets) / scatter
    far = (scores > FAR * (1 + (FEW_NODES / len(counts)) ** 2)) & (np.abs(offsets) > MATTERS * spread)
    if multimodal and far.any():
        low, high = np.quantile(values[np.repeat(~far, counts)], [0.001, 0.999])
        far &= np.add.reduceat((values < low) | (values > high), starts, dtype=float) > OUTSIDE * counts
        far &= far.sum() <= max(MOST_ALIKE, len(far) / 10)
    for row in _few(far):
        side = "above" if offsets[row] > 0 else "below"
        yield row, min(float(scores[row]), 1e9), f"reads {abs(offsets[row]):.3g} {side} the others"
    if spread > rounding:
        enough = counts >= LEAST_ROWS
        changed = np.maximum.reduceat(values, starts) > np.minimum.reduceat(values, starts)
        constant = _few(enough & ~changed & (values[starts] != 0))
        if constant and spread > np.diff(np.unique(values)).min():  # the others move beyond their resolution
            for row in constant:
                yield row, float(counts[row]), "never changes"
        usual = float(values[np.repeat(spreads <= spread, counts)].std()) if multimodal else spread
        for row in _few(enough & (spreads > NOISIER * max(usual, spread))):
            yield row, float(spreads[row] / spread), f"varies {spreads[row] / spread:.3g} times as much"


def _median(values: Floats) -> float:
    """For a few finite values, at a tenth of the cost of `np.median`."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _few(flagged: Mask) -> list[int]:
    rows: list[int] = flagged.nonzero()[0].tolist()
    return rows if 3 * len(rows) <= len(flagged) else []
