"""Coordinates a lockstep run, a batch of rounds at a time.

Within a batch the agents keep in step by themselves. A batch counts only when every agent has saved
its state and reported; after any trouble, all play it again. So a failure either changes nothing, or
becomes a crash event at the start of a batch, and the simulator can replay the run from its events.
"""

import time

import msgspec

from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.protocol import Go, Heartbeat
from orchestrator.runners.live.coordinator import Coordinator
from orchestrator.runners.live.monitor import BatchMonitor
from orchestrator.runners.live.pool import POLL_S

#: Long enough that the pause between batches costs little; short enough to stop promptly.
BATCH_S, LONGEST_S = 0.25, 1.0
FIRST_BATCH, LONGEST_BATCH = 16, 4096

Reports = dict[str, dict[int, Snapshot]]  # by agent, then round


class LockstepCoordinator(Coordinator):
    def play(self) -> None:
        self._attempt = 0
        self._sessions: dict[str, str] = {}  # in which each agent played its last batch
        over, length = self._show(self._play_batch(1, 0), [0]), FIRST_BATCH
        self.recorder.began = time.perf_counter() - self.observer.seconds
        listener = self.observer.listener
        while not over:
            first, began = self.round + 1, time.perf_counter()
            for command in listener.commands():
                self.recorder.add_event(msgspec.structs.replace(command, round=first))
            self._update_roster(first)
            if listener.pace_s:
                length = min(length, max(int(BATCH_S / listener.pace_s), 1))
            last = min(self.round + length, self.job.rounds, self._next_change(first) - 1)
            reports = self._play_batch(first, last)
            now = time.perf_counter()
            rate = (last - first + 1) / (now - began)
            aim_s = min(BATCH_S + (now - self.recorder.began) / 10, LONGEST_S)
            length = max(min(int(rate * aim_s), 2 * length, LONGEST_BATCH), length // 2, 1)
            over = self._show(reports, [round for round in range(first, last + 1) if self.job.records(round)])

    def can_resume(self, name: str, status: Heartbeat) -> bool:
        """A node that has lost its state would give its data a second time, so it stays out."""
        return self._base(name) in (0, *status.saved) or status.session == self._sessions.get(name)

    def _show(self, reports: Reports, rounds: list[int]) -> bool:
        away = [self.roster.last_seen(name) for name in self.placement if name not in reports]
        for round in rounds:
            if pause_s := self.observer.listener.pace_s * (round - max(self.recorder.shown, 0)):
                time.sleep(pause_s)
                self.recorder.began += pause_s
            if self.recorder.show([*(own[round] for own in reports.values()), *away], round):
                return True
        return False

    # Who takes part

    @property
    def _events(self) -> list[Event]:
        return [*self.job.faults.events, *self.recorder.journal.events]

    @property
    def _lead(self) -> int:
        """An agent comes back this many rounds before its nodes, to collect the messages that are late."""
        faults = self.job.faults
        return faults.delay + 2 if faults.delay or faults.duplicate or faults.clock_skew else 0

    def _next_change(self, first: int) -> int:
        rounds = [event.round for event in self._events if event.kind in ("crash", "restart")]
        rounds += [event.round - self._lead for event in self._events if event.kind == "restart"]
        return min((round for round in rounds if round > first), default=self.job.rounds + 1)

    def _update_roster(self, first: int) -> None:
        roster, events = self.roster, self._events
        crashes = [event for event in events if event.kind == "crash" and max(event.round, 1) == first]
        crashing = {node for event in crashes for node in event.groups[0]}
        for name in roster.present:
            node = int(self.placement[name][0])
            if node in crashing and roster.can_kill(name) and not roster.living(name, first, events):
                roster.kill(name)
        for name in sorted(roster.killed):
            if any(roster.living(name, round, events) for round in range(first, first + self._lead + 1)):
                roster.restart(name)
        for name in sorted(roster.lost):
            if (status := self.dispatcher.ensure_job(name)) and self.can_resume(name, status):
                roster.rejoin(name, first + self._lead)
            elif due := roster.living(name, first, events):
                self.recorder.add_event(Event(first, "crash", [due]))  # a planned restart cannot happen

    def _base(self, name: str) -> int:
        return self.roster.latest[name].round if name in self.roster.latest else 0

    # A batch

    def _play_batch(self, first: int, last: int) -> Reports:
        monitor = BatchMonitor(self.pool, first, last)
        while True:
            self.reports(0.0)
            self.wait_until_ready()
            self._attempt += 1
            self._send_go(first, last)
            monitor.begin(self._attempt, self.roster.present)
            if reports := self._collect(first, last, monitor):
                self.round = last
                self._sessions |= monitor.sessions
                self.roster.latest |= {name: own[last] for name, own in reports.items()}
                return reports
            self.pool.counts["repeated_batches"] += 1

    def _send_go(self, first: int, last: int) -> None:
        away = self.roster.killed | self.roster.lost
        order = Go(run=self.dispatcher.run_id, attempt=self._attempt, base=0, first=first, last=last)
        order.events = self.recorder.journal.events
        order.absent = [node for name in away for node in self.placement[name].tolist()]
        for name in self.roster.present:
            self.pool.send(name, msgspec.structs.replace(order, base=self._base(name)))

    def _collect(self, first: int, last: int, monitor: BatchMonitor) -> Reports | None:
        """Every agent's report, or None if the attempt has failed."""
        wanted = {round for round in range(first, last) if self.job.records(round)} | {last}
        reports: Reports = {}
        while True:
            for name, report in self.reports(POLL_S):
                by_round = {snapshot.round: snapshot for snapshot in report.snapshots}
                if report.attempt == self._attempt and name in monitor.sessions and by_round.keys() == wanted:
                    reports.setdefault(name, by_round)
            if len(reports) == len(monitor.sessions):
                return reports
            if monitor.has_failed(len(reports)):
                return None
