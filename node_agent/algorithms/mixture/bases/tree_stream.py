"""A mixture on the tree that follows a stream.

In a first wave each node freezes its window, and the fit goes on from the last one on those rows. While
readings come it stops at a share of the stream's tolerance; once they have stopped, it searches again and
goes to the fixed point. The first wave's answers carry an `Arrivals`, and the final broadcast a `RefitEnd`.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from node_agent.algorithm import Tick
from node_agent.algorithms.mixture.bases.tree_fit import FitMemory, TreeData, TreeFit
from node_agent.algorithms.mixture.maths import streaming
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload
from node_agent.data.feed import Feed, feed_of
from node_agent.data.plan import StreamPlan
from node_agent.data.summary import Summary
from node_agent.data.tracker import scale_of
from node_agent.network.topology import View

#: A refit stops within this share of the tolerance.
PRECISION = 0.3
#: Or within this, while refits are spaced and precision would be wasted.
ROUGH = 0.2
#: One EM step understates how far the fixed point has moved, so a node's slack may fall below 1.
LEAST_SLACK = 0.3


class Arrivals(msgspec.Struct, array_like=True):
    summary: bytes
    readings: int  # since the last refit
    hops: int  # that they would have travelled, if collected
    moving: bool  # some node's readings are still coming


class RefitEnd(msgspec.Struct, array_like=True):
    summary: bytes
    exact: bool
    pause: int


class StreamData(TreeData):
    feed: Feed | None = None

    def freeze(self, rows: Floats) -> None:
        """Take these rows, and drop all that was worked out from the last."""
        fresh = StreamData([rows], self.settings, self.prior)
        fresh.view, fresh.feed = self.view, self.feed
        self.__dict__ = fresh.__dict__


class TreeStream(TreeFit, frozen=True, kw_only=True):
    def prepare(self, data: Plain, view: View) -> TreeData:
        local = StreamData.of_nodes([data], view, self.prior(data))
        local.feed = feed_of(data)
        if local.feed and len(local.feed.told):
            local.freeze(local.feed.told)
        return local

    def influence(self, parameters: Floats, rows: Floats) -> Floats:
        return streaming.influence(parameters, rows)

    def newest(self, local: TreeData, memory: FitMemory) -> float:
        return feed.told_newest if (feed := _feed(local)) else 0.0

    def stop_at(self, local: TreeData, memory: FitMemory) -> float:
        if memory.stream is None or memory.stream.exact:
            return self.tolerance
        return max(PRECISION * _tolerance(local), ROUGH if memory.stream.spaced else self.tolerance)

    def convergecast(
        self,
        local: TreeData,
        memory: FitMemory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is not None:
            return super().convergecast(local, memory, broadcast, answers, tick)
        parts = [msgspec.msgpack.decode(one.packed, type=Arrivals) for one in answers.values() if one.packed]
        summaries = [Summary.unpack(part.summary, local.dimension) for part in parts]
        readings = sum(part.readings for part in parts)
        hops, moving = readings + sum(part.hops for part in parts), any(part.moving for part in parts)
        if isinstance(local, StreamData) and (feed := local.feed):
            summaries.append(feed.tell())
            readings, moving = readings + feed.tracker.fresh_readings, moving or not feed.at_rest
            local.freeze(feed.told)
        elif parts:
            summaries.append(Summary.of(local.tables[0]))
        answer = super().convergecast(local, memory, None, answers, tick)
        if summaries:
            arrivals = Arrivals(Summary.merged(summaries).pack(), readings, hops, moving)
            answer.packed = msgspec.msgpack.encode(arrivals)
        return answer

    def decide(
        self, local: TreeData, memory: FitMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if broadcast is None:
            total = _begin(local, memory, total)
        decided, refit = super().decide(local, memory, broadcast, total), memory.stream
        if refit is None:
            return decided
        refit.spend(total.coverage.members, _size(total), _size(decided))
        if not decided.final:
            return decided
        outcome = msgspec.msgpack.encode(_end(local, memory, refit))
        return Payload(decided.values, (*decided.tags, len(outcome)), True, outcome + decided.packed)

    def descend(
        self, local: TreeData, memory: FitMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        if len(broadcast.tags) <= 3:
            return super().descend(local, memory, broadcast, children)
        length = broadcast.tags[-1]
        inner = msgspec.structs.replace(broadcast, tags=broadcast.tags[:-1], packed=broadcast.packed[length:])
        super().descend(local, memory, inner, children)
        outcome = msgspec.msgpack.decode(broadcast.packed[:length], type=RefitEnd)
        summary, parameters, whiteners = (
            Summary.unpack(outcome.summary, local.dimension),
            NO_VALUES,
            NO_VALUES,
        )
        if not summary.rows:
            memory.estimate = memory.weights = NO_VALUES
        elif len(memory.estimate):
            weights = memory.weights if len(memory.weights) else memory.estimate[:, 0]
            parameters = streaming.parameters_of(memory.estimate, weights, _scale(summary))
            whiteners = parameters[:, :-3]
        if isinstance(local, StreamData) and (feed := local.feed):
            local.freeze(local.tables[0])  # between refits a device holds only the rows
            feed.hear(summary, parameters, self.influence, whiteners)
            feed.tracker.exact, feed.tracker.pause_until = (
                outcome.exact,
                feed.tracker.told_readings + outcome.pause,
            )
        return broadcast


def _begin(local: TreeData, memory: FitMemory, total: Payload) -> Payload:
    """At the root: open a refit. Returns the first wave's total, tagged if a search is due."""
    if not total.packed:
        memory.stream = None
        return total
    arrivals = msgspec.msgpack.decode(total.packed, type=Arrivals)
    refit = memory.stream = memory.stream or streaming.Refit()
    coming_to_rest = not (arrivals.moving or refit.exact)
    refit.summary, refit.exact = arrivals.summary, not arrivals.moving
    refit.earn(arrivals.readings, arrivals.hops, total.coverage.contributors, local.dimension)
    return msgspec.structs.replace(total, tags=(1,)) if coming_to_rest else total


def _end(local: TreeData, memory: FitMemory, refit: streaming.Refit) -> RefitEnd:
    summary, lag, progress = Summary.unpack(refit.summary, local.dimension), 0.0, memory.progress
    if summary.rows and progress and progress.selection:
        estimate = local.under(progress.columns).estimate(progress.selection.current.proposal)
        lag, refit.before = streaming.lag(refit.before, estimate, _scale(summary)), estimate
    feed = _feed(local)
    summary.slack = feed.slack_after(summary, lag, LEAST_SLACK) if feed else 1.0
    return RefitEnd(
        summary.pack(),
        refit.exact,
        refit.pause(lag > _tolerance(local), summary.rows / max(summary.nodes, 1)),
    )


def _feed(local: TreeData) -> Feed | None:
    return local.feed if isinstance(local, StreamData) else None


def _tolerance(local: TreeData) -> float:
    return (feed.plan if (feed := _feed(local)) else StreamPlan()).tolerance


def _scale(summary: Summary) -> Floats:
    return np.where(summary.spread > 1e-9 * np.abs(summary.mean), scale_of(summary), 1.0)


def _size(payload: Payload) -> int:
    return 8 * len(payload.values) + len(payload.tags) + len(payload.packed)
