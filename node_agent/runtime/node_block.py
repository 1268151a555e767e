"""Runs a one-node algorithm on each of a host's nodes. Only nodes with mail or a due timer cost anything."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import msgspec
import numpy as np

from node_agent.algorithm import EVERYONE, METRICS, Message, NodeAlgorithm, Report, Tick
from node_agent.arrays import NO_VALUES, Ints, Mask, Plain
from node_agent.errors import RunError
from node_agent.runtime import wire
from node_agent.runtime.block import Surroundings
from node_agent.runtime.link_faults import quantise
from node_agent.runtime.snapshot import Snapshot
from node_agent.status import Status

Delivery = tuple[int, Message]  # the row that receives it


class SavedNodes(msgspec.Struct):
    states: list[bytes]
    wake: Ints
    resumed: set[int]
    new_data: set[int]
    in_flight: dict[int, list[Delivery]]


class ReportTable:
    """The nodes' latest reports. A parked node's is not asked for again."""

    def __init__(self, nodes: list[int]) -> None:
        self.outdated = set(range(len(nodes)))  # rows
        self._nodes = nodes
        self._estimates = [NO_VALUES] * len(nodes)
        self._numbers = np.zeros((len(nodes), 6), np.int64)  # in the order that `snapshot` takes them
        self._newest = np.zeros(len(nodes))
        self._statuses: dict[int, Status] = {}
        self._details: dict[int, Plain] = {}

    def refresh(self, report_of: Callable[[int], Report]) -> None:
        if rows := list(self.outdated):
            self._numbers[rows] = [self._take(row, report_of(row)) for row in rows]
            self.outdated = set()

    def snapshot(self, round: int, alive: Mask, around: Surroundings) -> Snapshot:
        sizes, settled, iterations, covers, contributors, rows = self._numbers.T.copy()
        return Snapshot(
            round=round,
            nodes=around.view.nodes,
            alive=alive,
            meter=around.meter.copy(),
            estimates=list(self._estimates),
            ready=sizes > 0,
            settled=settled > 0,
            iterations=np.where(iterations < 0, round, iterations),
            covers=covers,
            contributors=contributors,
            rows=rows,
            newest=self._newest.copy(),
            statuses=dict(sorted(self._statuses.items())),
            details=dict(sorted(self._details.items())),
        )

    def _take(self, row: int, report: Report) -> tuple[int, ...]:
        """Returns the row's numbers."""
        node, iterations = self._nodes[row], -1 if report.iterations is None else report.iterations
        estimate = report.estimate
        self._estimates[row] = estimate if estimate is NO_VALUES else np.array(estimate, np.float64).ravel()
        self._newest[row] = report.newest
        self._statuses.pop(node, None)
        self._details.pop(node, None)
        if report.status:
            self._statuses[node] = Status(report.status)
        if report.details:
            self._details[node] = dict(report.details)
        if report.metrics:
            self._details[node] = {**report.details, METRICS: dict(report.metrics)}
        size = len(self._estimates[row])
        return size, report.settled, iterations, report.covers, report.contributors, report.rows


class NodeBlock:
    def __init__(
        self, algorithm: NodeAlgorithm, around: Surroundings, data: Sequence[Plain], initialiser: bool = False
    ) -> None:
        view = around.view
        self._algorithm, self._around, self._initialiser = algorithm, around, initialiser
        self._nodes: list[int] = view.nodes.tolist()
        self._views = view.each()
        self._locals = algorithm.prepare_each(data, self._views)
        self._states = [algorithm.init(local) for local in self._locals]
        self._wake = np.zeros(len(self._nodes), np.int64)
        self._next_wake = 0  # no later than the earliest of those
        self._boundary: list[bool] = around.boundary.tolist()
        self._resumed: set[int] = set()
        self._new_data: set[int] = set()
        self._in_flight: dict[int, list[Delivery]] = {}
        self._rows: list[int] = view.receivers.tolist()
        self._edges_from: dict[int, dict[int, int]] = defaultdict(dict)  # sender, receiver: in-edge
        for edge, sender in enumerate(view.senders.tolist()):
            self._edges_from[sender][self._nodes[self._rows[edge]]] = edge
        self._ticks: dict[int, Tick] = {}
        self._sent: list[Message] = []
        self.touched: list[int] = []  # rows that ran in the last round
        self._reports = ReportTable(self._nodes)

    def is_due(self, round: int) -> bool:
        return round >= self._next_wake or round in self._in_flight

    def emit(self, round: int, awake: Mask, idle: Mask) -> list[Message]:
        self._ticks, self._sent = {}, []
        if round < self._next_wake:
            return []
        outgoing = []
        for row in (awake & (self._wake <= round)).nonzero()[0].tolist():
            tick = Tick(round, idle.item(row), row in self._resumed, row in self._new_data)
            self._ticks[row] = tick
            if tick.resumed or tick.new_data:
                self._resumed.discard(row)
                self._new_data.discard(row)
            emitted = self._algorithm.emit(self._locals[row], self._states[row], tick)
            try:
                self._states[row], listed = emitted
                messages = iter(listed)
            except (TypeError, ValueError) as error:
                raise self._misfit("emit", "the state and a list of messages") from error
            for message in messages:
                sent = self._send(row, message, round)
                if self._boundary[row]:
                    outgoing.append(sent)
        return outgoing

    def _send(self, row: int, message: Message, round: int) -> Message:
        job, values = self._around.job, message.values
        if values is not NO_VALUES:
            values = quantise(np.array(values, np.float64).ravel(), job.faults.bits)
            values.flags.writeable = False
        tags, node = tuple(message.tags), self._nodes[row]
        sent = Message(values, tags, message.to, node, round, self._initialiser, message.packed)
        self._around.meter.count_message(row, wire.message_bytes(sent, job.faults.bits), job.device)
        self._sent.append(sent)
        return sent

    def absorb(self, round: int, awake: Mask, idle: Mask, remote: Sequence[Message]) -> None:
        if not (self._ticks or remote or round in self._in_flight):
            self.touched = []
            return
        inboxes, algorithm = self._deliver(round, awake, remote), self._algorithm
        for row, inbox in inboxes.items():
            local, tick = self._locals[row], self._ticks.get(row) or Tick(round, idle.item(row))
            state = algorithm.absorb(local, self._states[row], inbox, tick)
            if state is None and self._states[row] is not None:
                raise self._misfit("absorb", "the state")
            self._states[row], self._wake[row] = state, algorithm.wake_at(local, state, tick)
        self._next_wake = self._wake.item(self._wake.argmin())
        self.touched = list(inboxes)
        self._reports.outdated.update(inboxes)

    def _deliver(self, round: int, awake: Mask, remote: Sequence[Message]) -> dict[int, list[Message]]:
        """The mail of each row that has any, or that has spoken."""
        arriving = self._transmit(round, [*self._sent, *remote]) if self._sent or remote else []
        arriving += self._in_flight.pop(round, ())
        if remote or not self._around.links.prompt:
            arriving.sort(key=lambda delivery: (delivery[1].sent, delivery[1].sender))
        inboxes: dict[int, list[Message]] = {row: [] for row in self._ticks}
        for row, message in arriving:
            if row in inboxes:
                inboxes[row].append(message)
            elif awake[row]:
                inboxes[row] = [message]
        if device := self._around.job.device:
            for row, inbox in inboxes.items():
                for message in inbox:
                    size = wire.message_bytes(message, self._around.job.faults.bits)
                    self._around.meter.count_heard(row, size, device)
        return inboxes

    def _transmit(self, round: int, messages: Sequence[Message]) -> list[Delivery]:
        """Put messages on their links. Returns those that arrive at once."""
        edges: list[int] = []
        copies: list[Message] = []
        for message in messages:
            routes = self._edges_from.get(message.sender, {})
            if message.to == EVERYONE:
                edges += routes.values()
                copies += [message] * len(routes)
            elif message.to in routes:
                edges.append(routes[message.to])
                copies.append(message)
        links = self._around.links
        if links.are_perfect:
            return [(self._rows[edge], message) for edge, message in zip(edges, copies, strict=True)]
        taken = np.array(edges, np.int64)
        passed = links.passes(round, taken).nonzero()[0]
        if links.prompt:
            return [(self._rows[edges[index]], copies[index]) for index in passed.tolist()]
        which, due = links.arrivals(round, taken[passed])
        for index, arrival in zip(passed[which].tolist(), due.tolist(), strict=True):
            message = copies[index]
            if links.plan.noise:
                heard = links.add_noise(round, taken[index : index + 1], message.values[None])[0]
                message = msgspec.structs.replace(message, values=heard)
            self._in_flight.setdefault(arrival, []).append((self._rows[edges[index]], message))
        return []

    def start(self, initialisers: Mapping[int, Report]) -> None:
        for row, initialiser in initialisers.items():
            self._states[row] = self._algorithm.start(self._locals[row], self._states[row], initialiser)
        self._reports.outdated.update(initialisers)

    def resume(self, rows: Mask) -> None:
        self._resumed.update(rows.nonzero()[0].tolist())
        self._wake[rows] = self._next_wake = 0

    def update_data(self, row: int, data: Plain) -> None:
        self._locals[row] = self._algorithm.prepare(data, self._views[row])
        self._new_data.add(row)
        self._reports.outdated.add(row)
        self._wake[row] = self._next_wake = 0

    def report_of(self, row: int) -> Report:
        report = self._algorithm.report(self._locals[row], self._states[row])
        if not isinstance(report, Report):
            raise self._misfit("report", "a Report")
        return report

    def _misfit(self, step: str, wanted: str) -> RunError:
        return RunError(f"{type(self._algorithm).__name__}.{step} must return {wanted}")

    def snapshot(self, round: int, alive: Mask) -> Snapshot:
        self._reports.refresh(self.report_of)
        return self._reports.snapshot(round, alive, self._around)

    def save(self) -> bytes:
        states = [wire.encode(state) for state in self._states]
        return wire.encode(SavedNodes(states, self._wake, self._resumed, self._new_data, self._in_flight))

    def restore(self, raw: bytes, format: int) -> None:
        saved = wire.decode(raw, SavedNodes)
        if not len(saved.states) == len(saved.wake) == len(self._nodes):
            raise wire.WireError("the saved state is for other nodes")
        try:
            self._states = [
                self._algorithm.load(local, wire.decode(state, object), format)
                for local, state in zip(self._locals, saved.states, strict=True)
            ]
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise wire.WireError(f"the saved state is not this algorithm's: {error}") from error
        self._wake, self._resumed, self._new_data = saved.wake, saved.resumed, saved.new_data
        self._next_wake = 0
        # The messages of format 1 had another layout. Any message may be lost.
        self._in_flight, self._reports = saved.in_flight if format > 1 else {}, ReportTable(self._nodes)
