"""One task on live agents: what lockstep and free running have in common."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Ints
from node_agent.errors import RunError
from node_agent.runtime.host import Host
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.protocol import HEARTBEAT_S, Progress, Status, Stop
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Observer, Record
from orchestrator.deploy.assignments import assignment
from orchestrator.runners.live.journal import Entry, Journal
from orchestrator.runners.live.pool import POLL_S, AgentPool
from orchestrator.runners.live.unreferenced import Unreferenced

MOST_REVIVALS, MOST_ASSIGNMENTS = 10, 50
MOST_NOTES = 20
FIRST_RESEND_S = 3.0


class Coordinator(ABC):
    """Agents go by name. `placement` gives each one's nodes."""

    def __init__(
        self, pool: AgentPool, placement: dict[str, Ints], task: Task, observer: Observer, record: Record
    ) -> None:
        self.pool, self.placement, self.task = pool, placement, task
        self.observer, self.record, self.job = observer, record, task.job
        self.run_id = secrets.token_hex(8)
        self.round = 0  # the last that all agents have played
        self.shown = -1  # the last that the observer has seen
        self.journal = Journal(free_running=self.job.faults.free_running)
        self.latest: dict[str, Snapshot] = {}
        self.killed: set[str] = set()  # as planned
        self.lost: set[str] = set()  # unplanned
        self.began = 0.0
        self._revivals: Counter[str] = Counter()
        self._assignments: Counter[str] = Counter()
        self._assigned: dict[
            str, tuple[str, float, float]
        ] = {}  # to which session, when, and how long to wait
        self._outages = pool.outages
        self.own_data: set[str] = set()
        self._generated = not task.trial.spec.problem.get("data")

    def run(self) -> None:
        self.pool.counts.clear()
        for name, member in self.pool.members.items():
            if not member.started or (member.status is None and self.pool.launcher.exited(name)):
                self.pool.start(name)
        try:
            self.conduct()
        finally:
            self._close_record()
            self._dismiss()

    @abstractmethod
    def conduct(self) -> None: ...

    @property
    def present(self) -> list[str]:
        return [name for name in self.placement if name not in self.killed and name not in self.lost]

    def holds_job(self, name: str) -> Status | None:
        """The agent's status, if it has this run's job. If it lacks the job, it is sent."""
        member = self.pool.members[name]
        if (status := member.status) is None:
            return None
        if status.run == self.run_id:
            if status.state == "refused":
                raise RunError(f"Agent {name} refused the job: {status.problem}")
            if status.own_data:
                self.own_data.add(name)
            return status
        session, sent_at, wait_s = self._assigned.get(name, ("", 0.0, 0.0))
        if session != status.session or member.heard_at > sent_at + wait_s:
            wait_s = 2 * wait_s if session == status.session else FIRST_RESEND_S
            if wait_s > self.pool.spec.timeout_s + FIRST_RESEND_S:
                raise RunError(
                    f"Agent {name} does not hear its orders; check the broker's access rules, "
                    "and that no other run is using it."
                )
            self._assignments[name] += 1
            if self._assignments[name] > MOST_ASSIGNMENTS:
                raise RunError(f"Agent {name} keeps losing its job; does it have enough memory?")
            self._assigned[name] = status.session, time.monotonic(), wait_s
            self.pool.send(
                name, assignment(self.task, self.placement[name], self.run_id, not status.own_data)
            )
        return None

    def wait_until_ready(self, first: int) -> None:
        """Wait until each agent can play from round `first`, or is lost."""
        while True:
            ready = True
            for name in self.present:
                if reason := self.pool.death(self.pool.members[name]):
                    if not self.revive(name, reason):
                        self.lose(name, reason, first)
                    ready = False
                elif (status := self.holds_job(name)) is None:
                    ready = False
                elif not self.can_resume(name, status):
                    self.lose(name, "it came back without its checkpoint", first)
            if not self.present:
                raise RunError("Every agent is gone.")
            if ready:
                return
            self.reports(POLL_S)

    def can_resume(self, name: str, status: Status) -> bool:
        return True

    def reports(self, timeout_s: float) -> list[tuple[str, Progress]]:
        """Those of this run that have the right shape."""
        sound = []
        for name, report in self.pool.poll(timeout_s):
            if report.run != self.run_id:
                continue
            if report.snapshots and all(_fits(one, self.placement[name]) for one in report.snapshots):
                self.pool.counts.update(report.counts)
                sound.append((name, report))
            else:
                self.pool.counts["ignored_malformed"] += 1
        if self.pool.outages > self._outages:
            self._outages = self.pool.outages
            self.note(f"The connection to the broker was lost after round {self.round}.")
        return sound

    def revive(self, name: str, reason: str) -> bool:
        """Start a dead agent again, if that is allowed."""
        if (
            not (self.pool.spec.revive and self.pool.launcher.can_start(name))
            or self._revivals[name] >= MOST_REVIVALS
        ):
            return False
        self._revivals[name] += 1
        self.note(f"Agent {name} died after round {self.round} ({reason}), and was started again.")
        self.pool.kill(name)
        self.pool.start(name)
        return True

    def lose(self, name: str, reason: str, round: int) -> None:
        """Its nodes count as crashed from this round."""
        self.lost.add(name)
        self.pool.members[name].status = None
        self.note(f"Agent {name} was lost ({reason}); {self._named(name)} crashed in round {round}.")
        if not self.present and not self.killed:
            raise RunError("Every agent is gone.")
        self.add_event(Event(round, "crash", [self.placement[name].tolist()]))

    def rejoin(self, name: str, round: int) -> None:
        self.lost.discard(name)
        self.note(f"Agent {name} rejoined in round {round}.")
        nodes = self.placement[name].tolist()
        if due := [node for node in nodes if is_alive(node, round, self.job.faults.events)]:
            self.add_event(Event(round, "restart", [due]))

    def add_event(self, event: Event) -> None:
        self.journal.entries.append(Entry(self.shown, event))
        self.observer.add_event(event)

    def can_kill(self, name: str) -> bool:
        """A crash event kills an agent that hosts that node alone. One agent stays, to keep the time."""
        return self.pool.launcher.controls and len(self.placement[name]) == 1 and len(self.present) > 1

    def kill(self, name: str) -> None:
        self.killed.add(name)
        self.pool.kill(name)
        self.pool.counts["planned_kills"] += 1

    def restart(self, name: str) -> None:
        self.killed.discard(name)
        self.pool.start(name)

    def last_seen(self, name: str) -> Snapshot:
        """An agent that is away, as its nodes were when it went, but dead."""
        nodes = self.placement[name]
        if name not in self.latest:
            data = [self.task.data(node) for node in nodes.tolist()]
            self.latest[name] = Host(self.job, self.task.algorithm, nodes, data).snapshot()
        return msgspec.structs.replace(self.latest[name], alive=np.zeros(len(nodes), bool))

    def show(self, parts: Sequence[Snapshot], round: int) -> bool:
        """True when the run is over."""
        snapshot = Snapshot.merge(parts)
        snapshot.round = self.shown = round
        if self.own_data and self._generated and not isinstance(self.observer.scorer, Unreferenced):
            self.observer.scorer = Unreferenced(self.observer.scorer)
        try:
            return self.observer.see(snapshot)
        except (ValueError, IndexError) as error:  # an agent's estimate may have any length
            raise RunError(f"The estimates of round {round} could not be scored: {error}") from error

    def note(self, sentence: str) -> None:
        notes = self.record.notes
        if len(notes) <= MOST_NOTES:
            notes.append(sentence if len(notes) < MOST_NOTES else "More went wrong than is listed here.")

    def _named(self, name: str) -> str:
        nodes = self.placement[name]
        return (
            f"its {len(nodes)} nodes" if len(nodes) > 1 else f"node {self.task.trial.network.ids[nodes[0]]}"
        )

    def _dismiss(self) -> None:
        """Agents that outlive this process should be seen to stop before the connection closes."""
        for name in self.placement:
            self.pool.send(name, Stop(self.run_id))
        deadline = time.monotonic() + HEARTBEAT_S
        while not self.pool.launcher.controls and self.pool.link.ready and time.monotonic() < deadline:
            statuses = [self.pool.members[name].status for name in self.present]
            if not any(one and one.run == self.run_id and not one.stored for one in statuses):
                break
            self.pool.poll()

    def _close_record(self) -> None:
        record, counts = self.record, self.pool.counts
        if self.began:
            record.seconds = max(time.perf_counter() - self.began - self.observer.seconds, 0.0)
        ignored = sum(count for key, count in counts.items() if key.startswith("ignored_"))
        record.transport = {"agents": len(self.placement), "ignored": ignored, **dict(sorted(counts.items()))}
        # Repeats and strays are normal, and so is another length from a clock that is in another round.
        usual = ["stale", "foreign", *["wrong_length"] * self.journal.free_running]
        if odd := ignored - sum(counts[f"ignored_{reason}"] for reason in usual):
            record.notes.append(f"{odd} MQTT messages were malformed or did not fit, and were ignored.")
        if counts["resets"]:
            record.notes.append("An algorithm's step kept raising, so some nodes started afresh.")
        if self.own_data:
            scores = (
                "only their disagreement is scored"
                if self._generated
                else "the scores are against the scenario's table, which may differ"
            )
            record.notes.append(f"{len(self.own_data)} agents used their own readings; {scores}.")
        self.journal.own_data, self.journal.finished = bool(self.own_data), bool(self.observer.status)
        record.journal = msgspec.to_builtins(self.journal)


def is_alive(node: int, round: int, events: Sequence[Event]) -> bool:
    """Of events in one round, the later in the list has the last word."""
    alive = True
    for event in sorted(events, key=lambda event: event.round):
        if event.round <= round and event.kind in ("crash", "restart") and node in event.groups[0]:
            alive = event.kind == "restart"
    return alive


def _fits(snapshot: Snapshot, nodes: Ints) -> bool:
    masks = snapshot.alive, snapshot.ready, snapshot.settled
    arrays = *masks, snapshot.iterations, snapshot.covers, *msgspec.structs.astuple(snapshot.meter)
    estimates = snapshot.estimates
    if isinstance(estimates, np.ndarray):
        vectors = estimates.ndim == 2
    else:
        vectors = isinstance(estimates, list) and all(getattr(one, "ndim", 0) == 1 for one in estimates)
    return (
        vectors
        and len(estimates) == len(nodes)
        and np.array_equal(snapshot.nodes, nodes)
        and all(array.shape == nodes.shape for array in arrays)
        and all(mask.dtype == bool for mask in masks)
        and all(node in nodes for node in snapshot.statuses)
    )
