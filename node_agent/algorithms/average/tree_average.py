"""The exact mean, in one wave of sums on the self-healing tree.

Source: ours.
Update: each subtree answers with its count of rows and their sum; the root divides. On a stream it answers
    with a `Summary`, and between waves every node moves the mean along the network's trend.
Sends: 1 + dimension values up, and the mean down. On a stream, at most 16 bytes a column each way.
On loss: repeats until acknowledged. New data, a crash or a heal starts another wave.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.data.feed import Feed, feed_of
from node_agent.data.summary import Summary
from node_agent.data.tracker import scale_of
from node_agent.network.topology import View


class OwnRows(NamedTuple):
    view: View
    rows: Floats  # none on a stream
    feed: Feed | None


class Mean(msgspec.Struct):
    mean: Floats = NO_VALUES


class TreeAverage(TreeAlgorithm[OwnRows, Mean], frozen=True, kw_only=True):
    """A payload is a packed `Summary` if any node behind it follows a stream."""

    name: ClassVar[str] = "tree-average"
    problem: ClassVar[str] = "average"

    def prepare(self, data: Plain, view: View) -> OwnRows:
        return OwnRows(view, data["rows"], feed_of(data))

    def remember(self, local: OwnRows) -> Mean:
        return Mean()

    def convergecast(
        self,
        local: OwnRows,
        memory: Mean,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if local.feed is None and not any(answer.packed for answer in answers.values()):
            mass = np.append(len(local.rows), local.rows.sum(axis=0))
            return Payload(sum((answer.values for answer in answers.values()), mass))
        own = local.feed.tell(trend=True) if local.feed else Summary.of(local.rows)
        theirs = [_summary_in(answer, len(own.mean)) for answer in answers.values()]
        return Payload(packed=Summary.merged([own, *theirs]).pack())

    def decide(self, local: OwnRows, memory: Mean, broadcast: Payload | None, total: Payload) -> Payload:
        summary = _summary_in(total, local.rows.shape[1])
        if not total.packed:
            return Payload(summary.mean if summary.rows else NO_VALUES, final=True)
        lag = 0.0
        if local.feed and len(memory.mean):
            held = memory.mean + local.feed.lead()
            lag = float((np.abs(held - summary.mean) / scale_of(summary)).max())
        summary.slack = local.feed.slack_after(summary, lag) if local.feed else 1.0
        return Payload(packed=summary.pack(), final=True)

    def descend(self, local: OwnRows, memory: Mean, broadcast: Payload, children: Sequence[int]) -> Payload:
        memory.mean = broadcast.values
        if broadcast.packed:
            summary = Summary.unpack(broadcast.packed, local.rows.shape[1])
            memory.mean = summary.mean if summary.rows else NO_VALUES
            if local.feed:
                local.feed.hear(summary, np.array([summary.mean, scale_of(summary)]), self.influence)
        return broadcast

    def influence(self, parameters: Floats, rows: Floats) -> Floats:
        mean, scale = parameters
        return np.add.reduce(rows - mean) / scale

    def estimate(self, local: OwnRows, memory: Mean) -> Report:
        return Report(memory.mean)

    def row_count(self, local: OwnRows, memory: Mean) -> int:
        return len(local.feed.told if local.feed else local.rows)

    def newest(self, local: OwnRows, memory: Mean) -> float:
        return local.feed.told_newest if local.feed else 0.0


def _summary_in(answer: Payload, columns: int) -> Summary:
    if answer.packed:
        return Summary.unpack(answer.packed, columns)
    count, zeros = int(answer.values[0]), np.zeros(columns)
    return Summary(count, answer.values[1:] / max(count, 1), zeros, zeros, min(count, 1))
