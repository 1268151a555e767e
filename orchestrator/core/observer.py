"""Watches one task's snapshots: scores them, and says when there is no more to see.

It takes no part in the estimation. Every runner feeds it the same snapshots, so all stop alike.
"""

import time
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from node_agent.arrays import Ints, Mask, Plain
from node_agent.runtime.keyed import membership
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.runtime.timeline import Timeline
from node_agent.status import Status
from orchestrator.core.experiment import Task
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.network.graph import members_of
from orchestrator.network.reach import two_way_edges
from orchestrator.problem import Metrics, Score, Scorer, ScoringInput

#: An estimate this large has diverged, and its square is still finite.
DIVERGED = 1e30


class Listener:
    """Follows a run as it goes, as a progress bar or the live view does."""

    #: The least seconds that a round should take, so that a person can follow it.
    pace_s: float = 0.0
    #: If false, only the round at which the run ends is scored, and no suspects are sought.
    wants_history: bool = True

    def run_started(self, run: RunResult) -> None:
        """`run` has no results yet."""

    def begin(self, task: Task) -> None: ...

    def task_ended(self, result: AlgorithmResult) -> None:
        """With one trial's result."""

    def run_ended(self, run: RunResult) -> None:
        """Also after Ctrl-C or a failure."""

    def update(self, snapshot: Snapshot, seen: ScoringInput | None, score: Score | None) -> None:
        """`seen` and `score` are None until some node has an estimate."""

    def event(self, event: Event) -> None:
        """An unplanned event has been given its round."""

    def commands(self) -> list[Event]:
        """Events that the user has asked for since the last call. The runner decides their round."""
        return []


@dataclass
class HistoryRow:
    """One recorded round. Costs are running totals over all nodes."""

    round: int
    messages: int
    bytes: int
    joules: float
    alive: int
    metrics: Metrics


@dataclass
class Record:
    """What a runner adds to the snapshots. It fills this in as it goes, so that Ctrl-C loses none of it."""

    seconds: float = 0.0  # without start-up or scoring
    notes: list[str] = field(default_factory=list)  # what happened that was not planned
    transport: dict[str, int] = field(default_factory=dict)  # MQTT's own counts
    own_readings: bool = False  # devices used theirs, so the scenario does not say how many there were
    journal: Plain | None = None  # what `consensor replay` needs; JSON types only


class Observer:
    def __init__(self, task: Task, listener: Listener) -> None:
        self.task, self.listener = task, listener
        self.status: Status | None = None  # None while the run should go on
        self.history: list[HistoryRow] = []
        self.added_events: list[Event] = []
        self.last: Snapshot | None = None
        self.scored: tuple[ScoringInput, Score] | None = None  # the last that was finite
        self.seconds = 0.0  # spent here, which is not the algorithm's time
        self.timeline = Timeline(task.job.faults.events, task.job.topology.size)
        self._last_round, self._allowance = task.job.rounds, task.allowance
        self._grouping: tuple[tuple[int, bytes], list[Ints], Ints] | None = None

    @cached_property
    def scorer(self) -> Scorer:
        return self.task.trial.instance.scorer(self.task.algorithm, self.task.job)

    @cached_property
    def _two_way(self) -> Mask:
        return two_way_edges(self.task.trial.network, self.task.job.faults, self.task.job.seed)

    @cached_property
    def broken(self) -> Mask:
        """Edges that never work both ways, and that split a network which the user meant to be whole.

        Scoring counts them as links, or total loss would make every node right about its own data.
        """
        network, works = self.task.trial.network, self._two_way
        if self.task.algorithm.central or self.task.trial.spec.network.allow_disconnected or works.all():
            return np.zeros_like(works)
        parts = network.parts_over(works)
        return np.not_equal(parts[network.senders], parts[network.receivers])

    def add_event(self, event: Event) -> None:
        """Tell of an unplanned event, before showing any snapshot of its round or later."""
        self.added_events.append(event)
        self.timeline.add(event)
        self.listener.event(event)

    def see(self, snapshot: Snapshot) -> bool:
        """Take a snapshot of all nodes, in order of round. True when the run is over."""
        began = time.perf_counter()
        self.last = snapshot
        self.timeline.advance(snapshot.round)
        rows = (snapshot.alive & snapshot.ready).nonzero()[0]
        seen = score = None
        if _has_diverged(snapshot, rows):
            self.status = Status.DIVERGED
        else:
            self.status = self.ending(snapshot)
            if len(rows) and (self.status or self.listener.wants_history):
                seen = ScoringInput(snapshot, rows, *self._groups(snapshot.alive), bool(self.added_events))
                score = self.scorer.score(seen)
                score.metrics |= seen.own_metrics(unless=score.metrics)
                self.scored = seen, score
            meter = snapshot.meter
            costs = int(meter.messages.sum()), int(meter.bytes.sum()), float(meter.joules.sum())
            self.history.append(
                HistoryRow(snapshot.round, *costs, int(snapshot.alive.sum()), score.metrics if score else {})
            )
        self.listener.update(snapshot, seen, score)
        self.seconds += time.perf_counter() - began
        return bool(self.status)

    def ending(self, snapshot: Snapshot) -> Status | None:
        """The status with which the run ends at this snapshot, if it does."""
        job, alive = self.task.job, snapshot.alive
        self.timeline.advance(snapshot.round)
        if self._allowance and snapshot.ready[alive].all() and not self.timeline.pending:
            self._last_round, self._allowance = min(self._last_round, snapshot.round + self._allowance), None
        out_of_rounds = snapshot.round >= self._last_round
        if not out_of_rounds and any(event.round <= job.rounds for event in self.timeline.pending):
            return None
        if not np.count_nonzero(alive):
            return Status.STALLED
        statuses = [status for node, status in snapshot.statuses.items() if alive[node]]
        all_settled = not np.count_nonzero(alive > snapshot.settled)
        if (all_settled or out_of_rounds) and self.lacks_a_link(alive):
            return Status.STALLED
        if all_settled:
            if self.broken.any() and snapshot.meter.messages.any():
                return Status.STALLED
            if not self._misclaiming(snapshot).any():
                solved = Status.CONVERGED if snapshot.ready[alive].any() else Status.UNOBSERVABLE
                return Status.worst(statuses) if statuses else solved
        if self.task.algorithm.needs_walk:  # its nodes cannot tell a long sleep from a crash
            if len(self._groups(alive)[0]) > 1 or not alive.all():
                return Status.STALLED
        elif Status.STALLED in statuses:
            return Status.STALLED
        return Status.BUDGET if out_of_rounds else None

    def lacks_a_link(self, alive: Mask) -> bool:
        """Whether the algorithm needs every link, and one is down."""
        return self.task.algorithm.needs_every_link and not self._working(alive, self._two_way).all()

    def uncovered(self) -> Ints:
        """The live nodes whose last estimate claims other members than the group that they can reach."""
        if self.last is None:
            return np.empty(0, np.int64)
        return self._misclaiming(self.last).nonzero()[0]

    def _misclaiming(self, snapshot: Snapshot) -> Mask:
        """True where a node has yet to notice a crash or a heal, and holds an answer for other members."""
        claims = snapshot.alive & (snapshot.covers != 0)
        if not claims.any():
            return claims
        groups, group_of = self._groups(snapshot.alive)
        expected = np.array([membership(group) for group in groups])
        return claims & (snapshot.covers != expected[group_of])

    def _working(self, alive: Mask, edges: Mask) -> Mask:
        """Those of the edges that no crash, cut or partition has stopped."""
        senders, receivers = self.task.trial.network.senders, self.task.trial.network.receivers
        return edges & alive[senders] & alive[receivers] & self.timeline.joined(senders, receivers)

    def _groups(self, alive: Mask) -> tuple[list[Ints], Ints]:
        network = self.task.trial.network
        key = self.timeline.version, alive.tobytes()
        if self.task.algorithm.central:
            return [np.arange(network.size)], np.zeros(1, np.int64)
        if self._grouping is None or self._grouping[0] != key:
            works = self._working(alive, self._two_way | self.broken)
            group_of = np.full(network.size, -1)
            group_of[alive] = np.unique(network.parts_over(works)[alive], return_inverse=True)[1]
            self._grouping = key, members_of(group_of), group_of
        return self._grouping[1:]


def _has_diverged(snapshot: Snapshot, rows: Ints) -> bool:
    estimates = snapshot.estimates
    if not len(rows):
        return False
    if isinstance(estimates, list):
        estimates = np.concatenate([estimates[row] for row in rows.tolist()])
    elif len(rows) < len(estimates):
        estimates = estimates[rows]
    return not (estimates.min() > -DIVERGED and estimates.max() < DIVERGED)
