"""A mixture on the tree that follows a stream.

In a first wave each node freezes its window, and the fit goes on from the last one on those rows. While
readings come it stops at a share of the stream's tolerance; once they have stopped, it searches again and
goes to the fixed point. The first wave's answers carry an `Arrivals`, and the final broadcast a `RefitEnd`.

If a refit in a replay finds the readings smooth, the next refreshes take one wave each (see
`stream_forecast`), until the root calls for a refit again. The answers to that call stand for a first wave's.

A device that publishes `current` has made a promise, which no forecast can keep. So a fleet always refits,
and does so sooner where EM is slow, since there a small pull moves the fixed point far, or makes it jump.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from node_agent.algorithm import Tick
from node_agent.algorithms.mixture.bases import stream_forecast
from node_agent.algorithms.mixture.bases.stream_messages import Arrivals, RefitEnd, StreamTag
from node_agent.algorithms.mixture.bases.tree_fit import FitMemory, TreeData, TreeFit
from node_agent.algorithms.mixture.bases.tree_root import FitProgress
from node_agent.algorithms.mixture.maths import streaming
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload
from node_agent.data.feed import Feed, feed_of
from node_agent.data.forecast import Forecast
from node_agent.data.plan import StreamPlan
from node_agent.data.summary import SMALLEST_SLACK, Summary
from node_agent.network.topology import View

#: A refit stops within this share of the tolerance: in a replay, and on devices.
PRECISION, DEVICE_PRECISION = 0.3, 0.1
#: Or within this, while refits are spaced and precision would be wasted.
ROUGH = 0.2
#: One EM step understates how far the fixed point has moved, so a node's slack may fall below 1.
LEAST_SLACK = 0.3
#: On devices it is at most this many times the share of the error that one EM step removes.
SLACK_PER_PACE = 5.0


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
        plan = _plan(local)
        share = PRECISION if plan.replay else DEVICE_PRECISION
        return max(share * plan.tolerance, ROUGH if memory.stream.spaced else self.tolerance)

    def convergecast(
        self,
        local: TreeData,
        memory: FitMemory,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is not None and StreamTag.of(broadcast) is StreamTag.FIT:
            return super().convergecast(local, memory, broadcast, answers, tick)
        feed = _feed(local)
        forecasts = feed is not None and feed.tracker.forecast is not None
        own = StreamTag.SKETCHES if forecasts else StreamTag.FIT
        if any(StreamTag.of(one) is not own for one in answers.values()):
            return Payload(tags=(StreamTag.MIXED.value,))
        if not (isinstance(local, StreamData) and feed and forecasts):
            return self._arrivals(local, memory, answers, tick)
        answer = stream_forecast.answer(feed, local.view.node, answers.values())
        local.freeze(feed.told)
        return answer

    def _arrivals(
        self, local: TreeData, memory: FitMemory, answers: Mapping[int, Payload], tick: Tick
    ) -> Payload:
        parts = [msgspec.msgpack.decode(one.packed, type=Arrivals) for one in answers.values() if one.packed]
        summaries = [Summary.unpack(part.summary, local.dimension) for part in parts]
        readings = sum(part.readings for part in parts)
        hops, moving = readings + sum(part.hops for part in parts), any(part.moving for part in parts)
        noise = sum((np.frombuffer(part.noise, "<f4") for part in parts), np.zeros(local.dimension + 1))
        if isinstance(local, StreamData) and (feed := local.feed):
            summaries.append(feed.tell())
            noise += np.append(streaming.noise_in(feed.told), feed.state.usual_gap * len(feed.told))
            readings, moving = readings + feed.tracker.fresh_readings, moving or not feed.at_rest
            local.freeze(feed.told)
        elif parts:
            summaries.append(Summary.of(local.tables[0]))
            noise += np.inf  # a node without a feed sends no sketch
        answer = super().convergecast(local, memory, None, answers, tick)
        if summaries:
            arrivals = Arrivals(
                Summary.merged(summaries).pack(), readings, hops, moving, noise.astype("<f4").tobytes()
            )
            answer.packed = msgspec.msgpack.encode(arrivals)
        return answer

    def decide(
        self, local: TreeData, memory: FitMemory, broadcast: Payload | None, total: Payload
    ) -> Payload:
        if (tag := StreamTag.of(total)) is not StreamTag.FIT:
            feed = _feed(local) if tag is StreamTag.SKETCHES else None
            course = stream_forecast.decide(local, memory, feed, total) if feed else None
            return course or Payload(tags=(StreamTag.REFIT.value,))
        if broadcast is None or StreamTag.of(broadcast) is StreamTag.REFIT:
            broadcast, total = None, _begin(local, memory, total)
        decided, refit = super().decide(local, memory, broadcast, total), memory.stream
        if refit is None:
            return decided
        refit.spend(total.coverage.members, _size(total), _size(decided))
        return _end(local, memory, refit).before(decided) if decided.final else decided

    def descend(
        self, local: TreeData, memory: FitMemory, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        feed, tag = _feed(local), StreamTag.of(broadcast)
        if feed and tag is StreamTag.COURSE:
            stream_forecast.descend(local, memory, feed, broadcast)
        elif feed and feed.tracker.forecast:
            _leave_course(memory, feed)
        if tag is StreamTag.FIT:
            super().descend(local, memory, broadcast, children)
        elif tag is StreamTag.REFIT_END:
            end, final = RefitEnd.split(broadcast)
            super().descend(local, memory, final, children)
            self._take_end(local, memory, end)
        return broadcast

    def _take_end(self, local: TreeData, memory: FitMemory, end: RefitEnd) -> None:
        summary, parameters, whiteners = Summary.unpack(end.summary, local.dimension), NO_VALUES, NO_VALUES
        if not summary.rows:
            memory.estimate = memory.weights = NO_VALUES
        elif len(memory.estimate):
            weights = memory.weights if len(memory.weights) else memory.estimate[:, 0]
            parameters = streaming.parameters_of(memory.estimate, weights, streaming.scale_for(summary))
            whiteners = parameters[:, :-3]
        if isinstance(local, StreamData) and (feed := local.feed):
            local.freeze(local.tables[0])  # between refits a device holds only the rows
            tracker = feed.tracker
            elapsed = tracker.told_at - tracker.since
            feed.hear(summary, parameters, self.influence, whiteners)
            tracker.exact, tracker.pause_until = end.exact, tracker.told_readings + end.pause
            tracker.forecast = Forecast(end.horizon) if end.horizon else None
            if not feed.plan.replay:
                tracker.most_influence = streaming.MOST_INFLUENCE
                tracker.shelf_life = min(tracker.shelf_life, end.stamina * elapsed)


def _leave_course(memory: FitMemory, feed: Feed) -> None:
    """The estimate stays where the course has taken it."""
    if feed.tracker.forecast and feed.tracker.forecast.course and len(memory.estimate):
        lead = np.reshape(feed.lead(), memory.estimate.shape).copy()
        if len(memory.weights):
            memory.weights, lead[:, 0] = memory.weights + lead[:, 0], 0
        memory.estimate = memory.estimate + lead
    if memory.stream:
        memory.stream.course = None
    feed.tracker.forecast = None


def _begin(local: TreeData, memory: FitMemory, total: Payload) -> Payload:
    """At the root: open a refit. Returns the first wave's total, tagged if a search is due."""
    if not total.packed:
        memory.stream = None
        return total
    arrivals = msgspec.msgpack.decode(total.packed, type=Arrivals)
    refit = memory.stream = memory.stream or streaming.Refit()
    coming_to_rest = not (arrivals.moving or refit.exact)
    refit.summary, refit.exact = arrivals.summary, not arrivals.moving
    memory.progress = memory.progress or FitProgress(memory.columns)
    memory.progress.moving = arrivals.moving
    refit.noise, refit.sketches = np.frombuffer(arrivals.noise, "<f4").astype(float), {}
    refit.earn(arrivals.readings, arrivals.hops, total.coverage.contributors, local.dimension)
    return msgspec.structs.replace(total, tags=(1,)) if coming_to_rest else total


def _end(local: TreeData, memory: FitMemory, refit: streaming.Refit) -> RefitEnd:
    summary, progress = Summary.unpack(refit.summary, local.dimension), memory.progress
    lag, pace, horizon, plan, feed = 0.0, 1.0, 0.0, _plan(local), _feed(local)
    if summary.rows and progress and progress.selection:
        estimate = local.under(progress.columns).estimate(progress.current.proposal)
        lag, refit.before = streaming.lag(refit.before, estimate, streaming.scale_for(summary)), estimate
        pace = 1 - progress.current.rate
        if plan.replay and not refit.exact:
            horizon = stream_forecast.first_horizon(refit, summary, plan)
    summary.slack = feed.slack_after(summary, lag, LEAST_SLACK) if feed else 1.0
    if not plan.replay:
        summary.slack = min(summary.slack, max(SLACK_PER_PACE * pace, SMALLEST_SLACK))
        return RefitEnd(
            summary.pack(), refit.exact, 0, 0.0, refit.stamina(lag, summary.slack * plan.tolerance)
        )
    pause = refit.pause(lag > plan.tolerance, summary.rows / max(summary.nodes, 1))
    return RefitEnd(summary.pack(), refit.exact, 0 if horizon else pause, horizon)


def _feed(local: TreeData) -> Feed | None:
    return local.feed if isinstance(local, StreamData) else None


def _plan(local: TreeData) -> StreamPlan:
    return feed.plan if (feed := _feed(local)) else StreamPlan()


def _size(payload: Payload) -> int:
    return 8 * len(payload.values) + len(payload.tags) + len(payload.packed)
