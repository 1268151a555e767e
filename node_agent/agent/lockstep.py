"""Lockstep: a round ends when every neighbour's frame has come, so results equal the simulator's.

The orchestrator hands out a batch of rounds at a time. The agent plays it, saves its state and reports.
If anything goes wrong, anywhere, all agents play the batch again from the state before it.
"""

import math
from collections import deque

from node_agent.agent.actions import Action, Conditions, Save
from node_agent.agent.session import Context, Session
from node_agent.algorithm import Message
from node_agent.data.feed import Feed
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.frames import Received
from node_agent.transport.protocol import Assign, Go, Heartbeat

#: One holds the state that the batch began from, and the other takes the state that it ends in.
SLOTS = ("lockstep-a", "lockstep-b")


class Lockstep(Session):
    def __init__(self, assign: Assign, context: Context, feed: Feed | None = None) -> None:
        super().__init__(assign, context, feed)
        self._saved = {slot: checkpoint for slot in SLOTS if (checkpoint := context.load(slot, assign))}
        self._batch: Go | None = None  # while it is being played
        self._events_added = 0
        self._expected: set[int] = set()
        self._mail: dict[int, dict[int, list[Message]]] = {}  # by round, then sender
        self._early: deque[Received] = deque(maxlen=4 * len(self.senders))  # their Go came before ours
        self._round = 0  # the one being played
        self._snapshots: list[Snapshot] = []

    def go(self, order: Go, conditions: Conditions) -> list[Action]:
        states = {0: None} | {saved.round: saved.state for saved in self._saved.values()}
        if order.attempt <= self.attempt or order.base not in states or order.first <= order.base:
            self.context.ignore("stale")
            return []
        spoilt = self.problem or self._batch or self.host.round != order.base
        self.attempt, self.problem, self._batch = order.attempt, "", order
        if spoilt:
            self.host, self._events_added = self.new_host(states[order.base]), 0
        for event in order.events[self._events_added :]:
            self.host.timeline.add(event)
        self._events_added = len(order.events)
        self._expected = set(self.host.remote_neighbours).difference(order.absent)
        self._round, self._mail, self._snapshots = order.first, {}, []
        early = list(self._early)
        self._early.clear()
        for frame in early:
            self.take(frame, conditions)
        return self._begin_round(order, conditions)

    def take(self, frame: Received, conditions: Conditions) -> None:
        due = self._batch and frame.attempt == self.attempt and 0 <= frame.round - self._round <= 1
        if frame.attempt > self.attempt:
            self._early.append(frame)
        elif due and frame.sender in self._expected and frame.sender not in self._mail.get(frame.round, ()):
            self._mail.setdefault(frame.round, {})[frame.sender] = frame.messages
            self._set_due()
        else:
            self.context.ignore("stale")

    def advance(self, conditions: Conditions) -> list[Action]:
        assert self._batch
        self.host.absorb([message for own in self._mail.pop(self._round, {}).values() for message in own])
        if self.assign.job.records(self._round) and self._round < self._batch.last:
            self._snapshots.append(self.host.snapshot())
        self._round += 1
        return self._begin_round(self._batch, conditions)

    def fill_in(self, status: Heartbeat) -> None:
        super().fill_in(status)
        status.saved = [saved.round for saved in self._saved.values()]
        if self._batch:
            missing = sorted(self._expected.difference(self._mail.get(self._round, ())))
            status.waiting_for = [self.assign.ids[node] for node in missing[:5]]

    def end(self, conditions: Conditions) -> list[Action]:
        if self._snapshots and not self.context.config.temporary:
            return self.estimates(self._snapshots[-1], conditions, last=True)
        return []

    def _set_due(self) -> None:
        complete = self._batch and len(self._mail.get(self._round, ())) == len(self._expected)
        self.due = -math.inf if complete and not self.problem else math.inf

    def _begin_round(self, batch: Go, conditions: Conditions) -> list[Action]:
        if self._round <= batch.last:
            self._set_due()
            return self.frames(self.host.emit(self._round), self.attempt, silent_too=True)
        self._batch, self.due = None, math.inf
        saves = [self._save(batch.base)] if self.host.round else []
        self._snapshots.append(self.host.snapshot())
        return [*saves, *self.report(self._snapshots), *self.estimates(self._snapshots[-1], conditions)]

    def _save(self, base: int) -> Save:
        keep = next((slot for slot, saved in self._saved.items() if saved.round == base), None)
        slot = next(slot for slot in SLOTS if slot != keep)
        self._saved = {keep: self._saved[keep]} if keep else {}
        self._saved[slot] = self.checkpoint(self.host.round, self.host.save())
        return Save(slot, self._saved[slot])
