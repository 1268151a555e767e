"""A stored job: it starts by itself, has no last round, and says little unless somebody watches."""

import math
from collections.abc import Callable

from node_agent.agent.actions import Action, Conditions, Save, Show
from node_agent.agent.free import FreeRunning
from node_agent.agent.records import RecordFeed, record_feed
from node_agent.agent.session import Context, log
from node_agent.algorithm import Report
from node_agent.arrays import Plain, to_json
from node_agent.data.feed import Feed
from node_agent.data.sources import InputRecord
from node_agent.transport.base import Publication
from node_agent.transport.frames import Received
from node_agent.transport.protocol import HEARTBEAT_S, Assign, Health, Heartbeat

FIRST_CHECKPOINT_S = 10.0
#: A longer gap between two rounds is an absence.
STANDSTILL_S = 3.0
#: After an absence, a node waits this many rounds for what its neighbours tried to tell it meanwhile.
CATCH_UP_ROUNDS = 20
#: A neighbour counts as heard for this many of the intervals between its beacons.
BEACONS = 3


class StandingJob(FreeRunning):
    """`records` gives what a source has read, for a family that takes records and no table of readings."""

    slot, checkpoint_s = "stored", 3600.0

    def __init__(
        self,
        assign: Assign,
        context: Context,
        feed: Feed | None = None,
        records: Callable[[], list[InputRecord]] | None = None,
    ) -> None:
        super().__init__(assign, context, feed)
        self.watched_until = -math.inf
        self._records = records
        self.record_feed: RecordFeed | None = record_feed(assign, context.config) if records else None
        self._report: Report | None = None
        self._heard_at: dict[int, float] = {}
        self._foreign_at: dict[int, float] = {}
        self._connection, self._time = "", math.nan  # in the last round
        self._back_at = -math.inf  # from the last absence
        if self._state_round:  # go past any round that neighbours may have heard since the checkpoint
            self._recovery.round = self._state_round + math.ceil(self.checkpoint_s / assign.round_s) + 2
        self.attempt, self.due = 1, -math.inf

    def take(self, frame: Received, conditions: Conditions) -> None:
        self._heard_at[frame.sender] = conditions.now
        self._foreign_at.pop(frame.sender, None)
        super().take(frame, conditions)

    def note_other_job(self, sender: int, conditions: Conditions) -> None:
        if sender not in self._foreign_at:
            log.warning(
                "neighbour %s runs another job, and is ignored until we agree", self.assign.ids[sender]
            )
        self._foreign_at[sender] = conditions.now

    def advance(self, conditions: Conditions) -> list[Action]:
        self._save_at = self._save_at or conditions.now + FIRST_CHECKPOINT_S
        self._mind_absence(conditions)
        turn = self._turn(conditions, self._new_data(conditions))
        actions = self._saves(turn, conditions.now)
        if not conditions.congested:
            actions += self._paced(turn, conditions)
        if not conditions.congested and self._report_at <= conditions.now < self.watched_until:
            self._report_at = conditions.now + HEARTBEAT_S
            actions += self.report([turn.snapshot])
        if len(self.ids) > 1:
            return actions + self.estimates(turn.snapshot, conditions)
        self._report = report = turn.snapshot.report(0)
        if self.record_feed:
            topic = self.context.topics.snapshot(self.ids[0])
            actions += [Publication(topic, to_json(result)) for result in self.record_feed.results(report)]
        in_touch, life_s = (
            self._in_touch(conditions),
            self._feed.tracker.shelf_life if self._feed else math.inf,
        )
        lacks_rows = bool(self._feed and self._feed.lacks_rows)
        estimate = self.announcer(0).see(
            report, turn.snapshot.round, conditions, in_touch, life_s, lacks_rows
        )
        return [*actions, Show(estimate)] if estimate else actions

    def end(self, conditions: Conditions) -> list[Action]:
        if not self._state_round or self.problem:
            return []
        return [Save(self.slot, self.checkpoint(self._state_round, self._recovery.state))]

    def fill_in(self, status: Heartbeat) -> None:
        super().fill_in(status)
        status.stored = True

    def add_to(self, health: Health, now: float) -> None:
        if health.sensor and self.record_feed:
            health.sensor.skipped |= self.record_feed.skipped
        since = now - BEACONS * self.assign.job.topology.beacon_interval * self.assign.round_s - HEARTBEAT_S
        for node in self.host.remote_neighbours:
            if self._foreign_at.get(node, -math.inf) > since:
                health.other_job.append(self.assign.ids[node])
            elif self._heard_at.get(node, -math.inf) > since:
                health.hears.append(self.assign.ids[node])
            else:
                health.deaf_to.append(self.assign.ids[node])

    def _mind_absence(self, conditions: Conditions) -> None:
        """A node has been away if it was disconnected or suspended, or its clock was set.

        It then skips a round, which tells its algorithm to check with the neighbours.
        """
        connection = conditions.connection if conditions.ready else self._connection
        stood_still = abs(conditions.time - self._time) > STANDSTILL_S + 2 * self.assign.round_s
        if stood_still or (self.senders and connection != self._connection):
            self._back_at = conditions.now
            self._recovery.round += 1
        self._connection, self._time = connection, conditions.time

    def _in_touch(self, conditions: Conditions) -> bool:
        heard = (
            conditions.connection == self._connection != ""
            and max(self._heard_at.values(), default=-math.inf) >= self._back_at
        )
        caught_up = conditions.now >= self._back_at + CATCH_UP_ROUNDS * self.assign.round_s
        return caught_up and not self._pacing.is_late(conditions.now) and bool(heard or not self.senders)

    def _new_data(self, conditions: Conditions) -> Plain | None:
        if not (self.record_feed and self._records):
            return None
        if (data := self.record_feed.update(self._records(), conditions.time)) is not None:
            self.data[0] = data
        return data
