"""Brings streams of readings to a host's nodes: a recorded one round by round, a device's as it comes.

A recorded stream travels in a node's data, as "rows" with their "times" and "columns". An algorithm never
sees those. One that is a `Follower` gets the node's "feed", and new data only when a refresh is due. Any
other gets the window as its "rows", anew whenever that changes.
"""

import heapq
import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Mask, Plain
from node_agent.data.alerts import Log
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan
from node_agent.data.sensor import SensorState, StreamClock
from node_agent.data.tracker import Tracker
from node_agent.runtime import wire
from node_agent.runtime.snapshot import Snapshot

#: How often to look at the nodes once the clock has stopped.
SETTLING_ROUNDS = 8


@runtime_checkable
class Follower(Protocol):
    """An algorithm that keeps its estimate within a stream's tolerance by itself."""

    def influence(self, parameters: Floats, rows: Floats) -> Floats:
        """See `node_agent.data.tracker`."""


class SavedStreams(msgspec.Struct):
    feeds: list[tuple[SensorState, Tracker]]
    given: list[int]
    due: list[tuple[float, int]]
    now: float


class Streams:
    """A device's one feed, which its agent fills and keeps."""

    def __init__(self, feeds: list[Feed], algorithm: Algorithm, data: Sequence[Plain]) -> None:
        self.feeds = feeds
        self._influence = algorithm.influence if isinstance(algorithm, Follower) else None
        self._settings = [{key: value for key, value in own.items() if key != "times"} for own in data]
        self._given = [-1] * len(feeds)  # each window's `changes` when the algorithm last got it
        for feed in feeds:
            feed.forget_network()

    def data_of(self, row: int) -> Plain:
        feed = self.feeds[row]
        if self._influence:
            return self._settings[row] | {"rows": feed.rows[:0], "feed": feed}
        return self._settings[row] | {"rows": feed.rows.copy()}

    def news(self, round: int, alive: Mask) -> list[int]:
        """Begin a round. Returns the rows whose algorithm is to get new data."""
        return [0] if self._has_news(0) else []

    def show(self, snapshot: Snapshot) -> None:
        """Bring a snapshot's estimates up to the present."""
        for row, feed in enumerate(self.feeds):
            if self._influence and snapshot.ready[row]:
                snapshot.estimates[row] = snapshot.estimates[row] + feed.lead()

    def forget_shown(self) -> None:
        """Call it once the last snapshot has gone to the observer."""

    def save(self) -> bytes:
        return b""

    def restore(self, raw: bytes) -> None:
        """The restored algorithm may not know of the feed's last request."""
        self.feeds[0].tracker.waiting = False
        self._given = [-1]

    def _has_news(self, row: int) -> bool:
        feed = self.feeds[row]
        if self._influence:
            return feed.has_news(self._influence)
        given, self._given[row] = self._given[row], feed.window.changes
        return given != feed.window.changes


class Replayed(Streams):
    """Each node's recorded readings, released when the round's time reaches theirs.

    A dead node's sensor goes on logging, and the node catches up if it returns.
    """

    def __init__(self, plan: StreamPlan, algorithm: Algorithm, data: Sequence[Plain]) -> None:
        assert plan.replay
        self._clock = StreamClock()
        super().__init__([Feed(plan, own["columns"], self._clock) for own in data], algorithm, data)
        self._replay, self._last_round = plan.replay, plan.replay.rounds
        self._times: list[Floats] = [own["times"] for own in data]
        self._rows: list[Floats] = [own["rows"] for own in data]
        self._due = [(-math.inf, row) for row in range(len(data))]  # a heap, with each row once
        self._shown = np.zeros(len(data), bool)  # rows whose log an observer has been able to use
        for row in range(len(data)):
            self._release(row, self._replay.start)

    def news(self, round: int, alive: Mask) -> list[int]:
        now = self._clock.now = self._replay.time_at(round)
        heap = self._due
        if round >= self._last_round:
            return [] if (round - self._last_round) % SETTLING_ROUNDS else self._settle(alive)
        if heap[0][0] > now:
            return []
        rows = []
        while heap and heap[0][0] <= now:
            rows.append(heapq.heappop(heap)[1])
        for row in rows:
            heapq.heappush(heap, (self._release(row, now) if alive[row] else now, row))
        return [row for row in rows if alive[row] and self._has_news(row)]

    def show(self, snapshot: Snapshot) -> None:
        super().show(snapshot)
        for row, feed in enumerate(self.feeds):
            if (log := feed.state.log).alerts or log.learnt or feed.left_out:
                copy = Log(list(log.alerts), log.first, dict(log.learnt), feed.left_out)
                snapshot.logs[int(snapshot.nodes[row])] = copy
        snapshot.settled = snapshot.settled & [
            feed.state.readings == len(times) and self._is_current(row)
            for row, (feed, times) in enumerate(zip(self.feeds, self._times, strict=True))
        ]
        self._shown = snapshot.ready & snapshot.alive

    def forget_shown(self) -> None:
        for row in self._shown.nonzero()[0].tolist():
            state = self.feeds[row].state
            state.log = Log(first=state.log.first + len(state.log.alerts))
        self._shown = np.zeros_like(self._shown)

    def save(self) -> bytes:
        return wire.encode(
            SavedStreams(
                [(feed.state, feed.tracker) for feed in self.feeds], self._given, self._due, self._clock.now
            )
        )

    def restore(self, raw: bytes) -> None:
        saved = wire.decode(raw, SavedStreams)
        if len(saved.feeds) != len(self.feeds):
            raise wire.WireError("the saved state is for other nodes")
        for feed, state in zip(self.feeds, saved.feeds, strict=True):
            feed.state, feed.tracker = state
        self._given, self._due, self._clock.now = saved.given, saved.due, saved.now
        self._shown = np.zeros_like(self._shown)

    def _is_current(self, row: int) -> bool:
        """Whether the clock has stopped, and the algorithm has the node's last window."""
        feed = self.feeds[row]
        if not feed.at_rest or feed.due <= self._clock.now or feed.state.unsaid:
            return False
        return feed.is_told if self._influence else feed.window.changes == self._given[row]

    def _settle(self, alive: Mask) -> list[int]:
        """The clock has stopped."""
        rows: list[int] = alive.nonzero()[0].tolist()
        for row in rows:
            self._release(row, self._replay.end)
        return [row for row in rows if self._has_news(row)]

    def _release(self, row: int, now: float) -> float:
        """Returns the time at which the node next has something to do."""
        feed, times, rows = self.feeds[row], self._times[row], self._rows[row]
        state = feed.state
        while state.readings < len(times):
            if (time := times.item(state.readings)) > now:
                feed.advance(now)
                return min(time, feed.due)
            feed.push(time, rows[state.readings].tolist())
        feed.advance(now)
        return feed.due
