"""An agent's part in one run: what lockstep and free running have in common."""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from node_agent import registry
from node_agent.agent.actions import Action, Conditions
from node_agent.agent.checkpoints import Checkpoint
from node_agent.agent.config import Config
from node_agent.agent.estimates import Announcer
from node_agent.algorithm import Message
from node_agent.arrays import to_json
from node_agent.data.feed import Feed
from node_agent.errors import InputError
from node_agent.runtime.host import Host
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport import frames
from node_agent.transport.base import Publication
from node_agent.transport.protocol import Assign, Currency, Estimate, Go, Heartbeat, Progress, pieces_of
from node_agent.transport.topics import Topics

log = logging.getLogger("consensor")

#: Each node's estimate is looked at once a second, unless that would take more than this many a second.
ESTIMATES_PER_S = 100


@dataclass(frozen=True)
class Context:
    """What an agent lends to its sessions."""

    config: Config
    topics: Topics
    counts: Counter[str]  # since the last report
    load: Callable[[str, Assign], Checkpoint | None]  # by slot

    def ignore(self, reason: str, messages: int = 1) -> None:
        self.counts[f"ignored_{reason}"] += messages


class Session(ABC):
    """Building one raises if the job cannot run here. A `feed` holds the only node's own readings."""

    def __init__(self, assign: Assign, context: Context, feed: Feed | None = None) -> None:
        self.assign, self.context, self._feed = assign, context, feed
        self.attempt = 0
        self.problem = ""  # what made the attempt fail
        self.due = math.inf  # when `advance` next has something to do, if no mail comes
        self.announces = True  # whether it publishes its estimates
        config, job = context.config, assign.job
        self.ids = [assign.ids[node] for node in assign.nodes]
        if config.nodes and set(self.ids) != set(config.nodes):
            raise InputError(f"it hosts {', '.join(config.nodes)}, and the job is for {', '.join(self.ids)}")
        kind = registry.find(job.algorithm, [Path(plugin) for plugin in config.plugins])
        if kind is None:
            raise InputError(f"it has no algorithm {job.algorithm!r}; start it with --plugin FILE")
        self.algorithm, self.data = msgspec.convert(job.parameters, kind), list(assign.data)
        if feed:
            _check_width(assign, len(feed.columns))
        self.host = self.new_host()
        self.senders = {context.topics.frame(assign.ids[node]): node for node in self.host.remote_neighbours}
        self._frame_topics = {node: context.topics.frame(assign.ids[node]) for node in self.host.boundary}
        self._announcers: dict[int, Announcer] = {}  # by row
        self._estimates_at = 0.0
        self._unfit = 0  # the host's count at the last report

    @abstractmethod
    def go(self, order: Go, conditions: Conditions) -> list[Action]: ...

    @abstractmethod
    def take(self, frame: frames.Received, conditions: Conditions) -> None: ...

    @abstractmethod
    def advance(self, conditions: Conditions) -> list[Action]:
        """Play at most one round. Call it only when it is `due`."""

    @abstractmethod
    def end(self, conditions: Conditions) -> list[Action]:
        """The session is about to be put aside."""

    def fill_in(self, status: Heartbeat) -> None:
        status.run, status.attempt, status.round = self.assign.run, self.attempt, self.host.round
        status.state = "stumbled" if self.problem else "running" if self.attempt else "ready"
        status.problem = self.problem

    def new_host(self, state: bytes | None = None) -> Host:
        job, nodes = self.assign.job, np.array(self.assign.nodes)
        if self._feed:
            job = msgspec.structs.replace(job, stream=self._feed.plan)
        host = Host(job, self.algorithm, nodes, self.data, feed=self._feed)
        if state is not None:
            host.restore(state)
        return host

    def checkpoint(self, round: int, state: bytes) -> Checkpoint:
        return Checkpoint(self.assign.run, self.assign.nodes, round, state)

    def frames(self, messages: Iterable[Message], attempt: int, silent_too: bool) -> list[Action]:
        """Those of the present round. In lockstep even a silent node has one."""
        by_node: dict[int, list[Message]] = {node: [] for node in self._frame_topics}
        for message in messages:
            by_node[message.sender].append(message)
        return [
            Publication(self._frame_topics[node], frames.pack(self.assign.run, attempt, self.host.round, own))
            for node, own in by_node.items()
            if own or silent_too
        ]

    def report(self, snapshots: list[Snapshot]) -> list[Action]:
        if unfit := self.host.ignored - self._unfit:
            self.context.ignore("wrong_length", max(unfit, 0))
            self._unfit = self.host.ignored
        counts = dict(self.context.counts)
        self.context.counts.clear()
        progress = Progress(run=self.assign.run, attempt=self.attempt, snapshots=snapshots, counts=counts)
        topic = self.context.topics.report(self.context.config.agent_name)
        return [Publication(topic, piece) for piece in pieces_of(progress)]

    def estimates(self, snapshot: Snapshot, conditions: Conditions, last: bool = False) -> list[Action]:
        if not self.announces or (conditions.now < self._estimates_at and not last):
            return []
        self._estimates_at = conditions.now + math.ceil(len(snapshot.nodes) / ESTIMATES_PER_S)
        actions: list[Action] = []
        for row in (snapshot.ready & snapshot.alive).nonzero()[0].tolist():
            announcer = self.announcer(row)
            announcer.say_again()
            estimate = announcer.see(snapshot.report(row), snapshot.round, conditions, in_touch=True)
            if estimate and estimate.estimate:
                topic = self.context.topics.estimate(estimate.node)
                actions.append(Publication(topic, to_json(estimate), not self.context.config.temporary))
        return actions

    def announcer(self, row: int) -> Announcer:
        if row not in self._announcers:
            standing, problem = self.assign.standing, self.algorithm.problem
            blank = Estimate(
                node=self.ids[row],
                algorithm=self.algorithm.name,
                round=0,
                time=0.0,
                settled=False,
                status=Currency.STARTING,
                columns=self._feed.columns if self._feed else standing.columns,
                contributors=0,
                expected=standing.expected or self.assign.job.topology.size,
                rows=0,
                newest=None,
                estimate={},
                generated=standing.generated and not self._feed,
            )
            self._announcers[row] = Announcer(
                blank, lambda report: registry.describe(problem, self.data[row], report), self.assign.round_s
            )
        return self._announcers[row]


def _check_width(assign: Assign, columns: int) -> None:
    rows = assign.data[0].get("rows")
    if rows is None:
        raise InputError("--data: this problem takes no table of readings")
    if rows.shape[1] != columns:
        raise InputError(f"--columns: the job needs {rows.shape[1]} columns, not {columns}")
