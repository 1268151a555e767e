"""The round logic for some of a network's nodes: all of them in the simulator, one on a device.

    outgoing = host.emit(round)        # what this host's boundary nodes sent
    host.absorb(incoming)              # what their neighbours on other hosts sent

The sender's host applies node faults and the receiver's applies link faults, so the caller passes on
every message and injects nothing. A message that the caller does not pass on is simply lost.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm, BatchAlgorithm, Message, NodeAlgorithm
from node_agent.arrays import Ints, Mask, Plain
from node_agent.data.feed import Feed
from node_agent.network.topology import View
from node_agent.runtime import wire
from node_agent.runtime.batch_block import BatchBlock
from node_agent.runtime.block import Block, Surroundings
from node_agent.runtime.energy import Meter
from node_agent.runtime.link_faults import LinkFaults
from node_agent.runtime.node_block import NodeBlock
from node_agent.runtime.node_faults import NodeFaults, rates_for
from node_agent.runtime.plan import Job
from node_agent.runtime.snapshot import Snapshot
from node_agent.runtime.streams import Replayed, Streams
from node_agent.runtime.timeline import Timeline

#: Raised when the layout of any built-in algorithm's state changes; its `load` reads the earlier ones.
STATE_FORMAT = 2

_quietly = np.errstate(all="ignore")  # divergence is reported as a status


class SavedHost(msgspec.Struct):
    round: int
    alive: Mask
    started: Mask
    meter: Meter
    main: bytes
    initialiser: bytes = msgspec.field(name="opening")
    format: int = 1
    streams: bytes = b""


class Host:
    """`nodes` are in rising order, and `data` follows them. Add unplanned events to `timeline`.

    A `feed` takes the place of the only node's rows. Its owner pushes to it and keeps it: `save` does not.
    """

    def __init__(
        self, job: Job, algorithm: Algorithm, nodes: Ints, data: Sequence[Plain], feed: Feed | None = None
    ) -> None:
        self._streams = Streams([feed], algorithm, data) if feed else None
        if job.stream and job.stream.replay and not feed:
            self._streams = Replayed(job.stream, algorithm, data)
        if self._streams:
            data = [self._streams.data_of(row) for row in range(len(data))]
        self.job, self.nodes, self.round = job, nodes, 0
        self.timeline = Timeline(job.faults.events, job.topology.size)
        view = View.of(job.topology, nodes, job.seed)
        elsewhere = nodes.take(nodes.searchsorted(view.senders), mode="clip") != view.senders
        #: Neighbours on other hosts, and own nodes that have such a neighbour.
        self.remote_neighbours: list[int] = sorted(set(view.senders[elsewhere].tolist()))
        boundary = np.bincount(view.receivers[elsewhere], minlength=len(nodes)) > 0
        self.boundary: list[int] = nodes[boundary].tolist()
        self._faults = NodeFaults(job.faults, job.seed, nodes)
        links = LinkFaults(job, view, self.timeline, self._faults)
        self._around = Surroundings(job, view, links, Meter.zero(len(nodes)), boundary)
        self._main = _block(algorithm, self._around, data)
        initialiser = algorithm.initialiser(data[0])
        self._initialiser = (
            NodeBlock(initialiser, self._around, data, initialiser=True) if initialiser else None
        )
        self._blocks: list[Block] = [self._main, self._initialiser] if self._initialiser else [self._main]
        self._started = np.full(len(nodes), initialiser is None)
        self._alive = self._awake = self._running = np.ones(len(nodes), bool)
        self._idle, self._was_shown = ~self._alive, False
        self._main_runs, self._hears_late = False, bool(self.remote_neighbours) and not links.prompt
        self._may_skip = not (self.remote_neighbours or job.device)  # a round in which no node is due
        self._due: list[Block] = []

    @property
    def ignored(self) -> int:
        """How many messages did not fit the algorithm."""
        return self._around.ignored

    @_quietly
    def emit(self, round: int) -> list[Message]:
        """Begin a round. Rounds only go up; after skipping any, the nodes count as restarted."""
        self.timeline.advance(round)
        self._set_alive(skipped=round != self.round + 1)
        if self._streams:
            self._take_readings(self._streams, round)
        self.round = round
        # Until a node starts, the main block has work only if late mail from elsewhere may outlast the wait.
        self._main_runs = self._main_runs or bool(self._started.any()) or self._hears_late
        blocks = self._blocks if self._main_runs else self._blocks[1:]
        self._due = [block for block in blocks if block.is_due(round)] if self._may_skip else blocks
        if not self._due:
            return []
        self._awake = self._alive & self._faults.awake(round)
        if self.timeline.version:
            self._awake &= self.timeline.asleep_until[self.nodes] <= round
        if self.job.device:
            self._around.meter.count_round(self._alive, self._awake, self.job.device)
        if self.job.faults.clock_skew:
            self._awake &= ~self._faults.lagging(round)
        self._idle, self._running = self._faults.idle(round), self._awake & self._started
        outgoing = []
        for block in self._due:
            outgoing += block.emit(round, self._running if block is self._main else self._awake, self._idle)
        return outgoing

    @_quietly
    def absorb(self, incoming: Sequence[Message] = ()) -> None:
        """End the round. Pass each message once; only the order of one sender's messages matters."""
        if self._main in self._due:
            main = [message for message in incoming if not message.initialiser]
            self._main.absorb(self.round, self._running, self._idle, main)
        if self._initialiser and self._initialiser in self._due:
            initialiser = [message for message in incoming if message.initialiser]
            self._initialiser.absorb(self.round, self._awake, self._idle, initialiser)
            self._start_settled(self._initialiser)

    def update_data(self, node: int, data: Plain) -> None:
        """Replace a node's data between rounds."""
        for block in self._blocks:
            block.update_data(int(np.searchsorted(self.nodes, node)), data)

    @_quietly
    def snapshot(self) -> Snapshot:
        snapshot = self._main.snapshot(self.round, self._alive)
        if self._initialiser:
            snapshot.ready, snapshot.settled = (
                snapshot.ready & self._started,
                snapshot.settled & self._started,
            )
        if self._streams:
            self._streams.show(snapshot)
            self._was_shown = True
        return snapshot

    def save(self) -> bytes:
        """The state between two rounds."""
        initialiser = self._initialiser.save() if self._initialiser else b""
        return wire.encode(
            SavedHost(
                self.round,
                self._alive,
                self._started,
                self._around.meter,
                self._main.save(),
                initialiser,
                STATE_FORMAT,
                self._streams.save() if self._streams else b"",
            )
        )

    def restore(self, raw: bytes) -> None:
        """Take up a saved state in a new host of the same job and nodes. Raises `WireError`."""
        saved = wire.decode(raw, SavedHost)
        masks, totals = (saved.alive, saved.started), msgspec.structs.astuple(saved.meter)
        if any(one.shape != self.nodes.shape for one in masks + totals) or any(
            one.dtype != bool for one in masks
        ):
            raise wire.WireError("the saved state is for other nodes")
        if self._streams:
            self._streams.restore(saved.streams)
            for row, node in enumerate(self.nodes.tolist()):
                self.update_data(node, self._streams.data_of(row))  # the saved state says what was new
        self._main.restore(saved.main, saved.format)
        if self._initialiser:
            self._initialiser.restore(saved.initialiser, saved.format)
        self.round, self._alive, self._started = saved.round, saved.alive, saved.started
        self._around.meter = saved.meter

    def _take_readings(self, streams: Streams, round: int) -> None:
        if self._was_shown and self.job.records(self.round):
            streams.forget_shown()
        self._was_shown = False
        for row in streams.news(round, self._alive):
            data = streams.data_of(row)
            for block in self._blocks:
                block.update_data(row, data)

    def _set_alive(self, skipped: bool) -> None:
        batteries = self.job.faults.batteries
        if not (skipped or self.timeline.version or len(batteries)):
            return
        alive = ~self.timeline.dead[self.nodes]
        if len(batteries):
            meter = self._around.meter
            charged = meter.joules < rates_for(batteries, self.nodes)
            meter.drained_at[~charged & (meter.drained_at == 0)] = self.round
            alive &= charged
        back = alive if skipped else alive & ~self._alive
        if back.any():
            for block in self._blocks:
                block.resume(back)
        self._alive = alive

    def _start_settled(self, initialiser: NodeBlock) -> None:
        reports = {row: initialiser.report_of(row) for row in initialiser.touched if not self._started[row]}
        if settled := {row: report for row, report in reports.items() if report.settled}:
            self._main.start(settled)
            self._started[list(settled)] = True


def _block(algorithm: Algorithm, around: Surroundings, data: Sequence[Plain]) -> Block:
    if isinstance(algorithm, BatchAlgorithm):
        return BatchBlock(algorithm, around, data)
    assert isinstance(algorithm, NodeAlgorithm)
    return NodeBlock(algorithm, around, data)
