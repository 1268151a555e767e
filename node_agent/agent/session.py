"""An agent's part in one run: what lockstep and free running have in common."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from node_agent import registry
from node_agent.agent.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from node_agent.agent.config import Config
from node_agent.algorithm import Message
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.runtime.host import Host
from node_agent.runtime.snapshot import Snapshot
from node_agent.runtime.wire import WireError
from node_agent.transport import frames
from node_agent.transport.base import Transport
from node_agent.transport.protocol import Assign, Go, Progress, Status, pieces_of
from node_agent.transport.topics import Topics

if TYPE_CHECKING:
    from node_agent.agent.readings import Readings

log = logging.getLogger("consensor")

#: Each node's estimate is published once a second, unless that would take more than this many a second.
ESTIMATES_PER_S = 100


@dataclass(frozen=True)
class Context:
    """What an agent lends to its work."""

    config: Config
    link: Transport
    topics: Topics
    readings: "Readings | None"

    def ignore(self, reason: str, messages: int = 1) -> None:
        self.link.counts[f"ignored_{reason}"] += messages


class Session(ABC):
    """Building one raises if the job cannot run here."""

    def __init__(self, assign: Assign, context: Context) -> None:
        self.assign, self.context, self.link = assign, context, context.link
        self.attempt = 0
        self.problem = ""  # what made the attempt stumble
        config, job = context.config, assign.job
        ids = [assign.ids[node] for node in assign.nodes]
        if config.nodes and set(ids) != set(config.nodes):
            raise InputError(f"it hosts {', '.join(config.nodes)}, and the job is for {', '.join(ids)}")
        kind = registry.find(job.algorithm, [Path(plugin) for plugin in config.plugins])
        if kind is None:
            raise InputError(f"it has no algorithm {job.algorithm!r}; start it with --plugin FILE")
        self.algorithm = msgspec.convert(job.parameters, kind)
        self.data = [context.readings.replace_in(assign.data[0])] if context.readings else assign.data
        self.host = self.new_host()
        self.senders = {context.topics.frame(assign.ids[node]): node for node in self.host.remote_neighbours}
        self._frame_topics = {node: context.topics.frame(assign.ids[node]) for node in self.host.boundary}
        self._estimates_at = 0.0
        self._unfit = 0  # the host's count at the last report

    @abstractmethod
    def go(self, order: Go) -> None: ...

    @abstractmethod
    def take(self, frame: frames.Received) -> None: ...

    @abstractmethod
    def advance(self) -> float:
        """Do what is due, without waiting. Returns the seconds until more is due, if no mail comes."""

    def fill_in(self, status: Status) -> None:
        status.run, status.attempt, status.round = self.assign.run, self.attempt, self.host.round
        status.state = "stumbled" if self.problem else "running" if self.attempt else "ready"
        status.problem = self.problem

    @abstractmethod
    def end(self) -> None:
        """The work is about to be put aside."""

    def new_host(self, state: bytes | None = None) -> Host:
        host = Host(self.assign.job, self.algorithm, np.array(self.assign.nodes), self.data)
        if state is not None:
            host.restore(state)
        return host

    def take_readings(self, readings: "Readings") -> Plain:
        """The only node's data, brought up to date."""
        self.data = [readings.replace_in(self.data[0])]
        return self.data[0]

    def send(self, messages: Iterable[Message], attempt: int, silent_too: bool) -> None:
        """Publish the round's frames. In lockstep even a silent node has one."""
        by_node: dict[int, list[Message]] = {node: [] for node in self._frame_topics}
        for message in messages:
            by_node[message.sender].append(message)
        for node, own in by_node.items():
            if own or silent_too:
                frame = frames.pack(self.assign.run, attempt, self.host.round, own)
                self.link.publish(self._frame_topics[node], frame)

    def report(self, snapshots: list[Snapshot]) -> None:
        if unfit := self.host.ignored - self._unfit:
            self.context.ignore("wrong_length", max(unfit, 0))
            self._unfit = self.host.ignored
        counts = dict(self.link.counts)
        self.link.counts.clear()
        topic = self.context.topics.report(self.context.config.agent_name)
        for piece in pieces_of(
            Progress(run=self.assign.run, attempt=self.attempt, snapshots=snapshots, counts=counts)
        ):
            self.link.publish(topic, piece)

    def publish_estimates(self, snapshot: Snapshot, now_or_never: bool = False) -> None:
        if time.monotonic() < self._estimates_at and not now_or_never:
            return
        self._estimates_at = time.monotonic() + math.ceil(len(snapshot.nodes) / ESTIMATES_PER_S)
        for row in (snapshot.ready & snapshot.alive).nonzero()[0].tolist():
            id = self.assign.ids[self.assign.nodes[row]]
            with suppress(ValueError, IndexError):  # an estimate that makes no sense is not worth telling
                document = self._describe(id, snapshot, row)
                self.link.publish(
                    self.context.topics.estimate(id), document, not self.context.config.temporary
                )

    def _describe(self, id: str, snapshot: Snapshot, row: int) -> bytes:
        report = snapshot.report(row)
        np.asarray_chkfinite(report.estimate)
        document = {
            "node": id,
            "algorithm": self.algorithm.name,
            "round": snapshot.round,
            "time": round(time.time(), 3),
            "settled": report.settled,
            "estimate": registry.describe(self.algorithm.problem, self.data[row], report),
        }
        return msgspec.json.encode(document, enc_hook=lambda array: array.tolist())

    def save(self, slot: str, round: int, state: bytes) -> Checkpoint:
        """A full disk costs the checkpoint, not the run."""
        checkpoint = Checkpoint(self.assign.run, self.assign.nodes, round, state)
        try:
            write_checkpoint(self._path(slot), checkpoint, durable=not self.context.config.temporary)
        except OSError as error:
            self.link.counts["failed_checkpoints"] += 1
            log.warning("%s: not saved: %s", self._path(slot), error.strerror)
        return checkpoint

    def load(self, slot: str) -> Checkpoint | None:
        try:
            return read_checkpoint(self._path(slot), self.assign.run, self.assign.nodes)
        except (WireError, OSError) as error:
            log.warning("%s: not used: %s", self._path(slot), error)
            return None

    def _path(self, slot: str) -> Path:
        return self.context.config.state_folder / f"{slot}.checkpoint"


def in_words(error: Exception) -> str:
    return (str(error) if isinstance(error, InputError | WireError) else f"{type(error).__name__}: {error}")[
        :500
    ]
