"""Runs a batched algorithm on all of a host's nodes at once."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property

import msgspec
import numpy as np

from node_agent.algorithm import EVERYONE, METRICS, BatchAlgorithm, BatchState, BatchTick, Message, Report
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.network.inbox import EdgeSum, Inbox
from node_agent.runtime import wire
from node_agent.runtime.block import Surroundings
from node_agent.runtime.delay_line import DelayLine, Departure, check_memory
from node_agent.runtime.link_faults import quantise
from node_agent.runtime.snapshot import Snapshot


class SavedBatch(msgspec.Struct):
    state: BatchState
    delayed: DelayLine = msgspec.field(default_factory=DelayLine)  # format 1's are lost, as any may be


class BatchBlock:
    """The round's payloads stand in one table: a row for each own node, then for each remote neighbour."""

    def __init__(self, algorithm: BatchAlgorithm, around: Surroundings, data: Sequence[Plain]) -> None:
        view = around.view
        self._algorithm, self._around, self._data = algorithm, around, list(data)
        self._state = self._emitted = algorithm.init(self._local)
        self._delayed = DelayLine()
        remote = np.setdiff1d(view.senders, view.nodes)
        self._remote_rows = {node: row for row, node in enumerate(remote.tolist(), len(view.nodes))}
        table_rows = np.zeros(view.size, np.int64)
        table_rows[np.concatenate([view.nodes, remote])] = np.arange(len(view.nodes) + len(remote))
        self._edge_sum = EdgeSum(view, table_rows[view.senders], len(view.nodes) + len(remote))
        self._values: Floats = np.empty((0, 0))
        self._sending: Mask = np.empty(0, bool)
        self._size = 0  # of each of the round's messages, in bytes
        self._boundary = around.boundary.nonzero()[0].tolist()
        self._tick = BatchTick(0, self._sending, self._sending)

    @cached_property
    def _local(self) -> object:
        return self._algorithm.prepare(self._data, self._around.view)

    def is_due(self, round: int) -> bool:
        return True

    def emit(self, round: int, awake: Mask, idle: Mask) -> list[Message]:
        around, bits = self._around, self._around.job.faults.bits
        self._tick = tick = BatchTick(round, awake, awake > idle)
        self._emitted, (values, sending) = self._algorithm.emit(self._local, copy(self._state), tick)
        self._values = quantise(values, bits)
        self._sending = awake if sending is None else awake & sending
        self._size = wire.HEADER_BYTES + wire.payload_bytes(values.shape[1], bits)
        around.meter.count_sent(self._sending, self._size, around.job.device)
        rows = filter(self._sending.item, self._boundary)
        return [Message(self._values[row], (), EVERYONE, around.view.nodes.item(row), round) for row in rows]

    def absorb(self, round: int, awake: Mask, idle: Mask, remote: Sequence[Message]) -> None:
        view, links, all_awake = self._around.view, self._around.links, _all(awake)
        table, present, sent = self._gather(round, remote)
        arrived = links.passes(round)
        if not (all_awake and _all(present)):
            arrived = arrived & present.take(self._edge_sum.sources)
            if not _all(np.isfinite(table)):  # a silent row still meets a zero weight
                table = np.where(present[:, None], table, 0.0)
        inbox = Inbox(arrived, sent, table, self._edge_sum)
        if not links.prompt:
            inbox = self._hold_back(round, Departure(table.copy(), sent), arrived)
        if not all_awake:
            inbox.arrived = inbox.arrived & awake.take(view.receivers)
        if device := self._around.job.device:
            self._around.meter.count_heard(view.receivers[inbox.arrived], self._size, device)
        state = self._algorithm.absorb(self._local, self._emitted, inbox, self._tick)
        is_right = all_awake or self._algorithm.spares_sleepers
        self._state = state if is_right else self._without_sleepers_changes(state, awake)

    def _without_sleepers_changes(self, state: BatchState | msgspec.Struct, awake: Mask) -> object:
        old, arrays = _arrays_of(self._state), _arrays_of(state)
        for name, new in arrays.items():
            if new is not old[name]:
                keep = awake.take(self._around.view.receivers) if name.startswith("edge_") else awake
                arrays[name] = np.where(keep.reshape((-1,) + (1,) * (new.ndim - 1)), new, old[name])
        return type(state)(**arrays)

    def _gather(self, round: int, remote: Sequence[Message]) -> tuple[Floats, Mask, Ints]:
        """The table, which of its rows were sent, and the round in which each edge's payload was."""
        sources, extra = self._edge_sum.sources, len(self._remote_rows)
        table, present = self._values, self._sending
        if not extra:
            return table, present, np.array(round).repeat(len(sources))
        table = np.concatenate([table, np.zeros((extra, table.shape[1]))])
        present = np.concatenate([present, np.zeros(extra, bool)])
        sent = np.full(len(table), round)
        for message in sorted(remote, key=lambda message: message.sent):
            row = self._remote_rows.get(message.sender)
            if row is None or len(message.values) != table.shape[1]:
                self._around.ignored += 1
                continue
            table[row], present[row], sent[row] = message.values, True, message.sent
        return table, present, sent[sources]

    def _hold_back(self, round: int, departure: Departure, passed: Mask) -> Inbox:
        """Put this round's payloads in flight, and deliver the newest that is due on each edge."""
        links = self._around.links
        check_memory(departure, min(links.plan.delay, self._around.job.rounds))
        self._delayed.put(round, departure, passed.nonzero()[0], links)
        table, sent = self._delayed.take(round, self._edge_sum.sources, links)
        return Inbox(sent >= 0, sent, table, self._own_row_sum)

    @cached_property
    def _own_row_sum(self) -> EdgeSum:
        edges = len(self._edge_sum.sources)
        return EdgeSum(self._around.view, np.arange(edges), edges)

    def start(self, initialisers: Mapping[int, Report]) -> None:
        self._state = self._algorithm.start(self._local, copy(self._state), initialisers)

    def resume(self, rows: Mask) -> None:
        """A batched algorithm treats a restart as a long sleep."""

    def update_data(self, row: int, data: Plain) -> None:
        self._data[row] = data
        vars(self).pop("_local", None)  # many rows may change before it is next needed

    def snapshot(self, round: int, alive: Mask) -> Snapshot:
        estimates, settled, iterations, metrics = self._algorithm.report(self._local, self._state)
        nodes = len(estimates)
        return Snapshot(
            round=round,
            nodes=self._around.view.nodes,
            alive=alive,
            meter=self._around.meter.copy(),
            estimates=estimates,
            ready=np.ones(nodes, bool),
            settled=np.zeros(nodes, bool) if settled is None else settled,
            iterations=np.full(nodes, round if iterations is None else iterations),
            covers=np.zeros(nodes, np.int64),
            contributors=np.zeros(nodes, np.int64),
            rows=np.zeros(nodes, np.int64),
            newest=np.zeros(nodes),
            statuses={},
            details={
                int(self._around.view.nodes[row]): {METRICS: dict(zip(metrics, own, strict=True))}
                for row, own in enumerate(zip(*metrics.values(), strict=True))
            },
        )

    def save(self) -> bytes:
        return wire.encode(SavedBatch(_arrays_of(self._state), self._delayed))

    def restore(self, raw: bytes, format: int) -> None:
        saved = wire.decode(raw, SavedBatch)
        try:
            state = self._algorithm.load(self._local, saved.state, format)
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise wire.WireError(f"the saved state is not this algorithm's: {error}") from error
        if _lengths_of(state) != _lengths_of(self._state):
            raise wire.WireError("the saved state is for other nodes")
        self._state, self._delayed = state, saved.delayed


def _arrays_of(state: BatchState | msgspec.Struct) -> BatchState:
    return state if isinstance(state, dict) else msgspec.structs.asdict(state)


def _lengths_of(state: BatchState | msgspec.Struct) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array)[:1] for name, array in _arrays_of(state).items()}


def _all(mask: Mask) -> bool:
    """A third of the time of `mask.all()`, on a small network."""
    return np.count_nonzero(mask) == mask.size
